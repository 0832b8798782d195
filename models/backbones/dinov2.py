"""DINOv2 (Oquab et al., 2023), from Meta's own checkpoint.

It is timm's `vit_*_patch14_dinov2` under the same names, and is tested against that. Importing
timm would take longer than all the rest of predicting on a photo.
"""

import math
import re
from collections.abc import Sequence

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional as F

from configs.backbones import TRANSFORMERS, Transformer
from utils.messages import InputError

PATCHES = 28  # a side, for which positions are stored
RENAMES = {
    r"^embeddings\.patch_embeddings\.projection": "patch_embed.proj",
    r"^embeddings\.position_embeddings": "pos_embed",
    r"^embeddings\.": "",
    r"^encoder\.layer": "blocks",
    r"^layernorm": "norm",
    r"attention\.output\.dense": "attn.proj",
    r"attention\.attention": "attn",
    r"layer_scale(\d)\.lambda1": r"ls\1.gamma",
}


def create(
    name: str, pretrained: bool | str, image_size: int, blocks: Sequence[int]
) -> tuple[nn.Module, list[int], list[int]]:
    sizes, file = TRANSFORMERS[name], pretrained if isinstance(pretrained, str) else None
    if pretrained is True:
        from models.io import hub  # its client is slow to import

        file = hub.fetch(sizes.repository)
    model = Dinov2(sizes, file, blocks)
    return model, [sizes.patch], [sizes.channels * len(model.blocks)]


class Dinov2(nn.Module):
    """Images → a list of one map: the outputs of `blocks`, from 1. Untrained without `file`."""

    def __init__(self, sizes: Transformer, file: str | None, blocks: Sequence[int] = ()) -> None:
        super().__init__()
        self.blocks = list(blocks or [sizes.blocks])
        self.vit = VisionTransformer(sizes)
        if file:
            try:
                self.vit.load_state_dict(to_timm(load_file(file)))
            except (SafetensorError, KeyError, RuntimeError) as error:
                raise InputError(
                    f"is not the model.safetensors of {sizes.repository}", file
                ) from error

    def extra_repr(self) -> str:
        return f"blocks={self.blocks}"

    def forward(self, images: Tensor) -> list[Tensor]:
        return [self.vit(images, self.blocks)]

    def fix_patches(self, side: int) -> None:
        """Resize the positions once: ONNX has no antialiased bicubic resize."""
        self.vit.pos_embed.data = self.vit.positions(side, side).detach()


class VisionTransformer(nn.Module):
    """[n, 3, H, W] → [n, channels for each block asked for, H/14, W/14]."""

    def __init__(self, sizes: Transformer) -> None:
        super().__init__()
        width, patch = sizes.channels, sizes.patch
        self.cls_token = nn.Parameter(torch.zeros(1, 1, width))
        self.pos_embed = nn.Parameter(0.02 * torch.randn(1, 1 + PATCHES**2, width))
        self.patch_embed = nn.ModuleDict({"proj": nn.Conv2d(3, width, patch, patch)})
        self.blocks = nn.ModuleList(Block(width, sizes.heads) for _ in range(sizes.blocks))
        self.norm = nn.LayerNorm(width, eps=1e-6)

    def forward(self, images: Tensor, wanted: Sequence[int]) -> Tensor:
        patches = self.patch_embed["proj"](images)  # [n, width, h, w]
        n, _, rows, cols = patches.shape
        tokens = torch.cat([self.cls_token.expand(n, -1, -1), patches.flatten(2).mT], dim=1)
        tokens = tokens + self.positions(rows, cols)
        outputs = []
        for number, block in enumerate(self.blocks[: max(wanted)], 1):
            tokens = block(tokens)
            if number in wanted:
                outputs.append(self.norm(tokens[:, 1:]))
        return torch.cat(outputs, dim=-1).unflatten(1, (rows, cols)).permute(0, 3, 1, 2)

    def positions(self, rows: int, cols: int) -> Tensor:
        side = math.isqrt(self.pos_embed.shape[1] - 1)
        return resized(self.pos_embed, side, (rows, cols), antialias=True)


class Block(nn.Module):
    """Attention, then a two-layer perceptron, each added to the tokens [n, T, width]."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.norm1 = nn.LayerNorm(width, eps=1e-6)
        self.attn = nn.ModuleDict(
            {"qkv": nn.Linear(width, 3 * width), "proj": nn.Linear(width, width)}
        )
        self.ls1 = nn.ParameterDict({"gamma": torch.full([width], 1e-5)})
        self.norm2 = nn.LayerNorm(width, eps=1e-6)
        self.mlp = nn.ModuleDict(
            {"fc1": nn.Linear(width, 4 * width), "fc2": nn.Linear(4 * width, width)}
        )
        self.ls2 = nn.ParameterDict({"gamma": torch.full([width], 1e-5)})

    def forward(self, tokens: Tensor) -> Tensor:
        heads = self.attn["qkv"](self.norm1(tokens)).unflatten(-1, (3, self.heads, -1))
        mixed = F.scaled_dot_product_attention(*heads.permute(2, 0, 3, 1, 4).unbind(0))
        tokens = tokens + self.ls1["gamma"] * self.attn["proj"](mixed.transpose(1, 2).flatten(2))
        hidden = F.gelu(self.mlp["fc1"](self.norm2(tokens)))
        return tokens + self.ls2["gamma"] * self.mlp["fc2"](hidden)


def resized(positions: Tensor, side: int, shape: tuple[int, int], antialias: bool) -> Tensor:
    """The class token's position and those of side × side patches → the same for `shape`."""
    if shape == (side, side):
        return positions
    grid = positions[:, 1:].mT.unflatten(2, (side, side)).float()
    grid = F.interpolate(grid, shape, mode="bicubic", antialias=antialias)
    return torch.cat([positions[:, :1], grid.flatten(2).mT.to(positions.dtype)], dim=1)


def to_timm(original: dict[str, Tensor]) -> dict[str, Tensor]:
    """From the names of the transformers library, in which the checkpoint is published."""
    state = {}
    for key, value in original.items():
        for pattern, replacement in RENAMES.items():
            key = re.sub(pattern, replacement, key)
        state[key] = value
    del state["mask_token"]
    for key in [key for key in state if ".query." in key]:
        parts = [state.pop(key.replace("query", part)) for part in ("query", "key", "value")]
        state[key.replace("query", "qkv")] = torch.cat(parts)
    # Positions were learnt for 37×37 patches. They are resized once, as transformers does it.
    state["pos_embed"] = resized(state["pos_embed"], 37, (PATCHES, PATCHES), antialias=False)
    return state
