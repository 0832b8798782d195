"""The optimisers, the learning-rate schedule, freezing, and the EMA of the weights."""

import copy
import math
from collections.abc import Iterable
from fnmatch import fnmatchcase
from typing import Any

import torch
from torch import Tensor, nn

from configs.schema import OptimizerOptions, Recipe
from models.yolo import YOLOv1
from utils.messages import say

MOMENTUM = 0.95  # Muon's
# For freeze=auto. The first layers need no training, and a CPU is slow at depthwise kernels.
FREEZE = {"mobilenetv4_conv_small.e2400_r224_in1k": ["conv_stem", "bn1", "blocks.0", "*.dw_*.conv"]}


def make_optimizer(
    model: YOLOv1,
    options: OptimizerOptions,
    precision: torch.dtype,
    others: Iterable[nn.Parameter] = (),
) -> torch.optim.Optimizer:
    """A group's `lr_scale` multiplies the schedule's rate. Biases and norms do not decay."""
    trained = [p for p in (*model.parameters(), *others) if p.requires_grad]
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


def freeze(model: YOLOv1, options: Recipe) -> None:
    """Put `model` in training mode, but for the parts that the recipe freezes."""
    model.train()
    if options.is_frozen:
        model.network.backbone.requires_grad_(False).eval()
    backbone = model.network.backbone
    layers = dict(getattr(backbone, "model", backbone).named_modules())
    for pattern in (
        FREEZE.get(options.backbone, []) if options.freeze == ["auto"] else options.freeze
    ):
        names = [name for name in layers if fnmatchcase(name, pattern)]
        if not names:
            say(f"warning: freeze: the backbone has no layer {pattern}")
        for name in names:
            layers[name].requires_grad_(False).eval()
    for module in model.modules() if options.freeze_batch_norm else []:
        if isinstance(module, nn.BatchNorm2d):
            module.eval()


class Muon(torch.optim.AdamW):
    """Muon (Jordan et al., 2024): momentum whose singular values are all brought near 1.

    It trains the matrices of `hidden`, at `lr_scale` times the rate; AdamW trains the rest.
    torch's own takes no convolutions, and works in bfloat16 even where a CPU has to emulate it.
    """

    def __init__(
        self,
        groups: list[dict[str, Any]],
        hidden: nn.Module,
        lr_scale: float,
        betas: tuple[float, float],
        precision: torch.dtype,
    ) -> None:
        matrices = [weight for weight in hidden.parameters() if weight.ndim > 1]
        taken, decay = set(matrices), max(group["weight_decay"] for group in groups)
        rest = [
            group | {"params": [p for p in group["params"] if p not in taken]} for group in groups
        ]
        own = {"params": matrices, "lr_scale": lr_scale, "weight_decay": decay, "muon": True}
        # Fused, it is told of float16's overflows in a tensor, so no step waits for the device.
        super().__init__([*rest, own], betas=betas, fused=True)
        self.precision = precision if precision == torch.bfloat16 else torch.float32

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        overflow = getattr(self, "found_inf", None)  # GradScaler sets it; the step is then skipped
        for group in self.param_groups:
            lr = group["lr"] if overflow is None else group["lr"] * (overflow == 0)
            for weight in group["params"] if group.get("muon") else []:
                if weight.grad is None:
                    continue
                state = self.state[weight]
                if not state:
                    state.update(step=torch.zeros(()), momentum=torch.zeros_like(weight))
                if overflow is not None:
                    weight.grad = weight.grad.where(overflow == 0, state["momentum"])
                state["momentum"].lerp_(weight.grad, 1 - MOMENTUM)
                ahead = weight.grad.lerp(state["momentum"], MOMENTUM)  # Nesterov's
                update = orthogonalised(ahead.flatten(1).to(self.precision))
                update *= max(1, len(update) / update.shape[1]) ** 0.5
                weight.mul_(1 - lr * group["weight_decay"])
                weight.sub_(lr * update.reshape(weight.shape).float())
                weight.grad = None  # so that AdamW passes over it
        super().step()


def orthogonalised(matrix: Tensor) -> Tensor:
    """Five Newton-Schulz steps towards U·Vᵀ, for the matrix U·S·Vᵀ."""
    if len(matrix) > matrix.shape[1]:
        return orthogonalised(matrix.T).T
    matrix = matrix / (matrix.norm() + 1e-7)
    for _ in range(5):
        gram = matrix @ matrix.T
        polynomial = torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315)
        matrix = torch.addmm(matrix, polynomial, matrix, beta=3.4445)
    return matrix


class ModelEMA:
    """An exponential moving average (EMA) of a model's weights. Decay 0 gives the model itself."""

    def __init__(self, model: YOLOv1, decay: float) -> None:
        frozen = {id(p): p for p in model.parameters() if not p.requires_grad}  # need no copy
        self.model = copy.deepcopy(model, frozen) if decay else model
        self.decay = decay
        self._averages, self._sources = _changing(self.model), _changing(model)

    def copy_with(self, state: dict[str, Tensor]) -> YOLOv1:
        """The same network on the same device, with other weights."""
        model = copy.deepcopy(self.model)
        model.load_state_dict(state)
        return model

    @torch.no_grad()
    def update(self, step: int) -> None:
        if self.decay:
            # Warm-up: the EMA spans about a ninth of the steps so far, to suit a run of any length.
            decay = min(self.decay, (1 + step) / (10 + step))
            torch._foreach_lerp_(self._averages, self._sources, 1 - decay)


def _changing(model: nn.Module) -> list[Tensor]:
    trained = [p for p in model.parameters() if p.requires_grad]
    return [*trained, *(buffer for buffer in model.buffers() if buffer.is_floating_point())]
