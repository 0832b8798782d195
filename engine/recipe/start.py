"""The weights that a run starts from: the keys that they bring, and those that don't fit them."""

from typing import Any

from configs.conflicts import unused_keys
from configs.schema import INHERITED, LAYERS, ModelOptions, Recipe
from models.io.darknet_files import Classifier
from models.io.find import find_weights
from models.io.weights import Weights, open_weights
from utils import user_code
from utils.messages import InputError

Start = Weights | Classifier | None

LOSS_FOR = {"linear": "paper", "sigmoid": "giou", "distances": "distances"}  # by activation
# For weights that don't say how they were trained, such as darknet's: these suit any network.
PLAIN = {"optimizer": "adamw", "lr": 0.001, "backbone_lr": 1.0, "epochs": 30, "freeze": []}
PLAIN |= {"flip": 0.5, "mosaic": 0.0}
# The network into which darknet's classifier goes.
PAPER = {"backbone": "paper", "batch_norm": True, "loss": "paper", "resize": "stretch"}
PAPER |= {"image_size": 448, "stride": 64, "head": "convolutional"}
# The recipe that trains each value of a key from the backbone's own weights. Others get voc-tiny.
RECIPE_FOR = {"paper": "paper", "fast": "paper", "dinov2-small": "voc", "dinov2-base": "voc-large"}
RECIPE_FOR |= {"attention": "voc", "convolutional": "voc-paper"}


def open_start(recipe: Recipe) -> Start:
    return open_weights(find_weights(recipe.weights), recipe.cfg) if recipe.weights else None


def inherited_keys(
    start: Weights | Classifier, asked: Recipe, with_training: bool, notes: list[str]
) -> dict[str, Any]:
    """The keys that describe the start's network, and if asked, how it was trained."""
    trained_by: dict[str, Any] = getattr(start, "trained_by", None) or PLAIN
    keys = {key: value for key, value in trained_by.items() if key in INHERITED and with_training}
    for key in user_code.KEYS:
        if user_code.is_user_code(keys.get(key)):
            notes.append(f"not taken over, since it runs code: --set {key}={keys.pop(key)}")
    if isinstance(start, Classifier):
        return PAPER | keys
    if user_code.is_user_code(start.settings["backbone"]) > user_code.is_user_code(asked.backbone):
        raise InputError(
            f"{asked.weights}: needs its own backbone named: --set backbone=FILE.py:NAME"
        )
    network = {key: start.settings[key] for key in ModelOptions.model_fields}
    network |= {key: start.input[key] for key in ("resize", "enlarge")}
    network |= {"short_sides": trained_by.get("short_sides", []), "tile": start.tile}
    return network | {"loss": LOSS_FOR.get(start.settings["activation"], "giou")} | keys


def refuse_misfits(start: Weights | Classifier, recipe: Recipe) -> None:
    """A key never changes the start, so one that asks for other layers is an error."""
    own: dict[str, Any] = PAPER if isinstance(start, Classifier) else start.settings
    unused = unused_keys(recipe).keys() - ({"context"} if own["head"] == "fpn" else set())
    for key in (key for key in LAYERS if key in own and key not in unused):
        value = getattr(recipe, key)
        is_own_code = key == "backbone" and all(map(user_code.is_user_code, (value, own[key])))
        if value != own[key] and not is_own_code:
            raise misfit(recipe, f"{key}={value}", f"whose {key} is {own[key]}")


def misfit(recipe: Recipe, what: str, why: str) -> InputError:
    is_plain = recipe.loss != "distances" or user_code.is_user_code(recipe.backbone)
    head = "convolutional" if is_plain else recipe.head
    name = RECIPE_FOR.get(recipe.backbone, "voc-tiny")
    if name in ("voc", "voc-tiny"):
        name = RECIPE_FOR.get(head, name)
    return InputError(
        f"{what} does not fit the weights {recipe.weights}, {why}. "
        f"To train a new network, start from a recipe instead: --config {name}"
    )
