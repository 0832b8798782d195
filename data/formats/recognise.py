"""The table of label formats, and which of them a file or folder holds."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType
from typing import NamedTuple, Protocol, runtime_checkable

from data.classes import joined
from data.formats import coco, crops, tfrecord, voc, yolo
from data.formats.common.claims import settle_claims
from data.formats.common.collect import OnlyPredictions
from data.formats.common.files import Files
from data.formats.common.records import NO_IMAGE, RawLabels, folder_of, sample
from data.formats.common.writing import DatasetWriter
from data.formats.read_only import (
    box_lists,
    createml,
    csv_boxes,
    cvat,
    hugging_face,
    label_studio,
    labelme,
    named_rows,
)
from utils.images import SUFFIXES
from utils.messages import InputError, count


@runtime_checkable
class Reader(Protocol):
    """A module that reads a format. It touches the disk through `files`, which keys the cache."""

    TITLE: str

    def find(self, files: Files, path: str, /) -> list[str]:
        """The datasets of this format in a folder or file, each as a path for `read`."""

    def read(
        self, files: Files, path: str, names: Sequence[str], wanted: Sequence[str]
    ) -> RawLabels:
        """`names` are the user's classes, if any; `wanted` are optional splits to read too."""


@runtime_checkable
class Writer(Protocol):
    """A module that writes a format."""

    TITLE: str

    def write(self, writer: DatasetWriter, out: Path) -> list[str]:
        """Fill the empty folder `out`, and return a note for each thing that the format loses."""


# Where a folder fits several, the first is read.
FORMATS: dict[str, ModuleType] = {
    "voc": voc,
    "yolo": yolo,
    "coco": coco,
    "tfrecord": tfrecord,
    "labelme": labelme,
    "cvat": cvat,
    "createml": createml,
    "label_studio": label_studio,
    "hugging_face": hugging_face,
    "csv": csv_boxes,
    "lists": box_lists,
    "rows": named_rows,
    "crops": crops,
}
READERS: dict[str, Reader] = {k: v for k, v in FORMATS.items() if isinstance(v, Reader)}
WRITERS: dict[str, Writer] = {k: v for k, v in FORMATS.items() if isinstance(v, Writer)}
TOGGLED = ("voc", "yolo", "createml", "labelme")  # a tool can switch between these, photo by photo
# Formats that are named but not read, by what their files hold.
FOREIGN = {
    "Label Studio's JSON-MIN": (".json", r'"rectanglelabels"'),
    "VGG Image Annotator JSON": (".json", r'"shape_attributes"'),
    "KITTI": (".txt", r"\A[A-Za-z]\S*( +-?[\d.]+){14,15} *\r?$"),
    "DOTA": (".txt", r"\Aimagesource:|\A(-?[\d.]+ +){8}[A-Za-z]"),
    "VisDrone": (".txt", r"\A(-?\d+,){7}\d+,?\r?$"),
    "WIDER FACE": (".txt", r"\A\S+\.jpg\r?\n\d+\r?\n(\d+ ){9}"),
}


class Place(NamedTuple):
    """One way to read a dataset."""

    format: str
    path: str


def recognise(files: Files, path: str, format: str) -> list[Place]:
    """Every way to read `path`, the likeliest first. `format` is a key of `READERS`, or `auto`."""
    if format not in ("auto", *READERS):
        raise InputError(f"format: no label format is {format!r}; use auto, {', '.join(READERS)}")
    readers = {name: reader for name, reader in READERS.items() if format in (name, "auto")}
    places = [
        Place(name, at) for name, reader in readers.items() for at in reader.find(files, path)
    ]
    places.sort(key=lambda place: "segment" in place.path[len(path) :])
    if not places or places[0].format in ("yolo", "rows"):  # which take any text beside a photo
        _refuse_foreign(files, path, has_other_labels=bool(places))
    if places:
        return places
    for name, suffix in (("coco", ".json"), ("csv", ".csv")):
        if name in readers and (found := files.below(path, suffix)):
            return [Place(name, found[0])]  # its reader will say what is wrong with it
    if not os.path.isdir(path):
        if format not in ("auto", "voc"):
            return [Place(format, path)]
        raise InputError(f"{path}: is no dataset; give --data the folder that holds the labels")
    titles = " or ".join(reader.TITLE for reader in readers.values())
    holds = "images but no" if files.below(path, *SUFFIXES) else "no"
    kind = "a format that docs/formats.md lists" if format == "auto" else titles
    raise InputError(f"{path}: holds {holds} labels in {kind}")


def read_places(
    files: Files, places: list[Place], names: Sequence[str], wanted: Sequence[str]
) -> tuple[RawLabels, Place, list[Place]]:
    """Read the first place. Returns its labels, it, and the places that were not used."""
    first, *others = places
    try:
        raw = _read(files, first, names, wanted)
    except OnlyPredictions:
        if not others:
            raise
        return read_places(files, others, names, wanted)
    toggled = [place for place in places if place.format in TOGGLED and place.path == first.path]
    for other in toggled[1:] if first in toggled else []:
        if adopted := _adopt(raw, files, other, names):
            raw.notes.append(
                f"also read {READERS[other.format].TITLE}, for {count(adopted, 'image')}; where an "
                "image has both formats, the first is read and their boxes are not compared"
            )
            others.remove(other)
    return raw, first, others


def _read(files: Files, place: Place, names: Sequence[str], wanted: Sequence[str]) -> RawLabels:
    raw = READERS[place.format].read(files, place.path, names, wanted)
    settle_claims(raw, folder_of(place.path))
    return raw


def _adopt(raw: RawLabels, files: Files, other: Place, names: Sequence[str]) -> int:
    """Give images without labels those that they have in another format, and count them."""
    bare = {r.image_file: row for row, r in enumerate(raw.records) if not r.label_file}
    bare.pop("", None)
    try:
        more = _read(files, other, names, ()) if bare else RawLabels()
    except InputError:  # then the images are reported as unlabelled
        return 0
    records = {r.image_file: r for r in more.records if r.label_file and r.image_file in bare}
    # Captions have no boxes, and bare ids can't be matched with names.
    found = {name for record in records.values() for name in record.names}
    own = {name for record in raw.records for name in record.names}
    if not found or (all(map(str.isdecimal, found)) and not all(map(str.isdecimal, own))):
        return 0
    for record in more.records:
        if record.image_file in records:
            raw.records[bare[record.image_file]] = record
        else:
            raw.count_out(record, "in a second format" if record.image_file else NO_IMAGE)
    raw.left_out += more.left_out
    raw.classes = joined([raw.classes or [], more.classes or []])
    return len(records)


def _refuse_foreign(files: Files, root: str, has_other_labels: bool) -> None:
    """A set that was converted to YOLO txt may still hold its original labels, and is read."""
    suffixes = (".txt",) if has_other_labels else (".txt", ".json")
    starts = {path: files.peek(path) for s in suffixes for path in sample(files.below(root, s))}
    if any(re.match(r"\d+(\s+[01]?\.\d+){4}\s*$", s, re.MULTILINE) for s in starts.values()):
        return
    for path, start in starts.items():
        for title, (suffix, mark) in FOREIGN.items():
            if path.lower().endswith(suffix) and re.search(mark, start, re.MULTILINE):
                raise InputError(
                    f"{path}: is {title}, which is not read; "
                    "export or convert the labels to VOC XML, YOLO txt or COCO JSON"
                )
