"""CVAT for images 1.1: one XML file of <image> elements, each with its shapes in pixels."""

import re
from collections.abc import Sequence
from typing import Any

from data.formats.common.collect import Collector
from data.formats.common.files import Files, read_xml
from data.formats.common.records import (
    NO_CLASS,
    NOT_A_BOX,
    RawLabels,
    Record,
    number,
    sample,
    split_name,
)
from data.formats.common.shapes import Box, Polygon, centred, ellipse, rectangle
from utils.messages import InputError

TITLE = "CVAT XML"
NO_OBJECTS = ("tag", "points")


def find(files: Files, root: str) -> list[str]:
    return [root] if any(_is_label(files, p) for p in sample(files.below(root, ".xml"))) else []


def read(files: Files, path: str, names: Sequence[str], wanted: Sequence[str]) -> RawLabels:
    labels = [p for p in files.below(path, ".xml") if _is_label(files, p)]
    collector, classes = Collector(files, path, labels), []
    for label in collector.labels:
        root: Any = read_xml(files, label)
        if root.find("track") is not None:
            raise InputError(f"{label}: is CVAT for video; export it as CVAT for images")
        # A label with a parent is a skeleton's joint.
        declared = "meta//labels/label[not(parent or type='tag' or type='points')]/name/text()"
        classes += [str(name) for name in root.xpath(declared) if name.strip()]
        for image in root.iterchildren("image"):
            subset = split_name(image.get("subset", "default"))
            split = None if subset == "default" else subset
            record = collector.record(label, image.get("name", ""), split)
            record.size = number(image.get("width")), number(image.get("height"))
            for shape in image.iterchildren("*"):
                _read_shape(shape, record)
    collector.raw.classes = classes
    return collector.finish()


def _is_label(files: Files, path: str) -> bool:
    return "<annotations>" in files.peek(path, 1000)


def _read_shape(shape: Any, record: Record) -> None:
    flag = shape.findtext("attribute[@name='difficult']", "")
    name, difficult = shape.get("label", "").strip(), flag.strip().lower() in ("true", "1")
    if shape.tag in NO_OBJECTS:
        record.drop(name, NOT_A_BOX)
    elif not name:
        record.drop("", NO_CLASS, f"line {shape.sourceline}: a {shape.tag} has no label")
    elif shape.tag == "box" and not number(shape.get("rotation", 0)):
        record.add(_corners(shape), name, difficult)
    else:
        record.add_shape([_polygon(shape)], name, difficult)


def _corners(shape: Any) -> Box:
    x1, y1, x2, y2 = (number(shape.get(key)) for key in ("xtl", "ytl", "xbr", "ybr"))
    return x1, y1, x2, y2


def _polygon(shape: Any) -> Polygon:
    def numbers(*keys: str) -> list[float]:
        return [number(shape.get(key)) for key in keys]

    degrees = number(shape.get("rotation", 0))
    if shape.tag == "box":
        return rectangle(_corners(shape), degrees)
    if shape.tag == "ellipse":
        x, y, radius_x, radius_y = numbers("cx", "cy", "rx", "ry")
        return ellipse(centred(x, y, 2 * radius_x, 2 * radius_y), degrees)
    if shape.tag == "mask":
        x, y, width, height = numbers("left", "top", "width", "height")
        return rectangle((x, y, x + width, y + height), 0)
    if shape.tag == "cuboid":
        corners = [f"{corner}{face}" for face in "12" for corner in ("tl", "tr", "br", "bl")]
        return numbers(*(axis + corner for corner in corners for axis in "xy"))
    # A polygon or polyline has the points itself, and a skeleton in its joints.
    points = shape.xpath("@points | points[not(@outside='1')]/@points")
    return [number(value) for value in re.split("[,;]", ";".join(points))]
