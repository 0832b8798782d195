"""`train`: puts the data, the model and the run folder together, and starts the loop."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from configs.schema import Recipe
from data.analysis.crowding import advise_grid, lost_share
from data.annotations import Annotations
from data.augment.box_transform import GIVEN_IN_PYTHON, BoxTransform
from data.dataset import My_Dataset
from data.loading.feature_cache import FeatureCache
from data.loading.image_cache import ImageCache
from data.loading.loader import TrainLoader
from data.reading.splits import Splits, training_splits
from data.resize import Resize
from engine.device import autocast, choose_device, choose_precision, describe
from engine.evaluate.detections import as_input, detect_all, gather_detections, voc_ap
from engine.train import settings
from engine.train.compiling import compile_step
from engine.train.distributed import Distributed
from engine.train.run import Run, run_to_resume
from engine.train.step import TrainStep, trained_part
from engine.train.trainer import Trainer, TrainState
from models.io.weights import load_checkpoint
from models.yolo import YOLOv1
from utils.files import PathLike, output_folder
from utils.messages import InputError, count, say


def train(
    data: PathLike | Sequence[PathLike] | None = None,
    config: PathLike = "default",
    *,
    out: PathLike | None = None,
    resume: PathLike | bool = False,
    **keys: Any,
) -> Run:
    """Train on `data` by the recipe `config`, with any recipe key changed by keyword.

    `resume` is a run's folder, or True for the newest. The result has `.folder`, `.best`,
    `.last`, `.map` and `.history`.
    """
    keys |= {} if data is None else {"data": data}
    given = keys.get("box_transform")
    keys |= {"box_transform": GIVEN_IN_PYTHON} if callable(given) else {}
    checkpoint = start = None
    if resume:
        run = run_to_resume(resume, out)
        checkpoint = load_checkpoint(run.last)
        recipe, out = settings.resumed_recipe(checkpoint["recipe"], keys), run.folder
    else:
        recipe, start = settings.new_recipe(config, keys)
        if out is not None:
            Run(out).refuse_if_taken()
    transform = BoxTransform(given or recipe.box_transform) if recipe.box_transform else None

    device, distributed = choose_device(recipe.device), Distributed()
    with distributed.joined(device):
        # The first process goes first, in case there is something to download.
        distributed.gather(settings.with_data_found(recipe) if distributed.leads else None)
        recipe = settings.with_data_found(recipe)
        splits = training_splits(recipe)
        if checkpoint and list(splits.train.classes) != checkpoint["classes"]:
            raise InputError("the data's classes have changed; start a new run with --weights")
        size = settings.choose_batch_size(recipe, len(splits.train), device, distributed.size)
        recipe = recipe.model_copy(update={"batch_size": size})
        _introduce(recipe, splits, device, distributed)

        if checkpoint:
            model = YOLOv1(**checkpoint["settings"], pretrained=False)
        else:
            model = settings.new_model(recipe, splits.train.classes, start)
        model.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        train_step = TrainStep(model, recipe, device, distributed)
        if checkpoint:
            train_step.restore(checkpoint)
        features = _features(model, recipe, device)
        cache = _cache(splits.train, recipe, train_step, features, transform)
        if not cache.readable.any():
            raise InputError(f"{recipe.data[0]}: none of the training images can be read")
        say(f"cache: {cache.describe()}")
        loader = TrainLoader(cache, recipe, size, (distributed.rank, distributed.size))
        compile_step(train_step, loader)
        validate = _validator(splits.val, train_step, features)
        state = _restored_state(checkpoint, loader.steps) if checkpoint else TrainState()

        run = Run(distributed.gather(output_folder(out, "train") if distributed.leads else "")[0])
        with run.opened(recipe, resuming=bool(checkpoint)):
            say(f"run: {run.folder}")
            Trainer(train_step, loader, validate, splits.val_decides, run, state).fit()
            if checkpoint:
                run.write_history(state.history)

    run.history, run.map = state.history, state.history[state.best_epoch - 1]["map"]
    score = "" if run.map is None else f", mAP {run.map:.3f}"
    say(f"weights: {run.best} (epoch {state.best_epoch}{score})")
    return run


def _introduce(
    recipe: Recipe, splits: Splits, device: torch.device, distributed: Distributed
) -> None:
    train, val, (side, _) = splits.train, splits.val, recipe.grid
    precision = str(choose_precision(recipe.precision, device)).removeprefix("torch.")
    processes = f", {distributed.size} processes" if distributed.size > 1 else ""
    say(f"device: {describe(device)}, {precision}{processes}")
    classes = count(len(train.classes), "class")
    say(f"data: {len(train):,} training and {len(val):,} validation images, {classes}")
    say(
        f"network: {recipe.backbone}, {recipe.image_size} px, {side}×{side} grid; "
        f"{count(recipe.epochs, 'epoch')} at batch size {recipe.batch_size}"
    )
    if train.difficult.all():
        say("warning: the training images have no objects to learn")
    if (lost := lost_share(train, Resize.of(recipe))) > 0.1:
        advice = advise_grid(train, Resize.of(recipe), recipe.backbone)
        say(
            f"warning: {lost:.0%} of the objects share a cell and are lost to the grid; "
            f"{advice.cells}×{advice.cells} loses {advice.lost:.1%}: {advice.flags}"
        )
    scored = set(val.labels[~val.difficult].tolist())
    unscored = [train.classes[k - 1] for k in sorted(set(train.labels.tolist()) - scored)]
    if not scored:
        say("validation has no objects, so there is no mAP; the last epoch's weights are kept")
    elif unscored:
        more = f" and {len(unscored) - 5} more" if len(unscored) > 5 else ""
        say(f"not scored, for lack of validation objects: {', '.join(unscored[:5])}{more}")


def _features(model: YOLOv1, recipe: Recipe, device: torch.device) -> FeatureCache | None:
    if not recipe.cache_features:
        return None

    def run(images: Tensor) -> Tensor:
        with autocast(device, choose_precision(recipe.precision, device)):
            return model.network.backbone(as_input(images.to(device)))

    return FeatureCache(model.network.backbone, run, recipe.image_size)


def _cache(
    images: Annotations,
    recipe: Recipe,
    train_step: TrainStep,
    features: FeatureCache | None,
    transform: BoxTransform | None = None,
) -> ImageCache:
    dataset = My_Dataset.fitted(images, Resize.of(recipe), recipe.num_boxes)
    cache = ImageCache(
        dataset, train_step.device, recipe.cache, recipe.workers, features, transform
    )
    for problem in cache.fill():
        say(f"warning: {problem}; skipped")
    return cache


def _validator(
    val: Annotations, train_step: TrainStep, features: FeatureCache | None
) -> Callable[[], list[float | None]]:
    """A function that gives the averaged weights' AP by class. Each process takes its share."""
    recipe, distributed, model = train_step.recipe, train_step.distributed, train_step.ema.model
    if val.difficult.all():
        return list
    cache = _cache(
        val.take(slice(distributed.rank, None, distributed.size)), recipe, train_step, features
    )
    network = trained_part(model, recipe)
    batch_size = max(1, int(recipe.batch_size) // distributed.size // recipe.accumulate)

    def validate() -> list[float | None]:
        distributed.copy_leaders_buffers(model)
        own = detect_all(lambda images: model.activate(network(images)), cache, batch_size)
        return voc_ap(gather_detections(own, distributed), val, recipe.metric)

    return validate


def _restored_state(checkpoint: dict[str, Any], steps_per_epoch: int) -> TrainState:
    state = TrainState(**checkpoint["position"])
    if steps_per_epoch != checkpoint["steps_per_epoch"] and state.step:
        say("the batch size or the images have changed, so the epoch in hand starts again")
        state.step, state.loss_sums, state.seconds = 0, [], 0
    say(f"resuming after {count(state.epoch, 'epoch')} and {count(state.step, 'step')}")
    return state
