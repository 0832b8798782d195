"""PASCAL VOC: an XML file for each image, and splits as lists in `ImageSets/Main`."""

import math
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from lxml import etree

from data.annotations import Annotations, Problem, unescaped
from data.classes import CLASS_FILE
from data.formats.common.files import Files, read_xml, stem
from data.formats.common.match_images import Index, find_images, listed_pairs, written_stem
from data.formats.common.records import (
    NO_CLASS,
    NO_SPLIT,
    RawLabels,
    Record,
    number,
    sample,
    split_name,
)
from data.formats.common.shapes import Polygon, centred, rectangle
from data.formats.common.writing import DatasetWriter, decimal, write_json, write_lines
from utils.messages import InputError, progress

TITLE = "VOC XML"
CORNERS = ("xmin", "ymin", "xmax", "ymax")


def parse_xml_to_dict(xml: etree._Element) -> dict[str, Any]:
    """An XML element as nested dicts, `{tag: content}`. A tag that repeats becomes a list.

    An annotation's "object" is a list always, even with one object or none.
    """
    content: dict[str, Any] = {"object": []} if xml.tag == "annotation" else {}
    for child in xml:
        tag = child.tag
        if not isinstance(tag, str):  # a comment
            continue
        value = parse_xml_to_dict(child)[tag] if len(child) else (child.text or "").strip()
        if tag not in content:
            content[tag] = [value] if tag == "object" else value
        elif isinstance(content[tag], list):
            content[tag].append(value)
        else:
            content[tag] = [content[tag], value]
    if content:
        return {xml.tag: content}
    text = (xml.text or "") + "".join(comment.tail or "" for comment in xml)
    return {xml.tag: text.strip()}


def find(files: Files, root: str) -> list[str]:
    """The VOC datasets in `root`: each folder that has `ImageSets`, or else `root` itself."""
    labels = files.below(root, ".xml")
    if labels == [root] or not any(_is_label(files, path) for path in sample(labels)):
        return []
    lists = [path for path in files.below(root, ".txt") if "ImageSets" in path[len(root) :]]
    homes = {path[: path.rindex(os.sep + "ImageSets")] for path in lists}
    return sorted(home for home in homes if files.below(home, ".xml")) or [root]


def read(files: Files, root: str, names: Sequence[str], wanted: Sequence[str]) -> RawLabels:
    labels, images = Index(files.below(root, ".xml")), find_images(files, root)
    raw = RawLabels()
    lists = find_lists(files, root, wanted)
    if lists:
        listed = {
            split: dict.fromkeys(listed_files(files, path, labels, images, raw))
            for split, path in lists.items()
        }
        paths = list(dict.fromkeys(path for split in listed.values() for path in split))
        unlisted = sorted(set(labels.paths).difference(paths))
        raw.unlisted = len(unlisted)
        for record in _read_all(files, unlisted, set(unlisted), Index([])).values():
            raw.count_out(record, NO_SPLIT)
        records = _read_all(files, paths, set(labels.paths), images)
        rows = {path: row for row, path in enumerate(records)}
        raw.records = list(records.values())
        for split, members in listed.items():
            raw.splits[split] = [rows[path] for path in members if path in rows]
        return raw

    records = _read_all(files, labels.paths, set(labels.paths), images)
    raw.add_by_folder(records.values(), images.paths, root)
    return raw


def _is_label(files: Files, path: str) -> bool:
    if "<annotations>" in files.peek(path, 1000):  # CVAT's, even if damaged
        return False
    try:
        return read_xml(files, path).tag == "annotation"
    except InputError:  # a damaged label is still to be named
        return True


def _read_all(
    files: Files, paths: Sequence[str], labels: set[str], images: Index
) -> dict[str, Record]:
    records = {}
    for path in progress(paths, "reading labels"):
        if path not in labels:
            records[path] = Record(stem(path), image_file=path)
        elif record := _read_one(files, path, images):
            records[path] = record
    return records


def _read_one(files: Files, path: str, images: Index) -> Record | None:
    """None for stray XML."""
    record = Record(stem(path), path)
    try:
        annotation = parse_xml_to_dict(read_xml(files, path)).get("annotation")
    except InputError as error:
        record.fail(error)
        annotation = {"object": []}
    if annotation is None:
        return None
    size = _child(annotation, "size", dict)
    record.size = number(size.get("width")), number(size.get("height"))
    objects = _named_objects(annotation)
    for entry in objects:
        _read_object(entry, record)
    for _ in annotation["object"][len(objects) :]:
        record.drop("", NO_CLASS, "has an object with no plain <name>")

    if images.paths:
        near, filename = os.path.dirname(path), _child(annotation, "filename", str)
        record.pair(
            images.by_stem(record.id, near, filename)
            or images.by_name(filename, near)
            or images.by_name(_child(annotation, "path", str), near)
        )
    return record


def _read_object(entry: dict[str, Any], record: Record) -> None:
    name = _child(entry, "name", str)
    difficult = _child(entry, "difficult", str).lower() in ("1", "1.0", "true")
    corners = _child(entry, "bndbox", dict)  # its own, never a <part>'s
    x1, y1, x2, y2 = map(number, map(corners.get, CORNERS))
    if not corners:
        record.add_shape([_other_shape(entry)], name, difficult)
    elif "attributes" in entry and (degrees := _rotation(entry)):
        record.add_shape([rectangle((x1, y1, x2, y2), degrees)], name, difficult)
    else:
        record.add((x1, y1, x2, y2), name, difficult)


def _other_shape(entry: dict[str, Any]) -> Polygon:
    """roLabelImg's <robndbox>, or a <polygon> of <x1> <y1> <x2> …"""
    if turned := _child(entry, "robndbox", dict):
        x, y, width, height, angle = map(number, map(turned.get, ("cx", "cy", "w", "h", "angle")))
        return rectangle(centred(x, y, width, height), math.degrees(angle))
    points = _child(entry, "polygon", dict)
    return [number(points.get(f"{axis}{n + 1}")) for n in range(len(points) // 2) for axis in "xy"]


def _rotation(entry: dict[str, Any]) -> float:
    """CVAT writes a rotated box unturned, with its degrees among its attributes."""
    found = _child(entry, "attributes", dict).get("attribute")
    for attribute in found if isinstance(found, list) else [found]:
        if isinstance(attribute, dict) and attribute.get("name") == "rotation":
            return float(np.nan_to_num(number(attribute.get("value"))))
    return 0


def _child(parent: dict[str, Any], tag: str, kind: type) -> Any:
    """A tag's content (the last, if it repeats), or an empty one if it is not of that `kind`."""
    value = parent.get(tag)
    if isinstance(value, kind):
        return value
    return value[-1] if isinstance(value, list) and isinstance(value[-1], kind) else kind()


def _named_objects(annotation: dict[str, Any]) -> list[dict[str, Any]]:
    return [e for e in annotation["object"] if isinstance(e, dict) and _child(e, "name", str)]


def to_dict(annotations: Annotations, index: int, filename: str) -> dict[str, Any]:
    """An image's objects as they were read, with whatever else its own XML says of them."""
    built = parse_xml_to_dict(to_xml(annotations, index, filename))["annotation"]
    path = annotations.label_files[index]
    is_own_xml = path.lower().endswith(".xml") and stem(path) == annotations.ids[index]
    own = parse_xml_to_dict(read_xml(Files(), unescaped(path))) if is_own_xml else {}
    if "annotation" not in own:
        return built
    written = _named_objects(own["annotation"])
    positions = annotations.positions[annotations.offsets[index] : annotations.offsets[index + 1]]
    objects = [written[i] | entry for i, entry in zip(positions, built["object"], strict=True)]
    return own["annotation"] | built | {"object": objects}


def to_xml(annotations: Annotations, index: int, filename: str) -> etree._Element:
    def add(parent: etree._Element, tag: str, **children: object) -> etree._Element:
        element = etree.SubElement(parent, tag)
        for child, text in children.items():
            etree.SubElement(element, child).text = str(text)
        return element

    root = etree.Element("annotation")
    add(root, "filename").text = filename
    width, height = annotations.sizes[index]
    add(root, "size", width=width, height=height, depth=3)
    for box, label, difficult in zip(*annotations.objects(index), strict=True):
        element = add(root, "object", name=annotations.classes[label - 1], difficult=int(difficult))
        add(element, "bndbox", **dict(zip(CORNERS, map(decimal, box), strict=True)))
    return root


def write(writer: DatasetWriter, out: Path) -> list[str]:
    (out / "Annotations").mkdir()
    for index, name in enumerate(writer.stems):
        image = writer.save_image(index, out / "JPEGImages")
        xml = to_xml(writer.annotations, index, image)
        content = etree.tostring(xml, encoding="utf-8", pretty_print=True)
        (out / "Annotations" / f"{name}.xml").write_bytes(content)
    for split, rows in writer.each_split():
        write_lines(out / "ImageSets" / "Main" / f"{split}.txt", (writer.stems[i] for i in rows))
    write_json(out / CLASS_FILE, {n: i for i, n in enumerate(writer.annotations.classes, 1)})
    write_json(out / "dataset_meta.json", {"labels": writer.annotations.classes})  # for datumaro
    return []


def find_lists(files: Files, root: str, wanted: Sequence[str]) -> dict[str, str]:
    """Split name → list file. Per-class lists, such as `cat_train.txt`, only if `wanted`."""
    homes = [root]
    if os.path.basename(root).lower() == "annotations":
        homes.append(os.path.dirname(root))
    for home in homes:
        for folder in (os.path.join(home, "ImageSets", "Main"), os.path.join(home, "ImageSets")):
            stems = {stem(n): n for n in files.listing(folder).files if n.lower().endswith(".txt")}
            lists: dict[str, str] = {}
            for name in sorted(stems, key=len):
                per_class = any(name.endswith(f"_{split}") for split in stems)
                if name in wanted or not per_class:
                    split = name if split_name(name) in lists else split_name(name)
                    lists[split] = os.path.join(folder, stems[name])
            if lists:
                return lists
    paths = [os.path.join(root, n) for n in files.listing(root).files if n[-4:] in (".txt", ".csv")]
    paths = [p for p in paths if split_name(stem(p)) in ("train", "val", "trainval", "test")]
    return {split_name(stem(p)): p for p in paths if p.endswith(".txt") or listed_pairs(files, p)}


def listed_files(
    files: Files, path: str, labels: Index, images: Index, raw: RawLabels
) -> Iterator[str]:
    """The label file of each id in a list; for an id with no label, its image."""
    near = os.path.dirname(path)
    pairs = listed_pairs(files, path) if path.endswith(".csv") else []
    lines = [(n, label if label.lower().endswith(".xml") else image) for n, image, label in pairs]
    for line_number, line in lines or files.lines(path):
        found = labels.by_stem(line, near)
        if not found:
            *words, last = line.split()
            name = line
            if words and last in ("1", "0", "-1", "−1"):
                if last not in ("1", "0"):
                    continue
                name = line.removesuffix(last).rstrip()
            name = re.sub(r"\.xml$", "", name, flags=re.IGNORECASE)
            found = labels.by_stem(written_stem(name), near, name) or images.by_name(name, near)
        if len(found) == 1:
            yield found[0]
        else:
            fault = f"could be {found[0]} or {found[1]}" if found else "has no label and no image"
            raw.problems.append(Problem(path, f"line {line_number}: {line} {fault}; left out"))
