"""What training prints before its first step, and after its last."""

import time

import numpy as np
import torch

from configs.schema import Recipe
from data.reading.crowding import lost_share
from data.reading.splits import Splits
from data.resize import Resize
from engine.device import choose_precision, describe
from engine.predict.detector import DEFAULT_CONF
from engine.train.step import TrainStep
from engine.train.trainer import Trainer
from engine.train.validate import evaluating
from utils.messages import count, first_few, say

WORRY = 0.1  # the share of objects that the grid may lose without a warning


def print_start(recipe: Recipe, splits: Splits, device: torch.device, processes: int) -> None:
    train, val, (side, _) = splits.train, splits.val, recipe.grid
    precision = str(choose_precision(recipe.precision, device)).removeprefix("torch.")
    team = f", {processes} processes" if processes > 1 else ""
    say(f"device: {describe(device)}, {precision}{team}")
    classes = count(len(train.classes), "class")
    say(f"data: {len(train):,} training and {len(val):,} validation images, {classes}")
    context = f" with {recipe.context}" * recipe.uses_context
    say(
        f"network: {recipe.backbone}{context}, {recipe.input['size']} px, {side}×{side} grid; "
        f"{count(int(recipe.epochs), 'epoch')} at batch size {recipe.batch_size}"
    )
    if train.difficult.all():
        say("warning: the training images have no objects to learn")
    if (lost := lost_share(train, Resize.of(recipe), recipe.tile, recipe.assignment)) > WORRY:
        say(f"warning: {lost:.0%} of the objects get no cell of their own; try a smaller stride")
    if recipe.loss == "paper" and not train.known.all():
        say(
            "warning: loss=paper teaches a class that a set does not label as background in its "
            "photos; the other losses do not"
        )
    scored = set(val.labels[~val.difficult].tolist())
    unscored = [train.classes[k - 1] for k in sorted(set(train.labels.tolist()) - scored)]
    if not scored:
        say("validation has no objects, so there is no mAP; the last epoch's weights are kept")
    elif (labelled := (~val.background).sum()) < recipe.min_val_images and splits.val_decides:
        say(f"{count(labelled, 'validation image')} can't choose an epoch; the last is kept")
    if scored and unscored:
        say(f"not scored, for lack of validation objects: {first_few(unscored)}")


def print_end(trainer: Trainer, splits: Splits, conf: float | None) -> None:
    """`conf` is the best weights' own threshold, if they have one."""
    run, recipe, epoch = trainer.run, trainer.recipe, trainer.state.best_epoch
    labelled, score = trainer.validator.labelled, ""
    if run.map is not None:
        too_few = f"; {count(labelled, 'validation image')} can't score it"
        score = f", mAP {run.map:.3f}" if trainer.validator.is_enough else too_few
    say(f"weights: {run.best} (epoch {epoch}{score})")
    if splits.neighbours:
        say(
            f"{splits.neighbours:,} of the {labelled:,} validation images are near frames or "
            "mirror images of training images, so new photos will score lower"
        )
    size = Resize(**recipe.input).canvas(np.median(splits.train.sizes, axis=0).astype(int))
    milliseconds = 1000 * _seconds(trainer.train_step, *size.tolist())
    threshold = DEFAULT_CONF if conf is None else conf
    say(f"its threshold is {threshold}, and it takes about {milliseconds:.0f} ms a photo here")
    if np.diff(splits.train.offsets).all():
        say(
            "every training photo has an object, so other scenes may give false alarms. To teach "
            "it those, add --background FOLDER, with photos that show none of the classes"
        )


@torch.no_grad()
def _seconds(step: TrainStep, width: int, height: int) -> float:
    """Of the network on one image: the best of a few tries."""
    image, seconds = torch.zeros(1, height, width, 3, device=step.device).permute(0, 3, 1, 2), []
    with evaluating(step.ema.model):
        for _ in range(3):
            started = time.perf_counter()
            step.ema.model(image.contiguous(memory_format=step.layout)).cpu()  # waits for a GPU
            seconds.append(time.perf_counter() - started)
    return min(seconds)
