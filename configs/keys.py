"""The recipe keys that commands other than training read. Any other gets a warning."""

from collections.abc import Collection, Mapping
from typing import Any

from configs.schema import AugmentOptions, LabelOptions, ModelOptions, OptimizerOptions, Recipe
from utils.messages import first_few, say

METRICS = ("voc07", "voc12", "coco")
LABEL_KEYS = tuple(LabelOptions.model_fields)
GRID_KEYS = ("image_size", "stride", "resize", "enlarge", "short_sides", "assignment")


def evaluate_keys(from_files: bool) -> tuple[str, ...]:
    """Weights bring their own grid; for result files, the report needs to be told it."""
    own = (
        GRID_KEYS if from_files else ("tile", "device", "precision", "batch_size", "workers", "cfg")
    )
    return ("metric", "val_split", "limit", *own, *LABEL_KEYS)


def draw_boxes_keys(augment: bool) -> tuple[str, ...]:
    keys = (*GRID_KEYS, "num_boxes", "tile", "train_split", "seed", *LABEL_KEYS)
    unseen = ("mosaic_off_epochs", "flip_classes")
    varying = (key for key in AugmentOptions.model_fields if key not in unseen)
    return (*keys, *varying, "stitcher", "image_weights") if augment else keys


def benchmark_keys() -> tuple[str, ...]:
    """It times the network and its steps, without a run around them."""
    of_a_run = ("schedule", "warmup_steps", "validate_every", "patience", "mosaic_off_epochs")
    step = (*OptimizerOptions.model_fields, *AugmentOptions.model_fields)
    machine = ("device", "precision", "compile", "cache", "workers", "seed")
    network = (*ModelOptions.model_fields, "weights", "pretrained", "resize", "enlarge")
    return (*machine, *network, *(key for key in step if key not in of_a_run), *LABEL_KEYS)


def only_used(given: Mapping[str, Any], keys: Collection[str]) -> dict[str, Any]:
    """`given` without the recipe keys that are not among `keys`, and a warning for each.

    A key that no recipe has is left to `load_recipe`, which guesses the one meant.
    """
    unused = [key for key in given if key in Recipe.model_fields and key not in keys]
    for key in unused:
        say(f"warning: {key} has no effect here, as only these are read: {first_few([*keys], 16)}")
    return {key: value for key, value in given.items() if key not in unused}
