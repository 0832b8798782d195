"""A user's own box-aware transform, called as Albumentations pipelines are."""

import importlib
import os
import random
import runpy
from collections.abc import Callable
from typing import Any

import numpy as np

from utils.messages import InputError, first_line

GIVEN_IN_PYTHON = "given in Python"


class BoxTransform:
    """`source` is a callable, `file.py:name` or `module:name`."""

    def __init__(self, source: str | Callable[..., Any]) -> None:
        self.source = source
        self.function = _load(source) if isinstance(source, str) else source

    def __reduce__(self) -> tuple[Any, ...]:
        return BoxTransform, (self.source,)  # a spawned worker loads the file for itself

    def __call__(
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


def _load(source: str) -> Callable[..., Any]:
    if source == GIVEN_IN_PYTHON:
        raise InputError("this run's box_transform was given in Python; pass it to train() again")
    where, _, name = source.rpartition(":")
    if not where or (where.endswith(".py") and not os.path.isfile(where)):
        raise InputError(
            f"box_transform={source}: should be an existing file.py:name or module:name"
        )
    try:
        names = (
            runpy.run_path(where) if where.endswith(".py") else vars(importlib.import_module(where))
        )
    except ImportError as error:
        raise InputError(f"box_transform={source}: {first_line(error)}") from error
    if not callable(names.get(name)):
        raise InputError(f"box_transform={source}: {where} defines no transform called {name!r}")
    return names[name]
