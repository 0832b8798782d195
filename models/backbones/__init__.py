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


class Backbone(nn.Module):
    """[n, 3, H, W] → [n, channels, H/reduction, W/reduction].

    As a `pyramid` it gives the maps of strides 16 and 32 apart, and `channels` has both.
    """

    mean: Tensor
    std: Tensor

    def __init__(
        self,
        name: str,
        pretrained: bool | str,
        image_size: int,
        stride: int,
        blocks: Sequence[int] = (),
        cell_patches: int | None = None,
        pyramid: bool = False,
    ) -> None:
        super().__init__()
        if isinstance(pretrained, str) and not os.path.isfile(pretrained):
            raise InputError(f"pretrained={pretrained}: no such file")
        # Imported only now, since timm takes seconds to load.
        family = TRANSFORMERS[name].family if name in TRANSFORMERS else "from_timm"
        create = import_module(f"{__name__}.{family}").create
        self.model, strides, channels = create(name, pretrained, image_size, blocks)
        config = getattr(self.model, "pretrained_cfg", {})
        for key, default in IMAGENET.items():
            self.register_buffer(key, torch.tensor(config.get(key, default)).view(3, 1, 1))

        if strides[-1] not in (14, 16, 32):
            raise InputError(f"backbone={name} ends at stride {strides[-1]}, not 14, 16 or 32")
        self.name, self.pyramid = name, pyramid
        self.merge = stride == 16 and strides[-2:] == [16, 32]
        if pyramid and not self.merge:
            raise InputError("head=fpn needs stride=16, and a backbone with strides 16 and 32")
        self.channels = channels[-2:] if pyramid else sum(channels[-2 if self.merge else -1 :])
        self.channels_last = str(getattr(self.model, "output_fmt", "")).endswith("NHWC")
        self.patch = strides[-1]
        # Patches of 14 pixels are fed 392 pixels for 448, which makes their stride 16.
        self.reduction = 16 if self.patch == 14 or self.merge else self.patch
        self.patches = None  # a side, whatever the input's size
        if cell_patches:
            self.reduction = stride // cell_patches
            self.patches = image_size // stride * cell_patches

    def forward(self, images: Tensor) -> Any:
        shape = [self.patches or side // self.reduction for side in images.shape[2:]]
        if self.patches or self.patch == 14:
            size = tuple(self.patch * side for side in shape)
            if not self.patches or images.shape[2:] != size:
                images = F.interpolate(images, size, mode="bilinear", antialias=bool(self.patches))
        maps = self.model((images - self.mean) / self.std)
        if self.channels_last:
            maps = [features.permute(0, 3, 1, 2) for features in maps]
        rows = maps[-2 if self.merge else -1].shape[2]
        if not torch.compiler.is_compiling() and rows < shape[0]:
            raise InputError(
                f"backbone={self.name} crops the image's borders ({rows} features a "
                f"side, not {shape[0]}), so they would not line up with the grid; choose another"
            )
        if self.pyramid:
            return maps[-2:]
        if self.merge:  # the deepest features, beside finer ones that know where things are
            return torch.cat([maps[-2], F.interpolate(maps[-1], maps[-2].shape[2:])], dim=1)
        return maps[-1]

    def fix_input_size(self, image_size: int) -> None:
        """Work out once what depends only on the input's size. Exporting needs that."""
        if hasattr(self.model, "fix_patches"):
            self.model.fix_patches(image_size // self.reduction)


class OwnBackbone(nn.Module):
    """A user's module (or a function that makes it) from images in 0..1 to [n, C, h, w]."""

    def __init__(
        self, module: nn.Module | Callable[[], nn.Module], size: int, stride: int, pyramid: bool
    ) -> None:
        super().__init__()
        if pyramid:
            raise InputError("head=fpn needs two feature maps, and your own backbone gives one")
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

    def fix_input_size(self, image_size: int) -> None:
        """Nothing is known of what the user's module could work out once."""
