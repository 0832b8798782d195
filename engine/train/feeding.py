"""What feeds a run: its caches of images or features, the loader, and the validator."""

import copy
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import torch

from configs.backbones import TRANSFORMERS
from configs.schema import Recipe
from data.annotations import Annotations
from data.augment.box_transform import BoxTransform
from data.augment.pipeline import Batch
from data.dataset import My_Dataset
from data.loading.feature_cache import FeatureCache
from data.loading.image_cache import ImageCache
from data.loading.loader import TrainLoader
from data.loading.tiled import TiledDataset
from data.loading.variants import new_loader
from data.reading.splits import Splits
from data.resize import Resize
from engine.train.compiler import Compiler
from engine.train.distributed import Distributed
from engine.train.recovery import Diverged, Recovery
from engine.train.step import TrainStep
from engine.train.validate import Validator
from models.backbones import Backbone
from utils.messages import InputError, say


def loader_and_validator(
    splits: Splits, step: TrainStep, transform: BoxTransform | None, stitch: Callable[[], bool]
) -> tuple[TrainLoader, Validator]:
    """Each process validates on its share of the images."""
    recipe, share = step.recipe, (step.distributed.rank, step.distributed.size)
    cache = new_cache(splits.train, step, transform)
    own = splits.val.take(slice(share[0], None, share[1]))
    is_scored = splits.val.background.any() or not splits.val.difficult.all()
    val = new_cache(own, step) if is_scored else None
    if step.device.type == "cuda":
        _take_memory(step, cache)
    fill(cache, *[val] if val else [])
    if not cache.readable.any():
        raise InputError(f"{recipe.data[0]}: none of the training images can be read")
    say(f"cache: {cache.describe()}")

    teacher = _teacher_cache(cache.dataset, step) if recipe.teacher else None
    loader = new_loader(cache, recipe, teacher, share, stitch, step.compiler.function)
    return loader, Validator(splits, val, step)


def dataset_of(images: Annotations, recipe: Recipe) -> My_Dataset:
    dataset = My_Dataset.resized(images, Resize(**recipe.input), recipe.num_boxes)
    return TiledDataset(dataset, recipe.tile, recipe.min_visible) if recipe.tile else dataset


def new_cache(
    images: Annotations, step: TrainStep, transform: BoxTransform | None = None
) -> ImageCache:
    """Of what the network gets. It is not yet filled."""
    recipe = step.recipe
    arguments = dataset_of(images, recipe), step.device, recipe.cache, recipe.workers
    if recipe.cache_features:
        return FeatureCache(*arguments, step.model.network.backbone, step.precision)
    return ImageCache(*arguments, transform)


def fill(*caches: ImageCache) -> None:
    for cache in caches:
        cache.reserve()
    for problem in dict.fromkeys(problem for cache in caches for problem in cache.fill()):
        say(f"warning: {problem}; skipped")


def _teacher_cache(dataset: My_Dataset, step: TrainStep) -> FeatureCache:
    """The teacher's features of each image, on 14×14 patches."""
    recipe, seeing = step.recipe, copy.copy(dataset)
    assert recipe.teacher
    patch = TRANSFORMERS[recipe.teacher].patch
    seeing.resize = Resize(14 * patch, 2 * patch, recipe.resize)
    teacher = Backbone(recipe.teacher, True, 448, 64, cell_patches=2).to(step.device).eval()
    cache = FeatureCache(seeing, step.device, recipe.cache, recipe.workers, teacher, step.precision)
    cache.fill()
    return cache


def _take_memory(step: TrainStep, cache: ImageCache) -> None:
    """The largest step, on a copy of the model. torch keeps that memory, so no cache takes it."""
    recipe, resize, (_, side, _, channels) = step.recipe, cache.dataset.resize, cache.shape
    cells = round((recipe.crop or resize.size) * (1 + recipe.multi_scale) / resize.stride)
    side = cells * resize.stride * side // resize.size
    n = -(-int(recipe.batch_size) // step.distributed.size)
    sources = (4 if recipe.mosaic or recipe.stitcher != "none" else 1) * (2 if recipe.mixup else 1)
    objects = cache.labels.most_objects * sources * (2 if recipe.copy_paste else 1)
    zeros = partial(torch.zeros, device=step.device)
    images = zeros(n, side, side, channels).permute(0, 3, 1, 2)

    model, criterion = copy.deepcopy((step.model, step.criterion))
    trial = TrainStep(model, criterion, recipe, step.device, Distributed(), Compiler())
    # Several processes must all accumulate alike, so there it is not tried again in parts.
    attempt = Recovery(trial).attempt if step.distributed.size == 1 else trial
    with suppress(Diverged):  # blank images prove nothing
        attempt(Batch(images, zeros(n, objects, 4), zeros(n, objects).long()), lr=0, step=1)
    while step.accumulate < trial.accumulate:  # as the trial ran out of memory
        step.double_accumulation()
