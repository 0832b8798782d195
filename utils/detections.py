"""`Detections`, and box arithmetic in NumPy: an exported model runs where there is no torch."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Self

import cv2
import numpy as np

MOST_CANDIDATES = 10_000  # of one image, for NMS; an untrained fine grid has far more


@dataclass(frozen=True, eq=False)
class Detections:
    """Arrays or tensors, with a row for each detection."""

    boxes: Any  # [N, 4] x1, y1, x2, y2
    labels: Any  # [N] class ids from 1; 0 is padding
    scores: Any  # [N]
    images: Any = None  # [N], for a whole dataset's detections: each one's row in that dataset

    def __len__(self) -> int:
        return len(self.labels)

    def __iter__(self) -> Iterator[Any]:
        """For `boxes, labels, scores = found`."""
        return iter((self.boxes, self.labels, self.scores))

    def map(self, change: Callable[[Any], Any]) -> Self:
        """With `change` applied to each column."""
        return type(self)(*(None if part is None else change(part) for part in vars(self).values()))

    def take(self, rows: Any) -> Self:
        """By a mask, a slice or a list of rows."""
        return self.map(lambda column: column[rows])

    @classmethod
    def join(cls, parts: Iterable[Self]) -> Self:
        """Arrays, one after another."""
        nothing = cls(np.zeros((0, 4)), np.zeros(0, int), np.zeros(0), np.zeros(0, int))
        filled = [part for part in parts if len(part)] or [nothing]
        columns = zip(*(vars(part).values() for part in filled), strict=True)
        return cls(*(None if column[0] is None else np.concatenate(column) for column in columns))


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
