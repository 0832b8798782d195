"""Weights put once into the number format, and the layout, in which they are multiplied."""

import torch
from torch import Tensor, nn

from models.yolo import YOLOv1


def cast_weights(model: YOLOv1, precision: torch.dtype) -> None:
    """In place: what autocast would do at every call. Norms and the output layer stay float32."""
    exact = set(model.network.output.modules())
    for module in model.modules():
        if isinstance(module, nn.Conv2d | nn.Linear) and module not in exact:
            module.to(precision)


def pack_linear_layers(model: nn.Module) -> None:
    """In place, for bfloat16 on a CPU, where oneDNN otherwise repacks each matrix at every call."""
    if not (torch.backends.mkldnn.is_available() and torch.ops.mkldnn._is_mkldnn_bf16_supported()):
        return
    for parent in list(model.modules()):
        for name, child in list(parent.named_children()):
            if type(child) is nn.Linear and child.weight.dtype == torch.bfloat16:
                setattr(parent, name, PackedLinear(child))


class PackedLinear(nn.Module):
    """A linear layer through the operators that `torch.compile` uses for frozen weights."""

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        self.weight, self.bias = linear.weight, linear.bias  # some backbones read these themselves
        self.packed = torch.ops.mkldnn._reorder_linear_weight(linear.weight.detach())

    def forward(self, features: Tensor) -> Tensor:
        features = features.to(torch.bfloat16)
        return torch.ops.mkldnn._linear_pointwise(features, self.packed, self.bias, "none", [], "")
