"""Pretrained backbones, as functions from images in 0..1 to one feature map."""

import os
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from models.backbones import dinov2
from utils.messages import InputError

IMAGENET = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}


class Backbone(nn.Module):
    """[n, 3, H, W] → [n, channels, H/reduction, W/reduction], for DINOv2 or any timm model."""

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
        self.name, self.model = name, _create(name, pretrained, image_size, blocks)
        config = getattr(self.model, "pretrained_cfg", {})
        for key, default in IMAGENET.items():
            self.register_buffer(key, torch.tensor(config.get(key, default)).view(3, 1, 1))

        if name == dinov2.NAME:
            reductions, channels = [dinov2.PATCH], [dinov2.WIDTH * len(self.model.blocks)]
        else:
            info = self.model.feature_info
            reductions, channels = info.reduction(), info.channels()
        if reductions[-1] not in (14, 16, 32):
            raise InputError(f"backbone={name} ends at stride {reductions[-1]}, not 14, 16 or 32")
        self.patch_14 = reductions[-1] == 14  # fed 392 pixels for 448, which makes it a 16
        self.merge = stride == 16 and reductions[-2:] == [16, 32]
        self.reduction = 16 if self.patch_14 or self.merge else reductions[-1]
        self.channels = sum(channels[-2:]) if self.merge else channels[-1]
        self.pyramid = pyramid
        if pyramid:
            self.channels = channels[-2:]
        self.channels_last = str(getattr(self.model, "output_fmt", "")).endswith("NHWC")
        self.patches = None  # a side, whatever the input's size
        if cell_patches:
            self.reduction = stride // cell_patches
            self.patches = image_size // stride * cell_patches

    def forward(self, images: Tensor) -> Tensor:
        shape = [self.patches or side // self.reduction for side in images.shape[2:]]
        if self.patch_14 and (not self.patches or images.shape[2:] != (14 * self.patches,) * 2):
            size, shrinks = [14 * side for side in shape], bool(self.patches)
            images = F.interpolate(images, size, mode="bilinear", antialias=shrinks)
        maps = self.model((images - self.mean) / self.std)
        if self.channels_last:
            maps = [features.permute(0, 3, 1, 2) for features in maps]
        if self.pyramid:
            return maps[-2:]
        features = maps[-1]
        if self.merge:  # the deepest features, beside finer ones that know where things are
            features = torch.cat([maps[-2], F.interpolate(features, maps[-2].shape[2:])], dim=1)
        if not torch.compiler.is_compiling() and features.shape[2] < shape[0]:
            raise InputError(
                f"backbone={self.name} crops the image's borders ({features.shape[2]} features a "
                f"side, not {shape[0]}), so they would not line up with the grid; choose another"
            )
        return features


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


def _create(name: str, pretrained: bool | str, image_size: int, blocks: Sequence[int]) -> Any:
    file = pretrained if isinstance(pretrained, str) else None
    if file and not os.path.isfile(file):
        raise InputError(f"pretrained={file}: no such file")
    # Imported only now: timm takes seconds to load, and the hub's client a part of one.
    if name != dinov2.NAME:
        from models.backbones.from_timm import create

        return create(name, pretrained, image_size)
    if pretrained is True:
        from models.io import hub

        file = hub.fetch(dinov2.REPOSITORY)
    return dinov2.Dinov2(file, blocks)
