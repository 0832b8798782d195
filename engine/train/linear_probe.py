"""Linear probing before fine-tuning (Kumar et al., 2022), for classes that the start lacks.

Their outputs would start at random, and the first gradients would spoil the pretrained features.
"""

from contextlib import closing
from itertools import islice
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from data.classes import labels_in
from data.loading.loader import TrainLoader
from engine.train.step import TrainStep
from models.io.weights import Weights

IMAGES = 200
SHRINKAGE = 0.2  # of the covariance towards its mean variance, as few objects can't fix it


@torch.no_grad()
def linear_probe(step: TrainStep, loader: TrainLoader, start: Weights) -> None:
    """If most classes are new, sets the output layer from the objects in the first batches."""
    old_labels = labels_in(start.classes, loader.annotations.classes)
    if old_labels.count(0) <= len(old_labels) / 2:
        return
    features, targets = _object_cells(step, loader)
    rows, boxes = _rows(step.model.state_dict()), 5 * step.model.num_boxes
    if targets.any():
        old = _rows(start.at_stride(step.recipe.stride).state)
        rows[boxes:] = discriminant(features, targets)
        rows[4:boxes:5] += likeness(features, targets, old[boxes:])
    rows = step.distributed.gather(rows)[0]
    output: Any = step.model.network.output
    output.weight.copy_(rows[:, :-1, None, None])
    output.bias.copy_(rows[:, -1])


def discriminant(features: Tensor, targets: Tensor) -> Tensor:
    """Each class's row by linear discriminant analysis (LDA). A rare class counts like any other.

    `features` are [cells, channels], and `targets` [cells, C] say how much each cell counts.
    """
    shares = targets.sum(1) / targets.sum()
    centre = shares @ features
    features = features - centre
    means = targets.T @ features / (targets.sum(0)[:, None] + 1)  # 0 for a class that is not seen
    covariance = features.T @ (features * shares[:, None])
    covariance.diagonal().add_(SHRINKAGE * covariance.diagonal().mean() + 1e-3)
    weights = torch.linalg.solve(covariance, means.T).T
    return torch.cat([weights, -(weights * (centre + means / 2)).sum(1, keepdim=True)], dim=1)


def likeness(features: Tensor, targets: Tensor, old_classes: Tensor) -> Tensor:
    """A row for how far a cell resembles the old classes that the objects do; 0 at their mean.

    To voc-tiny, a kangaroo is like a sheep or a dog, and unlike a car. With this added to the
    confidence, a model that is never shown a car is still slow to call one a kangaroo.
    """
    shares, weights = targets.sum(1) / targets.sum(), old_classes[:, :-1]
    chances = shares @ F.linear(features, weights, old_classes[:, -1]).softmax(-1)
    direction = (chances - chances.mean()) @ weights
    return torch.cat([direction, -(shares @ features @ direction)[None]])


def _rows(state: dict[str, Tensor]) -> Tensor:
    """[outputs, channels + 1]: each output's weights, and then its bias."""
    weight, bias = state["network.output.weight"], state["network.output.bias"]
    return torch.cat([weight.flatten(1), bias[:, None]], dim=1).float().cpu()


def _object_cells(step: TrainStep, loader: TrainLoader) -> tuple[Tensor, Tensor]:
    """The output layer's input [cells, channels] and the true classes [cells, C] at the objects."""
    objective, seen, features, targets = step.objective_of(step.model), [], [], []
    output = step.model.network.output
    with (
        output.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0])),
        closing(loader.epoch(0)) as batches,
    ):
        for batch in islice(batches, -(-IMAGES // len(loader.own))):
            for part in batch.split(min(step.accumulate, len(batch.images))):
                target, _ = step.criterion.targets(objective.predict(part)[0], part)
                is_object = target[..., 4] > 0
                features.append(seen.pop().permute(0, 2, 3, 1)[is_object].float().cpu())
                targets.append(step.loss.split(target)[2][is_object].cpu())
    return torch.cat(features), torch.cat(targets)
