"""LabelMe JSON: a file for each image, with `shapes` made of points in pixels."""

import math
from collections.abc import Sequence
from typing import Any

from data.formats.common.collect import read_each
from data.formats.common.files import Files, stem
from data.formats.common.match_images import find_images
from data.formats.common.records import (
    NO_CLASS,
    NOT_A_BOX,
    RawLabels,
    Record,
    number,
    reading,
    sample,
)
from data.formats.common.shapes import Polygon, centred, ellipse, envelope, rectangle

TITLE = "LabelMe JSON"
KEYPOINTS = ("point", "points")


def find(files: Files, root: str) -> list[str]:
    return [root] if any(_is_label(files, p) for p in sample(files.below(root, ".json"))) else []


def read(files: Files, path: str, names: Sequence[str], wanted: Sequence[str]) -> RawLabels:
    def fill(record: Record) -> str:
        content = files.json(record.label_file)
        with reading(record.label_file, TITLE):
            record.size = number(content.get("imageWidth")), number(content.get("imageHeight"))
            _read_shapes(content["shapes"], record)
        return str(content.get("imagePath"))

    images = find_images(files, path)  # a damaged label is known by its image, and is named
    labels = [p for p in files.below(path, ".json") if not files.peek(p, 4).startswith("[")]
    labels = [p for p in labels if images.by_stem(stem(p), path) or _is_label(files, p)]
    return read_each(files, path, labels, fill)


def _is_label(files: Files, path: str) -> bool:
    return any(key in ("shapes", "imagePath") for key in files.json_keys(path))


def _read_shapes(shapes: list[dict[str, Any]], record: Record) -> None:
    """Polygons of one label and group are the parts of one object, as behind a lamp post."""
    objects: dict[tuple[str, str], list[Polygon]] = {}
    difficult = set()
    for index, shape in enumerate(shapes):
        name, group = str(shape["label"] or "").strip(), shape.get("group_id")
        is_part = group is not None and shape.get("shape_type") in ("polygon", None)
        if shape.get("shape_type") in KEYPOINTS:
            record.drop(name, NOT_A_BOX)
        elif name:
            key = name, f"group {group}" if is_part else f"shape {index}"
            objects.setdefault(key, []).append(_polygon(shape))
            if shape.get("difficult") or (shape.get("flags") or {}).get("difficult"):
                difficult.add(key)
        else:
            record.drop("", NO_CLASS, f"shape {index + 1} has no label")
    for key, polygons in objects.items():
        record.add_shape(polygons, key[0], key in difficult)


def _polygon(shape: dict[str, Any]) -> Polygon:
    points = [number(point[axis]) for point in shape["points"] for axis in (0, 1)]
    if len(points) != 4:
        return points
    if shape.get("shape_type") == "circle":  # the centre, and a point on the rim
        width = 2 * math.dist(points[:2], points[2:])
        return ellipse(centred(points[0], points[1], width, width))
    return rectangle(envelope(points), 0)  # any two opposite corners
