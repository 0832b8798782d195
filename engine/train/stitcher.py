"""Stitcher's feedback (Chen et al., 2020): stitch when small objects gave little of the loss."""

import torch
from torch import Tensor

from engine.train.distributed import Distributed
from engine.train.trainer import TrainState
from models.loss import GridLoss
from models.loss_wrapper import LossWrapper
from utils.messages import InputError

SMALL = 32**2  # pixels of the input, as COCO defines small
BOX_TERMS = ("box", "xy", "wh")


class Stitcher(LossWrapper):
    """Notes on the way how much of a loss small objects' boxes gave."""

    by_size: Tensor  # [2] the box loss of this step's small objects, and of all

    def __init__(self, loss: GridLoss, stride: int, threshold: float) -> None:
        super().__init__(loss)
        self.stride, self.threshold = stride, threshold
        self.register_buffer("by_size", torch.zeros(2))
        if not set(loss.names) & set(BOX_TERMS):
            raise InputError(f"stitcher needs a loss with a term named {' or '.join(BOX_TERMS)}")

    def cells(self, output: Tensor, target: Tensor) -> dict[str, Tensor]:
        cells = self.loss.cells(output, target)
        boxes = torch.stack([cells[name] for name in BOX_TERMS if name in cells]).detach().sum(0)
        _, rows, cols, _ = target.shape
        pixels = target[..., 2] * target[..., 3] * (rows * cols * self.stride**2)
        if torch.is_grad_enabled():  # validation has no say
            self.by_size += torch.stack([(boxes * (pixels < SMALL)).sum(), boxes.sum()])
        return cells

    def decide(self, state: TrainState, distributed: Distributed) -> None:
        """After each step. This waits for the device, which is Stitcher's price."""
        small, total = distributed.sum(self.by_size).tolist()
        state.stitch = small < self.threshold * total
        self.by_size.zero_()
