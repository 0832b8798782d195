"""The training step, and the loop around it."""

import time
from collections.abc import Callable, Sequence
from contextlib import closing
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor, nn

from configs.schema import Recipe, choose
from data.loading.loader import Batch, TrainLoader
from engine.device import autocast, choose_precision, memory_format
from engine.train.checkpoint import Run, TrainState
from engine.train.compiler import Compiler
from engine.train.distributed import Distributed
from engine.train.optim import ModelEMA, freeze, learning_rate, make_optimizer, start_momentum
from models.assignment import ASSIGNMENTS
from models.io.weights import Weights
from models.loss import GridLoss
from models.yolo import Network, YOLOv1
from utils.messages import InputError, progress, say

if TYPE_CHECKING:  # both wrap the step
    from engine.train.recovery import Recovery
    from engine.train.validate import Validator


class TrainStep:
    """One step of gradient descent, and all that it changes."""

    def __init__(
        self,
        model: YOLOv1,
        loss: GridLoss,
        recipe: Recipe,
        device: torch.device,
        distributed: Distributed,
        compiler: Compiler,
        layout: torch.memory_format | None = None,
    ) -> None:
        self.layout = memory_format(device) if layout is None else layout
        self.model = model.to(device, memory_format=self.layout)  # type: ignore[call-overload]
        self.loss, self.recipe, self.device = loss.to(device), recipe, device
        self.distributed, self.compiler = distributed, compiler
        self.precision = choose_precision(recipe.precision, device)
        self.autocast = autocast(device, self.precision)
        self.assign = choose("assignment", recipe.assignment, ASSIGNMENTS)
        self.accumulate = recipe.accumulate
        self.is_updating = False  # a failure then leaves some weights old and some new

        freeze(model, recipe)
        self.ema = ModelEMA(model, recipe.ema)
        self.parallel = distributed.wrap(self.forward_of(model))
        self.network = compiler.network(self.parallel)
        self.criterion = compiler.function(self.terms)
        self.optimizer = make_optimizer(model, recipe, self.precision, loss.adapters.parameters())
        # float16 gradients would underflow unscaled; bfloat16 has the range of float32.
        self.scaler = torch.amp.GradScaler(device.type, enabled=self.precision == torch.float16)

    def __call__(self, batch: Batch, lr: float, step: int, share: float = 1) -> Tensor:
        """Learn from a batch, of which this process has `share`. Returns the loss's terms."""
        self.optimizer.zero_grad()
        count = min(self.accumulate, len(batch.images))
        parts = list(map(type(batch), *(tensor.tensor_split(count) for tensor in batch)))
        # DistributedDataParallel divides the gradient by the number of processes.
        scale = self.recipe.loss_scale * self.distributed.size
        sums = []
        for part in parts:
            images = part.images.contiguous(memory_format=self.layout)
            with self.distributed.syncing(self.parallel, part is parts[-1]):
                with self.autocast:
                    output, features = self.network(images)  # [n, 7, 7, 30]
                losses = self.criterion(output, features, part) * (share / len(batch.images))
                self.scaler.scale(losses.sum() * scale).backward()
            sums.append(losses.detach())
        losses = self.distributed.sum(torch.stack(sums).sum(0))

        self.is_updating = True
        for group in self.optimizer.param_groups:
            group["lr"] = lr * group["lr_scale"]
        if self.recipe.clip_gradient:
            self.scaler.unscale_(self.optimizer)
            nn.utils.clip_grad_norm_(self.model.parameters(), self.recipe.clip_gradient)
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self.ema.update(step)
        self.is_updating = False
        return losses

    def terms(self, output: Tensor, features: Any, batch: Batch) -> Tensor:
        """The loss's terms for the network's raw `output`, each summed over the batch."""
        with torch.no_grad():
            guess = self.model.activate(output)
            targets, weights = self.assign(
                guess, batch.targets, batch.boxes, batch.labels, self.model.num_boxes
            )
        cells = self.loss.cells(output, targets)
        terms = {name: (term * weights).sum() for name, term in cells.items()}
        terms |= self.loss.auxiliary(features, batch)
        if set(terms) != set(self.loss.names):
            raise InputError(f"loss: it gave {[*terms]}, but `names` is {self.loss.names}")
        return torch.stack([terms[name] for name in self.loss.names])

    def forward_of(self, model: YOLOv1) -> nn.Module:
        """The layers of `model` that a batch goes through. Cached features skip the backbone."""
        network = model.network
        if self.recipe.cache_features:
            network = Network(nn.Identity(), network.head, network.output)
        return WithFeatures(network)

    def state_dict(self) -> dict[str, Any]:
        return {
            "model": self.model.state_dict(),
            "averaged": self.ema.model.state_dict(),
            "adapters": self.loss.adapters.state_dict(),
            "optimizer": self.optimizer.state_dict(),
            "scaler": self.scaler.state_dict(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.ema.model.load_state_dict(state["averaged"])
        self.model.load_state_dict(state["model"])
        self.loss.adapters.load_state_dict(state.get("adapters", {}))
        # The groups' settings come from the recipe, which may have changed.
        groups = self.optimizer.state_dict()["param_groups"]
        self.optimizer.load_state_dict(
            {"state": state["optimizer"]["state"], "param_groups": groups}
        )
        start_momentum(self.optimizer)
        if state["scaler"]:
            self.scaler.load_state_dict(state["scaler"])

    def double_accumulation(self) -> None:
        """From now on, accumulate the gradient over twice as many parts, to save memory."""
        self.accumulate *= 2
        self.compiler.stop_graphs()


class WithFeatures(nn.Module):
    """Images → a network's raw output, and its backbone's features: None for a whole network."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, images: Tensor) -> tuple[Tensor, Any]:
        if not isinstance(self.network, Network):
            return self.network(images), None
        features = self.network.backbone(images)
        return self.network.output(self.network.head(features)), features


class Trainer:
    """Steps through the epochs, and validates and saves after each."""

    def __init__(
        self,
        recovery: "Recovery",
        loader: TrainLoader,
        validator: "Validator",
        run: Run,
        state: TrainState,
        description: dict[str, Any],
        after_step: Sequence[Callable[[], None]] = (),
    ) -> None:
        """`description` is what the weight files say beside the model's settings."""
        self.recovery, self.train_step = recovery, recovery.train_step
        self.loader, self.validator, self.after_step = loader, validator, after_step
        self.run, self.state, self.description = run, state, description
        self.recipe, self.distributed = self.train_step.recipe, self.train_step.distributed
        self.epochs = int(self.recipe.epochs)
        self.steps = self.epochs * loader.steps
        sums = state.loss_sums or [0.0] * len(self.train_step.loss.names)
        self.sums = torch.tensor(sums, device=self.train_step.device)

    @property
    def steps_done(self) -> int:
        return self.state.epoch * self.loader.steps + self.state.step

    def train(self) -> None:
        state = self.state
        bar = progress(None, "training", total=self.steps, initial=self.steps_done, unit="step")
        with bar, self.recovery.saving_on_failure(self.run, self.save):
            self.save()
            while state.epoch < self.epochs and not state.is_out_of(self.recipe.patience):
                started = time.perf_counter() - state.seconds
                bar.set_description(f"epoch {state.epoch + 1}/{self.epochs}", refresh=False)
                with closing(self.loader.epoch(state.epoch, state.step, state.ap)) as batches:
                    for batch in batches:
                        self.step(batch)
                        state.seconds = time.perf_counter() - started
                        bar.update()
                        self.recovery.stop_if_asked()
                self.end_epoch()
        if state.epoch < self.epochs:
            say(f"stopped early: no better mAP in {self.recipe.patience} epochs")

    def step(self, batch: Batch) -> None:
        step, share = self.steps_done, len(self.loader.own) / self.loader.batch_size
        if step == 0:
            self.run.draw_batch(batch, self.loader.annotations.classes)
        seeds = np.random.SeedSequence([self.recipe.seed, step, self.distributed.rank])
        torch.manual_seed(int(seeds.generate_state(1)[0]))  # for dropout

        lr = learning_rate(self.recipe, step, self.steps)
        with self.recovery.indivisible():
            self.sums += self.recovery.attempt(batch, lr, step, share)  # calls `train_step`
            self.state.step += 1
            for callback in self.after_step:
                callback()

    def end_epoch(self) -> None:
        self.recovery.check()
        state, epoch, decides = self.state, self.state.epoch + 1, self.validator.decides
        is_due = epoch in (1, self.epochs) or epoch % self.recipe.validate_every == 0
        if is_due or not decides:
            self.validator.recalibrate_batch_norm(self.loader, state.epoch, self.steps_done)
        scores = self.validator(self.train_step.ema.model) if is_due else None
        names = self.train_step.loss.names
        means = dict(zip(names, (self.sums / state.step).tolist(), strict=True))
        row = {
            "epoch": epoch,
            "lr": learning_rate(self.recipe, self.steps_done - 1, self.steps),
            "loss": sum(means.values()),
            **{f"loss_{term}": mean for term, mean in means.items()},
            "val_loss": scores and scores.loss,
            "map": scores and scores.map,
            "seconds": round(state.seconds, 1),
        }

        with self.recovery.indivisible():
            state.epoch, state.step, state.seconds = epoch, 0, 0
            state.history.append(row)
            self.sums.zero_()
            if scores and decides:
                state.ap, state.conf = scores.ap, scores.conf
            if state.is_best(row["map"] if decides else None):
                self.run.save_best(self.weights())
            self.save()
        self.run.report(state.history, self.epochs)

    def weights(self) -> Weights:
        model = self.train_step.ema.model
        described = self.description | {"settings": model.settings, "conf": self.state.conf}
        return Weights(model.state_dict(), **described)

    def save(self) -> None:
        self.state.loss_sums = self.sums.tolist()
        recipe = self.recipe.model_dump() | {"accumulate": self.train_step.accumulate}
        position = {"position": vars(self.state), "steps_per_epoch": self.loader.steps}
        checkpoint = self.weights().description() | self.train_step.state_dict() | position
        self.run.save_last(checkpoint | {"recipe": recipe})
