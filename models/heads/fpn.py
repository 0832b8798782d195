"""A light feature pyramid network (FPN; Lin et al., 2017) with one output, at stride 16.

The coarse features know what an object is, and the fine ones where it is.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

LARGEST = 8.0  # the log of a distance in cells; more than any image needs


def fpn(
    channels: Sequence[int], per_cell: int, width: int, num_boxes: int, depth: int
) -> tuple[nn.Module, nn.Module]:
    return FPN(channels, width), Distances(width, depth, num_boxes)


class FPN(nn.Module):
    """The maps of strides 16 and 32 → [n, width, H/16, W/16]."""

    def __init__(self, channels: Sequence[int], width: int) -> None:
        super().__init__()
        self.lateral = block(channels[0], width, 1)
        self.coarse = nn.Sequential(block(channels[1], width, 1), Residual(width), Residual(width))
        self.fine = nn.Sequential(Residual(width), Residual(width))

    def forward(self, maps: Sequence[Tensor]) -> Tensor:
        fine, coarse = self.lateral(maps[0]), self.coarse(maps[1])
        # With an odd number of cells, the last coarse feature reaches past the image.
        coarse = F.interpolate(coarse, scale_factor=2)[..., : fine.shape[2], : fine.shape[3]]
        return self.fine(fine + coarse)


class Residual(nn.Module):
    """A 3×3 convolution, added to its input."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.layers = block(width, width, 3)

    def forward(self, features: Tensor) -> Tensor:
        return features + self.layers(features)


class Distances(nn.Conv2d):
    """Predicts the logs of a box's distances, as FCOS does: they range from one cell to dozens."""

    activation = "distances"

    def __init__(self, width: int, depth: int, num_boxes: int) -> None:
        super().__init__(width, depth, 1)
        self.num_boxes = num_boxes

    def forward(self, features: Tensor) -> Tensor:
        with torch.autocast(features.device.type, enabled=False):  # as in the other heads
            raw = super().forward(features.float()).permute(0, 2, 3, 1)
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
