"""The VOC devkit's result files: one a class, with lines of `id score x1 y1 x2 y2`."""

import math
import re
from pathlib import Path
from urllib.parse import unquote

import numpy as np

from data.annotations import Annotations
from data.classes import labels_in
from utils.files import read_text, safe_name, unused_name, write_whole
from utils.messages import InputError, count, say
from utils.metrics import Detections, join_detections

NAME = re.compile(r"comp\d_(?:[-\w]+_)??det_(.+)\.txt")


def write_results(detections: Detections, images: Annotations, split: str, folder: Path) -> None:
    ids = np.array(_unique_ids(images), dtype=object)
    for label, name in enumerate(images.classes, 1):
        own = detections.take(detections.labels == label)
        rows = zip(ids[own.images], own.scores.tolist(), own.boxes.tolist(), strict=True)
        text = "".join(
            f"{i} {s:.9g} {a:.3f} {b:.3f} {c:.3f} {d:.3f}\n" for i, s, (a, b, c, d) in rows
        )
        write_whole(folder / f"comp4_det_{safe_name(f'{split}_{name}')}.txt", text)


def splits_in(folder: Path) -> list[str]:
    return sorted({name.partition("_")[0] for name in _files(folder)})


def read_results(folder: Path, images: Annotations, split: str) -> Detections:
    files = _files(folder)
    if not any(name.startswith(f"{split}_") for name in files) and len(splits_in(folder)) == 1:
        split = splits_in(folder)[0]  # the images' ids decide whether the files fit
    files = {n.removeprefix(f"{split}_"): p for n, p in files.items() if n.startswith(f"{split}_")}
    labels = labels_in(images.classes, files)
    rows = {name: row for row, name in enumerate(_unique_ids(images))}
    parts = []
    for path, label in zip(files.values(), labels, strict=True):
        if label:
            parts.append(_read(path, label, rows))
        else:
            say(f"warning: {path}: the data has no such class; ignored")
    for label in sorted(set(images.labels[~images.difficult].tolist()) - set(labels)):
        say(f"warning: {folder} has no file for {images.classes[label - 1]}, so its AP is 0")

    detections = join_detections(parts)
    known = detections.images >= 0
    if len(known) and not known.any():
        raise InputError(
            f"{folder}: none of its image ids is in this split; choose another --split"
        )
    if not known.all():
        say(f"warning: {count((~known).sum(), 'detection')} of images outside this split; ignored")
    return detections.take(known)


def _files(folder: Path) -> dict[str, Path]:
    """`<split>_<class>` → file."""
    matches = ((NAME.fullmatch(path.name), path) for path in sorted(folder.iterdir()))
    files = {unquote(match[1]): path for match, path in matches if match}
    if not files:
        raise InputError(f"--detections {folder}: holds no comp4_det_<split>_<class>.txt")
    return files


def _read(path: Path, label: int, rows: dict[str, int]) -> Detections:
    images, numbers = [], []
    for line_number, line in enumerate(read_text(path).splitlines(), 1):
        if line.strip():
            name, *words = line.strip().rsplit(maxsplit=5)
            try:
                score, x1, y1, x2, y2 = map(float, words)
                if not math.isfinite(score + x1 + y1 + x2 + y2):
                    raise ValueError
            except ValueError as error:
                raise InputError(
                    f"{path}: line {line_number}: should be `id score x1 y1 x2 y2`, "
                    "with points in decimals, in UTF-8"
                ) from error
            images.append(rows.get(name, -1))
            numbers.append((score, x1, y1, x2, y2))
    table = np.array(numbers).reshape(-1, 5)
    return Detections(np.array(images, int), table[:, 1:], np.full(len(table), label), table[:, 0])


def _unique_ids(images: Annotations) -> list[str]:
    taken: set[str] = set()
    return [unused_name(name.strip(), taken) for name in images.ids.tolist()]
