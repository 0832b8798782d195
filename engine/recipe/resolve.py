"""The one way from what the user asked for to the final recipe, for every command."""

import os
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import torch

from configs.conflicts import check_keys
from configs.recipes import load_recipe, read_recipe, voc_classes
from configs.schema import INHERITED, LAYERS, NetworkOptions, Recipe, assignment_of
from data.annotations import Annotations
from data.reading.labels import open_sources
from data.reading.locate import find_dataset
from engine.recipe.decide import DECIDED, count_inputs, decide, schedule
from engine.recipe.start import Start, inherited_keys, open_start, refuse_misfits
from models.io.weights import Weights
from utils import user_code
from utils.files import PathLike
from utils.messages import InputError, count

FIXED_ON_RESUME = (
    *(key for key in NetworkOptions.model_fields if key not in ("resize", "enlarge")),
    *("loss", "optimizer", "freeze_backbone", "freeze", "cache_features"),
    *("pretrained", "weights", "cfg", "teacher"),
)


@dataclass(frozen=True)
class Plan:
    """A final recipe, and how it came about."""

    recipe: Recipe
    start: Start  # the weights that it starts from
    trained_by: dict[str, Any]  # for the new weights; it still has "auto" where that was asked
    decided: list[str]  # the keys that the data chose
    notes: list[str]  # for the user


def resolve(
    config: PathLike | None,
    keys: dict[str, Any],
    images: Annotations,
    device: torch.device,
    processes: int = 1,
) -> Plan:
    """The start owns the network, the `images` decide what it leaves open, and `keys` win."""
    notes, stated = [], read_recipe(config)
    beneath: dict[str, Any] = {}
    if "weights" not in stated.implied | stated.keys | keys:
        own, usual = load_recipe(config), load_recipe()
        # A recipe that describes another network is the start itself.
        if any(getattr(own, key) != getattr(usual, key) for key in (*LAYERS, "pretrained")):
            beneath = {"weights": None}
            notes.append(f"{config} describes a network of its own, so voc-tiny is not the start")
        elif _is_voc(images, load_recipe(config, keys)):
            name = "voc-fast" if device.type == "cpu" else "voc"
            beneath = read_recipe(name).keys
            notes.append(f"this is PASCAL VOC, which keeps the paper's grid: the recipe is {name}")

    asked = load_recipe(config, keys, beneath)
    start = open_start(asked)
    if start:
        beneath = inherited_keys(start, asked, config is None, notes)
        notes.append(f"starting from {asked.weights}")
    recipe = load_recipe(config, keys, beneath)
    if start:
        refuse_misfits(start, recipe)

    # Keys that the start's own data decided are decided again, for this data.
    fixed = {key: beneath[key] for key in beneath.keys() - {*getattr(start, "decided", [])}}
    fixed = stated.implied | fixed | stated.keys | keys
    free = {key for key in DECIDED if fixed.get(key, "auto") == "auto"}
    if isinstance(start, Weights) and not start.has_both_strides:
        free -= {"stride"}
    decided, reasons = decide(images, recipe, free, device, processes)
    recipe = recipe.model_copy(update=decided)
    check_keys(recipe, keys)
    trained_by = recipe.model_dump(include=set(INHERITED))

    final = schedule(recipe, count_inputs(images, recipe.tile), device, processes)
    recipe = _completed(recipe.model_copy(update=final))
    return Plan(recipe, start, trained_by, sorted(decided), notes + reasons)


def resumed(checkpoint: dict[str, Any], start: Weights, keys: dict[str, Any]) -> Plan:
    """The run's own recipe, with those `keys` that may change on the way."""
    saved = checkpoint["recipe"] | {"device": None, "download": False}
    recipe = load_recipe(changes=keys, beneath=saved)
    for key in keys.keys() & FIXED_ON_RESUME:
        values = getattr(recipe, key), getattr(load_recipe(beneath=saved), key)
        has_moved = key in user_code.KEYS and all(map(user_code.is_user_code, values))
        if values[0] != values[1] and not has_moved:
            raise InputError(f"--resume can't change {key}; start a new run with --weights instead")
    position = checkpoint["position"]
    begun = position["epoch"] + bool(position["step"])
    if recipe.epochs == "auto" or recipe.epochs < begun:
        raise InputError(
            f"--epochs {recipe.epochs}: this run is {count(begun, 'epoch')} in, and --epochs "
            f"counts them all; for 10 more, give --epochs {begun + 10}"
        )
    if recipe.batch_size == "auto":
        raise InputError("--batch-size auto is for a new run; give a number, or leave it out")
    check_keys(recipe, keys)
    trained_by = recipe.model_dump(include=set(INHERITED))
    trained_by |= {key: value for key, value in (start.trained_by or {}).items() if key not in keys}
    return Plan(_completed(recipe), start, trained_by, start.decided, [])


def _is_voc(images: Annotations, recipe: Recipe) -> bool:
    """Photos of cats and dogs get VOC's 20 names too, but show few of its classes."""
    if images.classes != voc_classes():
        return False
    sampled = recipe.limit and recipe.data
    sets = [each.annotations for each in open_sources(recipe.data, recipe)] if sampled else [images]
    return any(len(each.classes_of()) > len(each.classes) / 2 for each in sets)


def _completed(recipe: Recipe) -> Recipe:
    """With its assignment named, and its paths absolute, so that a run resumes from any folder."""
    found: dict[str, Any] = {
        key: [*map(_located, getattr(recipe, key))] for key in ("data", "val_data", "background")
    }
    found["classes"] = recipe.classes and os.path.abspath(recipe.classes)
    found |= {k: user_code.absolute(name) for k in user_code.KEYS if (name := getattr(recipe, k))}
    found["assignment"] = assignment_of(recipe.assignment, recipe.loss, recipe.head)
    return recipe.model_copy(update=found)


def _located(dataset: str) -> str:
    with suppress(InputError):  # a command that reads it says that it is missing
        return os.path.abspath(find_dataset(dataset))
    return dataset
