"""Stitcher's feedback (Chen et al., 2020): how much of the box loss small objects gave."""

import torch
from torch import Tensor

SMALL = 32**2  # pixels of the input, as COCO defines small


def box_loss_by_size(cells: dict[str, Tensor], targets: Tensor, stride: int) -> Tensor:
    """[2] the box loss of the small objects, and of all."""
    loss = (cells["box"] if "box" in cells else cells["xy"] + cells["wh"]).detach()
    _, rows, cols, _ = targets.shape
    pixels = targets[..., 2] * targets[..., 3] * (rows * cols * stride**2)
    return torch.stack([(loss * (pixels < SMALL)).sum(), loss.sum()])


def should_stitch(by_size: Tensor, threshold: float) -> bool:
    """This waits for the device, which is Stitcher's price."""
    small, total = by_size.tolist()
    return small < threshold * total
