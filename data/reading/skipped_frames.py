"""Frames that the labeller skipped, which many tools export as if they held no objects."""

import re
from collections.abc import Iterator
from itertools import groupby

import numpy as np

from data.annotations import Annotations
from data.reading.hold_out import MOVING, in_name_order
from data.reading.neighbours import LARGEST, changes
from data.reading.perceptual_hash import hashes_of, likeness_of, thumbnails_of
from utils.detections import overlap

STILL_THERE = 0.7  # the most by which an object changes from one frame to the next
CLOSER = 0.8  # and as a share of the change where it is gone
REACH = 8  # it moves by up to half its size


def skipped_frames(images: Annotations) -> np.ndarray:
    """A mask of the empty frames that still show the objects of the labelled frames around them.

    Frames that the objects have left are true background, however alike the rest of the picture.
    """
    skipped = np.zeros(len(images), dtype=bool)
    is_empty = np.diff(images.offsets) == 0
    for clip in _clips(images, is_empty):
        start, votes, labelled = 0, list[bool](), clip[~is_empty[clip]]
        for empty, run in groupby(is_empty[clip]):
            stop = start + len([*run])
            ends = [(start - 1, start), (stop, stop - 1)] if empty else []
            ends = [(clip[a], clip[b]) for a, b in ends if 0 <= a < len(clip)]
            seen = (_still_there(images, *end, labelled) for end in ends)
            said = [each for each in seen if each is not None]
            skipped[clip[start:stop]] = bool(said) and all(said)
            start, votes = stop, votes + said
        if 2 * sum(votes) > len(votes):  # the whole clip is labelled in that way
            skipped[clip] = is_empty[clip]
    return skipped


def _clips(images: Annotations, is_empty: np.ndarray) -> Iterator[np.ndarray]:
    """The rows of frames that follow each other, by name and by looks, around empty ones."""
    usable = images.labelled & images.readable
    if not (usable & is_empty).any():
        return
    order, names = in_name_order(images)
    for _, series in groupby(
        filter(usable.item, order), lambda row: re.sub(r"\d+", "", names[row])
    ):
        rows = np.array([*series])
        if is_empty[rows].any() and not is_empty[rows].all():
            rows = rows[np.convolve(is_empty[rows], [1, 1, 1])[1:-1] > 0]
            hashes = hashes_of(thumbnails_of(images.take(rows).files()))
            cuts = np.flatnonzero(likeness_of(hashes[:-1], hashes[1:]) < MOVING)
            yield from np.split(rows, cuts + 1)


def _still_there(images: Annotations, row: int, empty: int, labelled: np.ndarray) -> bool | None:
    """None if all the objects are at the border, where they may be gone in the next frame.

    A small flaw hardly changes its box. So the empty frame must also fit the box better than one
    of the clip's `labelled` frames that has no object there.
    """
    other = int(labelled[0 if row != labelled[0] else -1])
    boxes, theirs = (images.objects(n)[0] / np.tile(images.sizes[n], 2) for n in (row, other))
    boxes = boxes[((boxes > 0.005) & (boxes < 0.995)).all(axis=1)][:LARGEST]
    if not len(boxes):
        return None
    found = changes(images.image(row), images.image(empty), boxes, REACH)
    fits, is_free = found < STILL_THERE, ~overlap(boxes[:, None], theirs).any(axis=1)
    if (fits & is_free).any():
        without = changes(images.image(row), images.image(other), boxes, REACH)
        fits &= ~is_free | (found < CLOSER * without)
    return bool(fits.mean() >= 0.5)
