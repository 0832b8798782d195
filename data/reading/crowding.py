"""What a grid loses: a cell holds one object, however many have their centre in it."""

import numpy as np
import torch

from configs.schema import FULLY_CONNECTED, STRIDES
from data.annotations import Annotations
from data.grid import locate
from data.resize import Resize
from utils.messages import first_few
from utils.metrics import Curve, mean_ap

ACCEPTABLE = 0.05
LARGEST_IMAGE = 1280


def cells_of(annotations: Annotations, resize: Resize, tile: int | None = None) -> np.ndarray:
    """[M] each object's cell, numbered through all images. Tiles are taken as edge to edge."""
    owners, side = annotations.owners, resize.size // resize.stride
    if tile:
        centres = (annotations.boxes[:, :2] + annotations.boxes[:, 2:]) / 2
        places = centres * side // np.minimum(annotations.sizes[owners], tile)
        return np.unique(np.column_stack([owners, places]), axis=0, return_inverse=True)[1].ravel()
    boxes = resize.to_input(annotations.boxes, annotations.sizes[owners])
    cells, _ = locate(torch.tensor(boxes, dtype=torch.float32), (side, side))
    return owners * side**2 + cells.numpy()


def lost_objects(annotations: Annotations, resize: Resize, tile: int | None = None) -> np.ndarray:
    """A mask [M] of the objects that a later one displaces. Difficult ones never enter the grid."""
    backwards = np.flatnonzero(~annotations.difficult)[::-1]
    _, last = np.unique(cells_of(annotations, resize, tile)[backwards], return_index=True)
    lost = ~annotations.difficult
    lost[backwards[last]] = False
    return lost


def best_possible_map(annotations: Annotations, resize: Resize, metric: str) -> float | None:
    """The score of a network whose output is exactly its target."""
    plain = ~annotations.difficult
    objects = annotations.class_counts(plain)
    held = annotations.class_counts(plain & ~lost_objects(annotations, resize))
    curves = (Curve(np.ones(n), np.arange(1, n + 1), m) for n, m in zip(held, objects, strict=True))
    return mean_ap([curve.average_precision(metric) for curve in curves])


def lost_share(annotations: Annotations, resize: Resize, tile: int | None = None) -> float:
    return lost_objects(annotations, resize, tile).sum() / max(1, (~annotations.difficult).sum())


def smaller_than_a_cell(
    annotations: Annotations, resize: Resize, tile: int | None = None
) -> list[str]:
    """The classes whose median object covers less than one cell: the paper's weak spot (§2.4)."""
    sizes = annotations.sizes[annotations.owners]
    boxes = resize.to_input(annotations.boxes, np.minimum(sizes, tile) if tile else sizes)
    cells = (boxes[:, 2:] - boxes[:, :2]).prod(axis=1) * (resize.size / resize.stride) ** 2
    labels = annotations.labels * ~annotations.difficult
    present = np.unique(labels[labels > 0])
    return [annotations.classes[k - 1] for k in present if np.median(cells[labels == k]) < 1]


def finer_grid(annotations: Annotations, resize: Resize, backbone: str) -> Resize:
    """The smallest grid from the present one up that loses under 5%, or else the finest."""
    strides = STRIDES[:1] if backbone in FULLY_CONNECTED else STRIDES
    smallest = resize.size * 11 // 14  # 352 for 448: a finer grid must not cost much detail
    cells = resize.size // resize.stride
    while True:
        stride = min((s for s in strides if cells * s >= smallest), default=strides[0])
        finer = resize._replace(size=cells * stride, stride=stride)
        if lost_share(annotations, finer) < ACCEPTABLE or (cells + 1) * strides[-1] > LARGEST_IMAGE:
            return finer
        cells += 1


def advise_tile(annotations: Annotations, resize: Resize) -> int | None:
    """For large photos: the largest tile in which objects are neither small nor crowded.

    Failing that it is the input's size, as a smaller tile shows no more detail.
    """

    def suits(tile: int | None) -> bool:
        is_roomy = lost_share(annotations, resize, tile) < ACCEPTABLE
        return is_roomy and not smaller_than_a_cell(annotations, resize, tile)

    if not len(annotations.labels) or suits(None):
        return None
    longest = np.median(annotations.sizes.max(axis=1))
    tiles = [resize.size * n for n in (8, 6, 4, 3, 2, 1) if 2 * resize.size * n <= longest]
    return next(filter(suits, tiles), tiles[-1]) if tiles else None


def advice(
    annotations: Annotations, resize: Resize, backbone: str, worry: float = ACCEPTABLE
) -> list[str]:
    """A line for each change of settings that would help. A loss under `worry` needs none."""
    side, lines = resize.size // resize.stride, []
    is_crowded = lost_share(annotations, resize) >= worry
    finer = finer_grid(annotations, resize, backbone) if is_crowded else resize
    cells, lost = finer.size // finer.stride, lost_share(annotations, finer)
    if finer != resize:
        which = "the smallest that loses under 5%" if lost < ACCEPTABLE else "the finest"
        flags = f" image_size={finer.size}" * (finer.size != resize.size)
        flags += f" stride={finer.stride}" * (finer.stride != resize.stride)
        lines.append(f"{which} is {cells}×{cells} ({lost:.1%}): --set{flags}")

    can_be_finer = resize.stride > min(STRIDES) and backbone not in FULLY_CONNECTED
    if cells < 2 * side and can_be_finer and (small := smaller_than_a_cell(annotations, resize)):
        lines.append(
            f"most of {first_few(small)} are smaller than a cell; "
            f"{2 * side}×{2 * side} finds such objects better: --set stride={resize.stride // 2}"
        )
    if tile := advise_tile(annotations, resize):
        lines.append(
            "the photos are large and their objects small or crowded; in tiles, about "
            f"{lost_share(annotations, resize, tile):.1%} are lost: train with --set tile={tile}, "
            f"or detect with predict.py --tile {tile}"
        )
    return lines
