"""`train` puts a run together: the data, the recipe, the model, and then the loop."""

import os
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from configs.backbones import TRANSFORMERS
from configs.recipes import load_recipe
from configs.schema import Recipe
from data.augment.box_transform import BoxTransform
from data.reading.locate import download
from data.reading.splits import Splits, training_splits
from engine.device import choose_device
from engine.evaluate import provenance
from engine.recipe.decide import count_inputs
from engine.recipe.resolve import Plan, resolve, resumed
from engine.train.best import finish_best, reconsider_best
from engine.train.compiler import Compiler
from engine.train.criterion import Criterion, new_loss
from engine.train.distributed import Distributed
from engine.train.feeding import loader_and_validator
from engine.train.linear_probe import linear_probe
from engine.train.model import new_model
from engine.train.recovery import Recovery, explaining_out_of_memory
from engine.train.run import Run, new_run, run_to_resume
from engine.train.step import TrainStep
from engine.train.stitcher import Stitcher
from engine.train.summary import print_end, print_start
from engine.train.trainer import Trainer, TrainState
from models.distillation import Distillation
from models.io.weights import Weights, described_weights, load_checkpoint
from utils import user_code
from utils.files import PathLike, shown
from utils.messages import InputError, count, first_few, say, shell_quote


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
    objects = {key: keys[key] for key in user_code.KEYS if callable(keys.get(key))}
    keys |= dict.fromkeys(objects, user_code.GIVEN_IN_PYTHON)
    begin = partial(_resumed_run, resume) if resume else _new_run
    with ExitStack() as held:
        distributed = Distributed()
        plan, splits, device, run, checkpoint = begin(config, out, keys, distributed, held)
        recipe = plan.recipe
        held.enter_context(explaining_out_of_memory(recipe))
        step = _new_step(plan, splits, device, distributed, objects)
        print_start(recipe, splits, device, distributed.size)

        state = TrainState(**checkpoint.get("position", {}))
        own = objects.get("box_transform", recipe.box_transform)
        transform = BoxTransform(own) if own else None
        if checkpoint:
            step.load_state_dict(checkpoint)
        loader, validator = loader_and_validator(splits, step, transform, lambda: state.stitch)
        if recipe.linear_probe and recipe.head == "fpn" and isinstance(plan.start, Weights):
            linear_probe(step, loader, plan.start)

        run = run or held.enter_context(new_run(out, distributed))
        held.enter_context(run.opened(recipe))
        stitchers = [part for part in step.criterion.modules() if isinstance(part, Stitcher)]
        after_step = [partial(stitcher.decide, state, distributed) for stitcher in stitchers]
        if checkpoint:
            _resume_at(state, checkpoint, loader.steps)
        description = _description(plan, splits)
        trainer = Trainer(Recovery(step), loader, validator, run, state, description, after_step)
        if checkpoint:
            reconsider_best(trainer, checkpoint)
        trainer.train()
        print_end(trainer, splits, finish_best(trainer).conf)
    return run


# With the run and the checkpoint that it goes on from, if it is resumed.
Beginning = tuple[Plan, Splits, torch.device, Run | None, dict[str, Any]]


def _new_run(
    config: PathLike | None,
    out: PathLike | None,
    keys: dict[str, Any],
    distributed: Distributed,
    held: ExitStack,
) -> Beginning:
    if out is not None:
        Run(out).refuse_if_taken()
    asked = load_recipe(config, keys)
    if not asked.data:
        raise InputError("give the dataset with --data, or go on with a run with --resume")
    device = choose_device(asked.device)
    held.enter_context(distributed.joined(device))
    for name in [*asked.data, *asked.val_data] if asked.download and distributed.leads else []:
        download(name)
    distributed.gather(None)  # the others wait for that
    splits = training_splits(asked)

    plan = resolve(config, keys, splits.train, device, distributed.size)
    plan = replace(plan, recipe=distributed.gather(plan.recipe)[0])  # all follow the first process
    for note in plan.notes:
        say(note)
    if "weights" in keys or asked.weights != load_recipe().weights:  # the user's own choice
        _refuse_forgetting(plan, splits)
    provenance.warn_if_trained_on(getattr(plan.start, "provenance", None), splits.val)
    return plan, splits, device, None, {}


def _resumed_run(
    folder: PathLike | bool,
    config: PathLike | None,
    out: PathLike | None,
    keys: dict[str, Any],
    distributed: Distributed,
    held: ExitStack,
) -> Beginning:
    if config is not None:
        raise InputError("--resume goes on with the run's own recipe; leave out --config")
    run = run_to_resume(folder, out)
    held.enter_context(run.locked())  # first, or another training might yet change it
    checkpoint = load_checkpoint(run.last)
    start = described_weights(checkpoint, checkpoint.get("model"), run.last)
    plan = resumed(checkpoint, start, keys)
    device = choose_device(plan.recipe.device)
    held.enter_context(distributed.joined(device))
    # A run keeps its hold-out, unless it is asked for other splits.
    is_redivided = keys.keys() & {"train_split", "val_split", "val_data", "hold_out"}
    splits = training_splits(plan.recipe, {} if is_redivided else start.provenance or {})
    if list(splits.train.classes) != start.classes:
        raise InputError("the data's classes have changed; start a new run with --weights")
    return plan, splits, device, run, checkpoint


def _new_step(
    plan: Plan,
    splits: Splits,
    device: torch.device,
    distributed: Distributed,
    objects: dict[str, Any],
) -> TrainStep:
    """The model, its loss and its optimiser."""
    recipe, loss = plan.recipe, new_loss(plan.recipe, objects.get("loss"))
    classes = splits.train.classes
    model = new_model(recipe, classes, plan.start, loss.activation, objects.get("backbone"))
    if recipe.stitcher != "none":
        loss = Stitcher(loss, recipe.stride, recipe.stitcher_threshold)
    if recipe.teacher:
        channels = model.network.backbone.channels
        loss = Distillation(loss, channels, TRANSFORMERS[recipe.teacher].channels)
    inputs = count_inputs(splits.train, recipe.tile)
    compiler = Compiler.for_run(recipe, device, inputs, distributed.size)
    criterion = Criterion(loss, recipe.assignment)
    return TrainStep(model, criterion, recipe, device, distributed, compiler)


def _refuse_forgetting(plan: Plan, splits: Splits) -> None:
    """A class that is kept but never shown is taught as background."""
    recipe, present = plan.recipe, splits.train.classes_of()
    known = getattr(plan.start, "classes", [])
    lost = [name for name in splits.train.classes if name in known and name not in present]
    if lost and present and not recipe.limit:
        data = " ".join(shell_quote(shown(name)) for name in recipe.data)
        raise InputError(
            f"these weights know {first_few(lost)}, of which the training photos have none, so "
            f"they would be forgotten. To keep them, add their photos: --data OLD_DATA {data}\n"
            f"For a model without them: --set {shell_quote('keep_classes=' + ','.join(present))}"
        )


def _description(plan: Plan, splits: Splits) -> dict[str, Any]:
    """What the weight files say beside the model's settings. They are shared, so hold no path."""
    recipe, earlier = plan.recipe, getattr(plan.start, "provenance", None)
    code = {k: os.path.basename(name) for k in user_code.KEYS if (name := plan.trained_by.get(k))}
    return {
        "classes": list(splits.train.classes),
        "input": recipe.input,
        "tile": recipe.tile,
        "conf": _usual_conf(recipe),
        "provenance": provenance.record(recipe, splits, earlier),
        "trained_by": plan.trained_by | code,
        "decided": plan.decided,
    }


def _usual_conf(recipe: Recipe) -> float | None:
    """The threshold, where validation can't choose one. Its scores are then not calibrated."""
    if recipe.uses_context:
        return 0.1
    return 0.45 if recipe.weights and recipe.assignment == "single" else None


def _resume_at(state: TrainState, checkpoint: dict[str, Any], steps_per_epoch: int) -> None:
    if steps_per_epoch != checkpoint["steps_per_epoch"] and state.step:
        say("the batch size or the images have changed, so the epoch in hand starts again")
        state.step, state.loss_sums, state.seconds = 0, [], 0
    say(f"resuming after {count(state.epoch, 'epoch')} and {count(state.step, 'step')}")
    if not checkpoint.get("provenance"):
        say("this run has no record of its images, so it is taken to have trained on these")
