"""Any timm model, as a function from normalised images to a list of feature maps."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import timm
import torch
from torch import nn

from configs.backbones import TRANSFORMERS
from models.io import hub
from utils.messages import InputError, first_line, suggestion


def create(
    name: str, pretrained: bool | str, image_size: int, blocks: Sequence[int]
) -> tuple[nn.Module, list[int], list[int]]:
    # Features need no classifier, so timm's warning that it passed over one's weights is noise.
    logging.getLogger("timm.models._builder").setLevel(logging.ERROR)
    model: Any = _load(name, pretrained, image_size)
    return model, model.feature_info.reduction(), model.feature_info.channels()


def _load(name: str, pretrained: bool | str, image_size: int) -> nn.Module:
    file = pretrained if isinstance(pretrained, str) else None
    name = name.removeprefix("timm/")
    if ":" in name or not timm.is_model(name):
        known = ["paper", "fast", *TRANSFORMERS, *timm.list_models()]
        meant = suggestion(name, known, "timm.list_models() lists timm's")
        raise InputError(f"unknown backbone {name!r}; {meant}")
    try:
        config = timm.get_pretrained_cfg(name)
        if pretrained is True:
            if config is None or not config.has_weights:
                raise InputError(f"timm has no weights for {name}; --set pretrained=false")
            if not config.hf_hub_id:  # timm fetches these from their authors' own address
                return _from_timm(name, None, image_size, pretrained=True)
            tagged = f"{config.architecture}.{config.tag}" if config.tag else name
            repository = f"timm/{tagged}" if config.hf_hub_id == "timm/" else config.hf_hub_id
            file = hub.fetch(repository)
        if isinstance(pretrained, str):
            return _from_users_file(name, pretrained, image_size)
        return _from_timm(name, file, image_size)
    except InputError:
        raise
    except Exception as error:  # timm, torch and safetensors each raise their own
        what = f"pretrained={file}: does not load into {name}" if file else f"backbone={name}"
        raise InputError(f"{what}: {first_line(error)}") from error


def _from_timm(name: str, file: str | None, image_size: int, pretrained: bool = False) -> nn.Module:
    overlay = {"file": file, "custom_load": False} if file else None
    pretrained = pretrained or bool(file)
    make = partial(
        timm.create_model, name, pretrained, pretrained_cfg_overlay=overlay, features_only=True
    )
    # Transformers must be told about input sizes, and convolutional models refuse to be.
    with suppress(TypeError):
        return make(dynamic_img_size=True)
    with suppress(TypeError):
        return make(img_size=image_size)
    return make()


def _from_users_file(name: str, file: str, image_size: int) -> nn.Module:
    """timm passes over weights that a file lacks; they show by keeping their random start."""
    with torch.random.fork_rng(devices=[]):
        untrained = _from_timm(name, None, image_size).state_dict()
    model = _from_timm(name, file, image_size)
    for key, value in model.named_parameters():
        if value.ndim > 1 and value.min() < value.max() and value.equal(untrained[key]):
            raise ValueError(f"it lacks {key}")
    return model
