"""The loader that a recipe asks for: plain, with a teacher, Stitcher or several sizes."""

from collections.abc import Callable
from typing import Any

import numpy as np

from configs.schema import Recipe
from data.augment.crop import Crop
from data.augment.params import BatchRng, View, draw_params
from data.augment.pipeline import Batch, Sources, augment
from data.augment.quad import quad
from data.loading.copy_paste import CopyPaste
from data.loading.image_cache import ImageCache
from data.loading.loader import TrainLoader
from data.loading.workers import Request

IMAGES_FOR_MEAN = 256  # of a teacher's features


def new_loader(
    cache: ImageCache,
    recipe: Recipe,
    teacher: ImageCache | None = None,
    share: tuple[int, int] = (0, 1),
    stitch: Callable[[], bool] = bool,
    compile: Callable[[Any], Any] | None = None,
) -> TrainLoader:
    """`stitch` says whether Stitcher wants the next batch stitched."""
    before = [CopyPaste(cache, recipe.copy_paste)] if recipe.copy_paste else []
    crop = Crop(cache.dataset.resize, recipe.crop) if recipe.crop else None
    arguments = cache, recipe, share, before, [quad] if recipe.quad else [], compile, crop
    if teacher:
        return TeacherLoader(teacher, *arguments)
    if recipe.stitcher != "none":
        return StitchingLoader(stitch, *arguments)
    return (ShortestSideLoader if recipe.resize == "shortest" else TrainLoader)(*arguments)


class TeacherLoader(TrainLoader):
    """Adds the same images' features from the `teacher`'s cache, warped just as the pixels are."""

    def __init__(self, teacher: ImageCache, *arguments: Any) -> None:
        super().__init__(*arguments)
        # Less their mean, or most of the cosine would be for what all features have in common.
        [some] = teacher.load([Request(self.rows[:IMAGES_FOR_MEAN])])
        self.teacher, self.mean = teacher, some.images.float().mean((0, 1, 2)).half()

    def _augment(self, sources: Sources, batch: np.ndarray, rng: BatchRng, step: int) -> Batch:
        [maps] = self.teacher.load([self._request(batch, rng)])
        maps = maps._replace(images=maps.images - self.mean)
        view = self._view(batch, rng, step)
        params = draw_params(self.recipe, rng, view, self.cache.device)
        warped = augment(maps, params, self.recipe, view.shape, 16, reduction=16).images
        return self.prepare(sources, params, view.shape)._replace(teacher=warped)


class StitchingLoader(TrainLoader):
    """When `stitch()` says so, four times as many images at half the size (Chen et al., 2020)."""

    def __init__(self, stitch: Callable[[], bool], *arguments: Any) -> None:
        super().__init__(*arguments)
        self.stitch = stitch

    def _shown(self, rng: BatchRng) -> np.ndarray:
        """Any batch may turn out to be stitched, so all partners are loaded."""
        return np.ones((*super()._shown(rng).shape[:2], 4), dtype=bool)

    def _augment(self, sources: Sources, batch: np.ndarray, rng: BatchRng, step: int) -> Batch:
        if not self.stitch():
            return super()._augment(sources, batch, rng, step)
        cells = self._cells(rng.epoch, step)
        if self.recipe.stitcher == "canvas":
            side = cells * self.resize.stride
            return self._warp(sources, rng, View((side, side), side / 2, mosaic=1, off_centre=0))
        side = -(-cells // 2) * self.resize.stride
        apart = Sources(*(part.transpose(1, 2).flatten(0, 1)[:, :, None] for part in sources))
        return self._warp(apart, rng._replace(each=4), View((side, side), side))


class ShortestSideLoader(TrainLoader):
    """Each batch draws one of `short_sides`. The cache holds the images at the largest."""

    def _augment(self, sources: Sources, batch: np.ndarray, rng: BatchRng, step: int) -> Batch:
        sides, sizes = self.recipe.short_sides, self.annotations.sizes[batch]
        drawn = BatchRng(rng.seed, rng.epoch, step, 1).integers(len(sides), "short side").item()
        cells = self._cells(rng.epoch, step)
        resize = self.resize._replace(size=cells * self.resize.stride, shortest=sides[drawn])
        zoom = resize.scaled(sizes).max(axis=1) / self.resize.scaled(sizes).max(axis=1)
        width, height = resize.canvas(sizes).max(axis=0).tolist()
        pixels = self.resize.size * zoom[self.own, None, None]
        return self._warp(sources, rng, View((height, width), pixels, self._mosaic(rng.epoch)))
