"""The training loop."""

import time
from collections.abc import Callable
from contextlib import closing
from typing import Any

import numpy as np
import torch

from data.loading.loader import Batch, TrainLoader
from engine.train.checkpoint import Run, TrainState
from engine.train.optim import learning_rate
from engine.train.recovery import Interrupts, Recovery, stop
from engine.train.step import TrainStep
from engine.train.validate import Scores, Validator
from models.io.weights import Weights
from utils.messages import progress, say


class Trainer:
    """Steps through the epochs, and validates and saves after each."""

    def __init__(
        self,
        train_step: TrainStep,
        loader: TrainLoader,
        validator: Validator,
        run: Run,
        state: TrainState,
        description: dict[str, Any],
    ) -> None:
        """`description` is what the weight files say beside the model's settings."""
        self.train_step, self.loader, self.validator = train_step, loader, validator
        self.run, self.at, self.description = run, state, description
        self.recipe, self.distributed = train_step.recipe, train_step.distributed
        self.epochs = int(self.recipe.epochs)
        self.steps = self.epochs * loader.steps
        sums = state.loss_sums or [0.0] * len(train_step.loss.names)
        self.sums = torch.tensor(sums, device=train_step.device)
        self.recovery = Recovery(train_step, run, self.save)
        self.after_step: list[Callable[[], None]] = []

    @property
    def steps_done(self) -> int:
        return self.at.epoch * self.loader.steps + self.at.step

    def fit(self) -> None:
        at = self.at
        bar = progress(None, "training", total=self.steps, initial=self.steps_done, unit="step")
        with bar, Interrupts() as interrupts, self.recovery.saving_on_failure():
            self.save()
            while at.epoch < self.epochs and not at.is_out_of(self.recipe.patience):
                started = time.perf_counter() - at.seconds
                bar.set_description(f"epoch {at.epoch + 1}/{self.epochs}", refresh=False)
                with closing(self.loader.epoch(at.epoch, at.step, at.ap)) as batches:
                    for batch in batches:
                        self.step(batch)
                        at.seconds = time.perf_counter() - started
                        bar.update()
                        if signal := self.distributed.max(interrupts.received):
                            stop(signal)
                self.end_epoch()
        if at.epoch < self.epochs:
            say(f"stopped early: no better mAP in {self.recipe.patience} epochs")

    def step(self, batch: Batch) -> None:
        step, share = self.steps_done, len(self.loader.own) / self.loader.batch_size
        if step == 0:
            self.run.draw_batch(batch, self.loader.annotations.classes)
        seeds = np.random.SeedSequence([self.recipe.seed, step, self.distributed.rank])
        torch.manual_seed(int(seeds.generate_state(1)[0]))  # for dropout

        losses = self.recovery.gradient(batch, share)
        self.recovery.watch(losses, step)
        with self.recovery.indivisible():
            self.train_step.update(learning_rate(self.recipe, step, self.steps), step)
            self.sums += losses
            self.at.step += 1
            for callback in self.after_step:
                callback()

    def end_epoch(self) -> None:
        self.recovery.check()
        at, epoch = self.at, self.at.epoch + 1
        is_due = epoch in (1, self.epochs) or epoch % self.recipe.validate_every == 0
        if is_due or not self.validator.decides:
            self.validator.settle(self.loader, at.epoch, self.steps_done)
        scores = self.validator(self.train_step.ema.model) if is_due else Scores()
        means = dict(zip(self.train_step.loss.names, (self.sums / at.step).tolist(), strict=True))
        row = {
            "epoch": epoch,
            "lr": learning_rate(self.recipe, self.steps_done - 1, self.steps),
            "loss": sum(means.values()),
            **{f"loss_{term}": mean for term, mean in means.items()},
            "val_loss": scores.loss,
            "map": scores.map,
            "seconds": round(at.seconds, 1),
        }

        with self.recovery.indivisible():
            at.epoch, at.step, at.seconds = epoch, 0, 0
            at.history.append(row)
            self.sums.zero_()
            if is_due and self.validator.decides:
                at.ap, at.conf = scores.ap, scores.conf
            if at.is_best(scores.map if self.validator.decides else None):
                self.run.save_best(self.weights())
            self.save()
        self.run.report(at.history, self.epochs)

    def weights(self) -> Weights:
        model = self.train_step.ema.model
        described = self.description | {"settings": model.settings, "conf": self.at.conf}
        return Weights(model.state_dict(), **described)

    def save(self) -> None:
        self.at.loss_sums = self.sums.tolist()
        recipe = self.recipe.model_dump() | {"accumulate": self.train_step.accumulate}
        progress = {"position": vars(self.at), "steps_per_epoch": self.loader.steps}
        checkpoint = self.weights().description() | self.train_step.state() | progress
        self.run.save_last(checkpoint | {"recipe": recipe})
