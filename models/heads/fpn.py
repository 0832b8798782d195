"""A light feature pyramid network (FPN; Lin et al., 2017) with one output, at the grid's stride.

The coarse features know what an object is, and the fine ones where it is.
"""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from models.heads.output import Output

LARGEST = 8.0  # the log of a distance in cells; more than any image needs


def fpn(
    channels: Mapping[Any, int], per_cell: float, width: int, num_boxes: int, depth: int
) -> tuple[nn.Module, nn.Module]:
    head = FPN(channels, width, int(per_cell))
    return head, Distances(head.channels, depth, num_boxes)


class FPN(nn.Module):
    """Maps by their stride, and perhaps a "context" → [n, channels, rows, cols]."""

    def __init__(self, channels: Mapping[Any, int], width: int, per_cell: int) -> None:
        super().__init__()
        self.per_cell, self.channels = per_cell, width
        self.lateral = block(channels[16], width, 1)
        self.coarse = nn.Sequential(block(channels[32], width, 1), Residual(width), Residual(width))
        self.fine = nn.Sequential(Residual(width), Residual(width))
        self.context = block(channels["context"], width, 1) if "context" in channels else None
        if 8 in channels:  # four times the cells, so half the width
            self.channels = half = -(-width // 2)
            self.narrow, self.detail = block(width, half, 1), block(channels[8], half, 1)
            self.finest = Residual(half)

    def forward(self, maps: Mapping[Any, Tensor]) -> Tensor:
        features = self.lateral(maps[16])
        rows, cols = features.shape[2:]
        # With an odd number of cells, the last coarse feature reaches past the image.
        features = (
            features + F.interpolate(self.coarse(maps[32]), scale_factor=2)[..., :rows, :cols]
        )
        if self.context:
            context = F.interpolate(maps["context"], (rows, cols), mode="bilinear")
            features = features + self.context(context)
        features = self.fine(features)
        if 8 not in maps:
            return F.avg_pool2d(features, self.per_cell) if self.per_cell > 1 else features
        detail = self.detail(maps[8])
        features = F.interpolate(self.narrow(features), scale_factor=2, mode="bilinear")
        return self.finest(detail + features[..., : detail.shape[2], : detail.shape[3]])


class Residual(nn.Module):
    """A 3×3 convolution, added to its input."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.layers = block(width, width, 3)

    def forward(self, features: Tensor) -> Tensor:
        return features + self.layers(features)


class Distances(Output):
    """Predicts the logs of a box's distances, as FCOS does: they range from one cell to dozens."""

    activation = "distances"

    def __init__(self, width: int, depth: int, num_boxes: int) -> None:
        super().__init__(width, depth, 1)
        self.num_boxes = num_boxes

    def forward(self, features: Tensor) -> Tensor:
        raw = super().forward(features)
        boxes = raw[..., : 5 * self.num_boxes].unflatten(-1, (self.num_boxes, 5))
        boxes = torch.cat([boxes[..., :4].clamp(max=LARGEST).exp(), boxes[..., 4:]], dim=-1)
        return torch.cat([boxes.flatten(3), raw[..., 5 * self.num_boxes :]], dim=-1)


def block(inputs: int, filters: int, size: int) -> nn.Sequential:
    """ReLU, since runtimes fuse it into the convolution."""
    return nn.Sequential(
        nn.Conv2d(inputs, filters, size, padding=size // 2, bias=False),
        nn.BatchNorm2d(filters),
        nn.ReLU(inplace=True),
    )
