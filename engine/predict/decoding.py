"""`data.grid.decode_output` for one image, in NumPy.

An exported model then needs no torch, and no model needs torchvision, which takes seconds to
import. A test holds the two to the same results.
"""

import numpy as np

from utils.detections import Detections as Found  # TEMPORARY
from utils.detections import area, intersection, nms, overlap  # noqa: F401  # TEMPORARY


def decode_grid(grid: np.ndarray, num_boxes: int, conf: float, iou: float) -> Found:
    """[rows, cols, 5·B + C] → the detections that score over `conf`, in 0..1, after NMS."""
    boxes, confidence = grid_boxes(grid, num_boxes)
    has_area = (boxes[:, 2:] > boxes[:, :2]).all(axis=1)
    classes = grid[..., 5 * num_boxes :].reshape(len(boxes) // num_boxes, -1)
    scores = (confidence.clip(0) * has_area)[:, None] * classes.clip(0).repeat(num_boxes, axis=0)
    rows, columns = np.nonzero(scores > conf)
    found = Found(boxes[rows], columns + 1, scores[rows, columns])
    return nms(found, iou)


def grid_boxes(grid: np.ndarray, num_boxes: int) -> tuple[np.ndarray, np.ndarray]:
    """All boxes in 0..1, [98, 4], and their confidences, [98]."""
    rows, cols, _ = grid.shape
    values = grid[..., : 5 * num_boxes].reshape(rows, cols, num_boxes, 5)
    cells = np.stack(np.meshgrid(np.arange(cols), np.arange(rows)), axis=-1)  # [rows, cols, 2]
    centres = (values[..., :2] + cells[:, :, None]) / (cols, rows)
    sizes = values[..., 2:4] ** 2
    boxes = np.concatenate([centres - sizes / 2, centres + sizes / 2], axis=-1)
    return boxes.reshape(-1, 4).clip(0, 1), values[..., 4].ravel()
