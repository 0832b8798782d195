"""The model and the loss that a run starts with."""

from collections.abc import Sequence
from typing import Any

import torch

from configs.schema import ModelOptions, Recipe, choose
from data.classes import labels_in
from engine.train.setup.recipe import Start
from models.io.darknet_files import Classifier
from models.io.transfer import copy_into
from models.io.weights import Weights
from models.loss import GridLoss
from models.losses import LOSSES
from models.yolo import YOLOv1
from utils import user_code
from utils.messages import InputError, count, say


def new_loss(recipe: Recipe, given: Any = None) -> GridLoss:
    """A loss of the table, or the user's own: a class, or an object of one."""
    if not user_code.is_user_code(recipe.loss):
        return choose("loss", recipe.loss, LOSSES)(recipe.num_boxes)
    own = given or user_code.load("loss", recipe.loss)
    loss = own(recipe.num_boxes) if isinstance(own, type) and issubclass(own, GridLoss) else own
    if not isinstance(loss, GridLoss):
        raise InputError("loss: must be a subclass of YoloLoss, with `names` and `cells`")
    for method in ("forward", "terms"):
        if getattr(type(loss), method) is not getattr(GridLoss, method):
            raise InputError(
                f"loss: training weighs each cell, so override `cells`, not `{method}`"
            )
    if loss.num_boxes != recipe.num_boxes:
        raise InputError(
            f"loss: is made for {loss.num_boxes} boxes, not num_boxes={recipe.num_boxes}"
        )
    return loss


def new_model(
    recipe: Recipe, classes: Sequence[str], start: Start, activation: str, backbone: Any = None
) -> YOLOv1:
    """`backbone` is the user's own, if it was given in Python."""
    torch.manual_seed(recipe.seed)
    own = backbone or (recipe.backbone if user_code.is_user_code(recipe.backbone) else None)
    arguments = recipe.model_dump(include=set(ModelOptions.model_fields))
    arguments["backbone"] = own or recipe.backbone
    model = YOLOv1(
        len(classes),
        **arguments,
        pretrained=False if start else recipe.pretrained,
        darknet_cfg=start.settings.get("darknet_cfg") if isinstance(start, Weights) else None,
        activation=activation,
    )
    if isinstance(start, Classifier):
        say(f"took the classifier's first {count(start.copy_into(model), 'convolution')}")
    elif start:
        old_labels = labels_in(start.classes, classes)
        skipped = copy_into(model, start.build(own), old_labels)
        if 0 in old_labels:
            say(f"{count(old_labels.count(0), 'class')} not in those weights will start untrained")
        if start.settings["activation"] != activation:
            say(f"loss={recipe.loss} reads the outputs otherwise, so the last layer starts afresh")
            skipped = [key for key in skipped if not key.startswith("network.output.")]
        if skipped:
            say(f"warning: {count(len(skipped), 'tensor')} did not fit, such as {skipped[0]}")
    return model
