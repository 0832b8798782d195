"""The base of what adds to any loss, such as distillation."""

from typing import Any

from torch import Tensor, nn

from models.loss import GridLoss


class LossWrapper(GridLoss):
    """Stands in for a `loss`, to add to it. Its `adapters` are its own, and then that loss's."""

    def __init__(self, loss: GridLoss, *adapters: nn.Module) -> None:
        super().__init__(loss.num_boxes)
        self.loss, self.names, self.activation = loss, loss.names, loss.activation
        self.adapters.extend([*adapters, *loss.adapters])

    def cells(self, output: Tensor, target: Tensor) -> dict[str, Tensor]:
        return self.loss.cells(output, target)

    def empty_weights(self, output: Tensor, known: Tensor) -> Tensor:
        return self.loss.empty_weights(output, known)

    def auxiliary(self, features: Any, batch: Any) -> dict[str, Tensor]:
        return self.loss.auxiliary(features, batch)
