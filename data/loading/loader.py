"""The path of a training batch: sample, load, augment, encode."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from configs.schema import Recipe
from data.augment.params import Plan, View, draw_plan, is_mixed, is_mosaic
from data.augment.pipeline import Tiles, augment
from data.augment.rng import Dice
from data.grid import encode
from data.loading.image_cache import ImageStore, send
from data.loading.sampling import epoch_order, image_weights
from data.loading.workers import Request


class Batch(NamedTuple):
    images: Tensor  # [n, 3, H, W] in 0..1
    targets: Tensor  # [n, H/stride, W/stride, 5·B + C]
    boxes: Tensor  # [n, N, 4] in 0..1
    labels: Tensor  # [n, N]


class Batches:
    """One process's share of each batch. `share` is its rank and the number of processes."""

    def __init__(
        self, store: ImageStore, recipe: Recipe, batch_size: int, share: tuple[int, int] = (0, 1)
    ) -> None:
        self.store, self.recipe, self.batch_size = store, recipe, batch_size
        self.annotations, self.fit = store.dataset.annotations, store.dataset.fit
        self.rows = np.flatnonzero(store.readable)
        self.steps = -(-len(self.rows) // batch_size)
        rank, processes = share
        self.own = range(batch_size * rank // processes, batch_size * (rank + 1) // processes)
        self.reduction = self.fit.size // store.shape[1]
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
        requests = (self._request(order[step], self._dice(epoch, step)) for step in steps)
        loaded: Any = self.store.load(requests)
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

    def _dice(self, epoch: int, step: int) -> Dice:
        return Dice(self.recipe.seed, epoch, step * self.batch_size + self.own.start, len(self.own))

    def _mosaic(self, epoch: int) -> float:
        off = min(self.recipe.mosaic_off_epochs, self.recipe.epochs // 2)
        return self.recipe.mosaic if epoch < self.recipe.epochs - off else 0

    def _request(self, batch: np.ndarray, dice: Dice) -> Request:
        """[n, L, k]: each image first, then random partners for mosaic, mixup and Stitcher."""
        layers, mosaic = 2 if self.recipe.mixup else 1, self._mosaic(dice.epoch)
        stitcher = self.recipe.stitcher != "none"
        k = 4 if mosaic or stitcher else 1
        rows = self.rows[dice.integers(len(self.rows), "partners", layers, 4)][..., :k]
        seeds = dice.integers(2**31, "box transform", layers, 4)[..., :k]
        rows[:, 0, 0] = batch[self.own]

        if not stitcher:  # partners that won't show repeat the image, which saves decoding them
            shows = is_mosaic(dice, layers, mosaic)[..., None] | (np.arange(k) == 0)
            shows[:, 1:] &= is_mixed(dice, self.recipe.mixup)[:, None, None]
            rows, seeds = (np.where(shows, part, part[:, :1, :1]) for part in (rows, seeds))
        return Request(rows, seeds)

    def _augment(
        self, tiles: Tiles, batch: np.ndarray, epoch: int, step: int, stitch: bool
    ) -> Batch:
        recipe, dice = self.recipe, self._dice(epoch, step)
        canvas = np.full(2, self.fit.size) if stitch else self.canvases[batch].max(axis=0)
        change = Dice(recipe.seed, epoch, step, 1).within(recipe.multi_scale, "size").item()
        cells = max(1, round(self.fit.size * (1 + change) / self.fit.stride))
        mosaic = self._mosaic(epoch)
        if stitch and recipe.stitcher == "batch":
            tiles = Tiles(*(part.transpose(1, 2).flatten(0, 1)[:, :, None] for part in tiles))
            dice, cells, mosaic, stitch = dice._replace(each=4), -(-cells // 2), 0, False

        width, height = (-(-canvas * cells // self.fit.size) * self.fit.stride).tolist()
        view = View((height, width), cells * self.fit.stride, mosaic, stitch)
        plan = Plan(*(send(part, self.store.device) for part in draw_plan(recipe, dice, view)))
        return self.prepare(tiles, plan, view.shape)

    def _prepare(self, tiles: Tiles, plan: Plan, shape: tuple[int, int]) -> Batch:
        images, boxes, labels = augment(tiles, plan, self.recipe, shape, self.reduction)
        grid = shape[0] // self.fit.stride, shape[1] // self.fit.stride
        classes = len(self.annotations.classes)
        targets = encode(boxes, labels, grid, self.store.dataset.num_boxes, classes)
        return Batch(images.contiguous(memory_format=torch.channels_last), targets, boxes, labels)
