"""One step of gradient descent, from the images to the new weights."""

from typing import Any

import torch
from torch import Tensor, nn

from configs.schema import Recipe
from data.loading.loader import Batch
from engine.device import autocast, avoid_slow_kernels, choose_precision, memory_format
from engine.train.compiler import Compiler
from engine.train.criterion import Criterion
from engine.train.distributed import Distributed
from engine.train.optim import ModelEMA, freeze, make_optimizer, start_momentum
from models.yolo import Network, YOLOv1


class Objective(nn.Module):
    """A network and its criterion as one module, so that processes share all that is trained."""

    def __init__(
        self, model: YOLOv1, criterion: Criterion, precision: torch.dtype, skips_backbone: bool
    ) -> None:
        """The backbone is skipped where the batches hold its cached output."""
        super().__init__()
        self.network, self.criterion, self.precision = model.network, criterion, precision
        if skips_backbone:
            self.network = Network(nn.Identity(), self.network.head, self.network.output)

    def forward(self, batch: Batch) -> Tensor:
        return self.criterion(*self.predict(batch), batch)

    def predict(self, batch: Batch) -> tuple[Tensor, Any]:
        """The raw output, [n, 7, 7, 30], and the backbone's features: None for a whole network."""
        with autocast(batch.images.device, self.precision):
            if not isinstance(self.network, Network):
                return self.network(batch.images), None
            features = self.network.backbone_maps(batch.images)
            return self.network.output(self.network.head(features)), features


class TrainStep:
    """Holds all that a step changes."""

    def __init__(
        self,
        model: YOLOv1,
        criterion: Criterion,
        recipe: Recipe,
        device: torch.device,
        distributed: Distributed,
        compiler: Compiler,
        layout: torch.memory_format | None = None,
    ) -> None:
        self.layout = memory_format(device) if layout is None else layout
        self.model = model.to(device, memory_format=self.layout)  # type: ignore[call-overload]
        self.criterion, self.loss = criterion.to(device), criterion.loss
        self.recipe, self.device = recipe, device
        self.distributed, self.compiler = distributed, compiler
        self.precision = choose_precision(recipe.precision, device)
        self.accumulate = recipe.accumulate
        self.is_updating = False  # a failure then leaves some weights old and some new

        freeze(model, recipe)
        self.ema = ModelEMA(model, recipe.ema)
        avoid_slow_kernels(model, device, self.precision)
        self.parallel = distributed.wrap(self.objective_of(model))
        self.objective = compiler.graphed(self.parallel)
        adapters = self.loss.adapters.parameters()
        self.optimizer = make_optimizer(model, recipe, self.precision, adapters)
        self.trained = [p for group in self.optimizer.param_groups for p in group["params"]]
        # float16 gradients would underflow unscaled; bfloat16 has the range of float32.
        self.scaler = torch.amp.GradScaler(device.type, enabled=self.precision == torch.float16)

    def __call__(self, batch: Batch, lr: float, step: int, share: float = 1) -> Tensor:
        """Learn from a batch, of which this process has `share`. Returns the loss's terms."""
        self.optimizer.zero_grad()
        batch = batch._replace(images=batch.images.contiguous(memory_format=self.layout))
        parts = batch.split(min(self.accumulate, len(batch.images)))
        # DistributedDataParallel divides the gradient by the number of processes.
        scale = self.recipe.loss_scale * self.distributed.size
        sums = []
        for part in parts:
            with self.distributed.syncing(self.parallel, part is parts[-1]):
                losses = self.objective(part) * (share / len(batch.images))
                self.scaler.scale(losses.sum() * scale).backward()
            sums.append(losses.detach())
        losses = self.distributed.sum(torch.stack(sums).sum(0))

        self.is_updating = True
        for group in self.optimizer.param_groups:
            group["lr"] = lr * group["lr_scale"]
        self.scaler.unscale_(self.optimizer)
        if self.recipe.clip_gradient:
            nn.utils.clip_grad_norm_(self.trained, self.recipe.clip_gradient)
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self.ema.update(step)
        self.is_updating = False
        return losses

    def objective_of(self, model: YOLOv1) -> Objective:
        return Objective(model, self.criterion, self.precision, self.recipe.cache_features)

    def state_dict(self) -> dict[str, Any]:
        return {
            "model": self.model.state_dict(),
            "averaged": self.ema.model.state_dict(),
            "adapters": self.loss.adapters.state_dict(),
            "optimizer": self.optimizer.state_dict(),
            "scaler": self.scaler.state_dict(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """A loss's adapters that `state` lacks start afresh. They come last in each group."""
        self.ema.model.load_state_dict(state["averaged"])
        self.model.load_state_dict(state["model"])
        self.loss.adapters.load_state_dict(state["adapters"], strict=False)
        # The groups' settings come from the recipe, which may have changed.
        saved, groups = state["optimizer"], self.optimizer.state_dict()["param_groups"]
        moments = {
            ours: saved["state"][theirs]
            for old, new in zip(saved["param_groups"], groups, strict=True)
            for theirs, ours in zip(old["params"], new["params"], strict=False)
            if theirs in saved["state"]
        }
        self.optimizer.load_state_dict({"state": moments, "param_groups": groups})
        start_momentum(self.optimizer)
        if state["scaler"]:
            self.scaler.load_state_dict(state["scaler"])

    def double_accumulation(self) -> None:
        """From now on, accumulate the gradient over twice as many parts, to save memory."""
        self.accumulate *= 2
        self.compiler.stop_graphs()
