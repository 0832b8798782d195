"""What the data decides: the input's size, tiles, augmentation, and how much work fits the time.

The costs are those of two cores of a 2.6 GHz Xeon. They are constants, so that the same command
on the same data trains the same model on a slow machine and on a quick one.
"""

import math
from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np
import torch

from configs.recipes import load_recipe
from configs.schema import FULLY_CONNECTED, Recipe
from data.annotations import Annotations
from data.resize import Resize
from data.tiling import OVERLAP
from engine.device import choose_precision
from utils.messages import InputError, count

# Few photos would be learnt by heart, so they are varied more, and change the start less.
FEW_PHOTOS = 100
FOR_FEW = {"flip": 0.5, "mosaic": 0.5, "scale": 0.5, "backbone_lr": 0.1, "freeze_batch_norm": True}
DECIDED = (
    *("image_size", "stride", "tile", "crop", "epochs", "validate_every"),
    *("flip_classes", *FOR_FEW),
)

SMALL = 17  # pixels of the input that small objects should have: two cells of stride 8
SIZES = 320, 448, 1024  # for large objects, for most, and the most; in pixels
CROP = 320
ENLARGE = 1.3  # how far a photo may be enlarged
EPOCHS = 3, 120  # on a CPU
VALIDATIONS = 2  # beside the first epoch's
ON_A_GPU = 5  # times a CPU's optimiser steps
CPU_BATCH = 8
# Seconds for a megapixel.
STEP_COST, VALIDATION_COST = {torch.float32: 0.45, torch.bfloat16: 0.32}, 0.2
# For the heads other than the FPN.
AUTO_STEPS, AUTO_EPOCHS = 600, (7, 60)


class Need(NamedTuple):
    """What the objects in photos of one size need, in pixels."""

    size: float  # the long side to which such a photo should be resized
    photo: int  # its own long side
    small: float  # the mean side of its small objects


def budget(photos: int) -> float:
    """Seconds of work, which leaves time to start and to save: 3 minutes for 50, 10 for 500."""
    return 500 * (photos / 500) ** (0.55 if photos < 500 else 0.25)


def decide(
    images: Annotations, recipe: Recipe, free: Collection[str], device: torch.device, processes: int
) -> tuple[dict[str, Any], list[str]]:
    """For the FPN: values for the `free` keys of `DECIDED`, which suit the others, and reasons."""
    chosen: dict[str, Any] = {}

    def take(**values: Any) -> Recipe:
        chosen.update({key: value for key, value in values.items() if key in free})
        return recipe.model_copy(update=chosen)

    images = images.take(images.readable) if images.readable.any() else images
    if recipe.head != "fpn" or recipe.backbone in FULLY_CONNECTED or not len(images):
        return {}, []
    labelled = images if images.background.all() else images.take(~images.background)
    wanted, photo, small = max(map(_need, _by_photo_size(labelled)))
    # Tiles cost several times the work, so they must show much more detail.
    is_worth_tiles = photo >= 2 * SIZES[2] and wanted >= 1.5 * SIZES[2]
    tile = round(photo * SIZES[2] / wanted) if is_worth_tiles else None
    now = take(tile=tile and max(tile, SIZES[2]))
    seen = min(photo, now.tile or photo)  # the pixels of a photo that become one input
    size = min(wanted * seen / photo, SIZES[2])
    now = take(stride=8 if small * size / seen < 3 * SMALL else 16)
    step = max(32, Resize.of(now).step)
    now = take(image_size=max(2, round(size / step)) * step)

    crop = max(CROP, math.ceil(_object_sizes(images)[1] * now.image_size / 64) * 64)
    can_crop = crop < 0.85 * now.image_size and now.resize != "shortest" and not now.teacher
    now = take(crop=crop if can_crop else None)
    now = take(epochs=_epochs(images, now, device, processes))
    interval = math.ceil(int(now.epochs) / VALIDATIONS)
    now = take(
        validate_every=min(interval, max(1, now.patience // 2)) if now.patience else interval
    )
    is_few = bool(recipe.weights) and len(labelled) < FEW_PHOTOS
    if recipe.weights:
        take(flip_classes=not (is_few and "flip" in free))
        take(**FOR_FEW if is_few else load_recipe().model_dump(include=set(FOR_FEW)))

    def listed(*keys: str) -> str:
        return " ".join(f"{key}={chosen[key]}" for key in keys if chosen.get(key)).lower()

    reasons = {
        listed("image_size", "stride", "tile"): f"the small objects have {small:.0f} pixels a "
        f"side in photos of {photo}, and {small * now.image_size / seen:.0f} in the input",
        listed("crop", "epochs"): f"that fits the time for {count(len(images), 'photo')}",
        listed(*FOR_FEW) * is_few: "so few photos are easily overfitted",
    }
    return chosen, [f"chose {keys}: {why}" for keys, why in reasons.items() if keys]


def _by_photo_size(images: Annotations) -> list[Annotations]:
    """Photos within a factor of two of each other, where they hold a tenth of the objects."""
    sides = images.sizes.max(axis=1)
    octaves = np.log2(sides / np.median(sides)).round()
    groups = [images.take(octaves == octave) for octave in np.unique(octaves)]
    return [group for group in groups if 10 * len(group.labels) >= len(images.labels)] or [images]


def _need(images: Annotations) -> Need:
    small, large = _object_sizes(images)
    photo = int(np.median(images.sizes.max(axis=1)))
    usual = np.clip(CROP / large, *SIZES[:2])
    return Need(min(max(usual, SMALL / small), ENLARGE * photo), photo, small * photo)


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


def _epochs(images: Annotations, recipe: Recipe, device: torch.device, processes: int) -> int:
    """As many as fit a CPU's time. A GPU's batches are larger, so its work is counted in steps."""
    inputs = count_inputs(images, recipe.tile)
    is_narrow = Resize.of(recipe).varies and inputs == len(images)
    shape = np.mean(images.sizes.min(axis=1) / images.sizes.max(axis=1)) if is_narrow else 1
    whole = inputs * shape * recipe.image_size**2 / 1e6  # megapixels
    precision = choose_precision(recipe.precision, device) if device.type == "cpu" else None
    cost = STEP_COST.get(precision or torch.bfloat16, STEP_COST[torch.float32])
    if recipe.context:  # DINOv2 runs in each step
        cost *= 1 + 2 * (16 / recipe.context_stride) ** 2
    an_epoch = cost * (inputs * recipe.crop**2 / 1e6 if recipe.crop else whole)
    validating = (3 + VALIDATIONS) * VALIDATION_COST * whole / 5
    epochs = int(np.clip((budget(len(images)) - validating) / an_epoch, *EPOCHS))
    if device.type == "cpu":
        return epochs
    steps = ON_A_GPU * epochs * math.ceil(inputs / CPU_BATCH)
    return math.ceil(steps / math.ceil(inputs / _batch_size(recipe, inputs, device, processes)))


def count_inputs(images: Annotations, tile: int | None) -> int:
    """An epoch's: each photo, and its tiles."""
    if not tile:
        return len(images)
    tiles = (np.ceil((images.sizes - tile).clip(0) / (tile * (1 - OVERLAP))) + 1).prod(axis=1)
    return len(images) + int(tiles[tiles > 1].sum())


def schedule(recipe: Recipe, inputs: int, device: torch.device, processes: int) -> dict[str, Any]:
    """`batch_size` and `epochs` as numbers."""
    size, epochs = _batch_size(recipe, inputs, device, processes), recipe.epochs
    if recipe.quad and size % (4 * processes):
        raise InputError(f"quad needs a --batch-size that is a multiple of {4 * processes}")
    if epochs == "auto":
        steps = max(1, math.ceil(inputs / size))
        epochs = int(np.clip(math.ceil(AUTO_STEPS / steps), *AUTO_EPOCHS))
    return {"batch_size": size, "epochs": epochs}


def _batch_size(recipe: Recipe, inputs: int, device: torch.device, processes: int) -> int:
    """`auto` keeps 20 steps in an epoch, from 8 images up to what the device works best with."""
    parts = processes * recipe.accumulate
    if recipe.batch_size != "auto":
        if recipe.batch_size < parts:
            raise InputError(
                f"--batch-size {recipe.batch_size} can't be cut into {parts} parts "
                f"({count(processes, 'process')} × accumulate={recipe.accumulate})"
            )
        return recipe.batch_size
    most = 32 if recipe.cache_features else CPU_BATCH
    if device.type == "cuda":
        gigabytes = torch.cuda.get_device_properties(device).total_memory / 2**30
        most = int(min(64, 4 * gigabytes * (448 / (recipe.crop or recipe.image_size)) ** 2))
    size = min(max(CPU_BATCH, inputs // 20), most * processes)
    return max(parts, 2 ** max(1, size.bit_length() - 1))
