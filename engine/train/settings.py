"""From what the user asked for to the recipe that a run uses, and the model it starts with."""

import os
from collections.abc import Sequence
from typing import Any

import torch

from configs.recipes import load_recipe
from configs.schema import NetworkOptions, Recipe
from data.classes import labels_in
from data.reading.locate import download, find_dataset
from models.io.darknet_files import Classifier, open_weights
from models.io.find import find_weights
from models.io.weights import Weights, copy_into
from models.yolo import YOLOv1
from utils.files import PathLike, shown
from utils.messages import InputError, count, say

MODEL_KEYS = [key for key in NetworkOptions.model_fields if key not in ("resize", "enlarge")]
FIXED_ON_RESUME = [*MODEL_KEYS, "loss", "optimizer", "freeze_backbone", "cache_features"]


Start = Weights | Classifier | None


def new_recipe(config: PathLike | None, changes: dict[str, Any]) -> tuple[Recipe, Start]:
    """With weights to start from, their network's settings stand in for the default ones."""
    asked = load_recipe(config, {key: changes[key] for key in ("weights", "cfg") if key in changes})
    if not asked.weights:
        return load_recipe(config, changes), None
    path = find_weights(asked.weights)
    start = open_weights(path, asked.cfg)
    say(f"starting from {shown(path)}")
    if isinstance(start, Classifier):
        return load_recipe(
            config, changes, beneath={"backbone": "paper", "batch_norm": True}
        ), start
    own = {key: start.settings[key] for key in MODEL_KEYS if key in start.settings}
    own |= {"resize": start.resize, "enlarge": start.enlarge}
    own["loss"] = "paper" if start.settings["activation"] == "linear" else "modern"
    recipe = load_recipe(config, changes, beneath=own)
    if recipe.backbone != own["backbone"]:
        raise InputError(f"{path}: has the backbone {own['backbone']}, not {recipe.backbone}")
    return recipe, start


def resumed_recipe(saved: dict[str, Any], changes: dict[str, Any]) -> Recipe:
    recipe = load_recipe(changes=changes, beneath=saved | {"device": None, "download": False})
    for key in FIXED_ON_RESUME:
        if key in changes and getattr(recipe, key) != saved[key]:
            raise InputError(f"--resume can't change {key}; start a new run with --weights instead")
    return recipe


def with_data_found(recipe: Recipe) -> Recipe:
    """Paths are made absolute, so that the run resumes from any folder."""
    if not recipe.data:
        raise InputError("give the dataset with --data, or go on with a run with --resume")
    for name in [*recipe.data, *recipe.val_data] if recipe.download else []:
        download(name)
    found: dict[str, Any] = {
        key: [os.path.abspath(find_dataset(name)) for name in getattr(recipe, key)]
        for key in ("data", "val_data")
    }
    if recipe.classes:
        found["classes"] = os.path.abspath(recipe.classes)
    return recipe.model_copy(update=found)


def choose_batch_size(recipe: Recipe, images: int, device: torch.device, processes: int) -> int:
    """`auto` keeps 20 steps in an epoch, from 8 images up to what the device works best with."""
    parts = processes * recipe.accumulate
    if recipe.batch_size != "auto":
        if recipe.batch_size < parts:
            raise InputError(
                f"--batch-size {recipe.batch_size} can't be cut into {parts} parts "
                f"({count(processes, 'process')} × accumulate={recipe.accumulate})"
            )
        return recipe.batch_size
    most = 32 if recipe.cache_features else 8
    if device.type == "cuda":
        gigabytes = torch.cuda.get_device_properties(device).total_memory / 2**30
        most = int(min(64, 4 * gigabytes * (448 / recipe.image_size) ** 2))
    size = min(max(8, images // 20), most * processes)
    return max(parts, 2 ** max(1, size.bit_length() - 1))


def new_model(recipe: Recipe, classes: Sequence[str], start: Start) -> YOLOv1:
    torch.manual_seed(recipe.seed)
    model = YOLOv1(
        len(classes),
        **{key: getattr(recipe, key) for key in MODEL_KEYS},
        pretrained=False if start else recipe.pretrained,
        darknet_cfg=start.settings.get("darknet_cfg") if isinstance(start, Weights) else None,
        activation="linear" if recipe.loss == "paper" else "sigmoid",
    )
    if isinstance(start, Classifier):
        say(f"took the classifier's first {count(start.copy_into(model), 'convolution')}")
    elif start:
        old_labels = labels_in(start.classes, classes)
        skipped = copy_into(model, start.build(), old_labels)
        if 0 in old_labels:
            say(f"{count(old_labels.count(0), 'class')} not in those weights will start untrained")
        if skipped:
            say(f"warning: {count(len(skipped), 'tensor')} did not fit, such as {skipped[0]}")
    return model
