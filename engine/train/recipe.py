"""From what the user asked for to the recipe that a run uses."""

import math
import os
from pathlib import Path
from typing import Any

import torch

from configs.backbones import TRANSFORMERS
from configs.recipes import load_recipe, read_recipe
from configs.schema import AugmentOptions, NetworkOptions, OptimizerOptions, Recipe
from configs.unused import COLOURS, warn_unused, without_effect
from data.loading.image_cache import choose_place
from data.reading.locate import download, find_dataset
from engine.device import choose_device
from models.io.darknet_files import Classifier
from models.io.find import find_weights
from models.io.weights import Weights, open_weights
from models.losses import LOSSES
from utils import user_code
from utils.files import PathLike, shown
from utils.messages import InputError, count, say

USER_CODE = ("backbone", "loss", "box_transform")  # may be objects, or name a file
FIXED_ON_RESUME = (
    *(key for key in NetworkOptions.model_fields if key not in ("resize", "enlarge")),
    *("loss", "optimizer", "freeze_backbone", "freeze", "cache_features"),
    *("pretrained", "weights", "cfg", "teacher"),
)
# How a model was trained, apart from on what and where. A run that starts from it does the same.
INHERITED = (
    *OptimizerOptions.model_fields,
    *AugmentOptions.model_fields,
    *("image_weights", "stitcher", "stitcher_threshold"),
)
# Whoever sets one of these has a network in mind, and gets the default recipe around it.
NETWORK_CHOICES = {"backbone", "pretrained", "head", "loss", "optimizer", "cache_features"}
AUTO_STEPS, AUTO_EPOCHS = 600, (7, 60)

Start = Weights | Classifier | None


def new_recipe(config: PathLike | None, changes: dict[str, Any]) -> tuple[Recipe, Start]:
    """`config` "auto" suits the device. With it or None, weights to start from bring their own."""
    inherits, is_auto = config in (None, "auto"), config == "auto"
    config = None if inherits else config
    asked = read_recipe(config) | changes
    if not asked.get("weights"):
        config, why = _auto_config(changes) if is_auto else (config, "")
        recipe = load_recipe(config, changes)
        warn_unused(recipe, changes)
        if why:
            if not recipe.download:
                with_data_found(recipe)  # so that a wrong --data gets its one line, and no other
            say(f"recipe: {config}, {why}")
        return recipe, None

    path = find_weights(os.fspath(asked["weights"]))
    start = open_weights(path, asked.get("cfg"))
    if isinstance(start, Classifier):
        own: dict[str, Any] = {"backbone": "paper", "batch_norm": True}
    else:
        own = start.options.model_dump(include=set(NetworkOptions.model_fields))
        own["loss"] = _loss_for(start.settings["activation"])
    inherited = _recipe_of(start, path.with_name("config.yaml")) if inherits else {}
    say(f"starting from {shown(path)}{', and by its recipe' if inherited else ''}")
    if user_code.is_user_code(own["backbone"]):
        if not user_code.is_user_code(asked.get("backbone")):
            raise InputError(f"{path}: needs its own backbone named: --set backbone=FILE.py:NAME")
        own["backbone"] = asked["backbone"]
    if isinstance(start, Weights) and asked.get("backbone", own["backbone"]) != own["backbone"]:
        raise InputError(f"{path}: has the backbone {own['backbone']}, not {asked['backbone']}")
    beneath = own | inherited
    recipe = load_recipe(config, changes, beneath | _unblocking(beneath, asked))
    warn_unused(recipe, changes)
    return recipe, start


def resumed_recipe(checkpoint: dict[str, Any], changes: dict[str, Any]) -> Recipe:
    saved = checkpoint["recipe"] | {"device": None, "download": False}
    recipe = load_recipe(changes=changes, beneath=saved)
    before, now = (_code_found(each) for each in (load_recipe(beneath=saved), recipe))
    for key in FIXED_ON_RESUME:
        has_moved = all(user_code.is_user_code(str(getattr(r, key))) for r in (before, now))
        if getattr(now, key) != getattr(before, key) and not (key in USER_CODE and has_moved):
            raise InputError(f"--resume can't change {key}; start a new run with --weights instead")
    position = checkpoint["position"]
    begun = position["epoch"] + bool(position["step"])
    if recipe.epochs == "auto" or recipe.epochs < begun:
        raise InputError(
            f"--epochs {recipe.epochs}: this run is {count(begun, 'epoch')} in, and --epochs "
            f"counts them all; for 10 more, give --epochs {begun + 10}"
        )
    warn_unused(recipe, changes)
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
    return _code_found(recipe).model_copy(update=found)


def with_sizes(recipe: Recipe, images: int, device: torch.device, processes: int) -> Recipe:
    """`batch_size` and `epochs`, where they are "auto", from the number of training images."""
    size, epochs = _batch_size(recipe, images, device, processes), recipe.epochs
    if recipe.quad and size % (4 * processes):
        raise InputError(f"quad needs a --batch-size that is a multiple of {4 * processes}")
    if epochs == "auto":
        fewest, most = AUTO_EPOCHS
        epochs = min(max(fewest, math.ceil(AUTO_STEPS / math.ceil(images / size))), most)
    return recipe.model_copy(update={"batch_size": size, "epochs": epochs})


def with_room_for_features(recipe: Recipe, images: int, device: torch.device) -> Recipe:
    """Where a transformer's features fit no cache, the frozen backbone runs in each step."""
    if not (recipe.cache_features and recipe.cell_patches and recipe.cache == "auto"):
        return recipe
    channels = TRANSFORMERS[recipe.backbone].channels * max(1, len(recipe.blocks))
    size = 2 * images * channels * (recipe.grid[0] * recipe.cell_patches) ** 2  # float16
    if choose_place("auto", size, device) != "none":
        return recipe
    say(f"{size / 1e9:.0f} GB of features fit no cache, so they are computed in each step")
    return recipe.model_copy(update={"cache_features": False, "freeze_backbone": True})


def _batch_size(recipe: Recipe, images: int, device: torch.device, processes: int) -> int:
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


def _auto_config(changes: dict[str, Any]) -> tuple[str, str]:
    """The best recipe with a measured mAP for the device, if the user's keys make sense in it."""
    on_gpu = choose_device(changes.get("device"), quiet=True).type != "cpu"
    # With more cells, voc's four patches along each would outgrow most GPUs.
    name = "voc" if on_gpu and not {"stride", "image_size"} & set(changes) else "cpu"
    reasons = [f"you set {key}" for key in sorted(NETWORK_CHOICES & set(changes))]
    reasons += ["cache=none leaves no room for features"] * (changes.get("cache") == "none")
    try:
        reasons = reasons or without_effect(load_recipe(name, changes), changes)
    except InputError as reason:
        reasons = [str(reason)]
    if reasons:
        return "default", f"whose mAP is not measured, in place of {name}: {reasons[0]}"
    device = "for a GPU" if on_gpu else "as there is no GPU"
    return name, f"{device}: a head on frozen DINOv2 (--config tiny trains a whole network)"


def _unblocking(inherited: dict[str, Any], asked: dict[str, Any]) -> dict[str, Any]:
    """What to change in the recipe of weights, where it would keep an `asked` key from working."""
    changed: dict[str, Any] = {}
    if inherited.get("cache_features") and "cache_features" not in asked:
        needs_pixels = any(_is_on(asked.get(key)) for key in (*COLOURS, "box_transform"))
        if "backbone_lr" in asked:
            changed = {"cache_features": False, "freeze_backbone": False}
            say("backbone_lr is set, so the backbone is fine-tuned too")
        elif needs_pixels or asked.get("cache") == "none":
            changed = {"cache_features": False, "freeze_backbone": True}
            say("your keys need pixels, so the frozen backbone runs in each step")
    # A fixed size is only a shortcut, where the backbone sees as many patches without it.
    varies = any(_is_on(asked.get(key)) for key in ("multi_scale", "quad"))
    varies |= asked.get("resize") in ("rectangle", "shortest") or asked.get("stitcher") == "batch"
    if varies and 16 * (inherited.get("cell_patches") or 0) == inherited.get("stride"):
        changed["cell_patches"] = None
    return changed


def _is_on(value: Any) -> bool:
    """For a value that the schema has not yet read, which may be text."""
    return str(value).lower() not in ("none", "false", "0", "0.0")


def _recipe_of(start: Start, beside: Path) -> dict[str, Any]:
    """Version 1 weights don't hold their recipe, but their run's folder does."""
    if not isinstance(start, Weights):
        return {}
    recipe = start.trained_by or (read_recipe(beside) if beside.is_file() else {})
    inherited = {key: value for key, value in recipe.items() if key in INHERITED}
    for key in USER_CODE:
        if user_code.is_user_code(str(inherited.get(key))):
            say(f"not taken over, since it runs code: --set {key}={inherited.pop(key)}")
    return inherited


def _loss_for(activation: str) -> str:
    return next((name for name, loss in LOSSES.items() if loss.activation == activation), "modern")


def _code_found(recipe: Recipe) -> Recipe:
    named = {key: getattr(recipe, key) for key in USER_CODE}
    return recipe.model_copy(update={k: user_code.absolute(v) for k, v in named.items() if v})
