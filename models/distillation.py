"""Feature distillation (Romero et al., 2015): the backbone learns a teacher's features too.

A few thousand photos have few boxes, but the teacher has something to say about every cell.
"""

from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn
from torch.nn import functional as F

from models.loss import GridLoss

WEIGHT = 100  # of an image's mean cosine distance, beside its detection loss


class Distillation(GridLoss):
    """Stands in for a loss, and adds a term. `channels` are those of strides 16 and 32."""

    def __init__(self, loss: GridLoss, channels: Sequence[int], teacher_channels: int) -> None:
        super().__init__(loss.num_boxes)
        self.loss, self.names, self.activation = loss, (*loss.names, "teacher"), loss.activation
        self.adapters.extend(nn.Conv2d(each, teacher_channels, 1) for each in channels)

    def cells(self, output: Tensor, target: Tensor) -> dict[str, Tensor]:
        return self.loss.cells(output, target)

    def auxiliary(self, features: Sequence[Tensor], batch: Any) -> dict[str, Tensor]:
        terms = self.loss.auxiliary(features, batch)
        if not hasattr(batch, "teacher"):  # validation
            return terms | {"teacher": features[0].new_zeros(())}
        fine, coarse = (adapt(f.float()) for adapt, f in zip(self.adapters, features, strict=True))
        guess = fine + F.interpolate(coarse, fine.shape[2:], mode="bilinear")
        # Around a photo the teacher's features are 0, which gives no gradient.
        distance = 1 - F.cosine_similarity(guess, batch.teacher, dim=1)  # [n, rows, cols]
        return terms | {"teacher": WEIGHT * distance.mean((1, 2)).sum()}
