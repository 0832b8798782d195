"""What a label's numbers mean: the conventions for boxes, and other shapes as boxes and masks."""

import math
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import cv2
import numpy as np

from data.annotations import MASK_SIDE

Box = tuple[float, float, float, float]
Polygon = Sequence[float]  # x1, y1, x2, y2, x3, …
NO_BOX = (math.nan,) * 4  # is dropped and reported with the other faulty boxes
FINER = 8  # polygons are drawn this much larger than the mask, as their edges count as inside
CORNERS = "two corners (x1, y1, x2, y2)"
CORNER_AND_SIZE = "the top-left corner and the size (x, y, w, h)"
CENTRE_AND_SIZE = "the centre and the size (cx, cy, w, h)"
# A row of four numbers times its convention's matrix is x1, y1, x2, y2.
TO_CORNERS: dict[str, np.ndarray] = {
    CORNER_AND_SIZE: np.kron([[1, 1], [0, 1]], np.eye(2)),
    CORNERS: np.eye(4),
    CENTRE_AND_SIZE: np.kron([[1, 1], [-0.5, 0.5]], np.eye(2)),
}


def envelope(polygon: Polygon) -> Box:
    if len(polygon) < 2 or not all(map(math.isfinite, polygon)):
        return NO_BOX
    xs, ys = polygon[::2], polygon[1::2]
    return min(xs), min(ys), max(xs), max(ys)


def centred(x: float, y: float, width: float, height: float) -> Box:
    return x - width / 2, y - height / 2, x + width / 2, y + height / 2


def rectangle(box: Box, degrees: float) -> Polygon:
    """The corners of `box`, turned clockwise about its centre."""
    x1, y1, x2, y2 = box
    if not degrees:
        return [x1, y1, x2, y1, x2, y2, x1, y2]
    return _placed(np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]]), box, degrees)


def ellipse(box: Box, degrees: float = 0) -> Polygon:
    """The ellipse in `box`, turned clockwise about its centre."""
    angles = np.radians(np.arange(360))
    return _placed(np.column_stack([np.cos(angles), np.sin(angles)]), box, degrees)


def points_of(polygons: Sequence[Any]) -> list[np.ndarray]:
    """Each polygon that has an area as [n, 2]. A damaged one spoils no box, so it is left out."""
    arrays = []
    for polygon in polygons:
        with suppress(TypeError, ValueError, OverflowError):
            arrays.append(np.array(polygon, dtype=np.float64).reshape(-1, 2))
    return [points for points in arrays if len(points) > 2 and (abs(points) < 1e9).all()]


def mask_in(box: np.ndarray, polygons: Sequence[np.ndarray]) -> np.ndarray:
    """The packed bits of the cells of `box` that are at least half inside `polygons`."""
    side = MASK_SIDE * FINER
    canvas = np.zeros((side, side), dtype=np.uint8)
    for points in polygons:
        placed = (points - box[:2]) / (box[2:] - box[:2]) * side - 0.5
        cv2.fillPoly(canvas, [placed.clip(-1e5, 1e5).round().astype(np.int32)], 255)
    cover = cv2.resize(canvas, (MASK_SIDE, MASK_SIDE), interpolation=cv2.INTER_AREA)
    return np.packbits(cover >= min(128, cover.max()))  # a thin shape keeps its fullest cells


def _placed(unit: np.ndarray, box: Box, degrees: float) -> Polygon:
    """Points [n, 2] in −1..1 → the same in `box`, turned."""
    if not all(abs(value) < 1e9 for value in (*box, degrees)):
        return NO_BOX
    low, high = np.array(box[:2]), np.array(box[2:])
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    turned = (unit * (high - low) / 2) @ np.array([[cos, sin], [-sin, cos]])
    return (turned + (low + high) / 2).round(6).ravel().tolist()
