"""The path of a training batch: sample, load, augment, encode."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from configs.schema import Recipe
from data.augment.params import AugmentParams, View, draw_params, is_mixed, is_mosaic
from data.augment.pipeline import Tiles, augment
from data.augment.rng import BatchRng
from data.grid import encode
from data.loading.image_cache import ImageCache, send
from data.loading.sampling import epoch_order, image_weights
from data.loading.workers import Request


class Batch(NamedTuple):
    images: Tensor  # [n, 3, H, W] in 0..1
    targets: Tensor  # [n, H/stride, W/stride, 5·B + C]
    boxes: Tensor  # [n, N, 4] in 0..1
    labels: Tensor  # [n, N]


class TrainLoader:
    """One process's share of each batch. `share` is its rank and the number of processes."""

    def __init__(
        self, cache: ImageCache, recipe: Recipe, batch_size: int, share: tuple[int, int] = (0, 1)
    ) -> None:
        self.cache, self.recipe, self.batch_size = cache, recipe, batch_size
        self.annotations, self.fit = cache.dataset.annotations, cache.dataset.fit
        self.rows = np.flatnonzero(cache.readable)
        self.steps = -(-len(self.rows) // batch_size)
        rank, processes = share
        self.own = range(batch_size * rank // processes, batch_size * (rank + 1) // processes)
        self.reduction = self.fit.size // cache.shape[1]
        self.canvases = self.fit.canvas(self.annotations.sizes)
        self.prepare: Callable[..., Batch] = self._prepare  # torch.compile may replace it

    def epoch(
        self,
        epoch: int,
        first_step: int = 0,
        ap: Sequence[float | None] = (),
        stitch: Callable[[], bool] = lambda: False,
    ) -> Iterator[Batch]:
        """`ap` steers the image weights, and `stitch` is asked before each batch."""
        order = self.order(epoch, ap)
        steps = range(first_step, self.steps)
        requests = (self._request(order[step], self._rng(epoch, step)) for step in steps)
        loaded: Any = self.cache.load(requests)
        with closing(loaded):
            for step, tiles in zip(steps, loaded, strict=True):
                yield self._augment(tiles, order[step], epoch, step, stitch())

    def order(self, epoch: int, ap: Sequence[float | None] = ()) -> np.ndarray:
        """[steps, batch size] the images of an epoch, over all processes."""
        recipe = self.recipe
        weights = shapes = None
        if recipe.image_weights:
            ap = ap or [0] * len(self.annotations.classes)
            weights = image_weights(self.annotations.take(self.rows), ap)
        if recipe.resize == "rectangle":
            shapes = self.canvases[self.rows]
        return epoch_order(self.rows, self.batch_size, recipe.seed, epoch, weights, shapes)

    def _rng(self, epoch: int, step: int) -> BatchRng:
        return BatchRng(
            self.recipe.seed, epoch, step * self.batch_size + self.own.start, len(self.own)
        )

    def _mosaic(self, epoch: int) -> float:
        off = min(self.recipe.mosaic_off_epochs, self.recipe.epochs // 2)
        return self.recipe.mosaic if epoch < self.recipe.epochs - off else 0

    def _request(self, batch: np.ndarray, rng: BatchRng) -> Request:
        """[n, L, k]: each image first, then random partners for mosaic, mixup and Stitcher."""
        layers, mosaic = 2 if self.recipe.mixup else 1, self._mosaic(rng.epoch)
        stitcher = self.recipe.stitcher != "none"
        k = 4 if mosaic or stitcher else 1
        rows = self.rows[rng.integers(len(self.rows), "partners", layers, 4)][..., :k]
        seeds = rng.integers(2**31, "box transform", layers, 4)[..., :k]
        rows[:, 0, 0] = batch[self.own]

        if not stitcher:  # partners that won't show repeat the image, which saves decoding them
            shows = is_mosaic(rng, layers, mosaic)[..., None] | (np.arange(k) == 0)
            shows[:, 1:] &= is_mixed(rng, self.recipe.mixup)[:, None, None]
            rows, seeds = (np.where(shows, part, part[:, :1, :1]) for part in (rows, seeds))
        return Request(rows, seeds)

    def _augment(
        self, tiles: Tiles, batch: np.ndarray, epoch: int, step: int, stitch: bool
    ) -> Batch:
        recipe, rng = self.recipe, self._rng(epoch, step)
        canvas = np.full(2, self.fit.size) if stitch else self.canvases[batch].max(axis=0)
        change = BatchRng(recipe.seed, epoch, step, 1).within(recipe.multi_scale, "size").item()
        cells = max(1, round(self.fit.size * (1 + change) / self.fit.stride))
        mosaic = self._mosaic(epoch)
        if stitch and recipe.stitcher == "batch":
            tiles = Tiles(*(part.transpose(1, 2).flatten(0, 1)[:, :, None] for part in tiles))
            rng, cells, mosaic, stitch = rng._replace(each=4), -(-cells // 2), 0, False

        width, height = (-(-canvas * cells // self.fit.size) * self.fit.stride).tolist()
        view = View((height, width), cells * self.fit.stride, mosaic, stitch)
        params = AugmentParams(
            *(send(part, self.cache.device) for part in draw_params(recipe, rng, view))
        )
        return self.prepare(tiles, params, view.shape)

    def _prepare(self, tiles: Tiles, params: AugmentParams, shape: tuple[int, int]) -> Batch:
        images, boxes, labels = augment(tiles, params, self.recipe, shape, self.reduction)
        grid = shape[0] // self.fit.stride, shape[1] // self.fit.stride
        classes = len(self.annotations.classes)
        targets = encode(boxes, labels, grid, self.cache.dataset.num_boxes, classes)
        return Batch(images.contiguous(memory_format=torch.channels_last), targets, boxes, labels)
