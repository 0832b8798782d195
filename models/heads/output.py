"""What a network ends in: from its raw output to a cell's x, y, √w, √h, confidence and classes."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn


class Output(nn.Conv2d):
    """The last layer stays in float32: bfloat16 would round a box's side to 2 pixels."""

    def forward(self, features: Tensor) -> Tensor:
        with torch.autocast(features.device.type, enabled=False):
            raw = super().forward(features.float())
        if raw.is_mps and raw.requires_grad:  # where batch norm can't take a permuted gradient
            raw.register_hook(Tensor.contiguous)
        return raw.permute(0, 2, 3, 1)


class Activation(NamedTuple):
    """A function of the raw output and B, and the raw box that an untrained network starts from."""

    apply: Callable[[Tensor, int], Tensor]
    start: tuple[float | None, ...]  # five biases; None leaves one random
    gain: float = 1  # multiplies the last layer's random weights


def linear(raw: Tensor, num_boxes: int) -> Tensor:
    """The paper's: the outputs are the values."""
    return raw


def sigmoid(raw: Tensor, num_boxes: int) -> Tensor:
    """Sigmoids for the boxes, and a softmax for the classes."""
    boxes = raw[..., : 5 * num_boxes].unflatten(-1, (num_boxes, 5)).sigmoid()
    # Stretched to −0.5..1.5, so that a centre on a cell's border needs no infinite logit.
    boxes = torch.cat([2 * boxes[..., :2] - 0.5, boxes[..., 2:]], dim=-1)
    return torch.cat([boxes.flatten(-2), raw[..., 5 * num_boxes :].softmax(-1)], dim=-1)


def distances(raw: Tensor, num_boxes: int) -> Tensor:
    """A box is four distances, in cells, from its cell's middle: left, top, right and bottom.

    Any cell can then describe any box, so x and y may leave 0..1.
    """
    _, rows, cols, _ = raw.shape
    boxes = raw[..., : 5 * num_boxes].unflatten(-1, (num_boxes, 5))
    left, top, right, bottom, confidence = boxes.unbind(-1)
    x, y = 0.5 + (right - left) / 2, 0.5 + (bottom - top) / 2
    w, h = _within_the_image((left + right) / cols), _within_the_image((top + bottom) / rows)
    boxes = torch.stack([x, y, w.sqrt(), h.sqrt(), confidence.sigmoid()], dim=-1)
    return torch.cat([boxes.flatten(-2), raw[..., 5 * num_boxes :].softmax(-1)], dim=-1)


def _within_the_image(side: Tensor) -> Tensor:
    """Clamped, but with the gradient kept, so that a side that is out of range can come back."""
    return side.detach().clamp(1e-4, 1.0) + (side - side.detach())


def calibrated(grid: Tensor, num_boxes: int, slope: float, offset: float) -> Tensor:
    """Platt scaling: the logit of a box's best score becomes slope × itself + offset.

    That is done through the confidence alone, as a cell's boxes share its classes.
    """
    boxes, classes = grid[..., : 5 * num_boxes], grid[..., 5 * num_boxes :]
    boxes, best = boxes.unflatten(-1, (num_boxes, 5)), classes.amax(-1, keepdim=True)[..., None]
    score = (boxes[..., 4:] * best).clamp(1e-7, 1 - 1e-7)
    chance = (slope * (score / (1 - score)).log() + offset).sigmoid()
    # Or the weakest would fall under the 0.001 down to which AP counts. This stays under 0.01.
    chance = chance.maximum(score / (1 + 100 * score))
    boxes = torch.cat([boxes[..., :4], (chance / best).clamp(max=1)], dim=-1)
    return torch.cat([boxes.flatten(-2), classes], dim=-1)


# Most cells are empty: a network that starts out saying so skips a violent first step.
ACTIVATIONS = {
    "linear": Activation(linear, (0.5, 0.5, 0.5, 0.5, None), gain=0.1),
    "sigmoid": Activation(sigmoid, (None, None, None, None, -3.5)),
    "distances": Activation(distances, (1, 1, 1, 1, -3.5), gain=0.1),
}
