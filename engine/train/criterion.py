"""The criterion: it assigns a batch's objects to cells, and sums a loss over those."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from configs.schema import Recipe, choose
from data.augment.pipeline import Batch
from data.grid import encode
from models.assignment import first_box_only, ignored_cells, task_aligned
from models.giou_loss import DistanceLoss, GIoULoss
from models.heads.output import ACTIVATIONS
from models.loss import GridLoss, YoloLoss
from utils import user_code
from utils.messages import InputError, say

# (activated output, boxes [n, N, 4], labels [n, N], B)
#   → the target to learn, and a weight [n, rows, cols] for each cell's loss
# The label C + 1 is an object of any class. Its target has a box, but no class.
Assignment = Callable[[Tensor, Tensor, Tensor, int], tuple[Tensor, Tensor]]


def centre(output: Tensor, boxes: Tensor, labels: Tensor, num_boxes: int) -> tuple[Tensor, Tensor]:
    """The paper's: the cell that holds the object's centre."""
    n, rows, cols, depth = output.shape
    target = encode(boxes, labels, (rows, cols), num_boxes, depth - 5 * num_boxes + 1)[..., :-1]
    return target, target.new_ones(n, rows, cols)


ASSIGNMENTS: dict[str, Assignment] = {
    "centre": centre,
    "aligned": task_aligned,
    "aligned10": partial(task_aligned, top_k=10),
    "soft": partial(task_aligned, top_k=10, soft=True),  # for fine grids
    "single": first_box_only,
}
LOSSES: dict[str, type[GridLoss]] = {"paper": YoloLoss, "giou": GIoULoss, "distances": DistanceLoss}


class Criterion(nn.Module):
    """A network's raw output, its backbone's features and the batch → the loss's terms."""

    def __init__(self, loss: GridLoss, assignment: str) -> None:
        super().__init__()
        self.loss, self.assign = loss, choose("assignment", assignment, ASSIGNMENTS)

    def forward(self, raw: Tensor, features: Any, batch: Batch) -> Tensor:
        """Each term is summed over the batch."""
        loss = self.loss
        target, weights = self.targets(raw, batch)
        terms = {name: (term * weights).sum() for name, term in loss.cells(raw, target).items()}
        terms |= loss.auxiliary(features, batch)
        if set(terms) != set(loss.names):
            raise InputError(f"loss: it gave {[*terms]}, but `names` is {loss.names}")
        return torch.stack([terms[name] for name in loss.names])

    @torch.no_grad()
    def targets(self, raw: Tensor, batch: Batch) -> tuple[Tensor, Tensor]:
        """The assignment's target and weights, less what the labels can't tell."""
        output = ACTIVATIONS[self.loss.activation].apply(raw.float(), self.loss.num_boxes)
        _, rows, cols, _ = output.shape
        _, _, classes = self.loss.split(output)
        labels = batch.labels.clamp(min=0)
        if batch.classless is not None:
            labels = labels.masked_fill(batch.classless & (labels > 0), classes.shape[-1] + 1)
        target, weights = self.assign(output, batch.boxes, labels, self.loss.num_boxes)

        # An object without a class gets the network's own answer, which leaves nothing to learn.
        present, true_classes = target[..., 4:5], target[..., 5 * self.loss.num_boxes :]
        true_classes += classes * (present - true_classes.sum(-1, keepdim=True))

        known = ~ignored_cells(batch.boxes, batch.labels < 0, (rows, cols))[..., None]
        if batch.known is not None:
            known = known & batch.known
        empty = self.loss.empty_weights(output, known)
        return target, torch.where(present[..., 0] > 0, weights, empty)


def new_loss(recipe: Recipe, given: Any = None) -> GridLoss:
    """A loss of the table, or the user's own: a class, or an object of one."""
    if recipe.loss == "paper":
        return YoloLoss(recipe.num_boxes, recipe.lambda_coord, recipe.lambda_noobj)
    if not user_code.is_user_code(recipe.loss):
        return choose("loss", recipe.loss, LOSSES)(recipe.num_boxes)
    own = given or user_code.load("loss", recipe.loss)
    loss = own(recipe.num_boxes) if isinstance(own, type) and issubclass(own, GridLoss) else own
    if not isinstance(loss, GridLoss):
        raise InputError(
            "loss: must be a subclass of YoloLoss or GridLoss, with `names` and `cells`"
        )
    for method in ("forward", "terms"):
        if getattr(type(loss), method) is not getattr(GridLoss, method):
            raise InputError(
                f"loss: training weighs each cell, so override `cells`, not `{method}`"
            )
    if loss.num_boxes != recipe.num_boxes:
        raise InputError(
            f"loss: is made for {loss.num_boxes} boxes, not num_boxes={recipe.num_boxes}"
        )
    if others := [
        p for p in {*loss.parameters()} - {*loss.adapters.parameters()} if p.requires_grad
    ]:
        say("warning: loss: its own parameters are not trained, but for those in `adapters`")
        nn.ParameterList(others).requires_grad_(False)
    return loss
