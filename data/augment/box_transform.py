"""A user's own box-aware transform, called as Albumentations pipelines are."""

import random
from collections.abc import Callable
from typing import Any

import numpy as np

from utils import user_code
from utils.messages import InputError


class BoxTransform:
    """`source` is a callable, `file.py:name` or `module:name`."""

    def __init__(self, source: str | Callable[..., Any]) -> None:
        self.source = source
        self.function = (
            user_code.load("box_transform", source) if isinstance(source, str) else source
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return BoxTransform, (self.source,)  # a spawned worker loads the file for itself

    def __call__(
        self,
        image: np.ndarray,
        boxes: np.ndarray,
        labels: np.ndarray,
        ignored: np.ndarray,
        seed: int,
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The new image, boxes and labels; those of the `ignored` objects come back negative."""
        result, moved, kept = self._call(image.copy(), boxes[~ignored], labels[~ignored], seed)
        size = np.tile(result.shape[1::-1], 2)
        if ignored.any():  # a call of their own, as the transform may drop or relabel any box
            again, regions, own = self._call(image.copy(), boxes[ignored], labels[ignored], seed)
            if not np.array_equal(again, result):  # it follows the boxes: they may be anywhere
                regions, own = size[None] * [0, 0, 1, 1], labels[ignored][:1]
            moved, kept = np.vstack([moved, regions]), np.append(kept, -own)
        # A box at the edge has probably been cut. Reaching past the edge marks it as such.
        reach = 0.01 * np.tile(moved[:, 2:] - moved[:, :2], 2) * [-1, -1, 1, 1]
        return result, moved + reach * (moved == size * [0, 0, 1, 1]), kept

    def _call(
        self, image: np.ndarray, boxes: np.ndarray, labels: np.ndarray, seed: int
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        random.seed(seed)
        np.random.seed(seed)
        if hasattr(self.function, "set_random_seed"):
            self.function.set_random_seed(seed)
        result = self.function(image=image, bboxes=boxes.astype(np.float32), labels=labels.tolist())
        image = np.asarray(result["image"])
        boxes = np.asarray(result["bboxes"], dtype=np.float64).reshape(-1, 4)
        labels = np.asarray(result["labels"]).astype(np.int64)
        if image.dtype != np.uint8 or image.shape[2:] != (3,):
            raise InputError(
                f"box_transform must return a uint8 [H, W, 3] image, not {image.dtype} "
                f"{list(image.shape)}; leave out Normalize and ToTensor"
            )
        if len(boxes) != len(labels):
            raise InputError(
                f"box_transform returned {len(boxes)} boxes but {len(labels)} labels; in "
                'Albumentations, use BboxParams("pascal_voc", label_fields=["labels"])'
            )
        return image, boxes.clip(0, np.tile(image.shape[1::-1], 2)), labels
