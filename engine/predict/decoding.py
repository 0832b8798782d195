"""`data.grid.decode_output` for one image, in NumPy.

An exported model then needs no torch, and no model needs torchvision, which takes seconds to
import. A test holds the two to the same results.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import cv2
import numpy as np


class Found(NamedTuple):
    """Detections as arrays, best first."""

    boxes: np.ndarray  # [N, 4] x1, y1, x2, y2
    labels: np.ndarray  # [N] class ids from 1
    scores: np.ndarray  # [N]

    def take(self, rows: np.ndarray) -> "Found":
        return Found(self.boxes[rows], self.labels[rows], self.scores[rows])

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        return cls._make(map(np.concatenate, zip(*parts, strict=True)))


def decode_grid(grid: np.ndarray, num_boxes: int, conf: float, iou: float) -> Found:
    """[rows, cols, 5·B + C] → the detections that score over `conf`, in 0..1, after NMS."""
    boxes, confidence = grid_boxes(grid, num_boxes)
    has_area = (boxes[:, 2:] > boxes[:, :2]).all(axis=1)
    classes = grid[..., 5 * num_boxes :].reshape(len(boxes) // num_boxes, -1)
    scores = (confidence.clip(0) * has_area)[:, None] * classes.clip(0).repeat(num_boxes, axis=0)
    rows, columns = np.nonzero(scores > conf)
    found = Found(boxes[rows], columns + 1, scores[rows, columns])
    return found.take(suppress(found, iou))


def grid_boxes(grid: np.ndarray, num_boxes: int) -> tuple[np.ndarray, np.ndarray]:
    """All boxes in 0..1, [98, 4], and their confidences, [98]."""
    rows, cols, _ = grid.shape
    values = grid[..., : 5 * num_boxes].reshape(rows, cols, num_boxes, 5)
    cells = np.stack(np.meshgrid(np.arange(cols), np.arange(rows)), axis=-1)  # [rows, cols, 2]
    centres = (values[..., :2] + cells[:, :, None]) / (cols, rows)
    sizes = values[..., 2:4] ** 2
    boxes = np.concatenate([centres - sizes / 2, centres + sizes / 2], axis=-1)
    return boxes.reshape(-1, 4).clip(0, 1), values[..., 4].ravel()


def suppress(found: Found, iou: float) -> np.ndarray:
    """The rows that non-maximum suppression keeps within each class, by falling score."""
    corners = found.boxes[:, :2]
    rectangles = np.hstack([corners, found.boxes[:, 2:] - corners])
    kept = [np.zeros(0, np.int64)]
    for label in set(found.labels.tolist()):
        rows = np.flatnonzero(found.labels == label)
        chosen = cv2.dnn.NMSBoxes(rectangles[rows].tolist(), found.scores[rows].tolist(), 0, iou)
        kept.append(rows[list(chosen)])
    rows = np.sort(np.concatenate(kept))
    return rows[np.argsort(-found.scores[rows], kind="stable")]


def area(boxes: np.ndarray) -> np.ndarray:
    return (boxes[..., 2:] - boxes[..., :2]).clip(0).prod(axis=-1)


def intersection(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    low, high = np.maximum(a[..., :2], b[..., :2]), np.minimum(a[..., 2:], b[..., 2:])
    return np.concatenate([low, high], axis=-1)


def overlap(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Intersection over union: [..., 4], [..., 4] → [...]."""
    shared = area(intersection(a, b))
    return shared / np.maximum(area(a) + area(b) - shared, 1e-12)
