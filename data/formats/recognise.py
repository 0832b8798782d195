"""The table of label formats, and which of them a file or folder holds."""

import os
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType
from typing import NamedTuple, Protocol, runtime_checkable

from data.formats import coco, tfrecord, voc, yolo
from data.formats.records import RawLabels
from data.formats.writing import DatasetWriter
from data.reading.files import Files
from utils.images import SUFFIXES
from utils.messages import InputError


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
}
READERS: dict[str, Reader] = {k: v for k, v in FORMATS.items() if isinstance(v, Reader)}
WRITERS: dict[str, Writer] = {k: v for k, v in FORMATS.items() if isinstance(v, Writer)}
FOREIGN = {
    "LabelMe JSON": (".json", b'"shapes"'),
    "CreateML JSON": (".json", b'"coordinates"'),
    "Label Studio JSON": (".json", b'"rectanglelabels"'),
    "VGG Image Annotator JSON": (".json", b'"shape_attributes"'),
    "CVAT for images XML": (".xml", b"<annotations>"),
    "Open Images CSV": (".csv", b"LabelName"),
    "a CSV of boxes": (".csv", b"xmin"),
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
    _refuse_foreign(files, files.below(path, ".json", ".xml", ".csv")[:50])
    for file in files.below(path, ".json")[:1] if "coco" in readers else []:
        return [Place("coco", file)]  # its reader will say what is wrong with it
    if not os.path.isdir(path):
        if format not in ("auto", "voc"):
            return [Place(format, path)]
        raise InputError(f"{path}: is no dataset; give --data the folder that holds the labels")
    titles = [reader.TITLE for reader in readers.values()]
    holds = "images but no" if files.below(path, *SUFFIXES) else "no"
    raise InputError(f"{path}: holds {holds} labels in {' or '.join(titles)}")


def _refuse_foreign(files: Files, paths: list[str]) -> None:
    for path in paths:
        start = files.read(path, first=2**16)
        for title, (suffix, mark) in FOREIGN.items():
            if path.lower().endswith(suffix) and mark in start and b'"categories"' not in start:
                raise InputError(
                    f"{path}: is {title}, which is not read; "
                    "export the labels as VOC XML, YOLO txt or COCO JSON"
                )
