"""One training step: forward, assign, loss, backward, update."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from configs.schema import Recipe, choose
from data.loading.loader import Batch
from engine.device import autocast, choose_precision
from engine.train.distributed import Distributed
from engine.train.optim import ModelEMA, freeze, make_optimizer, start_momentum
from models.assignment import ASSIGNMENTS
from models.loss import GridLoss
from models.yolo import YOLOv1
from utils.messages import InputError


def whole_network(model: YOLOv1) -> nn.Module:
    return model.network


class TrainStep:
    """Holds all that a step changes. `part` picks the layers that a batch's images go through."""

    def __init__(
        self,
        model: YOLOv1,
        loss: GridLoss,
        recipe: Recipe,
        device: torch.device,
        distributed: Distributed,
        part: Callable[[YOLOv1], nn.Module] = whole_network,
    ) -> None:
        self.model, self.loss, self.recipe, self.part = model, loss.to(device), recipe, part
        self.device, self.distributed = device, distributed
        self.assign = choose("assignment", recipe.assignment, ASSIGNMENTS)
        self.accumulate = recipe.accumulate  # doubled if memory runs out
        self.precision = choose_precision(recipe.precision, device)
        freeze(model, recipe)
        self.ema = ModelEMA(model, recipe.ema)
        self.network = distributed.wrap(part(model))
        self.optimizer = make_optimizer(model, recipe, self.precision)
        # float16 gradients would underflow unscaled; bfloat16 has the range of float32.
        self.scaler = torch.amp.GradScaler(device.type, enabled=self.precision == torch.float16)
        self.losses: Callable[[Batch], Tensor] = self.eager_losses  # torch.compile may replace it

    def gradient(self, batch: Batch, share: float = 1) -> Tensor:
        """Work out the gradient of a batch, of which this process has `share`.

        Returns the loss's terms over the whole batch.
        """
        self.optimizer.zero_grad()
        pieces = min(self.accumulate, len(batch.images))
        parts = list(map(Batch, *(tensor.tensor_split(pieces) for tensor in batch)))
        # DistributedDataParallel divides the gradient by the number of processes.
        scale = self.recipe.loss_scale * self.distributed.size
        sums = []
        for part in parts:
            with self.distributed.syncing(self.network, part is parts[-1]):
                losses = self.losses(part) * (share / len(batch.images))
                self.scaler.scale(losses.sum() * scale).backward()
            sums.append(losses.detach())
        return self.distributed.sum(torch.stack(sums).sum(0))

    def update(self, lr: float, step: int) -> None:
        for group in self.optimizer.param_groups:
            group["lr"] = lr * group["lr_scale"]
        if self.recipe.clip_gradient:
            self.scaler.unscale_(self.optimizer)
            nn.utils.clip_grad_norm_(self.model.parameters(), self.recipe.clip_gradient)
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self.ema.update(step)

    def terms(self, output: Tensor, batch: Batch) -> Tensor:
        """The loss's terms for the network's raw `output`, each summed over the batch."""
        with torch.no_grad():
            guess = self.model.activate(output)
            targets, weights = self.assign(guess, *batch[1:], self.model.num_boxes)
        cells = self.loss.cells(output, targets)
        if set(cells) != set(self.loss.names):
            raise InputError(f"loss: `cells` gave {[*cells]}, but `names` is {self.loss.names}")
        return torch.stack([(cells[name] * weights).sum() for name in self.loss.names])

    def state(self) -> dict[str, Any]:
        return {
            "model": self.model.state_dict(),
            "averaged": self.ema.model.state_dict(),
            "optimizer": self.optimizer.state_dict(),
            "scaler": self.scaler.state_dict(),
        }

    def restore(self, state: dict[str, Any]) -> None:
        self.ema.model.load_state_dict(state["averaged"])
        self.model.load_state_dict(state["model"])
        # The groups' settings come from the recipe, which may have changed.
        groups = self.optimizer.state_dict()["param_groups"]
        self.optimizer.load_state_dict(
            {"state": state["optimizer"]["state"], "param_groups": groups}
        )
        start_momentum(self.optimizer)
        if state["scaler"]:
            self.scaler.load_state_dict(state["scaler"])

    def eager_losses(self, batch: Batch) -> Tensor:
        with autocast(self.device, self.precision):
            output = self.network(batch.images)  # [n, 7, 7, 30]
        return self.terms(output, batch)
