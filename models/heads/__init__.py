"""The heads by their names in a recipe."""

from collections.abc import Callable
from typing import Any

from torch import nn

from models.heads.attention import attention
from models.heads.convolutional import convolutional
from models.heads.fpn import fpn

# (the backbone's channels, its features along a cell's side, width, B, 5·B + C)
#   → the hidden layers, and an output layer that gives [n, rows, cols, 5·B + C].
# An output layer whose box numbers have one meaning names it as its `activation`.
Head = Callable[[Any, float, int, int, int], tuple[nn.Module, nn.Module]]

HEADS: dict[str, Head] = {"convolutional": convolutional, "attention": attention, "fpn": fpn}
