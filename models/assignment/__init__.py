"""Which cells answer for which object. Any loss works with any of these."""

from collections.abc import Callable
from functools import partial

from torch import Tensor

from models.assignment.aligned import task_aligned

# (activated output, encode's target, boxes [n, N, 4], labels [n, N], B)
#   → the target to learn, and a weight [n, rows, cols] for each cell's loss
Assignment = Callable[[Tensor, Tensor, Tensor, Tensor, int], tuple[Tensor, Tensor]]


def centre(
    output: Tensor, target: Tensor, boxes: Tensor, labels: Tensor, num_boxes: int
) -> tuple[Tensor, Tensor]:
    """The paper's: the cell that holds the object's centre, which `encode` has already found."""
    return target, target.new_ones(target.shape[:3])


ASSIGNMENTS: dict[str, Assignment] = {"centre": centre, "aligned": task_aligned, "aligned10": partial(task_aligned, cells=10)}
