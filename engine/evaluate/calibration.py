"""Platt scaling (Platt, 1999): afterwards, a score is the chance that its detection is right.

Training aims a confidence at the IoU, and shares it among neighbouring cells.
"""

import torch
from torch import Tensor
from torch.nn import functional as F

from data.annotations import Annotations
from engine.evaluate.detections import truth_of
from utils.detections import Detections
from utils.metrics import IGNORED, match

FEWEST = 20  # right detections, and wrong ones


def fit(found: Detections, images: Annotations) -> list[float] | None:
    """The a and b that make sigmoid(a · logit(score) + b) likeliest for `found`.

    None if too few detections are right, or too few wrong.
    """
    outcome, _ = match(found, truth_of(images))
    scores, is_right = found.scores[outcome != IGNORED], outcome[outcome != IGNORED]
    if min(is_right.sum(), len(is_right) - is_right.sum()) < FEWEST:
        return None
    logits, targets = torch.tensor(scores).double().logit(1e-7), torch.tensor(is_right).double()
    line = torch.tensor([1.0, 0.0], dtype=torch.float64, requires_grad=True)
    optimizer = torch.optim.LBFGS([line], max_iter=100, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimizer.zero_grad()
        scaled = line[0] * logits + line[1]
        error = F.binary_cross_entropy_with_logits(scaled, targets, reduction="sum")
        # Where right and wrong are cleanly apart, the slope would grow without end.
        error = error + (line[0] - 1).square()
        error.backward()
        return error

    optimizer.step(loss)
    return [round(value, 4) for value in line.tolist()] if line[0] > 0 else None
