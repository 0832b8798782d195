"""The one place that knows older formats. It turns their recipes, weights and runs into today's.

What a stored file implies is frozen here, so no change of today's defaults reaches it.
"""

from pathlib import Path
from typing import Any

from configs.backbones import TRANSFORMERS
from configs.schema import INHERITED, assignment_of
from utils.files import read_yaml

RECIPE_VERSION, WEIGHTS_VERSION = 3, 4

# fmt: off
# Each key that a recipe of version 1 leaves out. Runs of versions 1 and 2 have such a recipe.
RECIPE_1: dict[str, Any] = {
    "classes": None, "format": "auto", "class_map": {}, "keep_classes": [], "single_class": False,
    "unlabelled_as_background": False, "data": [], "download": False, "train_split": "train",
    "val_data": [], "val_split": "val", "hold_out": True, "min_val_images": 0, "limit": None,
    "metric": "voc07", "completely_labelled": True, "background": [],
    "flip_classes": True, "linear_probe": False,
    "backbone": "resnet18", "pretrained": True, "image_size": 448, "stride": 64, "num_boxes": 2,
    "head": "convolutional", "head_width": 256, "context": None, "context_stride": 16,
    "blocks": [], "cell_patches": None, "width": 1.0, "batch_norm": None, "resize": "stretch",
    "enlarge": True, "short_sides": [], "tile": None,
    "weights": None, "cfg": None, "loss": "modern", "lambda_coord": 5.0, "lambda_noobj": 0.5,
    "assignment": "centre", "teacher": None, "loss_scale": 1.0, "epochs": 30, "batch_size": "auto",
    "accumulate": 1, "optimizer": "adamw", "lr": 0.001, "backbone_lr": 1.0, "muon_lr": 3.0,
    "momentum": 0.9, "weight_decay": 0.05, "schedule": "cosine", "warmup_steps": "auto",
    "clip_gradient": 10.0, "ema": 0.999, "freeze_backbone": False, "freeze": [],
    "cache_features": False, "freeze_batch_norm": False, "validate_every": 1, "patience": 0,
    "calibrate": False,
    "crop": None, "flip": 0.5, "flip_vertical": 0.0, "scale": 0.35, "aspect": 0.15, "shift": 0.15,
    "rotate": 0.0, "shear": 0.0, "perspective": 0.0, "hue": 0.0, "saturation": 0.4,
    "exposure": 0.4, "brightness": 0.0, "contrast": 0.0, "mosaic": 0.0, "mosaic_off_epochs": 3,
    "mixup": 0.0, "cutout": 0.0, "multi_scale": 0.0, "copy_paste": 0.0, "quad": False,
    "box_transform": None, "min_visible": 0.25, "min_size": 2.0, "max_aspect": 100.0,
    "image_weights": False, "stitcher": "none", "stitcher_threshold": 0.1,
    "device": None, "precision": "auto", "compile": "auto", "cache": "auto", "workers": "auto",
    "seed": 0, "tensorboard": False,
}
_FROZEN = {
    "backbone": "dinov2-small", "cache_features": True, "epochs": 14, "lr": 0.002, "mosaic": 0.5,
    "mosaic_off_epochs": 1,
}
_CPU = _FROZEN | {
    "blocks": [6, 9, 12], "cell_patches": 2, "head": "attention", "head_width": 128,
    "loss": "distances", "assignment": "aligned", "optimizer": "muon", "epochs": "auto",
}
# What `extends:` names in a recipe of version 1.
NAMED_1: dict[str, dict[str, Any]] = {
    "default": {},
    "frozen": _FROZEN,
    "fast": _FROZEN | {"epochs": 8, "batch_size": 32},
    "cpu": _CPU,
    "voc": _CPU | {"cell_patches": 4, "head_width": 192},
    "best": {
        "backbone": "dinov2-small", "epochs": 60, "batch_size": 32, "backbone_lr": 0.02,
        "warmup_steps": 300, "validate_every": 5, "hue": 0.015, "mosaic": 0.5,
        "mosaic_off_epochs": 5,
    },
    "tiny": {
        "backbone": "mobilenetv4_conv_small.e2400_r224_in1k", "head": "fpn", "head_width": 96,
        "freeze": ["conv_stem", "bn1", "blocks.0", "*.dw_*.conv"], "image_size": 448, "stride": 16,
        "resize": "rectangle", "loss": "distances", "assignment": "aligned10", "optimizer": "muon",
        "batch_size": 16, "lr": 0.003, "backbone_lr": 0.15, "scale": 0.4, "shift": 0.1,
        "mosaic": 0.5, "mosaic_off_epochs": 1,
    },
    "paper": {
        "backbone": "paper", "image_size": 448, "stride": 64, "num_boxes": 2, "loss": "paper",
        "loss_scale": 0.5, "epochs": 135, "batch_size": 64, "optimizer": "sgd", "lr": 0.01,
        "weight_decay": 0.0005, "schedule": "paper", "ema": 0, "scale": 0.2, "aspect": 0.0,
        "shift": 0.2, "saturation": 0.405, "exposure": 0.405,
    },
}
# What a recipe of version 2 means by the keys that have since been added, or left to the data.
RECIPE_2: dict[str, Any] = {
    "completely_labelled": True, "background": [], "flip_classes": True, "linear_probe": False,
    "flip": 0.0, "mosaic": 0.0, "scale": 0.25, "backbone_lr": 0.3, "freeze_batch_norm": False,
}
RENAMED = {"tiny": "voc-tiny", "cpu": "voc-fast", "best": "voc-large", "frozen": "voc-paper"}
# What the settings of weights leave out, up to version 2.
SETTINGS_2: dict[str, Any] = {
    "head": "convolutional", "blocks": [], "cell_patches": None, "context": None,
    "context_stride": 16, "calibration": None,
}
# fmt: on


def recipe(values: dict[str, Any], version: int, path: Path) -> dict[str, Any]:
    """A recipe file's keys, in today's words. A file that names no version may be of any age."""
    parent = str(values.get("extends") or "default")
    if not (path.parent / parent).is_file():
        if version == 1 and parent in NAMED_1:
            values = NAMED_1[parent] | values | {"extends": None}
        elif parent in RENAMED:
            values = values | {"extends": RENAMED[parent]}
    if values.get("weights") == "auto":  # which meant voc-fine, for a network with a context
        values = {key: value for key, value in values.items() if key != "weights"}
        values |= {"weights": "voc-fine"} if values.get("context") else {}
    if values.get("weights") == "voc-fine" and version < RECIPE_VERSION:
        values = values | {"blocks": []}  # its own; those runs threw its projection away
    return _keys_of_1(values) if version == 1 else values


def _keys_of_1(values: dict[str, Any]) -> dict[str, Any]:
    """Boxes are now always scaled with their photos, and one loss has another name."""
    values = {key: value for key, value in values.items() if key != "scale_boxes"}
    return values | {"loss": "giou"} if values.get("loss") == "modern" else values


def implied(version: int) -> dict[str, Any]:
    """What a recipe of this version means by the keys that it leaves out."""
    return {1: _keys_of_1(RECIPE_1), 2: RECIPE_2}.get(version, {})


def weights(stored: dict[str, Any], path: Path) -> dict[str, Any]:
    """The description of weights, or a whole checkpoint. Damage is left for the schema to name."""
    version = int(stored["version"])
    if version == WEIGHTS_VERSION or not isinstance(stored.get("settings"), dict):
        return stored
    today = dict(stored) if version == 3 else _of_version_2(stored, path)
    if "recipe" in today:
        today["recipe"] = RECIPE_2 | today["recipe"]
    if isinstance(today.get("trained_by"), dict):
        today["trained_by"] = {"flip_classes": True} | today["trained_by"]
    return today


def _of_version_2(stored: dict[str, Any], path: Path) -> dict[str, Any]:
    """Or of version 1."""
    settings = SETTINGS_2 | stored["settings"]
    short_sides = stored.get("short_sides") or []
    today = stored | {"settings": settings, "input": _input(stored, settings, short_sides)}
    if "recipe" in stored:
        today["recipe"] = _keys_of_1(RECIPE_1 | stored["recipe"])
        today["adapters"] = stored.get("adapters", {})

    # Version 1 weights don't hold their recipe, but their run's folder does.
    trained_by, beside = stored.get("trained_by"), path.with_name("config.yaml")
    if not trained_by and beside.is_file():
        trained_by = read_yaml(beside)
    if trained_by and isinstance(trained_by, dict):
        trained_by = _keys_of_1(RECIPE_1 | trained_by) | {"short_sides": short_sides}
        if trained_by["assignment"] == assignment_of("auto", trained_by["loss"], settings["head"]):
            trained_by["assignment"] = "auto"  # so that it follows a change of the loss
        today["trained_by"] = {key: trained_by[key] for key in INHERITED}
    return today


def _input(stored: dict[str, Any], settings: dict[str, Any], short_sides: Any) -> dict[str, Any]:
    """Up to version 2, the input's real size followed from `cell_patches`."""
    size, stride = settings.get("image_size"), settings.get("stride")
    transformer = TRANSFORMERS.get(str(settings.get("backbone")))
    if transformer and all(
        isinstance(n, int) and n > 0 for n in (size, stride, settings["cell_patches"])
    ):
        seen = transformer.patch * settings["cell_patches"]
        size, stride = settings["image_size"] * seen // settings["stride"], seen
    rule = {"resize": stored.get("resize", "stretch"), "enlarge": stored.get("enlarge", True)}
    return {"size": size, "stride": stride, **rule, "shortest": max(short_sides, default=0)}
