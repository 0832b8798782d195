"""The backbones that are built here and not by timm, each with its own sizes.

The table needs no torch, as recipes and exported models are read without it.
"""

from typing import NamedTuple


class Transformer(NamedTuple):
    """A vision transformer, which the recipe keys `blocks` and `cell_patches` apply to."""

    family: str  # the file in models/backbones whose `create` builds it
    repository: str  # on the model hub
    patch: int  # pixels a side
    channels: int
    heads: int
    blocks: int


TRANSFORMERS = {
    "dinov2-small": Transformer("dinov2", "facebook/dinov2-small", 14, 384, heads=6, blocks=12),
    "dinov2-base": Transformer("dinov2", "facebook/dinov2-base", 14, 768, heads=12, blocks=12),
}
