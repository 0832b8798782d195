"""Scoring what `predict.py` writes with `--csv` or `--json`, which name each photo by its path."""

import csv
import filecmp
import io
import json
import math
import os
import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import takewhile
from operator import eq
from pathlib import Path
from typing import Any

import numpy as np

from configs.schema import Recipe
from data.annotations import Annotations, join, unescaped
from data.formats.result_files import class_labels
from data.reading.background import with_background
from data.reading.copies import digests_of
from data.reading.parsed_dataset import ParsedDataset
from engine.evaluate.provenance import Selection, select
from engine.predict.writers import FORMULA, NOT_UTF_8
from utils.detections import Detections
from utils.files import percent_encode, read_text
from utils.messages import InputError, say

NUMBERS = ("score", "x1", "y1", "x2", "y2")
Found = list[tuple[str, list[float]]]  # each detection's class name and NUMBERS


def is_from_predict(path: Path) -> bool:
    return path.suffix.lower() == ".csv" or bool(re.match(r'\s*{.*"detections"', read_text(path)))


def scored_predictions(
    path: Path, sources: list[ParsedDataset], split: str | None, recipe: Recipe
) -> tuple[Selection, Detections]:
    """Without a `split`, the smallest one that holds all the photos of the file is scored."""
    is_csv = path.suffix.lower() == ".csv"
    photos = _read(path, is_csv)
    every = with_background(join([source.annotations for source in sources]), recipe.background)
    rows = _rows_of(list(photos), every, path)
    named = every.take(np.array(list(rows.values()), dtype=int))
    if photos and not rows:
        raise InputError(f"{path}: none of its photos is in the data, such as {next(iter(photos))}")

    wanted, sizes = set(_keys(named.take(~named.background))), {}
    for name in sources[0].splits if wanted else ():
        held = [s.annotations.take(s.splits[name]) for s in sources if name in s.splits]
        if wanted <= set(keys := _keys(join(held))):
            sizes[name] = len(keys)
    usual = min(sizes, key=sizes.__getitem__, default="all")
    # A CSV file has no row for a photo in which nothing was found, so it can't say what it covers.
    covered = [] if is_csv else digests_of(named.files())
    scored = select(sources, split, recipe, None, usual, covered)

    place = {key: row for row, key in enumerate(_keys(scored.images))}
    owner_of = {photo: place.get(key, -1) for photo, key in zip(rows, _keys(named), strict=True)}
    owners = np.array([owner_of.get(photo, -1) for photo in photos for _ in photos[photo]], int)
    found = [detection for own in photos.values() for detection in own]
    table = np.array([numbers for _, numbers in found]).reshape(-1, 5)
    labels = class_labels([name for name, _ in found], every, path)
    if (lowest := table[:, 0].min(initial=1)) > 0.01:
        say(
            f"note: {path} has no score under {lowest:.3g}, and AP counts weaker detections too. "
            "For a fair AP, predict with --conf 0.001"
        )
    return scored, Detections(table[:, 1:], labels, table[:, 0], owners).take(labels > 0)


def _read(path: Path, is_csv: bool) -> dict[str, Found]:
    """The detections of each photo."""
    photos: dict[str, Found] = defaultdict(list)
    text = read_text(path)
    try:
        for entry in _csv_entries(text) if is_csv else map(json.loads, re.findall(r"\S.*", text)):
            if entry.get("frame") not in (None, ""):
                raise InputError(f"{path}: holds frames of a video, and only photos can be scored")
            photo = percent_encode(entry["image"], NOT_UTF_8)
            if photo in photos and not is_csv:
                raise InputError(f"{path}: lists {photo} twice; give the output of one run")
            photos[photo] += map(_detection, entry["detections"])
    except InputError:
        raise
    except (KeyError, TypeError, ValueError, AttributeError, RecursionError, csv.Error) as error:
        form = (
            f"--csv writes it: the columns image, label, {', '.join(NUMBERS)}, with commas between "
            "them and points in decimals"
            if is_csv
            else "--json prints it: a line for each photo, with its image and its detections"
        )
        done = f" (after {next(reversed(photos))})" if photos else ""
        raise InputError(f"{path}: is not as predict.py {form}{done}") from error
    return photos


def _csv_entries(text: str) -> Iterator[dict[str, Any]]:
    """Each row, in the form of a line of `--json`."""

    def unquoted(cell: str) -> str:  # an apostrophe keeps a spreadsheet from running a formula
        return cell[1:] if cell.startswith("'") and FORMULA.match(cell, 1) else cell

    reader = csv.DictReader(io.StringIO(text, newline=""))
    if not {"image", "label", *NUMBERS} <= set(reader.fieldnames or ()):
        raise ValueError
    for row in reader:
        if any(row.values()):
            box = [row[name] for name in NUMBERS[1:]]
            found = {"label": unquoted(row["label"]), "score": row["score"], "box": box}
            yield row | {"image": unquoted(row["image"]), "detections": [found]}


def _detection(found: dict[str, Any]) -> tuple[str, list[float]]:
    numbers = [float(value) for value in (found["score"], *found["box"])]
    if len(numbers) != 5 or not math.isfinite(sum(numbers)):
        raise ValueError
    return str(found["label"]), numbers


def _keys(images: Annotations) -> list[tuple[str, ...]]:
    return list(zip(images.image_files, images.label_files, images.ids, strict=True))


def _rows_of(photos: list[str], images: Annotations, path: Path) -> dict[str, int]:
    """The row of `images` that each photo is, if any.

    It has the photo's name, and its bytes if the photo is still at that path. Of several such, it
    is the one whose path ends most like the photo's.
    """
    files = [unescaped(file or f"{name}.") for file, _, name in _keys(images)]
    namesakes = defaultdict(list)
    for row, file in enumerate(files):
        namesakes[_reversed_parts(file)[0]].append(row)

    photo_of: dict[int, str] = {}
    has_image = images.has_image
    for photo in photos:
        is_there = os.path.isfile(photo)
        parts = _reversed_parts(os.path.abspath(photo) if is_there else photo)
        likeness = {
            row: (has_image[row], sum(takewhile(bool, map(eq, parts, _reversed_parts(files[row])))))
            for row in namesakes[parts[0]]
            if not (is_there and has_image[row]) or filecmp.cmp(photo, files[row], shallow=False)
        }
        best = [row for row in likeness if likeness[row] == max(likeness.values())]
        if len(best) > 1:
            raise InputError(
                f"{path}: {photo} may be {files[best[0]]} or {files[best[1]]}; "
                "run this command in the folder where predict.py ran"
            )
        if best and photo_of.setdefault(best[0], photo) != photo:
            raise InputError(f"{path}: {photo} and {photo_of[best[0]]} are one image of the data")
    return {photo: row for row, photo in photo_of.items()}


def _reversed_parts(file: str) -> list[str]:
    """The name without its suffix, the suffix, and then the folders from the innermost."""
    *folders, name = re.split(r"[/\\]", percent_encode(file, NOT_UTF_8))
    return [*os.path.splitext(name), *reversed(folders)]
