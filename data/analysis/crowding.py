"""What a grid loses: a cell holds one object, however many have their centre in it."""

from typing import NamedTuple

import numpy as np
import torch

from configs.schema import FULLY_CONNECTED, STRIDES
from data.annotations import Annotations
from data.grid import locate
from data.resize import Resize
from utils.metrics import Curve, mean_ap

ACCEPTABLE = 0.05
LARGEST_IMAGE = 1280


class Advice(NamedTuple):
    cells: int  # a side
    lost: float  # the share of objects
    flags: str


def cells_of(annotations: Annotations, fit: Resize) -> np.ndarray:
    """[M] each object's cell, numbered through all images."""
    owners, side = annotations.owners, fit.size // fit.stride
    boxes = fit.to_input(annotations.boxes, annotations.sizes[owners])
    cells, _ = locate(torch.tensor(boxes, dtype=torch.float32), (side, side))
    return owners * side**2 + cells.numpy()


def lost_objects(annotations: Annotations, fit: Resize) -> np.ndarray:
    """A mask [M] of the objects that a later one displaces. Difficult ones never enter the grid."""
    backwards = np.flatnonzero(~annotations.difficult)[::-1]
    _, last = np.unique(cells_of(annotations, fit)[backwards], return_index=True)
    lost = ~annotations.difficult
    lost[backwards[last]] = False
    return lost


def best_possible_map(annotations: Annotations, fit: Resize, metric: str) -> float | None:
    """The score of a network whose output is exactly its target."""
    plain = ~annotations.difficult
    objects = np.bincount(annotations.labels[plain])
    held = np.bincount(
        annotations.labels[plain & ~lost_objects(annotations, fit)], minlength=len(objects)
    )
    curves = (Curve(np.ones(n), np.arange(1, n + 1), m) for n, m in zip(held, objects, strict=True))
    return mean_ap([curve.average_precision(metric) for curve in curves])


def lost_share(annotations: Annotations, fit: Resize) -> float:
    return lost_objects(annotations, fit).sum() / max(1, (~annotations.difficult).sum())


def smaller_than_a_cell(annotations: Annotations, fit: Resize) -> list[str]:
    """The classes whose median object covers less than one cell: the paper's weak spot (§2.4)."""
    boxes = fit.to_input(annotations.boxes, annotations.sizes[annotations.owners])
    cells = (boxes[:, 2:] - boxes[:, :2]).prod(axis=1) * (fit.size / fit.stride) ** 2
    labels = annotations.labels * ~annotations.difficult
    present = np.unique(labels[labels > 0])
    return [annotations.classes[k - 1] for k in present if np.median(cells[labels == k]) < 1]


def advise_grid(annotations: Annotations, fit: Resize, backbone: str) -> Advice:
    """The smallest grid from `fit`'s up that loses under 5%, or else the finest there is."""
    strides = STRIDES[:1] if backbone in FULLY_CONNECTED else STRIDES
    smallest = fit.size * 11 // 14  # 352 for 448: a finer grid must not cost much detail
    cells = fit.size // fit.stride
    while True:
        stride = min((s for s in strides if cells * s >= smallest), default=strides[0])
        lost = lost_share(annotations, fit._replace(size=cells * stride, stride=stride))
        if lost < ACCEPTABLE or (cells + 1) * strides[-1] > LARGEST_IMAGE:
            return Advice(cells, lost, f"--set image_size={cells * stride} stride={stride}")
        cells += 1
