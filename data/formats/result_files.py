"""Detections in files: the VOC devkit's, one a class; rows by name, one an image; COCO's JSON."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np

from data.annotations import Annotations, unescaped
from data.classes import labels_in
from data.formats.common.match_images import written_stem
from utils.detections import Detections
from utils.files import percent_encode, read_json, read_text, safe_name, unused_name, write_whole
from utils.messages import InputError, count, first_few, say

NAME = re.compile(r"comp\d_(?:[-\w]+_)??det_(.+)\.txt")
BREAKS_A_LINE = re.compile(r"[\x00-\x1f\x85\u2028\u2029]")


def write_results(detections: Detections, images: Annotations, split: str, folder: Path) -> None:
    """The devkit's files, with lines of `id score x1 y1 x2 y2`."""
    ids = np.array(_written_ids(images), dtype=object)
    for label, stem in enumerate(_class_stems(images), 1):
        own = detections.take(detections.labels == label)
        rows = zip(ids[own.images], own.scores.tolist(), own.boxes.tolist(), strict=True)
        text = "".join(
            f"{i} {s:.9g} {a:.3f} {b:.3f} {c:.3f} {d:.3f}\n" for i, s, (a, b, c, d) in rows
        )
        write_whole(folder / f"comp4_det_{_split_stem(split)}_{stem}.txt", text)


def devkit_files(folder: Path) -> dict[str, Path]:
    """`<split>_<class>` → file."""
    matches = ((NAME.fullmatch(path.name), path) for path in sorted(folder.glob("comp*")))
    return {match[1]: path for match, path in matches if match}


def split_in(folder: Path, known: Iterable[str] = ()) -> str | None:
    """The split in all of the devkit's file names, if they agree. A `known` one may contain `_`."""
    names = list(devkit_files(folder))
    guesses = [*sorted(known, key=len, reverse=True), *(n.partition("_")[0] for n in names[:1])]
    fitting = (s for s in guesses if all(name.startswith(f"{_split_stem(s)}_") for name in names))
    return next(fitting, None) if names else None


def read_results(folder: Path, images: Annotations, split: str) -> Detections:
    """The devkit's files. Detections of images that are not among `images` get the image −1."""
    files = devkit_files(folder)
    if not any(name.startswith(f"{_split_stem(split)}_") for name in files):
        if not (only := split_in(folder)):
            raise InputError(f"{folder}: has files of several splits, and none of {split}")
        split = only  # the images' ids decide whether the files fit
    prefix = f"{_split_stem(split)}_"
    files = {name.removeprefix(prefix): p for name, p in files.items() if name.startswith(prefix)}

    rows = {name: row for row, name in enumerate(_written_ids(images))}
    own_stems = {stem: label for label, stem in enumerate(_class_stems(images), 1)}
    parts, unread = [], set(images.labels[~images.difficult].tolist())
    for stem, path in files.items():
        spellings = labels_in(images.classes, [stem, unquote(stem)])
        if not (label := own_stems.get(stem) or spellings[0] or spellings[1]):
            say(f"warning: {path}: the data has no such class; ignored")
            continue
        names, table = _read_table(path, "id score x1 y1 x2 y2")
        owners = np.array([rows.get(name, -1) for name in names], dtype=int)
        parts.append(Detections(table[:, 1:], np.full(len(table), label), table[:, 0], owners))
        unread.discard(label)
    for label in sorted(unread):
        say(f"warning: {folder} has no file for {images.classes[label - 1]}, so its AP is 0")
    return Detections.join(parts)


def read_rows(folder: Path, images: Annotations) -> Detections:
    """`<image>.txt`, with lines of `name score x1 y1 x2 y2`, or with the score last."""
    ids = [unescaped(name) for name in images.ids.tolist()]
    files = sorted(folder.glob("*.[tT][xX][tT]"))
    rows, copies = {name: row for row, name in enumerate(ids)}, Counter(ids)
    own = [path for path in files if path.stem in rows]
    if not own:
        raise InputError(
            f"--detections {folder}: holds no comp4_det_<split>_<class>.txt, no single JSON or CSV "
            "file, and no <image>.txt for an image of this split"
        )
    if twice := [path for path in own if copies[path.stem] > 1]:
        raise InputError(f"{twice[0]}: several images have that name; score one folder at a time")
    if len(own) < len(files):
        say(f"warning: {count(len(files) - len(own), 'file')} of no image in this split; ignored")

    names, tables = zip(*(_read_table(p, "name score x1 y1 x2 y2") for p in own), strict=True)
    scores, boxes = _score_and_corners(np.concatenate(tables), folder)
    labels = class_labels([name for part in names for name in part], images, folder)
    owners = np.repeat([rows[path.stem] for path in own], [len(part) for part in names])
    return Detections(boxes, labels, scores, owners).take(labels > 0)


def class_labels(names: list[str], images: Annotations, path: Path) -> np.ndarray:
    """Each name's label, or 0 with a warning."""
    distinct = sorted(set(names))
    labels = dict(zip(distinct, labels_in(images.classes, distinct), strict=True))
    unknown = [name for name in distinct if not labels[name]]
    if names and unknown == distinct:
        raise InputError(
            f"{path}: its classes ({first_few(unknown, 3)}) are none of the data's "
            f"({first_few(list(images.classes), 3)})"
        )
    if unknown:
        say(f"warning: {path}: the data has no class {first_few(unknown)}; ignored")
    return np.array([labels[name] for name in names], dtype=int)


def _score_and_corners(table: np.ndarray, folder: Path) -> tuple[np.ndarray, np.ndarray]:
    """The score is first or last. A last column that is all in 0..1 can't be y2 in pixels."""
    is_fraction = [bool(((column >= 0) & (column <= 1)).all()) for column in table.T]
    if len(table) and all(is_fraction):
        raise InputError(f"{folder}: its boxes are fractions; give x1 y1 x2 y2 in pixels")
    if is_fraction[4]:
        table = np.roll(table, 1, axis=1)
    scores, boxes = table[:, 0], table[:, 1:]
    if 10 * (boxes[:, 2:] < boxes[:, :2]).any(axis=1).sum() > len(boxes):
        raise InputError(f"{folder}: its boxes look like x y width height; give x1 y1 x2 y2")
    return scores, boxes


def _read_table(path: Path, form: str) -> tuple[list[str], np.ndarray]:
    """Each line's name, which may hold spaces, and its five numbers."""
    names, numbers = [], []
    for line_number, line in enumerate(read_text(path).splitlines(), 1):
        if not line.strip():
            continue
        name, *words = line.strip().rsplit(maxsplit=5)
        try:
            values = [float(word) for word in words]
        except ValueError:
            values = []
        if len(values) != 5 or not math.isfinite(sum(values)):
            raise InputError(
                f"{path}: line {line_number}: should be `{form}`, with points in decimals, in UTF-8"
            )
        names.append(name)
        numbers.append(values)
    return names, np.array(numbers).reshape(-1, 5)


def _split_stem(split: str) -> str:
    return safe_name(split, 60)


def _class_stems(images: Annotations) -> list[str]:
    taken: set[str] = set()
    return [unused_name(safe_name(name, 150), taken) for name in images.classes]


def _written_ids(images: Annotations) -> list[str]:
    """The images' ids without line breaks. An id that repeats gets -2, -3, …"""
    seen: Counter[str] = Counter()
    names = [percent_encode(name, BREAKS_A_LINE).strip() or "-" for name in images.ids.tolist()]
    taken, ids = {name.casefold() for name in names}, []
    for name in names:
        ids.append(unused_name(name, taken) if seen[name] else name)
        seen[name] += 1
    return ids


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
    return Detections(boxes, labels, table[:, 4], owners).take(labels > 0)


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
