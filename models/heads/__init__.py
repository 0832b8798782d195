"""The heads by their names in a recipe, and the network that joins one to a backbone."""

from collections.abc import Callable
from typing import Any

from torch import Tensor, nn

from models.heads.attention import attention
from models.heads.convolutional import convolutional
from models.heads.fpn import fpn

# (the backbone's channels, its features along a cell's side, width, B, 5·B + C)
#   → the hidden layers, and an output layer that gives [n, rows, cols, 5·B + C]
Head = Callable[[int, int, int, int, int], tuple[nn.Module, nn.Module]]

HEADS: dict[str, Head] = {"convolutional": convolutional, "attention": attention, "fpn": fpn}


class Network(nn.Module):
    """A backbone, a head and an output layer: [n, 3, H, W] → [n, H/stride, W/stride, depth]."""

    def __init__(self, backbone: Any, head: nn.Module, output: nn.Module) -> None:
        super().__init__()
        self.backbone, self.head, self.output = backbone, head, output

    def forward(self, images: Tensor) -> Tensor:
        return self.output(self.head(self.backbone(images)))
