"""Steps on a copy of the model, before the caches are filled: for their memory, and their time."""

import copy
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

import numpy as np
import torch

from data.loading.feature_cache import FeatureCache
from data.loading.image_cache import ImageCache
from data.loading.loader import Batch
from engine.train.compiler import Compiler
from engine.train.distributed import Distributed
from engine.train.recovery import Diverged, Recovery
from engine.train.step import TrainStep

BESIDE_STEPS = 1.4  # loading, assigning, validating and saving make a run this much longer


def rehearse(
    step: TrainStep, cache: ImageCache, context: ImageCache | None, times: int = 1
) -> float:
    """A step's seconds. torch keeps the memory that it took, so a GPU counts that as used."""
    model, criterion = copy.deepcopy((step.model, step.criterion))
    trial = TrainStep(model, criterion, step.recipe, step.device, Distributed(), Compiler())
    # Several processes must all accumulate alike, so there it is not tried again in parts.
    attempt = Recovery(trial).attempt if step.distributed.size == 1 else trial
    batch, seconds = _largest_batch(step, cache, context), []
    for _ in range(times):
        started = time.perf_counter()
        with suppress(Diverged):  # blank images prove nothing
            attempt(batch, lr=0, step=1).tolist()  # which waits for the device
        seconds.append(time.perf_counter() - started)
    while step.accumulate < trial.accumulate:  # as the trial ran out of memory
        step.double_accumulation()
    return min(seconds)


def expected_time(step_seconds: float, steps: int, caches: Sequence[ImageCache]) -> str:
    features = sum(cache.seconds() for cache in caches if isinstance(cache, FeatureCache))
    minutes = (BESIDE_STEPS * step_seconds * steps + features) / 60
    return f"this should take about {max(1, round(minutes)):,} min"


def _largest_batch(step: TrainStep, cache: ImageCache, context: ImageCache | None) -> Batch:
    """Blank, and of the shape that needs the most memory, with all its padding."""
    recipe, resize, (_, side, _, channels) = step.recipe, cache.dataset.resize, cache.shape
    canvas = np.full(2, recipe.crop or resize.size)
    if step.device.type == "cpu" and not recipe.crop:  # there only the time matters
        canvas = resize.canvas(cache.dataset.annotations.sizes).mean(axis=0)
    cells = (canvas * (1 + recipe.multi_scale) / resize.stride).round().astype(int)
    width, height = (cells * resize.stride * side // resize.size).tolist()
    n = -(-int(recipe.batch_size) // step.distributed.size)
    sources = (4 if recipe.mosaic or recipe.stitcher != "none" else 1) * (2 if recipe.mixup else 1)
    objects = cache.most_objects * sources * (2 if recipe.copy_paste else 1)
    zeros = partial(torch.zeros, device=step.device)
    images = zeros(n, height, width, channels).permute(0, 3, 1, 2)
    features = None
    if context:
        features = zeros(n, height // 16, width // 16, context.shape[3]).permute(0, 3, 1, 2)
    return Batch(images, zeros(n, objects, 4), zeros(n, objects).long(), features)
