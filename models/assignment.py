"""Task-aligned assignment: the cells that answer for an object are those that predict it best."""

import torch
from torch import Tensor
from torch.nn import functional as F

from utils.boxes import cxcywh_to_xyxy, iou

SCORE_POWER, IOU_POWER = 0.5, 6


def task_aligned(
    output: Tensor,
    boxes: Tensor,
    labels: Tensor,
    num_boxes: int,
    top_k: int = 4,
    soft: bool = False,
) -> tuple[Tensor, Tensor]:
    """Task-aligned assignment (Feng et al., 2021).

    Of the cells that it covers, each object takes the `top_k` with the best score^0.5 × IoU^6.
    With `soft` targets, a cell counts by its share of the object's best, in place of 1.
    An object with the label C + 1 is of any class, and its target has none.
    """
    _, rows, cols, depth = output.shape
    boxes, labels = _with_less_padding(boxes, labels)
    place = torch.arange(rows * cols, device=output.device)
    corners = torch.stack([place % cols, place // cols], dim=-1)  # [cells, 2] in cells
    grid = corners[-1] + 1  # cols, rows

    predicted = output.flatten(1, 2)[..., : 5 * num_boxes].unflatten(-1, (num_boxes, 5))
    centres = (predicted[..., :2] + corners[:, None]) / grid
    found = cxcywh_to_xyxy(torch.cat([centres, predicted[..., 2:4] ** 2], dim=-1))
    overlap = iou(found[:, None], boxes[:, :, None, None]).amax(-1)  # [n, N, cells]
    classes = F.pad(output.flatten(1, 2)[..., 5 * num_boxes :], (1, 1), value=1).mT  # by label
    score = classes.take_along_dim(labels[..., None], 1) * predicted[:, None, ..., 4].amax(-1)

    covered = _covered(boxes * grid.repeat(2), corners) & (labels > 0)[..., None]
    alignment = (
        score.clamp(min=1e-9).log() * SCORE_POWER + overlap.clamp(min=1e-9).log() * IOU_POWER
    )
    best = alignment.masked_fill(~covered, -torch.inf).topk(min(top_k, rows * cols)).indices
    wanted = torch.zeros_like(overlap).scatter(-1, best, 1) * covered

    # A cell that several objects want goes to the one that its box fits best.
    claim, owner = (wanted * (1 + overlap)).max(dim=1)  # [n, cells]
    occupied = claim > 0
    present = weights = torch.ones_like(claim)
    if soft:
        own = alignment.gather(1, owner[:, None])[:, 0].masked_fill(~occupied, -1e4)  # [n, cells]
        tops = torch.full_like(wanted[..., 0], -1e4).scatter_reduce(1, owner, own, "amax")  # [n, N]
        present = (own - tops.gather(1, owner)).exp()
    else:
        owned = torch.zeros_like(wanted[..., 0]).scatter_add(1, owner, occupied.float())  # [n, N]
        weights = torch.where(occupied, owned.gather(1, owner).clamp(min=1).rsqrt(), 1)

    box = boxes.take_along_dim(owner[..., None], 1)  # [n, cells, 4]
    offset = (box[..., :2] + box[..., 2:]) / 2 * grid - corners
    box = torch.cat([offset, box[..., 2:] - box[..., :2], present[..., None]], dim=-1)
    ids = torch.arange(1, depth - 5 * num_boxes + 1, device=output.device)
    one_hot = (labels.gather(1, owner)[..., None] == ids) * present[..., None]
    entries = torch.cat([box.repeat(1, 1, num_boxes), one_hot], dim=-1) * occupied[..., None]
    return entries.view_as(output), weights.view(-1, rows, cols)


def first_box_only(
    output: Tensor, boxes: Tensor, labels: Tensor, num_boxes: int
) -> tuple[Tensor, Tensor]:
    """Soft targets for each cell's first box. Its other boxes learn to find nothing.

    Two boxes that compete for an object become a small guess and a large one, and both are loose.
    """
    first = torch.cat([output[..., :5], output[..., 5 * num_boxes :]], dim=-1)
    target, weights = task_aligned(first, boxes, labels, 1, top_k=10, soft=True)
    others = torch.zeros_like(output[..., 5 : 5 * num_boxes])
    return torch.cat([target[..., :5], others, target[..., 5:]], dim=-1), weights


def ignored_cells(boxes: Tensor, is_ignored: Tensor, grid: tuple[int, int]) -> Tensor:
    """[n, rows, cols] bool: the cells under those `boxes` [n, N, 4] where `is_ignored` [n, N]."""

    def spans(low: Tensor, high: Tensor, cells: int) -> Tensor:
        """[n, N, cells]: the box holds the cell's middle, or the cell holds its centre."""
        low, high = low[..., None] * cells, high[..., None] * cells
        cell = torch.arange(cells, device=boxes.device)
        return (low <= cell + 0.5) & (cell + 0.5 <= high) | (((low + high) / 2).floor() == cell)

    x1, y1, x2, y2 = boxes.unbind(-1)
    down, across = spans(y1, y2, grid[0]) & is_ignored[..., None], spans(x1, x2, grid[1])
    return down.mT.float() @ across.float() > 0


def _with_less_padding(boxes: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """A mosaic's batch is mostly padding. A GPU keeps it: to count the objects, it would wait."""
    if labels.device.type != "cpu" or torch.compiler.is_compiling():
        return boxes, labels
    is_object = labels > 0
    most = max(1, int(is_object.sum(1).max()))
    order = is_object.argsort(dim=1, descending=True, stable=True)[:, :most]
    return boxes.take_along_dim(order[..., None], 1), labels.gather(1, order)


def _covered(boxes: Tensor, corners: Tensor) -> Tensor:
    """[n, N, cells]: the box, in cells, holds the cell's middle, or the cell holds its centre."""
    x1, y1, x2, y2 = boxes[..., None].unbind(2)
    x, y = corners.unbind(1)
    holds_middle = (x1 <= x + 0.5) & (x + 0.5 <= x2) & (y1 <= y + 0.5) & (y + 0.5 <= y2)
    return holds_middle | (((x1 + x2) / 2).floor() == x) & (((y1 + y2) / 2).floor() == y)
