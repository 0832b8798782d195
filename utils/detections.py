"""`Detections`, and box arithmetic in NumPy: an exported model runs where there is no torch."""

from collections.abc import Iterable
from typing import Any, NamedTuple, Self

import cv2
import numpy as np

MOST_CANDIDATES = 10_000  # of one image, for NMS; an untrained fine grid has far more


class _Columns(NamedTuple):
    boxes: Any  # [N, 4] x1, y1, x2, y2
    labels: Any  # [N] class ids from 1; 0 is padding
    scores: Any  # [N]


class Detections(_Columns):
    """Arrays or tensors that unpack as `boxes, labels, scores`.

    Its `len` is the number of detections. Those of a whole dataset also have `images`, [N]: each
    one's row in that dataset.
    """

    images: Any = None

    def __new__(cls, boxes: Any, labels: Any, scores: Any, images: Any = None) -> Self:
        detections = super().__new__(cls, boxes, labels, scores)
        detections.images = images
        return detections

    def __len__(self) -> int:
        return len(self.labels)

    def _replace(self, **columns: Any) -> Self:
        return type(self)(**self._asdict() | {"images": self.images} | columns)

    def take(self, rows: Any) -> Self:
        """By a mask, a slice or a list of rows."""
        images = None if self.images is None else self.images[rows]
        return type(self)(self.boxes[rows], self.labels[rows], self.scores[rows], images)

    @classmethod
    def join(cls, parts: Iterable[Self]) -> Self:
        """Arrays, one after another."""
        parts = list(parts) or [cls(np.zeros((0, 4)), np.zeros(0, int), np.zeros(0))]
        boxes, labels, scores = map(np.concatenate, zip(*parts, strict=True))
        if any(part.images is None and part for part in parts):
            return cls(boxes, labels, scores)
        images = [part.images for part in parts if part]
        return cls(boxes, labels, scores, np.concatenate([np.zeros(0, int), *images]))


def candidates(
    boxes: np.ndarray, scores: np.ndarray, conf: float, every_class: bool = False
) -> Detections:
    """One image's `score_boxes`, [98, 4] and [98, C] → those over `conf`.

    A box has its best class alone; or for AP, it is there once for `every_class`.
    """
    rows = np.flatnonzero(scores.max(axis=1) > conf)
    if every_class:
        among, classes = (scores[rows] > conf).nonzero()
        rows = rows[among]
    else:
        classes = scores[rows].argmax(axis=1)
    found = Detections(boxes[rows], classes + 1, scores[rows, classes])
    return found.take(np.sort(np.argsort(-found.scores, kind="stable")[:MOST_CANDIDATES]))


def nms(found: Detections, threshold: float, agnostic: bool = False) -> Detections:
    """Non-maximum suppression within each class, or across them if `agnostic`. Best first."""
    corners = found.boxes[:, :2]
    rectangles = np.hstack([corners, found.boxes[:, 2:] - corners])
    groups = np.zeros_like(found.labels) if agnostic else found.labels
    kept = [np.zeros(0, np.int64)]
    for group in set(groups.tolist()):
        rows = np.flatnonzero(groups == group)
        chosen = cv2.dnn.NMSBoxes(
            rectangles[rows].tolist(), found.scores[rows].tolist(), 0, threshold
        )
        kept.append(rows[list(chosen)])
    rows = np.sort(np.concatenate(kept))
    return found.take(rows[np.argsort(-found.scores[rows], kind="stable")])


def area(boxes: np.ndarray) -> np.ndarray:
    return (boxes[..., 2:] - boxes[..., :2]).clip(0).prod(axis=-1)


def intersection(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """The box that `a` and `b` share; it has no area if they are apart."""
    low, high = np.maximum(a[..., :2], b[..., :2]), np.minimum(a[..., 2:], b[..., 2:])
    return np.concatenate([low, high], axis=-1)


def overlap(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Intersection over union: [..., 4], [..., 4] → [...]."""
    shared = area(intersection(a, b))
    return shared / np.maximum(area(a) + area(b) - shared, 1e-12)
