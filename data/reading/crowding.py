"""What a grid loses: a cell holds one object, however many lie in it."""

import numpy as np

from data.annotations import Annotations
from data.resize import Resize
from utils.metrics import Curve, mean_ap


def lost_in_cells(boxes: np.ndarray, images: np.ndarray, assignment: str) -> np.ndarray:
    """A mask of the `boxes` [M, 4], in cells, that get no cell in their image.

    By the paper's assignment, the last object takes a shared cell. By the task-aligned one, the
    others may take any free cell whose middle they cover.
    """
    cells = np.column_stack([images, (boxes[:, :2] + boxes[:, 2:]) // 2]).astype(np.int64)
    lost = np.ones(len(boxes), dtype=bool)
    if assignment == "centre":
        lost[len(boxes) - 1 - np.unique(cells[::-1], axis=0, return_index=True)[1]] = False
        return lost
    order = np.argsort((boxes[:, 2:] - boxes[:, :2]).prod(axis=1), kind="stable")
    lost[order[np.unique(cells[order], axis=0, return_index=True)[1]]] = False  # the smallest stay
    taken = set(map(tuple, cells[np.isin(images, images[lost])].tolist()))
    for row in order[lost[order]]:
        x1, y1, x2, y2 = np.floor(boxes[row] + 0.5).astype(int).tolist()
        covered = ((images[row], x, y) for y in range(y1, y2) for x in range(x1, x2))
        if free := next((cell for cell in covered if cell not in taken), None):
            taken.add(free)
            lost[row] = False
    return lost


def lost_objects(
    annotations: Annotations, resize: Resize, tile: int | None, assignment: str
) -> np.ndarray:
    """A mask [M]. Difficult objects never enter the grid, and tiles are taken as edge to edge."""
    sizes, plain = annotations.sizes[annotations.owners], ~annotations.difficult
    if tile:
        seen = np.minimum(sizes, tile)
        pixels = annotations.boxes * np.tile(resize.scaled(seen) / seen, 2)
    else:
        pixels = resize.size * resize.to_input(annotations.boxes, sizes)
    lost = np.zeros_like(plain)
    lost[plain] = lost_in_cells(
        pixels[plain] / resize.stride, annotations.owners[plain], assignment
    )
    return lost


def lost_share(
    annotations: Annotations, resize: Resize, tile: int | None, assignment: str
) -> float:
    lost = lost_objects(annotations, resize, tile, assignment)
    return lost.sum() / max(1, (~annotations.difficult).sum())


def best_possible_map(annotations: Annotations, lost: np.ndarray, metric: str) -> float | None:
    """The score of a network that finds all but the `lost` objects."""
    plain = ~annotations.difficult
    objects, held = annotations.class_counts(plain), annotations.class_counts(plain & ~lost)
    curves = (Curve(np.ones(n), np.arange(1, n + 1), m) for n, m in zip(held, objects, strict=True))
    return mean_ap([curve.average_precision(metric) for curve in curves])
