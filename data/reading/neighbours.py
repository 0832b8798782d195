"""Photos that show nearly the same thing, under any name: near frames and mirror images."""

from typing import NamedTuple

import cv2
import numpy as np

from data.annotations import Annotations
from data.reading.perceptual_hash import alike, hashes_of, thumbnails_of
from utils.detections import overlap
from utils.images import ImageFile, decode_image
from utils.messages import InputError

NEAR = 0.75  # the likeness of two frames that follow each other
SAME_SCENE = 0.93
SAME_SHADING = 0.85  # the correlation of two thumbnails, of which a hash sees mostly the edges
MOVED, UNMOVED = 0.25, 0.5  # the IoU of one object's boxes in two near frames, and in two copies
LARGEST = 16  # the objects of a photo that are compared


class Pairs(NamedTuple):
    """Photos of two sets that look alike, with the likest first."""

    rows: np.ndarray
    others: np.ndarray
    flips: np.ndarray  # 1 is mirrored, 2 upside down and 3 both
    likeness: np.ndarray
    difference: np.ndarray  # the most by which any pixel of the thumbnails differs, of 255
    is_near: np.ndarray  # most objects are nearly where they were, too
    same_labels: np.ndarray


def compare(images: Annotations, others: Annotations) -> Pairs:
    """Each of `images` with the few `others` that look most like it."""
    own = thumbnails_of(images.files() if len(others) else [])
    theirs = own if others is images else thumbnails_of(others.files() if len(images) else [])
    hashes = hashes_of(own)
    found = alike(hashes, hashes if others is images else hashes_of(theirs), NEAR)
    is_other = (found[0] != found[1]) | (others is not images)
    rows, columns, flips, likeness = (column[is_other] for column in found)
    (boxes, labels), (their_boxes, their_labels) = _largest(images), _largest(others)
    difference, shading, near, same = np.zeros((4, len(rows)))
    for flip in range(4):
        x, y = flip % 2, flip // 2
        pictures, turned = theirs[:, :: 1 - 2 * y, :: 1 - 2 * x], their_boxes.copy()
        for axis in [0] * x + [1] * y:
            turned[..., [axis, axis + 2]] = 1 - turned[..., [axis + 2, axis]]
        chosen = np.flatnonzero(flips == flip)
        for part in (chosen[start : start + 1024] for start in range(0, len(chosen), 1024)):
            a, b = rows[part], columns[part]
            difference[part], shading[part] = _differences(own[a], pictures[b])
            of_a_class = labels[a, :, None] == their_labels[b, None]
            overlaps = overlap(boxes[a, :, None], turned[b, None]) * of_a_class
            best = np.hstack([overlaps.max(axis=1), overlaps.max(axis=2)])
            objects = np.hstack([labels[a] > 0, their_labels[b] > 0]).sum(axis=1)
            near[part] = 2 * (best > MOVED).sum(axis=1) >= objects
            same[part] = (best > UNMOVED).sum(axis=1) == objects
    same *= np.diff(images.offsets)[rows] == np.diff(others.offsets)[columns]
    pairs = Pairs(rows, columns, flips, likeness, difference, near > 0, same > 0)
    # Plain textures are alike under some flip by chance, so a flipped photo must be very alike.
    kept = (shading > SAME_SHADING) & ((flips == 0) | (likeness > SAME_SCENE))
    return Pairs(*(column[kept] for column in pairs))


def neighbours_of(train: Annotations, val: Annotations) -> np.ndarray:
    """A mask of the `val` photos that look like one of `train`, with the objects nearly in place.

    So two photos of a still camera are no neighbours once their objects have changed.
    """
    pairs = compare(val, train)
    return np.isin(np.arange(len(val)), pairs.rows[pairs.is_near])


def _largest(images: Annotations) -> tuple[np.ndarray, np.ndarray]:
    """Each photo's largest boxes [n, K, 4], in 0..1, and their labels [n, K], padded with 0."""
    owners = images.owners
    relative = images.boxes / np.tile(images.sizes[owners], 2)
    order = np.lexsort([-(relative[:, 2:] - relative[:, :2]).prod(axis=1), owners])
    ranks = np.arange(len(owners)) - images.offsets[owners]
    padded = np.zeros((len(images), min(LARGEST, ranks.max(initial=0) + 1), 5), np.float32)
    kept = ranks < LARGEST
    padded[owners[kept], ranks[kept]] = np.column_stack([relative, images.labels])[order[kept]]
    return padded[..., :4], padded[..., 4]


def _differences(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Of pairs of thumbnails: the largest difference of a pixel, and the correlation."""
    a, b = (each.reshape(len(each), -1) for each in (first, second))
    most = (np.maximum(a, b) - np.minimum(a, b)).max(axis=1)
    a, b = (each - each.mean(axis=1, keepdims=True, dtype=np.float32) for each in (a, b))
    return most, np.vecdot(a, b) / np.sqrt(np.vecdot(a, a) * np.vecdot(b, b))


def changes(first: ImageFile, second: ImageFile, boxes: np.ndarray, reach: int = 0) -> np.ndarray:
    """[M] how much the second photo differs where the first has `boxes`, which are in 0..1.

    It is near 0 for the same object, and 1 or more for something else. Objects may have moved by
    `reach` sixteenths of their size.
    """
    try:
        photos = [decode_image(file)[0] for file in (first, second)]
    except InputError:
        return np.ones(len(boxes))
    found = []
    for box in boxes:
        own = _patch(photos[0], box, 2)
        errors = cv2.matchTemplate(_patch(photos[1], box, 2 + reach), own, cv2.TM_SQDIFF)
        contrast = max(own.var(axis=(0, 1)).mean(), 8**2)  # a flat patch differs by its noise
        found.append(np.sqrt(max(errors.min(), 0) / own.size / contrast))
    return np.array(found)


def _patch(photo: np.ndarray, box: np.ndarray, margin: int) -> np.ndarray:
    """The box as 16×16 pixels, with `margin` more on each side."""
    x1, y1, x2, y2 = box * np.tile(photo.shape[1::-1], 2)
    side = 16 + 2 * margin
    size = max(1, round((x2 - x1) * side / 16)), max(1, round((y2 - y1) * side / 16))
    cut = cv2.getRectSubPix(photo, size, ((x1 + x2 - 1) / 2, (y1 + y2 - 1) / 2))
    return cv2.resize(cut, (side, side), interpolation=cv2.INTER_AREA).astype(np.float32)
