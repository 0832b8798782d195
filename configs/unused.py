"""Keys that do nothing unless another has a certain value. Setting one in vain is refused."""

from collections.abc import Iterable

from configs.recipes import load_recipe
from configs.schema import FULLY_CONNECTED, Recipe
from utils.messages import InputError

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
        (("backbone_lr",), is_frozen, "the backbone is frozen"),
        (("muon_lr",), recipe.optimizer != "muon", "optimizer is not muon"),
        (COLOURS, recipe.cache_features, "cached features have no colours"),
        (("mosaic_off_epochs",), not recipe.mosaic, "mosaic is 0"),
        (("stitcher_threshold",), recipe.stitcher == "none", "stitcher is none"),
    ]
    unused = {key: reason for keys, holds, reason in rules if holds for key in keys}
    if recipe.box_transform and recipe.cache not in ("auto", "none"):
        unused["cache"] = "a box_transform needs each image decoded anew"
    return unused


def refuse_unused(recipe: Recipe, given: Iterable[str]) -> None:
    """A key that is only turned off, or left at its default, asks for nothing."""
    unused, default = unused_keys(recipe), load_recipe()
    for key in given:
        value = getattr(recipe, key)
        if key in unused and value and value != getattr(default, key):
            raise InputError(f"{key}={value} would do nothing, since {unused[key]}")
