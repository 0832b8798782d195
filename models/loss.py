"""The paper's loss: equation 3, with the details that only darknet's source gives."""

from typing import Any

import torch
from torch import Tensor, nn

from utils.boxes import cxcywh_to_xyxy, iou
from utils.messages import InputError


class GridLoss(nn.Module):
    """A loss between an output and a target, both [n, rows, cols, 5·B + C]."""

    names: tuple[str, ...]  # of its terms
    activation = "linear"  # what the network must end in; the loss gets the output before that

    def __init__(self, num_boxes: int = 2) -> None:
        super().__init__()
        self.num_boxes = num_boxes
        self.adapters = nn.ModuleList()  # layers for `auxiliary`, which `train` trains too

    def forward(self, output: Tensor, target: Tensor) -> Tensor:
        """A scalar: the sum over terms and cells, and the mean over the batch."""
        return torch.stack(list(self.terms(output, target).values())).sum()

    def terms(self, output: Tensor, target: Tensor) -> dict[str, Tensor]:
        """The named, weighted parts that add up to the loss."""
        if output.shape[1:3] != target.shape[1:3]:
            grid, other = (tuple(tensor.shape[1:3]) for tensor in (output, target))
            raise InputError(
                f"the network's grid is {grid}, but the targets' is {other}; "
                f"pass grid={grid} to My_Dataset or encode"
            )
        return {name: term.sum() / len(output) for name, term in self.cells(output, target).items()}

    def cells(self, output: Tensor, target: Tensor) -> dict[str, Tensor]:
        """Each term for each cell, [n, rows, cols]."""
        raise NotImplementedError

    def auxiliary(self, features: Any, batch: Any) -> dict[str, Tensor]:
        """Further terms of `train`, as for distillation, each summed over the batch."""
        return {}

    def empty_weights(self, output: Tensor, known: Tensor) -> Tensor:
        """How much each cell counts if it is empty, [n, rows, cols]: in the paper, all in full.

        `output` is activated, and `known` [n, rows, cols, C] marks the classes labelled there.
        """
        return torch.ones_like(output[..., 0])

    def split(self, grid: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Boxes [n, rows, cols, B, 4], confidences [..., B] and classes [..., C]."""
        boxes = grid[..., : 5 * self.num_boxes].float().unflatten(-1, (self.num_boxes, 5))
        return boxes[..., :4], boxes[..., 4], grid[..., 5 * self.num_boxes :].float()


class YoloLoss(GridLoss):
    """Equation 3, with a term for each of its five lines."""

    names = ("xy", "wh", "object", "no_object", "class")

    def __init__(
        self, num_boxes: int = 2, lambda_coord: float = 5, lambda_noobj: float = 0.5
    ) -> None:
        super().__init__(num_boxes)
        self.lambda_coord = lambda_coord
        self.lambda_noobj = lambda_noobj

    def cells(self, output: Tensor, target: Tensor) -> dict[str, Tensor]:
        box, confidence, classes = self.split(output)  # box: x, y, √w, √h
        true_box, occupied, true_classes = self.split(target)  # true_box: x, y, w, h

        with torch.no_grad():  # the IoU is a target, not something to be trained through
            predicted = in_image_units(box[..., :2], box[..., 2:] ** 2)
            truth = in_image_units(true_box[..., :2], true_box[..., 2:])
            overlap = iou(cxcywh_to_xyxy(predicted), cxcywh_to_xyxy(truth))  # [n, rows, cols, B]
            # The box with the highest IoU answers for the object; if none touches it, the nearest.
            distance = (predicted - truth).square().sum(-1)
            fit = torch.where(overlap.amax(-1, keepdim=True) > 0, overlap, -distance)
            responsible = occupied * first_maximum(fit)  # the paper's 1ᵒᵇʲ for cell i, box j

        xy_error = (box[..., :2] - true_box[..., :2]).square().sum(-1)
        wh_error = (box[..., 2:] - true_box[..., 2:].sqrt()).square().sum(-1)
        return {
            "xy": self.lambda_coord * (responsible * xy_error).sum(-1),
            "wh": self.lambda_coord * (responsible * wh_error).sum(-1),
            "object": (responsible * (confidence - overlap).square()).sum(-1),
            "no_object": self.lambda_noobj * ((1 - responsible) * confidence.square()).sum(-1),
            "class": occupied[..., 0] * (classes - true_classes).square().sum(-1),
        }


def in_image_units(offset: Tensor, size: Tensor) -> Tensor:
    """x/S, y/S, w, h. The cell's own corner is left out: it cancels between a cell's boxes."""
    _, rows, cols, _, _ = offset.shape
    return torch.cat([offset[..., :1] / cols, offset[..., 1:] / rows, size], dim=-1)


def first_maximum(values: Tensor) -> Tensor:
    """1 at the largest value of the last dimension, the first on a tie; 0 elsewhere."""
    return torch.zeros_like(values).scatter(-1, values.argmax(-1, keepdim=True), 1)
