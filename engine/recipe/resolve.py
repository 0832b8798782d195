"""The one way from what the user asked for to a recipe, in Python and on the command line."""

import math
import os
from dataclasses import dataclass
from typing import Any

import torch

from configs import migrate
from configs.conflicts import check_keys
from configs.recipes import load_recipe, read_recipe, voc_classes
from configs.schema import (
    FULLY_CONNECTED,
    INHERITED,
    ModelOptions,
    NetworkOptions,
    Recipe,
    assignment_of,
)
from data.annotations import Annotations
from engine.recipe.decide import DECIDED, decide
from models.io.darknet_files import Classifier
from models.io.find import find_weights
from models.io.weights import Weights, open_weights
from utils import user_code
from utils.files import PathLike, shown
from utils.messages import InputError, count

USER_CODE = ("backbone", "loss", "box_transform")  # may be objects, or name a file
FIXED_ON_RESUME = (
    *(key for key in NetworkOptions.model_fields if key not in ("resize", "enlarge")),
    *("loss", "optimizer", "freeze_backbone", "freeze", "cache_features"),
    *("pretrained", "weights", "cfg", "teacher"),
)
LOSS_FOR = {"linear": "paper", "sigmoid": "giou", "distances": "distances"}  # by activation
AUTO_STEPS, AUTO_EPOCHS = 600, (7, 60)

Start = Weights | Classifier | None


@dataclass
class Plan:
    """A recipe, and how it came about."""

    recipe: Recipe
    start: Start  # the weights that it starts from
    trained_by: dict[str, Any]  # for the new weights; it still has "auto" where that was asked
    decided: list[str]  # the keys that the data chose
    notes: list[str]  # for the user


def resolve(
    config: PathLike | None, keys: dict[str, Any], images: Annotations, device: torch.device
) -> Plan:
    """The defaults, then what the `images` decide, the weights' or the named recipe, and `keys`.

    A key changes that key alone. Keys that can't be honoured together are refused.
    """
    notes, stated = [], read_recipe(config)
    asked = load_recipe(config, keys)
    if asked.weights == "auto" and config in (None, "default") and _is_voc(images, asked):
        config = "cpu" if device.type == "cpu" else "voc"
        stated, asked = read_recipe(config), load_recipe(config, keys)
        notes.append(f"recipe: {config}, which keeps the paper's grid for PASCAL VOC")

    is_named = asked.weights != "auto"
    name = asked.weights if is_named else _bundled_for(asked)
    start, own = None, {}
    if name:
        path = find_weights(name)
        start = open_weights(path, asked.cfg)
        if is_named:
            own = _network_of(start, path, (stated.keys | keys).get("backbone"))
            own |= _training_of(start, notes) if config is None else {}
        notes.append(
            f"starting from {shown(path)}{', and by its recipe' * (is_named and not config)}"
        )

    recipe = load_recipe(config, keys, own)
    decided: dict[str, Any] = {}
    # What their own data decided for the weights, this data decides anew.
    own = {key: value for key, value in own.items() if key not in getattr(start, "decided", [])}
    chosen = stated.implied | own | stated.keys | keys
    free = {key for key in DECIDED if chosen.get(key, "auto") == "auto"}
    if free and recipe.head == "fpn" and recipe.backbone not in FULLY_CONNECTED and len(images):
        decided, reasons = decide(images, recipe, free, device)
        notes += reasons
    recipe = recipe.model_copy(update=decided | {"weights": name})
    check_keys(recipe, keys)
    trained_by = recipe.model_dump(include=set(INHERITED))
    return Plan(_with_assignment(recipe), start, trained_by, sorted(decided), notes)


def resumed(checkpoint: dict[str, Any], start: Weights, keys: dict[str, Any]) -> Plan:
    """The run's own recipe, with those `keys` that may change on the way."""
    saved = checkpoint["recipe"] | {"device": None, "download": False}
    recipe = load_recipe(changes=keys, beneath=saved)
    before, now = (with_code_found(each) for each in (load_recipe(beneath=saved), recipe))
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
    check_keys(recipe, keys)
    trained_by = recipe.model_dump(include=set(INHERITED))
    trained_by |= {key: value for key, value in (start.trained_by or {}).items() if key not in keys}
    return Plan(_with_assignment(recipe), start, trained_by, start.decided, [])


def with_sizes(recipe: Recipe, images: int, device: torch.device, processes: int) -> Recipe:
    """`batch_size` and `epochs`, where they are "auto", from the number of training images."""
    size, epochs = _batch_size(recipe, images, device, processes), recipe.epochs
    if recipe.quad and size % (4 * processes):
        raise InputError(f"quad needs a --batch-size that is a multiple of {4 * processes}")
    if epochs == "auto":
        fewest, most = AUTO_EPOCHS
        epochs = min(max(fewest, math.ceil(AUTO_STEPS / math.ceil(images / size))), most)
    return recipe.model_copy(update={"batch_size": size, "epochs": epochs})


def with_code_found(recipe: Recipe) -> Recipe:
    named = {key: getattr(recipe, key) for key in USER_CODE}
    return recipe.model_copy(update={k: user_code.absolute(v) for k, v in named.items() if v})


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
        most = int(min(64, 4 * gigabytes * (448 / (recipe.crop or recipe.image_size)) ** 2))
    size = min(max(8, images // 20), most * processes)
    return max(parts, 2 ** max(1, size.bit_length() - 1))


def _with_assignment(recipe: Recipe) -> Recipe:
    name = assignment_of(recipe.assignment, recipe.loss, recipe.head)
    return recipe.model_copy(update={"assignment": name})


def _is_voc(images: Annotations, recipe: Recipe) -> bool:
    """Photos of cats and dogs get VOC's 20 names too, but have few of its classes."""
    is_a_year = any("VOC20" in name or "VOCdevkit" in name for name in recipe.data)
    return images.classes == voc_classes() and (is_a_year or len(images.classes_of()) > 10)


def _bundled_for(recipe: Recipe) -> str | None:
    """The bundled model whose layers fit this network, if there is one."""
    usual = load_recipe()
    keys = ("backbone", "pretrained", "head", "head_width", "num_boxes")
    if any(getattr(recipe, key) != getattr(usual, key) for key in keys):
        return None
    is_usual = (recipe.context, recipe.blocks) == (usual.context, usual.blocks)
    return "voc-fine" if is_usual else "voc-tiny"


def _network_of(start: Weights | Classifier, path: os.PathLike, backbone: Any) -> dict[str, Any]:
    """The keys that describe the weights' network. `backbone` is the one that the user named."""
    if isinstance(start, Classifier):
        paper = {"backbone": "paper", "batch_norm": True, "loss": "paper", "resize": "stretch"}
        return paper | {"image_size": 448, "stride": 64, "head": "convolutional"}
    keys = {key: start.settings[key] for key in ModelOptions.model_fields}
    keys |= {key: start.input[key] for key in ("resize", "enlarge")}
    keys |= {"short_sides": (start.trained_by or {}).get("short_sides", []), "tile": start.tile}
    if user_code.is_user_code(keys["backbone"]):
        if not user_code.is_user_code(backbone):
            raise InputError(f"{path}: needs its own backbone named: --set backbone=FILE.py:NAME")
    elif backbone not in (None, keys["backbone"]):
        raise InputError(f"{path}: has the backbone {keys['backbone']}, not {backbone}")
    return keys | {"loss": LOSS_FOR.get(start.settings["activation"], "giou")}


def _training_of(start: Weights | Classifier, notes: list[str]) -> dict[str, Any]:
    """How the weights were trained; or if they don't say, plain settings that suit any network."""
    plain = {key: migrate.RECIPE_1[key] for key in INHERITED if key not in ("loss", "short_sides")}
    keys = plain | (getattr(start, "trained_by", None) or {})
    for key in USER_CODE:
        if user_code.is_user_code(str(keys.get(key))):
            notes.append(f"not taken over, since it runs code: --set {key}={keys.pop(key)}")
    return {key: value for key, value in keys.items() if key in INHERITED}
