"""The optimiser, and its learning rate over time."""

import math
from fnmatch import fnmatchcase

import torch
from torch import nn

from configs.schema import OptimizerOptions
from engine.train.muon import Muon
from models.yolo import YOLOv1


def make_optimizer(
    model: YOLOv1, options: OptimizerOptions, precision: torch.dtype
) -> torch.optim.Optimizer:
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
    betas = options.momentum, 0.999
    if options.optimizer == "adamw":
        return torch.optim.AdamW(groups, options.lr, betas, fused=True)
    if options.optimizer == "muon":
        return Muon(groups, model.network.head, options.muon_lr, betas, precision)
    sgd = torch.optim.SGD(groups, options.lr, options.momentum, fused=True)
    start_momentum(sgd)
    return sgd


def start_momentum(optimizer: torch.optim.Optimizer) -> None:
    """Fused SGD leaves its momentum uninitialised if float16's scaler skips the first step."""
    for group in optimizer.param_groups:
        for weight in group["params"] if group.get("momentum") else []:
            optimizer.state[weight].setdefault("momentum_buffer", torch.zeros_like(weight))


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
    for pattern in options.freeze:
        for name, module in model.network.backbone.model.named_modules():
            if fnmatchcase(name, pattern):
                module.requires_grad_(False).eval()
    for module in model.modules() if options.freeze_batch_norm else []:
        if isinstance(module, nn.BatchNorm2d):
            module.eval()
