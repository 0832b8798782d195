"""The table of label formats, and which of them a file or folder holds."""

import os
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType
from typing import NamedTuple, Protocol, runtime_checkable

from data.classes import joined
from data.formats import coco, crops, tfrecord, voc, yolo
from data.formats.common.files import Files
from data.formats.common.records import RawLabels
from data.formats.common.writing import DatasetWriter
from data.formats.read_only import box_lists, createml, csv_boxes, cvat, labelme, named_rows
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
    "csv": csv_boxes,
    "lists": box_lists,
    "rows": named_rows,
    "crops": crops,
}
READERS: dict[str, Reader] = {k: v for k, v in FORMATS.items() if isinstance(v, Reader)}
WRITERS: dict[str, Writer] = {k: v for k, v in FORMATS.items() if isinstance(v, Writer)}
TOGGLED = ("voc", "yolo", "createml", "labelme")  # a tool can switch between these, photo by photo
FOREIGN = {
    "Label Studio JSON": '"rectanglelabels"',
    "VGG Image Annotator JSON": '"shape_attributes"',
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
    if places:
        return sorted(places, key=lambda place: "segment" in place.path[len(path) :])
    _refuse_foreign(files, files.below(path, ".json")[:50])
    for name, suffix in (("coco", ".json"), ("csv", ".csv")):
        if name in readers and (found := files.below(path, suffix)):
            return [Place(name, found[0])]  # its reader will say what is wrong with it
    if not os.path.isdir(path):
        if format not in ("auto", "voc"):
            return [Place(format, path)]
        raise InputError(f"{path}: is no dataset; give --data the folder that holds the labels")
    titles = " or ".join(reader.TITLE for reader in readers.values())
    holds = "images but no" if files.below(path, *SUFFIXES) else "no"
    kind = "a format that docs/datasets.md lists" if format == "auto" else titles
    raise InputError(f"{path}: holds {holds} labels in {kind}")


def read_places(
    files: Files, places: list[Place], names: Sequence[str], wanted: Sequence[str]
) -> tuple[RawLabels, Place, list[Place]]:
    """Read the first place. Returns its labels, it, and the places that were not used."""
    first, *others = places
    raw = READERS[first.format].read(files, first.path, names, wanted)
    toggled = [place for place in places if place.format in TOGGLED and place.path == first.path]
    for other in toggled[1:] if first in toggled else []:
        if adopted := _adopt(raw, files, other, names):
            raw.notes.append(
                f"also read {READERS[other.format].TITLE}, for {count(adopted, 'image')}"
            )
            others.remove(other)
    return raw, first, others


def _adopt(raw: RawLabels, files: Files, other: Place, names: Sequence[str]) -> int:
    """Give images without labels those that they have in another format, and count them."""
    bare = {r.image_file: row for row, r in enumerate(raw.records) if not r.label_file}
    bare.pop("", None)
    try:
        more = READERS[other.format].read(files, other.path, names, ()) if bare else RawLabels()
    except InputError:  # then the images are reported as unlabelled
        return 0
    records = {r.image_file: r for r in more.records if r.label_file and r.image_file in bare}
    # Captions have no boxes, and bare ids can't be matched with names.
    found = {name for record in records.values() for name in record.names}
    own = {name for record in raw.records for name in record.names}
    if not found or (all(map(str.isdecimal, found)) and not all(map(str.isdecimal, own))):
        return 0
    for image, record in records.items():
        raw.records[bare[image]] = record
    raw.classes = joined([raw.classes or [], more.classes or []])
    return len(records)


def _refuse_foreign(files: Files, paths: list[str]) -> None:
    for path in paths:
        start = files.peek(path)
        for title, mark in FOREIGN.items():
            if mark in start:
                raise InputError(
                    f"{path}: is {title}, which is not read; "
                    "export the labels as VOC XML, YOLO txt or COCO JSON"
                )
