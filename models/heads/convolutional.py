"""Five or six convolutions in place of the fully connected layers, which fit any input size."""

import torch
from torch import Tensor, nn

from models.paper import convolution


def convolutional(
    channels: int, per_cell: int, width: int, num_boxes: int, depth: int
) -> tuple[nn.Module, nn.Module]:
    head = nn.Sequential(
        convolution(channels, width, 1),
        *([convolution(width, width, 3, stride=2)] if per_cell == 4 else []),
        convolution(width, width, 3),
        convolution(width, width, 3, stride=min(2, per_cell)),
        convolution(width, width, 3),
        convolution(width, width, 3),
    )
    return head, Output(width, depth, 1)


class Output(nn.Conv2d):
    """The last layer stays in float32: bfloat16 would round a box's side to 2 pixels."""

    def forward(self, features: Tensor) -> Tensor:
        with torch.autocast(features.device.type, enabled=False):
            return super().forward(features.float()).permute(0, 2, 3, 1)
