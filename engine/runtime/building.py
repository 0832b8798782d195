"""Building a network whose weights are about to be loaded, without drawing random ones first."""

import copy
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from models.io.weights import Weights
from models.yolo import YOLOv1

DRAWS = {
    Tensor.uniform_,
    Tensor.normal_,
    nn.init.uniform_,
    nn.init.normal_,
    nn.init.kaiming_uniform_,
}


def build(weights: Weights, backbone: str | nn.Module | None) -> YOLOv1:
    """The caller's module is left as it is, and their random numbers go on undisturbed."""
    backbone = copy.deepcopy(backbone)
    with torch.random.fork_rng(devices=[]), _NoRandomStart():
        return weights.build(backbone)


class _NoRandomStart(TorchFunctionMode):
    """Passes over random fills of parameters, all of which loading replaces."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        target = args[0] if args else kwargs.get("tensor")
        if func in DRAWS and isinstance(target, nn.Parameter):
            return target
        return func(*args, **kwargs)
