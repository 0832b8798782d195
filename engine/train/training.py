"""`train`: puts the data, the model and the run folder together, and starts the loop."""

from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch

from configs.backbones import TRANSFORMERS
from configs.schema import Recipe
from data.augment.box_transform import BoxTransform
from data.dataset import My_Dataset
from data.loading.loader import TrainLoader
from data.loading.loaders import new_loader
from data.loading.teacher import TeacherLoader
from data.reading.crowding import advice, lost_share
from data.reading.splits import Splits, training_splits
from data.resize import Resize
from engine.device import choose_device, choose_precision, describe
from engine.evaluate import provenance
from engine.train import recipe as recipes
from engine.train.checkpoint import Run, TrainState, run_to_resume
from engine.train.compiler import Compiler
from engine.train.distributed import Distributed
from engine.train.parts import (
    dataset_of,
    filled_cache,
    new_loss,
    new_model,
    refuse_dropping_every_box,
    teacher_cache,
)
from engine.train.recovery import Recovery, explaining_out_of_memory
from engine.train.stitcher import Stitcher
from engine.train.trainer import Trainer, TrainStep
from engine.train.validate import Validator
from models.distillation import Distillation
from models.io.weights import RESIZE_KEYS, described_weights, load_checkpoint, load_weights
from utils.files import PathLike, output_folder
from utils.messages import InputError, count, first_few, say
from utils.user_code import GIVEN_IN_PYTHON

WORRY = 0.1  # the share of objects that the grid may lose without a warning
FEW = 20  # validation images; with fewer, chance has a large say in which epoch is best


def train(
    data: PathLike | Sequence[PathLike] | None = None,
    config: PathLike | None = None,
    *,
    out: PathLike | None = None,
    resume: PathLike | bool = False,
    **keys: Any,
) -> Run:
    """Train on `data` by the recipe `config`, with any recipe key changed by keyword.

    Without `config`, the recipe is that of the `weights` to start from, or else "default"; "auto"
    takes "voc" on a GPU and "cpu" without one. `backbone`, `loss` and `box_transform` may be
    objects. `resume` is a run's folder, or True for the newest. The result has `.folder`, `.best`,
    `.last`, `.map` and `.history`.
    """
    keys |= {} if data is None else {"data": data}
    given = {key: keys[key] for key in recipes.USER_CODE if callable(keys.get(key))}
    keys |= dict.fromkeys(given, GIVEN_IN_PYTHON)
    checkpoint: dict[str, Any] = {}
    with ExitStack() as held:
        if resume:
            if config not in (None, "default"):
                raise InputError("resume goes on with the run's own recipe; leave out config")
            run = run_to_resume(resume, out)
            held.enter_context(run.locked())  # first, or another training might yet change it
            checkpoint = load_checkpoint(run.last)
            start: recipes.Start = described_weights(checkpoint, checkpoint.get("model"), run.last)
            asked = recipes.resumed_recipe(checkpoint, keys)
        else:
            asked, start = recipes.new_recipe(config, keys)
            if out is not None:
                Run(out).refuse_if_taken()
        loss = new_loss(asked, given.get("loss"))
        own_transform = given.get("box_transform", asked.box_transform)
        transform = BoxTransform(own_transform) if own_transform else None

        device, distributed = choose_device(asked.device), Distributed()
        held.enter_context(distributed.joined(device))
        # The first process goes first, in case there is something to download.
        distributed.gather(recipes.with_data_found(asked) if distributed.leads else None)
        recipe = recipes.with_data_found(asked)
        splits = training_splits(recipe)
        if checkpoint and list(splits.train.classes) != checkpoint["classes"]:
            raise InputError("the data's classes have changed; start a new run with --weights")
        earlier = getattr(start, "provenance", None)
        if not resume:
            provenance.warn_if_trained_on(earlier, splits.val)
        dataset = dataset_of(splits.train, recipe)
        refuse_dropping_every_box(dataset, recipe)
        if not resume:
            recipe = recipes.with_room_for_features(recipe, len(dataset), device)
            recipe = distributed.gather(recipe)[0]  # all follow the first process
        recipe = recipes.with_sizes(recipe, len(dataset), device, distributed.size)
        _print_summary(recipe, splits, device, distributed.size)

        held.enter_context(explaining_out_of_memory(recipe))
        model = new_model(
            recipe, splits.train.classes, start, loss.activation, given.get("backbone")
        )
        if recipe.stitcher != "none":
            loss = Stitcher(loss, recipe.stride, recipe.stitcher_threshold)
        if recipe.teacher:
            channels = model.network.backbone.channels
            loss = Distillation(loss, channels, TRANSFORMERS[recipe.teacher].channels)
        compiler = Compiler.for_run(recipe, device, len(dataset), distributed.size)
        step = TrainStep(model, loss, recipe, device, distributed, compiler)
        if checkpoint:
            step.load_state_dict(checkpoint)
        state = TrainState(**checkpoint.get("position", {}))
        loader = _loader(dataset, step, state, transform)
        validator = _validator(splits, step)
        if checkpoint:
            _resume_at(state, checkpoint, loader.steps)

        if not resume:
            run = Run(
                distributed.gather(output_folder(out, "train") if distributed.leads else "")[0]
            )
            held.enter_context(run.locked())
            run.refuse_if_taken()
        held.enter_context(run.opened(recipe))
        say(f"run: {run.folder}")
        description = _description(asked, splits, earlier)
        if stored := checkpoint.get("trained_by"):  # it still has "auto" where that was asked
            description["trained_by"] |= {k: v for k, v in stored.items() if k not in keys}
        after_step = (
            [partial(loss.decide, state, distributed)] if isinstance(loss, Stitcher) else []
        )
        trainer = Trainer(Recovery(step), loader, validator, run, state, description, after_step)
        if checkpoint:
            _reconsider_best(trainer, checkpoint)
        trainer.train()
        run.write_history(state.history)

    run.history = state.history
    run.map = state.history[-1]["map"] if state.best_map is None else state.best_map
    score = "" if run.map is None else f", mAP {run.map:.3f}"
    say(f"weights: {run.best} (epoch {state.best_epoch}{score})")
    if len(splits.val) < FEW and state.best_epoch < state.epoch:
        say(
            f"note: only {count(len(splits.val), 'validation image')} chose that epoch and its "
            f"threshold, so the last may well be better: --weights {run.last}"
        )
    return run


def _loader(
    dataset: My_Dataset, step: TrainStep, state: TrainState, transform: BoxTransform | None
) -> TrainLoader:
    cache = filled_cache(dataset, step, transform, first=True)
    if not cache.readable.any():
        raise InputError(f"{step.recipe.data[0]}: none of the training images can be read")
    say(f"cache: {cache.describe()}")
    share = step.distributed.rank, step.distributed.size
    if step.recipe.teacher:
        teacher = teacher_cache(dataset, step)
        return TeacherLoader(teacher, cache, step.recipe, share, compile=step.compiler.function)
    return new_loader(cache, step.recipe, share, lambda: state.stitch, step.compiler.function)


def _validator(splits: Splits, step: TrainStep) -> Validator:
    """Each process validates on its share of the images."""
    own = splits.val.take(slice(step.distributed.rank, None, step.distributed.size))
    dataset = dataset_of(own, step.recipe)
    cache = None if splits.val.difficult.all() else filled_cache(dataset, step)
    return Validator(splits.val, cache, step, splits.val_decides)


def _description(recipe: Recipe, splits: Splits, earlier: dict[str, Any] | None) -> dict[str, Any]:
    """What the weight files say beside the model's settings."""
    return recipe.model_dump(include=set(RESIZE_KEYS)) | {
        "classes": list(splits.train.classes),
        "provenance": provenance.record(recipe, splits, earlier),
        "trained_by": recipe.model_dump(include=set(recipes.INHERITED)),
    }


def _print_summary(recipe: Recipe, splits: Splits, device: torch.device, processes: int) -> None:
    train, val, (side, _) = splits.train, splits.val, recipe.grid
    precision = str(choose_precision(recipe.precision, device)).removeprefix("torch.")
    team = f", {processes} processes" if processes > 1 else ""
    say(f"device: {describe(device)}, {precision}{team}")
    classes = count(len(train.classes), "class")
    say(f"data: {len(train):,} training and {len(val):,} validation images, {classes}")
    say(
        f"network: {recipe.backbone}, {recipe.input[0]} px, {side}×{side} grid; "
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


def _resume_at(state: TrainState, checkpoint: dict[str, Any], steps_per_epoch: int) -> None:
    if steps_per_epoch != checkpoint["steps_per_epoch"] and state.step:
        say("the batch size or the images have changed, so the epoch in hand starts again")
        state.step, state.loss_sums, state.seconds = 0, [], 0
    say(f"resuming after {count(state.epoch, 'epoch')} and {count(state.step, 'step')}")
    if not checkpoint.get("provenance"):
        say("this run has no record of its images, so it is taken to have trained on these")


def _reconsider_best(trainer: Trainer, checkpoint: dict[str, Any]) -> None:
    """If the best weights are gone, or were scored otherwise, choose again from what is left."""
    state, run, validator = trainer.state, trainer.run, trainer.validator
    kept = trainer.distributed.gather(run.best.is_file())
    before = (checkpoint.get("provenance") or {}).get("val_labels"), checkpoint["recipe"]["metric"]
    now = trainer.description["provenance"]["val_labels"], trainer.recipe.metric
    is_chosen_alike = before == now and validator.decides == (state.best_map is not None)
    if not state.epoch or (kept[0] and is_chosen_alike):
        return

    step, best_epoch = trainer.train_step, state.best_epoch
    state.best_map, state.conf, best = None, None, None
    if validator.decides and all(kept) and best_epoch != state.epoch:
        best = load_weights(run.best)
        model = step.ema.copy_with(best.state)
        scores = validator(model)
        state.best_map, best.conf = scores.map, scores.conf
        say(f"the best weights, of epoch {best_epoch}, are scored again: mAP {state.best_map:.3f}")
    scores = validator(step.ema.model)
    state.conf = scores.conf if validator.decides else None
    if state.is_best(scores.map if validator.decides else None):
        best = trainer.weights()
        state.history[-1]["map"] = scores.map
        say(f"{run.best} is written again, with the latest weights")
    assert best is not None
    best.provenance = trainer.description["provenance"]
    run.save_best(best)
