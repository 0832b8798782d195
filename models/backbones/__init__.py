"""Pretrained backbones, as functions from images in 0..1 to feature maps.

A family is a file here with `create(name, pretrained, image_size, blocks)`. That returns a module
from normalised images to a list of maps, and each map's stride and channels.
"""

import os
from collections.abc import Callable, Sequence
from importlib import import_module
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from configs.backbones import TRANSFORMERS
from utils.messages import InputError

IMAGENET = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}


class Pretrained(nn.Module):
    """A family's model. `maps` gives its feature maps, of `strides` and `widths`."""

    mean: Tensor
    std: Tensor

    def __init__(
        self, name: str, pretrained: bool | str, image_size: int, blocks: Sequence[int] = ()
    ) -> None:
        super().__init__()
        if isinstance(pretrained, str) and not os.path.isfile(pretrained):
            raise InputError(f"pretrained={pretrained}: no such file")
        # Imported only now, since timm takes seconds to load.
        family = TRANSFORMERS[name].family if name in TRANSFORMERS else "from_timm"
        create = import_module(f"{__name__}.{family}").create
        self.name = name
        self.model, self.strides, self.widths = create(name, pretrained, image_size, blocks)
        config = getattr(self.model, "pretrained_cfg", {})
        for key, default in IMAGENET.items():
            self.register_buffer(key, torch.tensor(config.get(key, default)).view(3, 1, 1))

    def maps(self, images: Tensor) -> list[Tensor]:
        mean, std = self.mean, self.std
        if images.device.type == "cpu" and not torch.compiler.is_compiling():
            # With channels last, a whole row at a time is several times faster than a pixel.
            mean, std = (torch.zeros_like(images[:1, :, :1]).add_(each) for each in (mean, std))
        maps = self.model((images - mean) / std)
        if str(getattr(self.model, "output_fmt", "")).endswith("NHWC"):
            maps = [features.permute(0, 3, 1, 2) for features in maps]
        rows, needed = maps[-1].shape[2], images.shape[2] // self.strides[-1]
        if not torch.compiler.is_compiling() and rows < needed:
            raise InputError(
                f"backbone={self.name} crops the image's borders ({rows} features a "
                f"side, not {needed}), so they would not line up with the grid; choose another"
            )
        return maps


class Backbone(Pretrained):
    """[n, 3, H, W] → one map, [n, channels, H/reduction, W/reduction]."""

    def __init__(
        self,
        name: str,
        pretrained: bool | str,
        image_size: int,
        stride: int,
        blocks: Sequence[int] = (),
        cell_patches: int | None = None,
    ) -> None:
        super().__init__(name, pretrained, image_size, blocks)
        self.patch = self.strides[-1]
        if self.patch not in (14, 16, 32):
            raise InputError(f"backbone={name} ends at stride {self.patch}, not 14, 16 or 32")
        self.merge = stride < 32 and self.strides[-2:] == [16, 32]
        self.channels = sum(self.widths[-2 if self.merge else -1 :])
        # Patches of 14 pixels are fed 392 pixels for 448, which makes their stride 16.
        self.reduction: float = 16 if self.patch == 14 or self.merge else self.patch
        self.patches = None  # a side, whatever the input's size
        if cell_patches and name in TRANSFORMERS:
            self.reduction = stride / cell_patches
            self.patches = image_size // stride * cell_patches

    def forward(self, images: Tensor) -> Tensor:
        if self.patches or self.patch == 14:
            size = tuple(self.patch * (self.patches or side // 16) for side in images.shape[2:])
            if not self.patches or images.shape[2:] != size:
                images = F.interpolate(images, size, mode="bilinear", antialias=bool(self.patches))
        maps = self.maps(images)
        if self.merge:  # the deepest features, beside finer ones that know where things are
            return torch.cat([maps[-2], F.interpolate(maps[-1], maps[-2].shape[2:])], dim=1)
        return maps[-1]


class Pyramid(Pretrained):
    """[n, 3, H, W] → the maps of strides 16 and 32, by stride; for a grid of stride 8, that too."""

    reduction = 16

    def __init__(self, name: str, pretrained: bool | str, image_size: int, stride: int) -> None:
        super().__init__(name, pretrained, image_size)
        wanted, widths = (
            (8, 16, 32)[stride > 8 :],
            dict(zip(self.strides, self.widths, strict=True)),
        )
        if not widths.keys() >= set(wanted):
            raise InputError(
                f"head=fpn needs the strides {wanted}, and backbone={name} has {self.strides}; "
                "set head=convolutional stride=64"
            )
        self.channels = {level: widths[level] for level in wanted}

    def forward(self, images: Tensor) -> dict[Any, Tensor]:
        maps = dict(zip(self.strides, self.maps(images), strict=True))
        return {level: maps[level] for level in self.channels}


class Context(Pretrained):
    """A frozen transformer: [n, 3, H, W] → [n, channels, H/stride, W/stride]."""

    def __init__(
        self, name: str, pretrained: bool | str, stride: int, blocks: Sequence[int]
    ) -> None:
        super().__init__(name, pretrained, 448, blocks)
        self.stride, self.channels = stride, self.widths[0]
        self.requires_grad_(False)

    def extra_repr(self) -> str:
        return f"stride={self.stride}"

    def forward(self, images: Tensor) -> Tensor:
        patches = [torch.sym_max(1, side // self.stride) for side in images.shape[2:]]
        if self.stride >= 32:  # bilinear sampling would skip pixels
            images = F.avg_pool2d(images, self.stride // 16)
        size = [self.strides[0] * side for side in patches]
        return self.maps(F.interpolate(images, size, mode="bilinear"))[0]


class OwnBackbone(nn.Module):
    """A user's module (or a function that makes it) from images in 0..1 to [n, C, h, w]."""

    def __init__(self, module: nn.Module | Callable[[], nn.Module], size: int, stride: int) -> None:
        super().__init__()
        self.model = module if isinstance(module, nn.Module) else module()
        with torch.no_grad():
            shape = list(
                getattr(self.model.cpu().eval()(torch.zeros(1, 3, size, size)), "shape", [])
            )
        sides = [size // stride * per_cell for per_cell in (1, 2, 4)]
        if len(shape) != 4 or shape[2] != shape[3] or shape[2] not in sides:
            raise InputError(
                f"backbone: must turn [n, 3, {size}, {size}] into a tensor [n, channels, s, s], "
                f"with s one of {sides}; it gave {shape or 'no tensor'}"
            )
        self.channels, self.reduction = shape[1], size // shape[2]
        self.train()

    def forward(self, images: Tensor) -> Tensor:
        return self.model(images)
