"""The training loop."""

import time
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from data.loading.loader import Batch, TrainLoader
from engine.train.optim import learning_rate
from engine.train.recovery import Recovery
from engine.train.run import Run, stored_recipe
from engine.train.validate import Validator
from models.io.weights import Weights
from utils.messages import progress, say

SAVE_SECONDS = 120  # saving can take longer than an epoch of few photos


@dataclass
class TrainState:
    """With the weights and the optimiser, all that resuming needs. `last.pt` stores these names."""

    epoch: int = 0  # epochs done
    step: int = 0  # steps done in this epoch
    loss_sums: list[float] = field(default_factory=list)  # of each term, over those steps
    seconds: float = 0  # spent in those steps
    stitch: bool = False  # the next batch
    ap: list[float | None] = field(default_factory=list)  # by class, for the image weights
    best_epoch: int = 0  # whose weights are in best.safetensors
    best_map: float | None = None
    improved_epoch: int = 0  # the last that beat all before it
    history: list[dict[str, Any]] = field(default_factory=list)  # metrics.csv's rows
    conf: float | None = None  # the threshold that suited the latest validation

    def is_best(self, score: float | None) -> bool:
        """Take the epoch that just ended as the best, if it is. A tie goes to the later one."""
        if score is None:  # with nothing to choose by, the latest is kept
            is_best = self.best_map is None
        else:
            is_best = self.best_map is None or score >= self.best_map
            if self.best_map is None or score > self.best_map:
                self.improved_epoch, self.best_map = self.epoch, score
        if is_best:
            self.best_epoch = self.epoch
        return is_best

    def is_out_of(self, patience: int) -> bool:
        just_scored = self.best_map is not None and self.history[-1]["map"] is not None
        return just_scored and 0 < patience <= self.epoch - self.improved_epoch


class Trainer:
    """Steps through the epochs, and validates and saves after each."""

    def __init__(
        self,
        recovery: Recovery,
        loader: TrainLoader,
        validator: Validator,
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
        self.epochs, self._saved = int(self.recipe.epochs), time.monotonic()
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
        if is_due:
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
                state.ap = scores.ap
            if scores and self.validator.chooses_conf:
                state.conf = scores.conf
            if is_due and state.is_best(row["map"] if decides else None):
                self.run.save_best(self.weights())
            if is_due or time.monotonic() - self._saved > SAVE_SECONDS:
                self.save()
        self.run.report(state.history, self.epochs)

    def weights(self) -> Weights:
        model = self.train_step.ema.model
        conf = self.state.conf or self.description["conf"]
        described = self.description | {"settings": model.settings, "conf": conf}
        return Weights(model.state_dict(), **described, finished=self.state.epoch == self.epochs)

    def save(self) -> None:
        self.state.loss_sums = self.sums.tolist()
        recipe = stored_recipe(self.recipe) | {"accumulate": self.train_step.accumulate}
        position = {"position": vars(self.state), "steps_per_epoch": self.loader.steps}
        checkpoint = self.weights().description() | self.train_step.state_dict() | position
        self.run.save_last(checkpoint | {"recipe": recipe})
        self._saved = time.monotonic()
