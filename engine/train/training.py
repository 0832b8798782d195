"""`train`: puts the data, the model and the run folder together, and starts the loop."""

from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch

from configs.schema import Recipe
from data.augment.box_transform import BoxTransform
from data.dataset import My_Dataset
from data.loading.loader import TrainLoader
from data.loading.scales import StitchingLoader
from data.loading.tiled import Tiled
from data.reading.splits import Splits, training_splits
from engine.device import choose_device
from engine.evaluate import provenance
from engine.train.compiling import compile_step
from engine.train.distributed import Distributed
from engine.train.recovery import explaining_out_of_memory
from engine.train.run import Run, run_to_resume
from engine.train.setup import data as loading
from engine.train.setup import recipe as recipes
from engine.train.setup.introduce import introduce
from engine.train.setup.model import new_loss, new_model
from engine.train.setup.resuming import reconsider_best, restored_state
from engine.train.setup.tiles import merge_tiles
from engine.train.state import TrainState
from engine.train.step import TrainStep, whole_network
from engine.train.stitcher import Stitcher
from engine.train.trainer import Trainer
from engine.train.validation import Validator
from models.io.weights import RESIZE_KEYS, described_weights, load_checkpoint
from models.loss import GridLoss
from models.yolo import YOLOv1
from utils.files import PathLike, output_folder
from utils.messages import InputError, say
from utils.user_code import GIVEN_IN_PYTHON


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
    takes "cpu" in its place where there is no GPU. `backbone`, `loss` and `box_transform` may be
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
        dataset = loading.dataset_of(splits.train, recipe)
        loading.refuse_dropping_every_box(dataset, recipe)
        recipe = recipes.with_sizes(recipe, len(dataset), device, distributed.size)
        introduce(recipe, splits, device, distributed.size)

        held.enter_context(explaining_out_of_memory(recipe))
        model = new_model(
            recipe, splits.train.classes, start, loss.activation, given.get("backbone")
        )
        step = _train_step(model, loss, recipe, device, distributed)
        if checkpoint:
            step.restore(checkpoint)
        loader = _loader(dataset, step, transform)
        validator = _validator(splits, step)
        state = restored_state(checkpoint, loader.steps) if checkpoint else TrainState()

        if not resume:
            run = Run(
                distributed.gather(output_folder(out, "train") if distributed.leads else "")[0]
            )
            held.enter_context(run.locked())
            run.refuse_if_taken()
        held.enter_context(run.opened(recipe))
        say(f"run: {run.folder}")
        description = _description(asked, splits, getattr(start, "provenance", None))
        trainer = Trainer(step, loader, validator, run, state, description)
        if isinstance(loader, StitchingLoader) and isinstance(stitcher := step.loss, Stitcher):
            loader.stitch = lambda: state.stitch
            trainer.after_step.append(lambda: stitcher.decide(state, distributed))
        if checkpoint:
            reconsider_best(trainer, checkpoint)
        trainer.fit()
        run.write_history(state.history)

    run.history = state.history
    run.map = state.history[-1]["map"] if state.best_map is None else state.best_map
    score = "" if run.map is None else f", mAP {run.map:.3f}"
    say(f"weights: {run.best} (epoch {state.best_epoch}{score})")
    return run


def _train_step(
    model: YOLOv1, loss: GridLoss, recipe: Recipe, device: torch.device, distributed: Distributed
) -> TrainStep:
    model.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    if recipe.stitcher != "none":
        loss = Stitcher(loss, recipe.stride, recipe.stitcher_threshold)
    part = loading.after_the_backbone if recipe.cache_features else whole_network
    return TrainStep(model, loss, recipe, device, distributed, part)


def _loader(dataset: My_Dataset, step: TrainStep, transform: BoxTransform | None) -> TrainLoader:
    cache = loading.filled_cache(dataset, step, transform, first=True)
    if not cache.readable.any():
        raise InputError(f"{step.recipe.data[0]}: none of the training images can be read")
    say(f"cache: {cache.describe()}")
    loader = loading.new_loader(cache, step.recipe, (step.distributed.rank, step.distributed.size))
    compile_step(step, loader)
    return loader


def _validator(splits: Splits, step: TrainStep) -> Validator:
    """Each process validates on its share of the images."""
    own = splits.val.take(slice(step.distributed.rank, None, step.distributed.size))
    dataset = loading.dataset_of(own, step.recipe)
    cache = None if splits.val.difficult.all() else loading.filled_cache(dataset, step)
    validator = Validator(splits.val, cache, step, splits.val_decides)
    if isinstance(dataset, Tiled):
        validator.to_photos = partial(merge_tiles, dataset)
    return validator


def _description(recipe: Recipe, splits: Splits, earlier: dict[str, Any] | None) -> dict[str, Any]:
    """What the weight files say beside the model's settings."""
    return recipe.model_dump(include=set(RESIZE_KEYS)) | {
        "classes": list(splits.train.classes),
        "provenance": provenance.record(recipe, splits, earlier),
        "trained_by": recipe.model_dump(include=set(recipes.INHERITED)),
    }
