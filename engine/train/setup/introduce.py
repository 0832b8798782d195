"""What a run says about itself before it starts."""

import torch

from configs.schema import Recipe
from data.analysis.crowding import advice, lost_share
from data.reading.splits import Splits
from data.resize import Resize
from engine.device import choose_precision, describe
from utils.messages import count, first_few, say

WORRY = 0.1  # the share of objects that the grid may lose without a warning


def introduce(recipe: Recipe, splits: Splits, device: torch.device, processes: int) -> None:
    train, val, (side, _) = splits.train, splits.val, recipe.grid
    precision = str(choose_precision(recipe.precision, device)).removeprefix("torch.")
    team = f", {processes} processes" if processes > 1 else ""
    say(f"device: {describe(device)}, {precision}{team}")
    classes = count(len(train.classes), "class")
    say(f"data: {len(train):,} training and {len(val):,} validation images, {classes}")
    say(
        f"network: {recipe.backbone}, {recipe.image_size} px, {side}×{side} grid; "
        f"{count(int(recipe.epochs), 'epoch')} at batch size {recipe.batch_size}"
    )
    if train.difficult.all():
        say("warning: the training images have no objects to learn")
    if not recipe.tile:
        if (lost := lost_share(train, Resize.of(recipe))) > WORRY:
            say(f"warning: {lost:.0%} of the objects share a cell and are lost to the grid")
        for line in advice(train, Resize.of(recipe), recipe.backbone, WORRY):
            say(f"grid: {line}")
    scored = set(val.labels[~val.difficult].tolist())
    unscored = [train.classes[k - 1] for k in sorted(set(train.labels.tolist()) - scored)]
    if not scored:
        say("validation has no objects, so there is no mAP; the last epoch's weights are kept")
    elif unscored:
        say(f"not scored, for lack of validation objects: {first_few(unscored)}")
