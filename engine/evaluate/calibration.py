"""Platt scaling (Platt, 1999): afterwards, a score is the chance that its detection is right.

A raw score is not that chance, because training teaches a confidence to predict the box's IoU.
"""

import torch
from torch import Tensor
from torch.nn import functional as F

from data.annotations import Annotations
from engine.evaluate.detections import truth_of
from utils.detections import Detections
from utils.metrics import IGNORED, match

FEWEST = 20  # a fit needs this many true positives, and this many false positives


def fit(found: Detections, images: Annotations) -> list[float] | None:
    """The slope and intercept of sigmoid(slope · logit(score) + intercept), by maximum likelihood.

    None if too few detections are right, or too few wrong.
    """
    outcome, _ = match(found, truth_of(images))
    scores, is_right = found.scores[outcome != IGNORED], outcome[outcome != IGNORED]
    if min(is_right.sum(), len(is_right) - is_right.sum()) < FEWEST:
        return None
    logits, targets = torch.tensor(scores).double().logit(1e-7), torch.tensor(is_right).double()
    parameters = torch.tensor([1.0, 0.0], dtype=torch.float64, requires_grad=True)
    optimizer = torch.optim.LBFGS([parameters], max_iter=100, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimizer.zero_grad()
        slope, intercept = parameters
        scaled = slope * logits + intercept
        error = F.binary_cross_entropy_with_logits(scaled, targets, reduction="sum")
        # Regularised: if the scores separate true from false perfectly, the slope would diverge.
        error = error + (slope - 1).square()
        error.backward()
        return error

    optimizer.step(loss)
    return [round(value, 4) for value in parameters.tolist()] if parameters[0] > 0 else None
