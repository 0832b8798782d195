"""`train`: puts the data, the model and the run folder together, and starts the loop."""

import os
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch

from configs.backbones import TRANSFORMERS
from configs.recipes import load_recipe
from configs.schema import Recipe
from data.augment.box_transform import BoxTransform
from data.dataset import My_Dataset
from data.loading.loader import TrainLoader
from data.loading.variants import new_loader
from data.reading.crowding import lost_share
from data.reading.splits import Splits, training_splits
from data.resize import Resize
from engine.device import choose_device, choose_precision, describe
from engine.evaluate import provenance
from engine.recipe.resolve import USER_CODE, Plan, resolve, resumed, with_sizes
from engine.train import parts
from engine.train.best import calibrate_best, reconsider_best
from engine.train.checkpoint import Run, TrainState, run_to_resume
from engine.train.compiler import Compiler
from engine.train.criterion import new_loss
from engine.train.distributed import Distributed
from engine.train.recovery import Recovery, explaining_out_of_memory
from engine.train.rehearsal import expected_time, rehearse
from engine.train.step import TrainStep
from engine.train.stitcher import Stitcher
from engine.train.trainer import Trainer
from engine.train.validate import Validator
from models.io.weights import described_weights, load_checkpoint
from utils.files import PathLike, output_folder
from utils.messages import InputError, count, first_few, say, shell_quote
from utils.user_code import GIVEN_IN_PYTHON

WORRY = 0.1  # the share of objects that the grid may lose without a warning
TIMED = 200  # steps; a shorter run is over before it is worth saying how long it takes


def train(
    data: PathLike | Sequence[PathLike] | None = None,
    config: PathLike | None = None,
    *,
    out: PathLike | None = None,
    resume: PathLike | bool = False,
    **keys: Any,
) -> Run:
    """Train on `data` by the recipe `config`, with any recipe key changed by keyword.

    It does what `train.py` does. `backbone`, `loss` and `box_transform` may be objects. `resume` is
    a run's folder, or True for the newest. The result has `.folder`, `.best`, `.last`, `.map` and
    `.history`.
    """
    keys |= {} if data is None else {"data": data}
    given = {key: keys[key] for key in USER_CODE if callable(keys.get(key))}
    keys |= dict.fromkeys(given, GIVEN_IN_PYTHON)
    checkpoint: dict[str, Any] = {}
    with ExitStack() as held:
        if resume:
            if config is not None:
                raise InputError("--resume goes on with the run's own recipe; leave out --config")
            run = run_to_resume(resume, out)
            held.enter_context(run.locked())  # first, or another training might yet change it
            checkpoint = load_checkpoint(run.last)
            start = described_weights(checkpoint, checkpoint.get("model"), run.last)
            plan = resumed(checkpoint, start, keys)
        elif out is not None:
            Run(out).refuse_if_taken()
        asked = plan.recipe if resume else load_recipe(config, keys)

        device, distributed = choose_device(asked.device), Distributed()
        held.enter_context(distributed.joined(device))
        # The first process goes first, in case there is something to download.
        distributed.gather(parts.with_data_found(asked) if distributed.leads else None)
        # A run keeps its hold-out, unless it is asked for other splits.
        is_redivided = keys.keys() & {"train_split", "val_split", "val_data", "hold_out"}
        held_out = None if is_redivided else checkpoint.get("provenance")
        splits = training_splits(parts.with_data_found(asked), held_out)
        if not resume:
            plan = _new_plan(config, keys, asked, splits, device)
        elif list(splits.train.classes) != checkpoint["classes"]:
            raise InputError("the data's classes have changed; start a new run with --weights")
        recipe = parts.with_data_found(plan.recipe)
        loss = new_loss(recipe, given.get("loss"))
        own_transform = given.get("box_transform", recipe.box_transform)
        transform = BoxTransform(own_transform) if own_transform else None
        dataset = parts.dataset_of(splits.train, recipe)
        parts.refuse_dropping_every_box(dataset, recipe)
        if not resume:
            recipe = parts.with_room_for_features(recipe, len(dataset) + len(splits.val), device)
            recipe = distributed.gather(recipe)[0]  # all follow the first process
        recipe = with_sizes(recipe, len(dataset), device, distributed.size)

        held.enter_context(explaining_out_of_memory(recipe))
        classes, backbone = splits.train.classes, given.get("backbone")
        model = parts.new_model(recipe, classes, plan.start, loss.activation, backbone)
        criterion = parts.new_criterion(loss, recipe, model)
        _print_summary(recipe, splits, device, distributed.size)
        compiler = Compiler.for_run(recipe, device, len(dataset), distributed.size)
        step = TrainStep(model, criterion, recipe, device, distributed, compiler)
        if checkpoint:
            step.load_state_dict(checkpoint)
        state = TrainState(**checkpoint.get("position", {}))
        loader, validator = _loader_and_validator(dataset, splits, step, state, transform)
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
        stitchers = [part for part in criterion.modules() if isinstance(part, Stitcher)]
        after_step = [partial(stitcher.decide, state, distributed) for stitcher in stitchers]
        description = _description(plan, splits)
        trainer = Trainer(Recovery(step), loader, validator, run, state, description, after_step)
        if checkpoint:
            reconsider_best(trainer, checkpoint)
        trainer.train()
        run.write_history(state.history)
        run.history = state.history
        run.map = state.history[-1]["map"] if state.best_map is None else state.best_map
        if recipe.calibrate and validator.decides and loss.activation != "linear":
            run.map = calibrate_best(trainer) or run.map

    score = "" if run.map is None else f", mAP {run.map:.3f}"
    say(f"weights: {run.best} (epoch {state.best_epoch}{score})")
    return run


def _new_plan(
    config: PathLike | None,
    keys: dict[str, Any],
    asked: Recipe,
    splits: Splits,
    device: torch.device,
) -> Plan:
    plan = resolve(config, keys, splits.train, device)
    if asked.weights != "auto":
        _refuse_forgetting(plan, splits)
    elif plan.recipe.has_context and "context" not in keys:
        from models.io import hub  # its client is slow to import

        try:
            hub.fetch(TRANSFORMERS[plan.recipe.context or ""].repository)
        except InputError:
            say(f"{plan.recipe.context} can't be downloaded, so this trains the smaller voc-tiny")
            plan = resolve(config, keys | {"context": None}, splits.train, device)
    for note in plan.notes:
        say(note)
    provenance.warn_if_trained_on(getattr(plan.start, "provenance", None), splits.val)
    return plan


def _refuse_forgetting(plan: Plan, splits: Splits) -> None:
    """A class that is kept but never shown is taught as background."""
    recipe, shown = plan.recipe, splits.train.classes_of()
    known = getattr(plan.start, "classes", [])
    lost = [name for name in splits.train.classes if name in known and name not in shown]
    if lost and shown and not recipe.limit:
        data = " ".join(map(shell_quote, recipe.data))
        raise InputError(
            f"these weights know {first_few(lost)}, of which the training photos have none, so "
            f"they would be forgotten. To keep them, add their photos: --data OLD_DATA {data}\n"
            f"For a model without them: --set {shell_quote('keep_classes=' + ','.join(shown))}"
        )


def _loader_and_validator(
    dataset: My_Dataset,
    splits: Splits,
    step: TrainStep,
    state: TrainState,
    transform: BoxTransform | None,
) -> tuple[TrainLoader, Validator]:
    """Each process validates on its share of the images."""
    recipe, share = step.recipe, (step.distributed.rank, step.distributed.size)
    cache, features = parts.new_caches(dataset, step, transform)
    own = parts.dataset_of(splits.val.take(slice(share[0], None, share[1])), recipe)
    val, context = (None, None) if splits.val.difficult.all() else parts.new_caches(own, step)
    caches = [each for each in (cache, features, val, context) if each]
    steps = (int(recipe.epochs) - state.epoch) * -(-len(dataset) // int(recipe.batch_size))
    if steps >= TIMED:
        say(expected_time(rehearse(step, cache, features, times=3), steps, caches))
    elif step.device.type == "cuda":  # the network takes its memory before the caches do
        rehearse(step, cache, features)
    parts.fill(caches)
    if not cache.readable.any():
        raise InputError(f"{recipe.data[0]}: none of the training images can be read")
    say(f"cache: {', and '.join(each.describe() for each in (cache, features) if each)}")

    features = parts.teacher_cache(dataset, step) if recipe.teacher else features
    loader = new_loader(
        cache, recipe, features, share, lambda: state.stitch, step.compiler.function
    )
    is_enough = len(splits.val) >= recipe.min_val_images
    if splits.val_decides and len(splits.val) and not is_enough:
        say(f"{count(len(splits.val), 'validation image')} can't choose an epoch; the last is kept")
    return loader, Validator(splits.val, val, context, step, splits.val_decides and is_enough)


def _description(plan: Plan, splits: Splits) -> dict[str, Any]:
    """What the weight files say beside the model's settings. They are shared, so hold no path."""
    recipe, earlier = plan.recipe, getattr(plan.start, "provenance", None)
    code = {key: os.path.basename(name) for key in USER_CODE if (name := plan.trained_by.get(key))}
    return {
        "classes": list(splits.train.classes),
        "input": recipe.input,
        "tile": recipe.tile,
        # If too few validation images choose none. With a context, uncalibrated scores are low.
        "conf": 0.1 if recipe.has_context else None,
        "provenance": provenance.record(recipe, splits, earlier),
        "trained_by": plan.trained_by | code,
        "decided": plan.decided,
    }


def _print_summary(recipe: Recipe, splits: Splits, device: torch.device, processes: int) -> None:
    train, val, (side, _) = splits.train, splits.val, recipe.grid
    precision = str(choose_precision(recipe.precision, device)).removeprefix("torch.")
    team = f", {processes} processes" if processes > 1 else ""
    say(f"device: {describe(device)}, {precision}{team}")
    classes = count(len(train.classes), "class")
    say(f"data: {len(train):,} training and {len(val):,} validation images, {classes}")
    context = f" with {recipe.context}" * recipe.has_context
    say(
        f"network: {recipe.backbone}{context}, {recipe.input['size']} px, {side}×{side} grid; "
        f"{count(int(recipe.epochs), 'epoch')} at batch size {recipe.batch_size}"
    )
    if train.difficult.all():
        say("warning: the training images have no objects to learn")
    if (lost := lost_share(train, Resize.of(recipe), recipe.tile, recipe.assignment)) > WORRY:
        say(f"warning: {lost:.0%} of the objects get no cell of their own; try a smaller stride")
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
