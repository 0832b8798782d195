"""The tenth of the training images that validates where a dataset has no images for that."""

import hashlib
import math
import os
import re
from collections.abc import Iterable, Iterator
from itertools import pairwise

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from data.annotations import Annotations
from data.formats.common.match_images import as_uploaded
from data.reading.copies import twins
from data.reading.perceptual_hash import hashes_of, thumbnails_of
from utils.files import natural_order

NEAR = 0.75  # the likeness of two frames that follow each other
# A moving camera's are less alike, but steadily so, until a cut.
MOVING, CUT = 0.35, 0.2
REACH = 3  # the next few are compared, as something may pass before the camera
ROBOFLOW = re.compile(r"\.rf\.[0-9a-zA-Z]+$")  # what tells the variants of one photo apart

Scene = list[list[int]]  # near frames in their order, each as the rows of its copies


def stable_order(annotations: Annotations) -> np.ndarray:
    """A shuffle that depends on the images' names alone, so it is the same on every machine."""
    keys = [hashlib.sha256(name.encode()).digest() for name in annotations.ids.tolist()]
    return np.array(sorted(range(len(keys)), key=keys.__getitem__), dtype=np.int64)


def hold_out(images: Annotations, held: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
    """Masks of the images that train and of those that validate, which are `held` if it is given.

    Copies and near frames stay on one side, and every class stays in training.
    """
    scenes = _scenes(images)
    held = _choose(images, scenes) if held is None else held
    train = np.ones(len(images), dtype=bool)
    for scene in scenes:
        for place, rows in enumerate(scene):
            if held[rows].any():
                train[_rows(scene, place, place + 1, _gap(scene, images))] = False
    return train, held


def _choose(images: Annotations, scenes: list[Scene]) -> np.ndarray:
    """Whole scenes; but of one that is much of the dataset, as a single video is, a stretch."""
    pieces = {}  # its first row → its rows, and those that training loses with it
    for scene in scenes:
        is_long = 3 * sum(map(len, scene)) > len(images)
        step = max(1, len(scene) // 10) if is_long else len(scene)
        for start in range(0, len(scene), step):
            rows = _rows(scene, start, start + step)
            pieces[rows[0]] = rows, _rows(scene, start, start + step, _gap(scene, images))
    ordered = [pieces[row] for row in stable_order(images).tolist() if row in pieces]

    objects = images.keep_objects(~images.difficult)
    left = objects.class_counts()
    needed = left > 0
    held: set[int] = set()
    lost: set[int] = set()

    def take(rows: list[int], cost: list[int]) -> None:
        new = set(cost) - lost
        labels = np.array([k for row in new for k in objects.objects(row)[1]], dtype=np.int64)
        taken = np.bincount(labels - 1, minlength=len(left))
        if (left > taken)[needed].all() and len(lost) + len(new) < len(images):
            left[:] -= taken
            held.update(rows)
            lost.update(new)

    size = max(1, round(len(images) / 10))
    for rows, cost in ordered:
        if len(held) + len(rows) <= size:
            take(rows, cost)
    for rows, cost in sorted(ordered, key=lambda piece: len(piece[0])):  # if most are too large
        if 2 * len(held) < size:
            take(rows, cost)
    return np.isin(np.arange(len(images)), list(held))


def _gap(scene: Scene, images: Annotations) -> int:
    """The frames on either side of a held-out stretch that go unused, if any can be spared."""
    return math.ceil(len(scene) / 40) if len(images) >= 10 else 0


def _rows(scene: Scene, start: int, stop: int, gap: int = 0) -> list[int]:
    return [row for rows in scene[max(0, start - gap) : stop + gap] for row in rows]


def _scenes(images: Annotations) -> list[Scene]:
    files, ids = images.files(), images.ids.tolist()
    names = [
        os.path.join(os.path.dirname(file.path), ROBOFLOW.sub("", as_uploaded(name)))
        for file, name in zip(files, ids, strict=True)
    ]
    order = sorted(range(len(ids)), key=lambda row: (natural_order(names[row]), ids[row]))
    copies = twins(files, files)
    copies += [
        (a, b) for a, b in pairwise(order) if names[a] == names[b] and ROBOFLOW.search(ids[a])
    ]
    pairs = _near(hashes_of(thumbnails_of(files))[order])
    series = [re.sub(r"\d+", "", names[row]) for row in order]  # frames differ only in numbers
    near = [(order[a], order[b]) for a, b in pairs if series[a] == series[b]]

    photo_of, scene_of = _components(len(ids), copies), _components(len(ids), copies + near)
    scenes: dict[int, dict[int, list[int]]] = {}
    for row in order:
        scenes.setdefault(scene_of[row], {}).setdefault(photo_of[row], []).append(row)
    return [list(scene.values()) for scene in scenes.values()]


def _near(hashes: np.ndarray) -> Iterator[tuple[int, int]]:
    """The places of near frames, among photos that are in the order of their names."""
    for step in range(1, min(REACH + 1, len(hashes))):
        likeness = (hashes[:-step] * hashes[step:]).sum(axis=1)
        is_near = likeness > NEAR
        if step == 1:
            around = sliding_window_view(np.pad(likeness, 4, "reflect"), 9)
            is_near |= (np.median(around, axis=1) > MOVING) & (likeness > CUT)
        yield from ((place, place + step) for place in np.flatnonzero(is_near).tolist())


def _components(count: int, links: Iterable[tuple[int, int]]) -> list[int]:
    """For each row, a number that it shares with all that it is linked to (union-find)."""
    parents = list(range(count))

    def root(row: int) -> int:
        while parents[row] != row:
            parents[row] = parents[parents[row]]
            row = parents[row]
        return row

    for a, b in links:
        parents[root(a)] = root(b)
    return [root(row) for row in range(count)]
