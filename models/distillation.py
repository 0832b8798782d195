"""Feature distillation (Romero et al., 2015): the backbone learns a teacher's features too.

A few thousand photos have few boxes, but the teacher has something to say about every cell.
"""

from collections.abc import Mapping
from typing import Any

from torch import Tensor, nn
from torch.nn import functional as F

from models.loss import GridLoss
from models.loss_wrapper import LossWrapper

WEIGHT = 100  # of an image's mean cosine distance, beside its detection loss


class Distillation(LossWrapper):
    """Adds a term. `channels` are the backbone's, by stride."""

    def __init__(self, loss: GridLoss, channels: Mapping[int, int], teacher_channels: int) -> None:
        super().__init__(loss, *(nn.Conv2d(channels[s], teacher_channels, 1) for s in (16, 32)))
        self.names = (*loss.names, "teacher")

    def auxiliary(self, features: Mapping[int, Tensor], batch: Any) -> dict[str, Tensor]:
        terms = super().auxiliary(features, batch)
        if batch.teacher is None:  # validation
            return terms | {"teacher": features[16].new_zeros(())}
        fine, coarse = (self.adapters[i](features[s].float()) for i, s in enumerate((16, 32)))
        student = fine + F.interpolate(coarse, fine.shape[2:], mode="bilinear")
        # Around a photo the teacher's features are 0, which gives no gradient.
        distance = 1 - F.cosine_similarity(student, batch.teacher, dim=1)  # [n, rows, cols]
        return terms | {"teacher": WEIGHT * distance.mean((1, 2)).sum()}
