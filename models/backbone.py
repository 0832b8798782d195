"""Any timm model, as a function from images in 0..1 to one feature map."""

import os
from contextlib import suppress
from functools import partial
from typing import Any

import timm
import torch
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch import Tensor, nn
from torch.nn import functional as F

from models import dinov2
from models.io import hub
from utils.messages import InputError, first_line, nearest


class Backbone(nn.Module):
    """[n, 3, H, W] → [n, channels, H/reduction, W/reduction], where reduction is 32 or 16."""

    mean: Tensor
    std: Tensor

    def __init__(self, name: str, pretrained: bool | str, image_size: int, stride: int) -> None:
        super().__init__()
        model: Any = _create(name, pretrained, image_size)
        self.model = model
        config = getattr(model, "pretrained_cfg", {})
        for key, default in (("mean", IMAGENET_DEFAULT_MEAN), ("std", IMAGENET_DEFAULT_STD)):
            self.register_buffer(key, torch.tensor(config.get(key, default)).view(3, 1, 1))

        if name == dinov2.NAME:
            reductions, channels = [14], [model.vit.embed_dim]
        else:
            reductions, channels = model.feature_info.reduction(), model.feature_info.channels()
        if reductions[-1] not in (14, 16, 32):
            raise InputError(f"backbone={name} ends at stride {reductions[-1]}, not 14, 16 or 32")
        self.patch_14 = reductions[-1] == 14  # fed 392 pixels for 448, which makes it a 16
        self.merge = stride == 16 and reductions[-2:] == [16, 32]
        self.reduction = 16 if self.patch_14 or self.merge else reductions[-1]
        self.channels = sum(channels[-2:]) if self.merge else channels[-1]
        self.channels_last = str(getattr(model, "output_fmt", "")).endswith("NHWC")

    def forward(self, images: Tensor) -> Tensor:
        if self.patch_14:
            images = F.interpolate(
                images, [s * 14 // 16 for s in images.shape[2:]], mode="bilinear"
            )
        maps = self.model((images - self.mean) / self.std)
        if self.channels_last:
            maps = [features.permute(0, 3, 1, 2) for features in maps]
        if self.merge:  # the deepest features, beside finer ones that know where things are
            return torch.cat([maps[-2], F.interpolate(maps[-1], maps[-2].shape[2:])], dim=1)
        return maps[-1]


def _create(name: str, pretrained: bool | str, image_size: int) -> nn.Module:
    file = pretrained if isinstance(pretrained, str) else None
    if file and not os.path.isfile(file):
        raise InputError(f"pretrained={file}: no such file")
    if name == dinov2.NAME:
        return dinov2.Dinov2(hub.fetch(dinov2.REPOSITORY) if pretrained is True else file)

    name = name.removeprefix("timm/")
    if ":" in name or not timm.is_model(name):
        known = ["paper", "fast", dinov2.NAME, *timm.list_models()]
        raise InputError(f"unknown backbone {name!r}; did you mean {nearest(name, known)!r}?")
    try:
        config = timm.get_pretrained_cfg(name)
        if pretrained is True:
            if config is None or not config.has_weights:
                raise InputError(f"timm has no weights for {name}; --set pretrained=false")
            tagged = f"{config.architecture}.{config.tag}" if config.tag else name
            repository = f"timm/{tagged}" if config.hf_hub_id == "timm/" else config.hf_hub_id
            file = hub.fetch(repository or f"timm/{tagged}")
        if isinstance(pretrained, str):
            return _from_users_file(name, pretrained, image_size)
        return _from_timm(name, file, image_size)
    except InputError:
        raise
    except Exception as error:  # timm, torch and safetensors each raise their own
        what = f"pretrained={file}: does not load into {name}" if file else f"backbone={name}"
        raise InputError(f"{what}: {first_line(error)}") from error


def _from_timm(name: str, file: str | None, image_size: int) -> nn.Module:
    overlay = {"file": file, "custom_load": False} if file else None
    create = partial(
        timm.create_model, name, bool(file), pretrained_cfg_overlay=overlay, features_only=True
    )
    # Transformers must be told about input sizes, and convolutional models refuse to be.
    with suppress(TypeError):
        return create(dynamic_img_size=True)
    with suppress(TypeError):
        return create(img_size=image_size)
    return create()


def _from_users_file(name: str, file: str, image_size: int) -> nn.Module:
    """timm passes over weights that a file lacks; they show by keeping their random start."""
    with torch.random.fork_rng(devices=[]):
        untrained = _from_timm(name, None, image_size).state_dict()
    model = _from_timm(name, file, image_size)
    for key, value in model.named_parameters():
        if value.ndim > 1 and value.min() < value.max() and value.equal(untrained[key]):
            raise ValueError(f"it lacks {key}")
    return model
