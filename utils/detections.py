"""`Detections`, and box arithmetic in NumPy: an exported model runs where there is no torch."""

from collections.abc import Iterable
from typing import Any, NamedTuple, Self

import cv2
import numpy as np


class _Columns(NamedTuple):
    boxes: Any  # [N, 4] x1, y1, x2, y2
    labels: Any  # [N] class ids from 1; 0 is padding
    scores: Any  # [N]


class Detections(_Columns):
    """Arrays or tensors that unpack as `boxes, labels, scores`.

    The detections of a whole dataset also have `images`, [N]: each one's row in that dataset.
    """

    images: Any = None

    def __new__(cls, boxes: Any, labels: Any, scores: Any, images: Any = None) -> Self:
        detections = super().__new__(cls, boxes, labels, scores)
        detections.images = images
        return detections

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
        if any(part.images is None and len(part.labels) for part in parts):
            return cls(boxes, labels, scores)
        images = [part.images for part in parts if len(part.labels)]
        return cls(boxes, labels, scores, np.concatenate([np.zeros(0, int), *images]))


def best_classes(boxes: np.ndarray, scores: np.ndarray, conf: float) -> Detections:
    """One image's `score_boxes`, [98, 4] and [98, C] → the boxes over `conf`, in one class."""
    best = scores.argmax(axis=1)
    found = Detections(boxes, best + 1, scores[np.arange(len(best)), best])
    return found.take(found.scores > conf)


def nms(found: Detections, iou: float, agnostic: bool = False) -> Detections:
    """Non-maximum suppression within each class, or across them if `agnostic`. Best first."""
    corners = found.boxes[:, :2]
    rectangles = np.hstack([corners, found.boxes[:, 2:] - corners])
    groups = np.zeros_like(found.labels) if agnostic else found.labels
    kept = [np.zeros(0, np.int64)]
    for group in set(groups.tolist()):
        rows = np.flatnonzero(groups == group)
        chosen = cv2.dnn.NMSBoxes(rectangles[rows].tolist(), found.scores[rows].tolist(), 0, iou)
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
