"""Batches for distillation: a teacher's cached features, warped just as the pixels are."""

from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from data.augment.params import BatchRng
from data.augment.pipeline import Pieces, augment
from data.loading.feature_cache import FeatureCache
from data.loading.loader import TrainLoader

IMAGES_FOR_MEAN = 256


class TeacherBatch(NamedTuple):
    """A `Batch`, and what the teacher sees in each of its cells."""

    images: Tensor
    targets: Tensor
    boxes: Tensor
    labels: Tensor
    teacher: Tensor  # [n, channels, rows, cols]


class TeacherLoader(TrainLoader):
    """`teacher` is a filled cache of the same images."""

    def __init__(self, teacher: FeatureCache, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        assert teacher.images is not None
        # Otherwise most of the cosine would be for what all features have in common.
        teacher.images -= teacher.images[self.rows[:IMAGES_FOR_MEAN]].float().mean((0, 1, 2))
        self.teacher = teacher

    def _augment(self, pieces: Pieces, batch: np.ndarray, rng: BatchRng, step: int) -> Any:
        view = self._view(batch, rng, step)
        [features] = self.teacher.load([self._request(batch, rng)])
        params, stride = self._params(rng, view), self.resize.stride
        warped = augment(features, params, self.recipe, view.shape, stride)
        return TeacherBatch._make([*self.prepare(pieces, params, view.shape), warped.images])
