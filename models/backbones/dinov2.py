"""DINOv2 (Oquab et al., 2023), from Meta's own checkpoint.

It is timm's `vit_*_patch14_dinov2` under the same names, and is tested against that. Importing
timm would take longer than all the rest of predicting on a photo.
"""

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
        maps = self.vit(images, self.blocks)
        return [maps.contiguous() if maps.is_mps else maps]  # see `memory_format`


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
        """Resized for this many patches, as an antialiased bicubic resize would do it."""
        if not torch.compiler.is_compiling() and (rows, cols) == (PATCHES, PATCHES):
            return self.pos_embed
        with torch.autocast(self.pos_embed.device.type, enabled=False):
            grid = self.pos_embed[0, 1:].mT.unflatten(1, (PATCHES, PATCHES))  # [width, 28, 28]
            # In this order, since OpenVINO can't multiply by a stack of constants on the right.
            grid = bicubic(rows, grid.device) @ (grid @ bicubic(cols, grid.device).T)
        return torch.cat([self.pos_embed[:, :1], grid.flatten(1).T[None]], dim=1)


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


def bicubic(length: int, device: torch.device) -> Tensor:
    """[length, 28] the weights of that resize. ONNX has no operator for it, but has these."""
    places = torch.arange(length, device=device) + 0.5
    scale = PATCHES / (places[-1] + 0.5)
    sources = torch.arange(PATCHES, device=device) + 0.5
    x = ((sources - places[:, None] * scale) / scale.clamp(min=1)).abs()
    near, far = (1.5 * x - 2.5) * x**2 + 1, ((2.5 - 0.5 * x) * x - 4) * x + 2  # Keys' kernel
    weights = torch.where(x < 1, near, far * (x < 2))
    return weights / weights.sum(1, keepdim=True)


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
    first, grid = state["pos_embed"][:, :1], state["pos_embed"][:, 1:].mT.unflatten(2, (37, 37))
    grid = F.interpolate(grid, (PATCHES, PATCHES), mode="bicubic")
    state["pos_embed"] = torch.cat([first, grid.flatten(2).mT], dim=1)
    return state
