"""What the data decides: the input's size, tiles, the crop, and how much work fits the time.

The costs are those of two cores of a 2.6 GHz Xeon. They are constants, so that the same command
on the same data trains the same model on a slow machine and on a quick one.
"""

import math
from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np
import torch

from configs.backbones import TRANSFORMERS
from configs.schema import Recipe
from data.annotations import Annotations
from data.resize import Resize
from data.tiling import OVERLAP
from engine.device import choose_precision

DECIDED = ("image_size", "stride", "tile", "crop", "context_stride", "epochs", "validate_every")

SMALL = 17  # pixels of the input that small objects should have: two cells
SIZES = 320, 448, 1024  # for large objects, for most, and the most; in pixels
CROP = 320
ENLARGE = 1.3  # how far a photo may be enlarged
CONTEXT_STRIDES = (16, 24, 32, 48, 64)
FEATURES_SHARE = 0.4  # of the time, at most
CACHE_BYTES = 2.4e9  # of pixels and features, at most, unless the coarsest stride needs more
EPOCHS = 3, 120
VALIDATIONS = 2  # beside the first epoch's
ON_A_GPU = 3  # times the work of two cores, in less time than they take


class Costs(NamedTuple):
    """In seconds."""

    step: float  # of a megapixel that is trained on
    validation: float  # of a megapixel
    patch: float  # of DINOv2-small, in an image of few patches


FLOAT32, BFLOAT16 = Costs(0.45, 0.2, 3.0e-4), Costs(0.32, 0.2, 1.6e-4)


def budget(photos: int) -> float:
    """Seconds of work, which leaves time to start and to save: 3 minutes for 50, 10 for 500."""
    return 500 * (photos / 500) ** (0.55 if photos < 500 else 0.25)


def decide(
    images: Annotations, recipe: Recipe, free: Collection[str], device: torch.device
) -> tuple[dict[str, Any], list[str]]:
    """Values for the `free` keys of `DECIDED`, which suit the others, and the reasons."""
    chosen: dict[str, Any] = {}

    def take(**values: Any) -> Recipe:
        chosen.update({key: value for key, value in values.items() if key in free})
        return recipe.model_copy(update=chosen)

    images = images.take(images.readable) if images.readable.any() else images
    small, large = _object_sizes(images)
    photo = int(np.median(images.sizes.max(axis=1)))
    usual = np.clip(CROP / large, *SIZES[:2])
    wanted = min(max(usual, SMALL / small), ENLARGE * photo)
    # Tiles cost several times the work, so they must show twice the detail.
    tile = round(photo * SIZES[2] / wanted) if min(wanted, photo) >= 2 * SIZES[2] else None
    now = take(stride=recipe.stride, tile=tile and max(tile, SIZES[2]))
    seen = min(photo, now.tile or photo)  # the pixels of a photo that become one input
    views = 1 + (math.ceil((photo / seen - 1) / (1 - OVERLAP)) + 1) ** 2 if seen < photo else 1
    shape = float(np.mean(images.sizes.min(axis=1) / images.sizes.max(axis=1)))
    inputs = views * len(images) * (shape if Resize.of(now).varies and views == 1 else 1)

    if small * min(wanted, SIZES[2] * photo / seen) < 3 * SMALL:  # under three cells of stride 16
        take(stride=8)

    is_cpu = device.type == "cpu"
    is_reduced = not is_cpu or choose_precision(recipe.precision, device) == torch.bfloat16
    costs = BFLOAT16 if is_reduced else FLOAT32
    seconds, features = budget(len(images)) * (1 if is_cpu else ON_A_GPU), 0.0
    for stride in CONTEXT_STRIDES:
        step = max(32, Resize.of(take(context_stride=stride)).step)
        size = min(wanted * seen / photo, SIZES[2])
        now = take(image_size=max(2, round(size / step)) * step)
        features, memory = _features(now, inputs, views * len(images), costs)
        is_light = features <= FEATURES_SHARE * seconds and memory <= CACHE_BYTES
        if is_light and not now.image_size % Resize.of(now).step:
            break
    else:
        if now.image_size % Resize.of(now).step:  # the user's own size fits no coarse stride
            now = take(context_stride=CONTEXT_STRIDES[0])

    crop = max(CROP, math.ceil(large * now.image_size / 64) * 64)
    can_crop = crop < 0.85 * now.image_size and now.resize != "shortest" and not now.teacher
    now = take(crop=crop if can_crop else None)
    whole = inputs * now.image_size**2 / 1e6  # megapixels
    an_epoch = costs.step * (views * len(images) * now.crop**2 / 1e6 if now.crop else whole)
    if now.needing_pixels:  # the context then runs in each step
        an_epoch += features
    validating = (3 + VALIDATIONS) * costs.validation * whole / 5
    epochs = int(np.clip((seconds - features - validating) / an_epoch, *EPOCHS))
    now = take(epochs=epochs)
    now = take(validate_every=math.ceil(int(now.epochs) / VALIDATIONS))
    return chosen, _reasons(now, chosen, photo, small * photo, len(images))


def _object_sizes(images: Annotations) -> tuple[float, float]:
    """The small ones' mean side and the large ones' long side, as fractions of their photos.

    A class of small objects counts however few it has, as it counts in mAP.
    """
    plain = ~images.difficult
    if not plain.any():
        return 1, 1
    sides = images.boxes[:, 2:] - images.boxes[:, :2]
    sides = (sides / images.sizes[images.owners].max(axis=1, keepdims=True))[plain]
    means, labels = np.sqrt(sides.prod(axis=1)), images.labels[plain]
    typical = [np.median(means[labels == k]) for k in np.flatnonzero(np.bincount(labels) >= 10)]
    return float(min([np.quantile(means, 0.1), *typical])), float(np.quantile(sides.max(1), 0.9))


def _features(recipe: Recipe, inputs: float, squares: int, costs: Costs) -> tuple[float, float]:
    """The context's seconds, and both caches' bytes, with a fifth more images for validation."""
    if not (recipe.has_context and recipe.context in TRANSFORMERS):
        return 0, 0
    channels = TRANSFORMERS[recipe.context].channels
    patches = (recipe.image_size / recipe.context_stride) ** 2
    attention = 1 + patches * inputs / squares / (6 * channels)  # which grows with their square
    seconds = inputs * patches * attention * costs.patch * (channels / 384) ** 2
    each = 2 * patches * channels * max(1, len(recipe.blocks)) + 3 * recipe.image_size**2
    return 1.2 * seconds, 1.2 * squares * each


def _reasons(
    recipe: Recipe, chosen: dict[str, Any], photo: int, small: float, photos: int
) -> list[str]:
    def listed(*keys: str) -> str:
        return " ".join(f"{key}={chosen[key]}" for key in keys if chosen.get(key))

    at_input = small * recipe.image_size / min(photo, recipe.tile or photo)
    sizes = (
        f"the small objects have {small:.0f} pixels a side in photos of {photo}, "
        f"and {at_input:.0f} in the input"
    )
    work = ("crop", *["context_stride"] * recipe.has_context, "epochs")
    reasons = {
        listed("image_size", "stride", "tile"): sizes,
        listed(*work): f"that is the work that fits the time for {photos:,} photos",
    }
    return [f"chose {keys}: {why}" for keys, why in reasons.items() if keys]
