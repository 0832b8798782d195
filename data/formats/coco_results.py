"""COCO's result JSON: a list of `{"image_id", "category_id", "bbox": [x, y, w, h], "score"}`."""

from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np

from data.annotations import Annotations
from data.formats.result_files import class_labels
from data.reading.match_images import written_stem
from utils.files import read_json
from utils.messages import InputError
from utils.metrics import Detections


def read_coco_results(path: Path, images: Annotations) -> Detections:
    """Ids are those of the labels' own COCO file; with other labels, image names and class ids.

    Detections of images that are not among `images` get the image −1.
    """
    entries = read_json(path)
    try:
        if not isinstance(entries, list):
            raise TypeError
        numbers = [[*entry["bbox"], entry["score"]] for entry in entries]
        table = np.array(numbers, dtype=float).reshape(len(entries), 5)
        image_ids = [_key(entry["image_id"]) for entry in entries]
        category_ids = [_key(entry["category_id"]) for entry in entries]
        if not np.isfinite(table).all():
            raise ValueError
    except (KeyError, TypeError, ValueError, OverflowError) as error:
        raise InputError(
            f"{path}: COCO results are a list of objects, each with an image_id, "
            "a category_id, a bbox of four numbers and a score"
        ) from error

    rows, categories = _meanings(images)
    if unknown := sorted(set(category_ids) - set(categories)):
        raise InputError(
            f"{path}: the data has no category_id {unknown[0]}; "
            f"its ids run from {next(iter(categories))} to {next(reversed(categories))}"
        )
    if unclear := [key for key in image_ids if len(rows[key]) > 1]:
        raise InputError(
            f"{path}: several images have the id {unclear[0]}; score one label file at a time"
        )
    owners = np.array([next(iter(rows[key]), -1) for key in image_ids], dtype=int)
    labels = class_labels([categories[key] for key in category_ids], images, path)
    boxes = np.hstack([table[:, :2], table[:, :2] + table[:, 2:4]])
    return Detections(owners, boxes, labels, table[:, 4]).take(labels > 0)


def _meanings(images: Annotations) -> tuple[dict[str, list[int]], dict[str, str]]:
    """The rows that each image id may mean, and the class name of each category id."""
    namesakes, by_name = defaultdict(list), defaultdict(list)
    for row, (file, name) in enumerate(zip(images.label_files, images.ids, strict=True)):
        namesakes[file, name].append(row)
        by_name[_key(name)].append(row)

    rows: dict[str, list[int]] = defaultdict(list)
    categories: dict[str, str] = {}
    for file in sorted(set(images.label_files.tolist())):
        content = read_json(file) if file.lower().endswith(".json") else None
        if not (isinstance(content, dict) and {"images", "categories"} <= set(content)):
            continue
        categories |= {_key(each["id"]): str(each["name"]) for each in content["categories"]}
        for image in content["images"]:
            written = str(image["file_name"]).replace("\\", "/")
            own = namesakes[file, written_stem(written)]
            exact = [
                row for row in own if Path(images.image_files[row]).as_posix().endswith(written)
            ]
            rows[_key(image["id"])] += exact or own
    if not categories:
        return by_name, {str(label): name for label, name in enumerate(images.classes, 1)}
    # Some tools write an image's name for its id; a number is never taken for one.
    return rows | {k: v for k, v in by_name.items() if not (k.isdecimal() or k in rows)}, categories


def _key(value: Any) -> str:
    """The same for 7, 7.0, "7" and "007"."""
    text = str(value).removesuffix(".0")
    return (text.lstrip("0") or "0") if text.isdecimal() else text
