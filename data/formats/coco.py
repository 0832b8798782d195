"""COCO JSON: a file for each split, with boxes as `x, y, w, h` in pixels."""

import math
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from data.annotations import Annotations, Problem
from data.classes import CLASS_FILE, class_key, joined
from data.formats.common.collect import Collector
from data.formats.common.files import PEEK, Files, stem
from data.formats.common.records import NO_CLASS, NO_IMAGE, RawLabels, Record, number, reading
from data.formats.common.shapes import CORNER_AND_SIZE, rectangle
from data.formats.common.writing import DatasetWriter, write_json
from utils.messages import InputError

TITLE = "COCO JSON"
CVAT_LICENCES = [{"name": "", "id": 0, "url": ""}]


def find(files: Files, root: str) -> list[str]:
    return [root] if _label_files(files, root) else []


def read(files: Files, path: str, names: Sequence[str], wanted: Sequence[str]) -> RawLabels:
    collector = Collector(files, path, _label_files(files, path) or [path])
    # CVAT, and `convert`, name the file of any other split `instances_<split>.json`.
    homes = {os.path.dirname(file) for file, split in collector.splits.items() if split}
    lists: list[list[str]] = []
    parents: set[str] = set()
    for file, split in collector.splits.items():
        if not split and os.path.dirname(file) in homes and stem(file).startswith("instances_"):
            collector.splits[file] = stem(file).removeprefix("instances_")
        with reading(file, TITLE):
            content = files.json(file)
            if collector.skips(file, (e.get("score") for e in content.get("annotations") or [])):
                continue
            lists.append(_read_file(content, file, collector))
            for category in content["categories"]:
                if (parent := category.get("supercategory")) != category["name"]:
                    parents.add(class_key(str(parent)))

    raw = collector.finish()
    raw.convention = CORNER_AND_SIZE
    # Roboflow adds a parent of all categories, which is no class.
    used = {class_key(name) for name in {n for record in raw.records for n in record.names}}
    raw.classes = [name for name in joined(lists) if class_key(name) not in parents - used]
    return raw


def _label_files(files: Files, root: str) -> list[str]:
    paths = [path for path in files.below(root, ".json") if _is_coco(files, path)]
    # COCO's own download has the labels of other tasks beside the boxes.
    others = "(captions|person_keypoints|panoptic|stuff)_"
    return [path for path in paths if not re.match(others, stem(path))] or paths


def _is_coco(files: Files, path: str) -> bool:
    if os.path.basename(path) == CLASS_FILE:
        return False
    for key in files.json_keys(path):
        if key in ("images", "annotations"):
            return True
        if key == "categories" and files.stamps[path][0] > PEEK:  # the others may come later
            return True
        if key in ("shapes", "imagePath") or key.startswith("[]"):  # LabelMe; CreateML or results
            return False
    # A damaged file is known by its name, so that it is reported rather than passed over.
    return bool(re.search(r"coco$|^instances|^(train|val|valid|test)$", stem(path)))


def _read_file(content: Any, path: str, collector: Collector) -> list[str]:
    """Collect its images. Returns its category names, in the order of their ids."""
    raw = collector.raw
    ordered = sorted(content["categories"], key=lambda category: number(category["id"]))
    categories = {_id(category["id"]): str(category["name"]) for category in ordered}
    for category in ordered:
        if category["name"] is None or not str(category["name"]).strip():
            message = f"category {category['id']} has no name, so it is {str(category['name'])!r}"
            raw.problems.append(Problem(path, message))
    info = content.get("info")
    by_label_studio = isinstance(info, dict) and info.get("contributor") == "Label Studio"
    by_cvat = content.get("licenses") == CVAT_LICENCES

    records: dict[str, Record] = {}
    for image in content["images"]:
        record = collector.record(path, str(image["file_name"]))
        record.size = number(image.get("width")), number(image.get("height"))
        record.upright = by_label_studio
        if _id(image["id"]) in records:
            raise InputError(f"{path}: two images have the id {image['id']!r}")
        records[_id(image["id"])] = record

    for entry in content.get("annotations") or []:
        owner, name = records.get(_id(entry["image_id"])), categories.get(_id(entry["category_id"]))
        if owner is None or name is None:
            key = "image_id" if owner is None else "category_id"
            message = f"annotation {entry.get('id')} has the unknown {key} {entry[key]!r}; dropped"
            raw.problems.append(Problem(path, message))
            raw.left_out[name or "", NO_CLASS if owner else NO_IMAGE] += 1
        else:
            _read_object(entry, name, owner, by_cvat)
    return list(categories.values())


def _read_object(entry: dict[str, Any], name: str, record: Record, by_cvat: bool) -> None:
    box, shape, attributes = entry.get("bbox"), entry.get("segmentation"), entry.get("attributes")
    crowd = entry.get("iscrowd") and number(entry["iscrowd"]) > 0
    if crowd and isinstance(shape, dict) and (by_cvat or attributes is not None):
        crowd = False  # CVAT marks every mask so
    difficult = bool(crowd or (entry.get("ignore") and number(entry["ignore"]) > 0))
    polygons = shape if shape and isinstance(shape, list) else None
    if polygons and not box:
        record.add_shape([list(map(number, polygon)) for polygon in polygons], name, difficult)
        return

    x, y, w, h = map(number, box if isinstance(box, list) and len(box) == 4 else [None] * 4)
    degrees = number(attributes.get("rotation", 0)) if isinstance(attributes, dict) else 0
    if degrees and math.isfinite(degrees) and not shape:  # CVAT writes such a box unturned
        record.add_shape([rectangle((x, y, x + w, y + h), degrees)], name, difficult)
        return
    if polygons:
        record.outlines[len(record.boxes)] = polygons
    record.add((x, y, x + w, y + h), name, difficult)


def _id(value: Any) -> str:
    """The same for 7, 7.0 and "7"."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def to_coco(annotations: Annotations, file_names: Sequence[str]) -> dict[str, Any]:
    """Image i has the id i + 1, and a category's id is its label."""
    sizes = annotations.boxes[:, 2:] - annotations.boxes[:, :2]
    boxes = np.hstack([annotations.boxes[:, :2], sizes]).round(4).tolist()
    objects = zip(annotations.owners, annotations.labels, annotations.difficult, strict=True)
    return {
        "info": {},
        "images": [
            {"id": i + 1, "file_name": file_names[i], "width": width, "height": height}
            for i, (width, height) in enumerate(annotations.sizes.tolist())
        ],
        "annotations": [
            {
                "id": i + 1,
                "image_id": int(owner) + 1,
                "category_id": int(label),
                "bbox": boxes[i],
                "area": boxes[i][2] * boxes[i][3],
                "segmentation": [],  # CVAT needs the key
                "iscrowd": int(difficult),
            }
            for i, (owner, label, difficult) in enumerate(objects)
        ],
        "categories": [{"id": i, "name": name} for i, name in enumerate(annotations.classes, 1)],
    }


def write(writer: DatasetWriter, out: Path) -> list[str]:
    for split, rows in writer.each_split():
        names = [writer.save_image(index, out / "images" / split) for index in rows]
        content = to_coco(writer.annotations.take(rows), names)
        write_json(out / "annotations" / f"instances_{split}.json", content)
    flagged = int(writer.annotations.difficult.sum())
    return [f"COCO has no difficult flag: {flagged:,} written as iscrowd"][:flagged]
