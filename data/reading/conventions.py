"""Noticing labels whose four numbers mean something other than their format says."""

import numpy as np

from utils.messages import count

CORNERS = "two corners (x1, y1, x2, y2)"
CORNER_AND_SIZE = "the top-left corner and the size (x, y, w, h)"
CENTRE_AND_SIZE = "the centre and the size (cx, cy, w, h)"
# A row of four numbers times its convention's matrix is x1, y1, x2, y2.
TO_CORNERS: dict[str, np.ndarray] = {
    CORNER_AND_SIZE: np.kron([[1, 1], [0, 1]], np.eye(2)),
    CORNERS: np.eye(4),
    CENTRE_AND_SIZE: np.kron([[1, 1], [-0.5, 0.5]], np.eye(2)),
}


def overshoot(boxes: np.ndarray, limits: np.ndarray) -> np.ndarray:
    """[M] how many pixels each box reaches past its image. `limits` are w, h, w, h."""
    return np.maximum(-boxes, boxes - limits).max(axis=1)


def are_fractions(boxes: np.ndarray) -> bool:
    """Whether boxes that should be in pixels all lie within the image's first one or two."""
    return bool((abs(boxes) <= 1.5).all() and (boxes % 1).any())


def why_outside(boxes: np.ndarray, limits: np.ndarray, rounding: np.ndarray, own: str) -> str:
    """The likely cause if many of `boxes`, read by the convention `own`, leave their images."""
    outside = overshoot(boxes, limits) > rounding
    fault = f"{outside.sum():,} of {count(len(boxes), 'box')} reach past the border"
    numbers = boxes @ np.linalg.inv(TO_CORNERS[own])
    for convention, matrix in TO_CORNERS.items() if outside.mean() > 0.2 else ():
        other = numbers @ matrix
        if (overshoot(other, limits) <= rounding).all() and (other[:, 2:] > other[:, :2]).all():
            return f"{fault}; all would fit as {convention}, but this format holds {own}"
    if outside.mean() > 0.5:
        return f"{fault}; were they drawn on photos of another size or orientation?"
    return ""
