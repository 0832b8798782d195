"""The optimiser, its learning rate over time, and the running average of the weights."""

import copy
import math

import torch
from torch import Tensor, nn

from configs.schema import OptimizerOptions
from models.yolo import YOLOv1


def make_optimizer(model: YOLOv1, options: OptimizerOptions) -> torch.optim.Optimizer:
    """A group's `lr_scale` multiplies the schedule's rate. Biases and norms do not decay."""
    trained = [p for p in model.parameters() if p.requires_grad]
    backbone = set(model.network.backbone.parameters())
    groups = [
        {
            "params": [p for p in trained if (p in backbone, p.ndim > 1) == (is_backbone, decays)],
            "lr_scale": options.backbone_lr if is_backbone else 1.0,
            "weight_decay": options.weight_decay * decays,
        }
        for is_backbone in (True, False)
        for decays in (True, False)
    ]
    if options.optimizer == "sgd":
        return torch.optim.SGD(groups, options.lr, options.momentum, fused=True)
    return torch.optim.AdamW(groups, options.lr, (options.momentum, 0.999), fused=True)


def learning_rate(options: OptimizerOptions, step: int, steps: int) -> float:
    """For `step`, counted from 0, of `steps` in all."""
    warmup = min(100, steps // 3) if options.warmup_steps == "auto" else options.warmup_steps
    warmed = min(1, (step + 1) / max(1, warmup))
    if options.schedule == "paper":  # section 2.2: from 10⁻³ up to 10⁻², then 10⁻³, then 10⁻⁴
        drops = sum(135 * step >= epoch * steps for epoch in (75, 105))
        return options.lr * (0.1 + 0.9 * warmed) / 10**drops
    return options.lr * warmed * (1 + math.cos(math.pi * step / steps)) / 2


def freeze(model: YOLOv1, options: OptimizerOptions) -> None:
    """Put `model` in training mode, but for the parts that the recipe freezes."""
    model.train()
    if options.freeze_backbone or options.cache_features:
        model.network.backbone.requires_grad_(False).eval()
    for module in model.modules() if options.freeze_batch_norm else []:
        if isinstance(module, nn.BatchNorm2d):
            module.eval()


class ModelEMA:
    """An exponential moving average of a model's weights, which scores better than they do."""

    def __init__(self, model: YOLOv1, decay: float) -> None:
        self.model = copy.deepcopy(model).eval()
        self.decay = decay
        self._averages, self._sources = _changing(self.model), _changing(model)

    @torch.no_grad()
    def update(self, step: int) -> None:
        decay = min(self.decay, (1 + step) / (10 + step))  # soon forgets the random start
        torch._foreach_lerp_(self._averages, self._sources, 1 - decay)


def _changing(model: nn.Module) -> list[Tensor]:
    trained = [p for p in model.parameters() if p.requires_grad]
    return [*trained, *(buffer for buffer in model.buffers() if buffer.is_floating_point())]
