"""The running average of the weights, which is what gets scored and saved."""

import copy
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from models.yolo import YOLOv1


class ModelEMA:
    """An exponential moving average of a model's weights. At decay 0 it is that model itself."""

    def __init__(self, model: YOLOv1, decay: float) -> None:
        frozen = {id(p): p for p in model.parameters() if not p.requires_grad}  # need no copy
        self.model = copy.deepcopy(model, frozen) if decay else model
        self.decay = decay
        self._averages, self._sources = _changing(self.model), _changing(model)

    def copy_with(self, state: dict[str, Tensor]) -> YOLOv1:
        """The same network on the same device, with other weights."""
        model = copy.deepcopy(self.model)
        model.load_state_dict(state)
        return model

    @torch.no_grad()
    def update(self, step: int) -> None:
        if self.decay:
            # The average spans about a ninth of the steps so far, so it suits a run of any length.
            decay = min(self.decay, (1 + step) / (10 + step))
            torch._foreach_lerp_(self._averages, self._sources, 1 - decay)


@contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    modes = {module: module.training for module in model.modules()}
    model.eval()
    try:
        yield
    finally:
        for module, was_training in modes.items():
            module.training = was_training


@torch.no_grad()
def measure_batch_norm(
    network: nn.Module, batches: Iterable[Tensor], autocast: torch.autocast
) -> None:
    """Give each batch norm that trains the statistics of these images, under the present weights.

    Its running ones start from 0 and 1 and trail the weights, so a short run would find nothing.
    """
    norms = [m for m in network.modules() if isinstance(m, nn.BatchNorm2d) and m.training]
    momenta = [norm.momentum for norm in norms]
    try:
        with evaluating(network):
            for seen, images in enumerate(batches if norms else [], 1):
                for norm in norms:
                    norm.training, norm.momentum = True, 1 / seen
                with autocast:
                    network(images)
    finally:
        for norm, momentum in zip(norms, momenta, strict=True):
            norm.momentum = momentum


def _changing(model: nn.Module) -> list[Tensor]:
    trained = [p for p in model.parameters() if p.requires_grad]
    return [*trained, *(buffer for buffer in model.buffers() if buffer.is_floating_point())]
