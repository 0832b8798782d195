"""One training step: forward, loss, backward, update."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from configs.schema import Recipe
from engine.device import autocast, choose_precision
from engine.train.distributed import Distributed
from engine.train.optimizer import ModelEMA, freeze, make_optimizer
from engine.train.stitcher import box_loss_by_size
from models.loss import YoloLoss
from models.modern_loss import ModernLoss
from models.yolo import YOLOv1

TERMS = {
    "paper": ("xy", "wh", "object", "no_object", "class"),
    "modern": ("box", "object", "class"),
}


def trained_part(model: YOLOv1, recipe: Recipe) -> nn.Module:
    """The network; without its backbone, if batches hold that backbone's cached output."""
    network = model.network
    return nn.Sequential(network.head, network.output) if recipe.cache_features else network


class TrainStep:
    def __init__(
        self, model: YOLOv1, recipe: Recipe, device: torch.device, distributed: Distributed
    ) -> None:
        self.model, self.recipe, self.device, self.distributed = model, recipe, device, distributed
        freeze(model, recipe)
        self.ema = ModelEMA(model, recipe.ema)
        self.network = distributed.wrap(trained_part(model, recipe))
        self.loss = (YoloLoss if recipe.loss == "paper" else ModernLoss)(model.num_boxes)
        self.optimizer = make_optimizer(model, recipe)
        self.precision = choose_precision(recipe.precision, device)
        # float16 gradients would underflow unscaled; bfloat16 has the range of float32.
        self.scaler = torch.amp.GradScaler(device.type, enabled=self.precision == torch.float16)
        self.losses: Callable[[Tensor, Tensor], Tensor] = self._losses  # may be compiled

    def gradient(self, images: Tensor, targets: Tensor, share: float = 1) -> Tensor:
        """Work out the gradient of a batch, of which this process has `share`.

        Returns the loss's terms over the whole batch, followed by Stitcher's two sums.
        """
        self.optimizer.zero_grad()
        recipe, sums = self.recipe, []
        parts = list(
            zip(*(t.tensor_split(recipe.accumulate) for t in (images, targets)), strict=True)
        )
        for number, part in enumerate(parts, 1):
            with self.distributed.syncing(self.network, number == len(parts)):
                losses = self.losses(*part) * (share / len(images))
                # DistributedDataParallel divides the gradient by the number of processes.
                loss = losses[:-2].sum() * (recipe.loss_scale * self.distributed.size)
                self.scaler.scale(loss).backward()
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

    def state(self) -> dict[str, Any]:
        return {
            "model": self.model.state_dict(),
            "averaged": self.ema.model.state_dict(),
            "optimizer": self.optimizer.state_dict(),
            "scaler": self.scaler.state_dict(),
        }

    def restore(self, state: dict[str, Any]) -> None:
        self.model.load_state_dict(state["model"])
        self.ema.model.load_state_dict(state["averaged"])
        # The groups' settings come from the recipe, which may have changed.
        groups = self.optimizer.state_dict()["param_groups"]
        self.optimizer.load_state_dict(
            {"state": state["optimizer"]["state"], "param_groups": groups}
        )
        if state["scaler"]:
            self.scaler.load_state_dict(state["scaler"])

    def _losses(self, images: Tensor, targets: Tensor) -> Tensor:
        with autocast(self.device, self.precision):
            output = self.network(images)  # [n, 7, 7, 30]
        cells = self.loss.cells(output, targets)
        terms = torch.stack([term.sum() for term in cells.values()])
        return torch.cat([terms, box_loss_by_size(cells, targets, self.recipe.stride)])
