"""DINOv2 with all that is the same for every photo worked out once."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from models.backbones.dinov2 import HEADS, NAME, WIDTH, Block, resized
from models.yolo import YOLOv1


@torch.no_grad()
def fold_dinov2(model: YOLOv1, size_varies: bool, plain_attention: bool) -> None:
    """In place; any other backbone is left alone."""
    if model.settings["backbone"] != NAME:
        return
    backbone = model.network.backbone
    vit = backbone.model.vit
    if not size_varies:
        stored = math.isqrt(vit.pos_embed.shape[1] - 1)
        side = model.settings["image_size"] // backbone.reduction
        vit.pos_embed.data = resized(vit.pos_embed, stored, (side, side), antialias=True)
    vit.blocks = nn.ModuleList(FoldedBlock(block, plain_attention) for block in vit.blocks)


class FoldedBlock(nn.Module):
    """`Block`, with its layer scales multiplied into the weights before them."""

    def __init__(self, block: Block, plain_attention: bool) -> None:
        super().__init__()
        self.norm1, self.qkv, self.proj = block.norm1, block.attn["qkv"], block.attn["proj"]
        self.norm2, self.fc1, self.fc2 = block.norm2, block.mlp["fc1"], block.mlp["fc2"]
        self.plain_attention = plain_attention
        _scale(self.proj, block.ls1["gamma"])
        _scale(self.fc2, block.ls2["gamma"])

    def forward(self, tokens: Tensor) -> Tensor:
        heads = self.qkv(self.norm1(tokens)).unflatten(-1, (3, HEADS, -1))
        query, key, value = heads.permute(2, 0, 3, 1, 4).unbind(0)
        if self.plain_attention:
            # Softmax is blind to this shift, which keeps bfloat16 from rounding large products.
            key = key - key.mean(2, keepdim=True)
            mixed = (query * (WIDTH // HEADS) ** -0.5 @ key.mT).softmax(-1) @ value
        else:
            mixed = F.scaled_dot_product_attention(query, key, value)
        tokens = tokens + self.proj(mixed.transpose(1, 2).flatten(2))
        return tokens + self.fc2(F.gelu(self.fc1(self.norm2(tokens))))


def _scale(linear: Any, factors: Tensor) -> None:
    linear.weight.mul_(factors[:, None])
    linear.bias.mul_(factors)
