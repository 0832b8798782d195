"""Keys that do nothing unless another has a certain value. Setting one in vain gets a warning."""

from collections.abc import Iterable

from configs.recipes import load_recipe
from configs.schema import FULLY_CONNECTED, Recipe
from utils.messages import say

COLOURS = ("hue", "saturation", "exposure", "brightness", "contrast")


def unused_keys(recipe: Recipe) -> dict[str, str]:
    """The keys that this recipe makes no use of, each with the reason."""
    is_whole = recipe.backbone in FULLY_CONNECTED
    is_frozen = recipe.freeze_backbone or recipe.cache_features
    starts_elsewhere = bool(recipe.weights) or is_whole or ":" in recipe.backbone
    rules = [
        (("head", "head_width"), is_whole, f"backbone={recipe.backbone} is a whole network"),
        (
            ("width", "batch_norm"),
            recipe.backbone not in ("paper", "fast"),
            "backbone is not paper or fast",
        ),
        (
            ("pretrained",),
            starts_elsewhere,
            "no timm or DINOv2 backbone starts from its own weights",
        ),
        (("cfg",), not str(recipe.weights).endswith(".weights"), "--weights is no darknet file"),
        (("backbone_lr", "freeze"), is_frozen, "the backbone is frozen"),
        (("muon_lr",), recipe.optimizer != "muon", "optimizer is not muon"),
        (COLOURS, recipe.cache_features, "cached features have no colours"),
        (("mosaic_off_epochs",), not recipe.mosaic, "mosaic is 0"),
        (("stitcher_threshold",), recipe.stitcher == "none", "stitcher is none"),
    ]
    unused = {key: reason for keys, holds, reason in rules if holds for key in keys}
    if recipe.box_transform and recipe.cache not in ("auto", "none"):
        unused["cache"] = "a box_transform needs each image decoded anew"
    return unused


def without_effect(recipe: Recipe, given: Iterable[str]) -> list[str]:
    """Why some `given` keys do nothing. One that is off, or at its default, asks for nothing."""
    unused, default = unused_keys(recipe), load_recipe()
    values = {key: getattr(recipe, key) for key in given if key in unused}
    return [
        f"{key}={value} has no effect, since {unused[key]}"
        for key, value in values.items()
        if value and value != getattr(default, key)
    ]


def warn_unused(recipe: Recipe, given: Iterable[str]) -> None:
    for reason in without_effect(recipe, given):
        say(f"warning: {reason}")
