"""The training loop."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from data.loading.loader import Batch, TrainLoader
from engine.train.interrupts import Interrupts, stop
from engine.train.optimizer import learning_rate
from engine.train.recovery import Recovery
from engine.train.run import Run
from engine.train.step import TERMS, TrainStep
from engine.train.stitcher import should_stitch
from models.io.weights import Weights
from utils.messages import progress, say
from utils.metrics import mean_ap


@dataclass
class TrainState:
    """Where a run stands. With the weights and the optimiser, it is all that resuming needs."""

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


class Trainer:
    def __init__(
        self,
        train_step: TrainStep,
        loader: TrainLoader,
        validate: Callable[[], list[float | None]],
        val_decides: bool,
        run: Run,
        state: TrainState,
    ) -> None:
        self.train_step, self.loader, self.run, self.at = train_step, loader, run, state
        self.validate, self.val_decides = validate, val_decides
        self.recipe, self.distributed = train_step.recipe, train_step.distributed
        self.terms = TERMS[self.recipe.loss]
        self.steps = self.recipe.epochs * loader.steps
        self.sums = torch.tensor(
            state.loss_sums or [0.0] * len(self.terms), device=train_step.device
        )
        self.recovery = Recovery(train_step, run, self.save)

    @property
    def steps_done(self) -> int:
        return self.at.epoch * self.loader.steps + self.at.step

    def fit(self) -> None:
        bar = progress(None, "training", total=self.steps, initial=self.steps_done, unit="step")
        with bar, Interrupts() as interrupts, self.recovery.saving_on_failure():
            self.save()
            while self.at.epoch < self.recipe.epochs and not self.out_of_patience():
                at, started = self.at, time.perf_counter() - self.at.seconds
                bar.set_description(f"epoch {at.epoch + 1}/{self.recipe.epochs}", refresh=False)
                for batch in self.loader.epoch(at.epoch, at.step, at.ap, lambda: self.at.stitch):
                    self.step(batch)
                    at.seconds = time.perf_counter() - started
                    bar.update()
                    if signal := self.distributed.max(interrupts.received):
                        stop(signal)
                self.end_epoch()
        if self.at.epoch < self.recipe.epochs:
            say(f"stopped early: no better mAP in {self.recipe.patience} epochs")

    def step(self, batch: Batch) -> None:
        step, share = self.steps_done, len(self.loader.own) / self.loader.batch_size
        if step == 0:
            self.run.draw_batch(batch, self.loader.annotations.classes)
        seeds = np.random.SeedSequence([self.recipe.seed, step, self.distributed.rank])
        torch.manual_seed(int(seeds.generate_state(1)[0]))  # for dropout

        with self.recovery.undoable():
            losses = self.train_step.gradient(batch.images, batch.targets, share)
        self.recovery.watch(losses, step)
        with self.recovery.indivisible():
            self.train_step.update(learning_rate(self.recipe, step, self.steps), step)
            self.sums += losses[:-2]
            self.at.step += 1
            if self.recipe.stitcher != "none":
                self.at.stitch = should_stitch(losses[-2:], self.recipe.stitcher_threshold)

    def end_epoch(self) -> None:
        self.recovery.check()
        at, recipe, epoch = self.at, self.recipe, self.at.epoch + 1
        is_due = epoch in (1, recipe.epochs) or epoch % recipe.validate_every == 0
        ap = self.validate() if is_due else []
        score = mean_ap(ap)
        means = (self.sums / at.step).tolist()
        row = {
            "epoch": epoch,
            "lr": learning_rate(recipe, self.steps_done - 1, self.steps),
            "loss": sum(means),
            **{f"loss_{term}": mean for term, mean in zip(self.terms, means, strict=True)},
            "map": score,
            "seconds": round(at.seconds, 1),
        }

        with self.recovery.indivisible():
            if score is None or not self.val_decides:
                is_best = at.best_map is None  # with nothing to choose by, the latest is kept
            else:
                is_best = at.best_map is None or score >= at.best_map
                if at.best_map is None or score > at.best_map:
                    at.improved_epoch, at.best_map = epoch, score
                at.ap = ap
            if is_best:
                at.best_epoch = epoch
                self.run.save_best(self.weights())
            at.epoch, at.step, at.seconds = epoch, 0, 0
            at.history.append(row)
            self.sums.zero_()
            self.save()
        self.run.report(at.history, recipe.epochs)

    def out_of_patience(self) -> bool:
        at, patience = self.at, self.recipe.patience
        just_scored = at.best_map is not None and at.history[-1]["map"] is not None
        return just_scored and 0 < patience <= at.epoch - at.improved_epoch

    def weights(self) -> Weights:
        model, classes = self.train_step.ema.model, list(self.loader.annotations.classes)
        return Weights(model.state_dict(), classes, model.settings, *self.loader.fit[2:])

    def save(self) -> None:
        self.at.loss_sums = self.sums.tolist()
        self.run.save_last(
            self.weights().description()
            | self.train_step.state()
            | {"position": vars(self.at), "recipe": self.recipe.model_dump()}
            | {"steps_per_epoch": self.loader.steps}
        )
