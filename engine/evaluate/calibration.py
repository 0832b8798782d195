"""Platt scaling (Platt, 1999): afterwards, a score is the chance that its detection is right.

Training aims a confidence at the IoU, and shares it among neighbouring cells.
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from data.annotations import Annotations
from data.grid import score_boxes
from engine.evaluate.detections import truth_of
from engine.predict.decoding import WEAKEST
from utils.detections import Detections
from utils.metrics import IGNORED, match

FEWEST = 20  # right detections, and wrong ones


class Confidences:
    """Watches a network's grids, to tell later what share of a score was the confidence."""

    def __init__(self) -> None:
        self.pairs = [np.zeros((0, 2), np.float32)]  # a box's best score, and its confidence

    def __call__(self, grid: Tensor, num_boxes: int) -> None:
        scores = score_boxes(grid, num_boxes)[1].flatten(0, 1)
        pairs = torch.stack([scores.amax(1), scores.sum(1)], dim=1)
        self.pairs.append(pairs[pairs[:, 0] > WEAKEST].cpu().numpy())


def fit(found: Detections, pairs: np.ndarray, images: Annotations) -> list[float] | None:
    """The a and b that make sigmoid(a · logit(confidence) + b) × class likeliest for `found`.

    `pairs` are those of `Confidences`. None if too few detections are right, or too few wrong.
    """
    outcome, _ = match(found, truth_of(images))
    scores, is_right = found.scores[outcome != IGNORED], outcome[outcome != IGNORED]
    if min(is_right.sum(), len(is_right) - is_right.sum()) < FEWEST:
        return None
    confidence = torch.tensor(np.interp(scores, *pairs[pairs[:, 0].argsort()].T))
    classes, targets = (torch.tensor(scores) / confidence).clamp(max=1), torch.tensor(is_right)
    line = torch.tensor([1.0, 0.0], dtype=torch.float64, requires_grad=True)
    optimizer = torch.optim.LBFGS([line], max_iter=100, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimizer.zero_grad()
        chances = (line[0] * confidence.logit(1e-9) + line[1]).sigmoid() * classes
        error = F.binary_cross_entropy(chances, targets.double(), reduction="sum")
        # Where right and wrong are cleanly apart, the slope would grow without end.
        error = error + (line[0] - 1).square()
        error.backward()
        return error

    optimizer.step(loss)
    return [round(value, 4) for value in line.tolist()] if line[0] > 0 else None
