"""The tenth of the training images that validates where a dataset has no images for that."""

import hashlib
import math
import os
import re
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from data.annotations import Annotations
from data.formats.common.match_images import as_uploaded
from data.reading.copies import identical, same_pictures
from data.reading.neighbours import NEAR, SAME_SCENE, compare
from data.reading.perceptual_hash import hashes_of, likeness_of, thumbnails_of
from utils.files import natural_order

# A moving camera's frames are less alike than a still one's, but steadily so, until a cut.
MOVING, CUT = 0.35, 0.2
REACH = 3  # the next few are compared, as something may pass before the camera
KEPT = 0.75  # the least share of the training photos, and of their boxes, that must remain
ROBOFLOW = re.compile(r"\.rf\.[0-9a-zA-Z]+$")  # what tells the variants of one photo apart

Scene = list[list[int]]  # near frames in their order, each as the rows of its copies


def stable_order(annotations: Annotations) -> np.ndarray:
    """A shuffle that depends on the images' names alone, so it is the same on every machine."""
    keys = [hashlib.sha256(name.encode()).digest() for name in annotations.ids.tolist()]
    return np.array(sorted(range(len(keys)), key=keys.__getitem__), dtype=np.int64)


def hold_out(
    images: Annotations,
    pools: Sequence[np.ndarray] = (),
    held: np.ndarray | None = None,
    share: float = 0.1,
) -> tuple[np.ndarray, np.ndarray]:
    """Masks of the images that train and of those that validate, which are `held` if it is given.

    Each of the `pools` (masks; by default one, of all) gives its `share`. Copies and near frames
    stay on one side, and every class stays in training.
    """
    scenes = _scenes(images)
    if held is None:
        held = _choose(images, scenes, pools or [np.ones(len(images), dtype=bool)], share)
    train, cut = np.ones(len(images), dtype=bool), np.zeros(len(images), dtype=bool)
    for scene in scenes:
        every = _rows(scene, 0, len(scene))
        cut[every] = held[every].any() and not held[every].all()
        for place, rows in enumerate(scene):
            if held[rows].any():
                train[_rows(scene, place, place + 1, _gap(scene, images))] = False

    # Where little moves, the neighbours reach further. If they are too many to spare, they train.
    pairs = compare(images.take(train & cut), images.take(held & cut))
    rest, boxes = train.copy(), np.diff(images.offsets)
    rest[np.flatnonzero(train & cut)[pairs.rows[pairs.is_near]]] = False
    if rest.sum() < KEPT * train.sum() or boxes[rest].sum() < KEPT * boxes[train].sum():
        return train, held
    before, after = (images.classes_of(k[images.owners] & ~images.difficult) for k in (train, rest))
    return rest if before == after else train, held


def _choose(
    images: Annotations, scenes: list[Scene], pools: Sequence[np.ndarray], share: float
) -> np.ndarray:
    """Whole scenes; but of one that is much of its dataset, as a single video is, a stretch."""
    pool_sizes = np.sum([pool * pool.sum() for pool in pools], axis=0)
    pieces = {}  # its first row → its rows, and those that training loses with it
    for scene in scenes:
        rows = _rows(scene, 0, len(scene))
        is_long = 3 * len(rows) > pool_sizes[rows].max()
        step = max(1, int(len(scene) * share)) if is_long else len(scene)
        for start in range(0, len(scene), step):
            rows = _rows(scene, start, start + step)
            if pool_sizes[rows].all():
                pieces[rows[0]] = rows, _rows(scene, start, start + step, _gap(scene, images))
    firsts = [row for row in stable_order(images).tolist() if row in pieces]

    objects = images.keep_objects(~images.difficult)
    left = objects.class_counts()
    needed = left > 0
    held: set[int] = set()
    lost: set[int] = set()

    def take(rows: list[int], cost: list[int]) -> int:
        new = set(cost) - lost
        labels = np.array([k for row in new for k in objects.objects(row)[1]], dtype=np.int64)
        taken = np.bincount(labels - 1, minlength=len(left))
        if not (left > taken)[needed].all() or len(lost) + len(new) >= len(images):
            return 0
        left[:] -= taken
        held.update(rows)
        lost.update(new)
        return len(rows)

    for pool in pools:
        ordered = [pieces[row] for row in firsts if pool[row]]
        size, has = max(1, round(pool.sum() / (1 / share))), pool[[*held]].sum()
        for rows, cost in ordered:
            if has + len(rows) <= size:
                has += take(rows, cost)
        for rows, cost in sorted(ordered, key=lambda piece: len(piece[0])):  # if most are too large
            if 2 * has < size and rows[0] not in held:
                has += take(rows, cost)
    return np.isin(np.arange(len(images)), list(held))


def _gap(scene: Scene, images: Annotations) -> int:
    """The frames on either side of a held-out stretch that go unused, if any can be spared."""
    return math.ceil(len(scene) / 40) if len(images) >= 10 else 0


def _rows(scene: Scene, start: int, stop: int, gap: int = 0) -> list[int]:
    return [row for rows in scene[max(0, start - gap) : stop + gap] for row in rows]


def in_name_order(images: Annotations) -> tuple[list[int], list[str]]:
    """The rows in the order in which a clip's frames would be, and each row's name for that."""
    ids = images.ids.tolist()
    names = [
        os.path.join(os.path.dirname(file), ROBOFLOW.sub("", as_uploaded(name)))
        for file, name in zip(images.image_files.tolist(), ids, strict=True)
    ]
    return sorted(range(len(ids)), key=lambda row: (natural_order(names[row]), ids[row])), names


def _scenes(images: Annotations) -> list[Scene]:
    """Pictures alone tell near frames. Names that follow each other tell less alike ones too."""
    (order, names), files, pairs = in_name_order(images), images.files(), compare(images, images)
    links = np.column_stack([pairs.rows, pairs.others])
    copies = links[same_pictures(pairs, images, images)[0] & pairs.same_labels].tolist()
    copies += [link for rows in identical(files) for link in pairwise(rows)]
    copies += [
        (a, b)
        for a, b in pairwise(order)
        if names[a] == names[b] and ROBOFLOW.search(images.ids[a])
    ]
    series = [re.sub(r"\d+", "", names[row]) for row in order]  # frames differ only in numbers
    places = _near(hashes_of(thumbnails_of(files))[order])
    named = [(order[a], order[b]) for a, b in places if series[a] == series[b]]

    photo_of, clip_of = (_numbers(_chains(len(images), each)) for each in (copies, copies + named))
    clips: dict[int, dict[int, list[int]]] = {}
    for row in order:
        clips.setdefault(clip_of[row], {}).setdefault(photo_of[row], []).append(row)
    near = links[pairs.is_near | (pairs.likeness > SAME_SCENE)].tolist()
    scenes = _chains(len(clips), ((clip_of[a], clip_of[b]) for a, b in near))
    return [[photo for clip in scene for photo in clips[clip].values()] for scene in scenes]


def _near(hashes: np.ndarray) -> Iterator[tuple[int, int]]:
    """The places of near frames, among photos that are in the order of their names."""
    for step in range(1, min(REACH + 1, len(hashes))):
        likeness = likeness_of(hashes[:-step], hashes[step:])
        is_near = likeness > NEAR
        if step == 1:
            around = sliding_window_view(np.pad(likeness, 4, "reflect"), 9)
            is_near |= (np.median(around, axis=1) > MOVING) & (likeness > CUT)
        yield from ((place, place + step) for place in np.flatnonzero(is_near).tolist())


def _chains(count: int, links: Iterable[Sequence[int]]) -> list[deque[int]]:
    """The groups that the links join, each end to end, so that frames come in their order."""
    chains = [deque([item]) for item in range(count)]
    for link in links:
        if chains[link[0]] is not chains[link[1]]:
            a, b = sorted(link, key=lambda item: -len(chains[item]))
            longer, shorter = chains[a], chains[b]
            if shorter[-1] == b:
                shorter.reverse()
            (longer.extendleft if longer[0] == a else longer.extend)(shorter)
            for item in shorter:
                chains[item] = longer
    return list({id(chain): chain for chain in chains}.values())


def _numbers(chains: list[deque[int]]) -> dict[int, int]:
    return {item: number for number, chain in enumerate(chains) for item in chain}
