"""The path of a training batch: sample, load, augment."""

from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from typing import Any

import numpy as np
import torch

from configs.schema import Recipe
from data.annotations import Annotations
from data.augment.crop import Crop
from data.augment.params import AugmentParams, BatchRng, View, draw_mosaics, draw_params, is_mixed
from data.augment.pipeline import Batch, Sources, augment
from data.loading.image_cache import ImageCache
from data.loading.workers import Request
from data.resize import Resize


class TrainLoader:
    """One process's share of each batch. `share` is its rank and the number of processes.

    `before` are further steps on the images' sources and rows, and `after` on the augmented batch.
    `compile` wraps the tensor code. With a `crop`, it learns from a part of each image.
    """

    def __init__(
        self,
        cache: ImageCache,
        recipe: Recipe,
        share: tuple[int, int] = (0, 1),
        before: Sequence[Callable[[Sources, np.ndarray, BatchRng], Sources]] = (),
        after: Sequence[Callable[[Batch, BatchRng], Batch]] = (),
        compile: Callable[[Any], Any] | None = None,
        crop: Crop | None = None,
    ) -> None:
        batch_size = int(recipe.batch_size)
        self.cache, self.recipe, self.batch_size = cache, recipe, batch_size
        self.annotations, self.resize = cache.dataset.annotations, cache.dataset.resize
        self.rows = np.flatnonzero(cache.readable)
        self.steps = -(-len(self.rows) // batch_size)
        rank, processes = share
        self.own = range(batch_size * rank // processes, batch_size * (rank + 1) // processes)
        self.reduction = self.resize.size // cache.shape[1]
        self.canvases = self.resize.canvas(self.annotations.sizes)
        self.before, self.after, self.source_size = before, after, self.resize.size
        if crop:
            self.before, self.source_size = [*before, crop], crop.size
            self.resize = Resize(crop.output, self.resize.stride)
            self.canvases = self.resize.canvas(self.annotations.sizes)
        self.prepare = compile(self._prepare) if compile else self._prepare

    def epoch(
        self, epoch: int, first_step: int = 0, ap: Sequence[float | None] = ()
    ) -> Generator[Batch, None, None]:
        """`ap` steers the image weights."""
        order = self.order(epoch, ap)
        steps = range(first_step, self.steps)
        requests = (self._request(order[step], self._rng(epoch, step)) for step in steps)
        with closing(self.cache.load(requests)) as loaded:
            for step, sources in zip(steps, loaded, strict=True):
                rows, rng = order[step], self._rng(epoch, step)
                for change in self.before:
                    sources = change(sources, rows[self.own], rng)
                batch = self._augment(sources, rows, rng, step)
                for finish in self.after:
                    batch = finish(batch, rng)
                yield batch

    def order(self, epoch: int, ap: Sequence[float | None] = ()) -> np.ndarray:
        """[steps, batch size] the images of an epoch, over all processes."""
        weights = None
        if self.recipe.image_weights:
            ap = ap or [0] * len(self.annotations.classes)
            weights = image_weights(self.annotations.take(self.rows), ap)
        shapes = self.canvases[self.rows] if self.resize.varies else None
        return epoch_order(self.rows, self.batch_size, self.recipe.seed, epoch, weights, shapes)

    def _rng(self, epoch: int, step: int) -> BatchRng:
        start = step * self.batch_size + self.own.start
        return BatchRng(self.recipe.seed, epoch, start, len(self.own))

    def _mosaic(self, epoch: int) -> float:
        epochs = int(self.recipe.epochs)
        off = min(self.recipe.mosaic_off_epochs, epochs // 2)
        return self.recipe.mosaic if epoch < epochs - off else 0

    def _request(self, batch: np.ndarray, rng: BatchRng) -> Request:
        """[n, L, k]: each image first, then random partners for mosaic and mixup."""
        shown = self._shown(rng)
        _, layers, k = shown.shape
        rows = self.rows[rng.integers(len(self.rows), "partners", layers, 4)][..., :k]
        seeds = rng.integers(2**31, "box transform", layers, 4)[..., :k]
        rows[:, 0, 0] = batch[self.own]
        # Partners that won't show repeat the image, which saves decoding them.
        return Request(*(np.where(shown, part, part[:, :1, :1]) for part in (rows, seeds)))

    def _shown(self, rng: BatchRng) -> np.ndarray:
        """[n, L, k]: which of the sources that an image can be made from will show."""
        layers, mosaic = 2 if self.recipe.mixup else 1, self._mosaic(rng.epoch)
        is_first = np.arange(4 if mosaic else 1) == 0
        shown = draw_mosaics(rng, layers, mosaic)[..., None] | is_first
        shown[:, 1:] &= is_mixed(rng, self.recipe.mixup)[:, None, None]
        return shown

    def _augment(self, sources: Sources, batch: np.ndarray, rng: BatchRng, step: int) -> Batch:
        return self._warp(sources, rng, self._view(batch, rng, step))

    def _view(self, batch: np.ndarray, rng: BatchRng, step: int) -> View:
        cells = self._cells(rng.epoch, step)
        canvas = self.canvases[batch].max(axis=0)
        width, height = (-(-canvas * cells // self.resize.size) * self.resize.stride).tolist()
        zoom = cells * self.resize.stride / self.resize.size
        return View((height, width), zoom * self.source_size, self._mosaic(rng.epoch))

    def _cells(self, epoch: int, step: int) -> int:
        """The grid's long side in this batch, which `multi_scale` varies."""
        rng = BatchRng(self.recipe.seed, epoch, step, 1)
        change = rng.within(self.recipe.multi_scale, "size").item()
        return max(1, round(self.resize.size * (1 + change) / self.resize.stride))

    def _warp(self, sources: Sources, rng: BatchRng, view: View) -> Batch:
        params = draw_params(self.recipe, rng, view, self.cache.device)
        return self.prepare(sources, params, view.shape)

    def _prepare(self, sources: Sources, params: AugmentParams, shape: tuple[int, int]) -> Batch:
        batch = augment(sources, params, self.recipe, shape, self.resize.stride, self.reduction)
        return batch._replace(images=batch.images.contiguous(memory_format=torch.channels_last))


def epoch_order(
    rows: np.ndarray,
    batch_size: int,
    seed: int,
    epoch: int,
    weights: np.ndarray | None = None,
    shapes: np.ndarray | None = None,
) -> np.ndarray:
    """[steps, batch_size] of `rows`. The last batch wraps around, so all have one size.

    With `weights`, images are drawn with replacement. With `shapes` (widths and heights), images
    of like aspect ratio share a batch. Both have an entry for each of `rows`.
    """
    random = np.random.default_rng([seed, epoch])
    steps = -(-len(rows) // batch_size)
    if weights is None:
        order = np.resize(random.permutation(len(rows)), steps * batch_size)
    else:
        order = random.choice(len(rows), steps * batch_size, p=weights / weights.sum())
    if shapes is not None:
        order = order[np.argsort(shapes[order, 0] / shapes[order, 1], kind="stable")]
        order = random.permutation(order.reshape(steps, batch_size))
    return rows[order].reshape(steps, batch_size)


def image_weights(annotations: Annotations, ap: Sequence[float | None]) -> np.ndarray:
    """Each class gets 1.1 − AP, shared among the images that show it. Backgrounds get the mean."""
    plain = ~annotations.difficult
    images, labels = np.unique([annotations.owners[plain], annotations.labels[plain]], axis=1)
    need = np.array([0, *(1.1 - (value or 0) for value in ap)])
    shares = need[labels] / np.bincount(labels)[labels]
    weights = np.bincount(images, shares, minlength=len(annotations)).astype(float)
    return np.where(weights > 0, weights, weights[weights > 0].mean() if len(images) else 1)
