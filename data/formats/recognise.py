"""Which label format a file or folder holds."""

import os
from typing import NamedTuple

from data.formats import coco, tfrecord, voc, yolo
from data.reading.files import Files
from utils.images import SUFFIXES
from utils.messages import InputError

FORMATS = {"voc": voc, "yolo": yolo, "coco": coco, "tfrecord": tfrecord}  # by preference
BY_SUFFIX = {".yaml": "yolo", ".yml": "yolo", ".data": "yolo", ".txt": "yolo", ".json": "coco"}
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
    format: str
    path: str


def recognise(files: Files, path: str, format: str) -> list[Place]:
    """Every way to read `path`, the likeliest first. `format` is a key of `FORMATS`, or `auto`."""
    if not os.path.isdir(path):
        suffix = os.path.splitext(path)[1].lower()
        _refuse_foreign(files, [path])
        name = "tfrecord" if tfrecord.FILE_NAME.match(path) else BY_SUFFIX.get(suffix)
        if format != "auto" and format != "voc":
            name = format
        if name is None:
            raise InputError(f"{path}: is no dataset; give --data the folder that holds the labels")
        return [Place(name, path)]

    places = [
        Place(name, place)
        for name, module in FORMATS.items()
        if format in (name, "auto")
        for place in module.find(files, path)
    ]
    if places:
        return sorted(places, key=lambda place: "segment" in place.path[len(path) :])
    _refuse_foreign(files, files.below(path, ".json", ".xml", ".csv")[:50])
    for file in files.below(path, ".json")[:1] if format in ("auto", "coco") else []:
        return [Place("coco", file)]  # its reader will say what is wrong with it
    titles = [module.TITLE for name, module in FORMATS.items() if format in (name, "auto")]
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
