"""A run's model: its recipe's network, with every weight of its start."""

from collections.abc import Sequence
from typing import Any

import torch

from configs.schema import ModelOptions, Recipe
from data.classes import labels_in
from engine.recipe.start import Start, misfit
from models.io.darknet_files import Classifier
from models.io.weights import Weights
from models.yolo import YOLOv1
from utils import user_code
from utils.messages import count, say


def new_model(
    recipe: Recipe, classes: Sequence[str], start: Start, activation: str, backbone: Any = None
) -> YOLOv1:
    """`backbone` is the user's own, if it was given in Python."""
    if isinstance(start, Weights) and start.settings["activation"] != activation:
        raise misfit(recipe, f"loss={recipe.loss}", "whose outputs mean something else")
    torch.manual_seed(recipe.seed)
    own = backbone or (recipe.backbone if user_code.is_user_code(recipe.backbone) else None)
    arguments = recipe.model_dump(include=set(ModelOptions.model_fields))
    arguments["backbone"] = own or recipe.backbone
    model = YOLOv1(
        len(classes),
        **arguments,
        pretrained=False if start else recipe.pretrained,
        pretrained_context=not start and bool(recipe.pretrained),
        darknet_cfg=start.settings.get("darknet_cfg") if isinstance(start, Weights) else None,
        activation=activation,
    )
    if isinstance(start, Classifier):
        say(f"took the classifier's first {count(start.copy_into(model), 'convolution')}")
    elif start:
        old_labels = labels_in(start.classes, classes)
        if skipped := copy_into(model, start.at_stride(recipe.stride).build(own), old_labels):
            shape = f"image_size={recipe.image_size} with stride={recipe.stride}"
            raise misfit(recipe, shape, f"which would leave {skipped[0]} untrained")
        if 0 < old_labels.count(0) < len(classes):
            say(f"{count(old_labels.count(0), 'class')} not in those weights will start untrained")
    return model


def copy_into(model: YOLOv1, source: YOLOv1, old_labels: list[int]) -> list[str]:
    """Copy all that fits from `source`, and return the names of the tensors that don't.

    `old_labels[k − 1]` is the label in `source` of class k, or 0 for a class that is new.
    """
    old, skipped = source.state_dict(), []
    depths = [5 * m.num_boxes + m.settings["num_classes"] for m in (model, source)]
    boxes = 5 * model.num_boxes
    rows = [*range(boxes), *(boxes + k for k, label in enumerate(old_labels) if label)]
    old_rows = [*range(boxes), *(boxes + label - 1 for label in old_labels if label)]
    for key, new in model.state_dict().items():
        if key.startswith("network.output.") and key in old:
            new, value = new.unflatten(0, (-1, depths[0])), old[key].unflatten(0, (-1, depths[1]))
            if new[:, 0].shape == value[:, 0].shape:  # [cells, depth, ...]
                new[:, rows] = value[:, old_rows]
                continue
        elif key in old and old[key].shape == new.shape:
            new.copy_(old[key])
            continue
        skipped.append(key)
    return skipped
