"""The grid: boxes to targets and back (section 2 of the paper).

A grid is `[rows, cols, 5·B + C]`, by default 7×7×30. Each cell holds

    x, y, w, h, confidence    once for each of its B boxes
    C class probabilities     shared by those boxes

where x, y are the box centre's offset inside the cell and w, h are fractions of the image.
A network's output has the same layout, with √w and √h in place of w and h.
"""

import torch
from numpy.typing import ArrayLike
from torch import Tensor

from utils.boxes import area, cxcywh_to_xyxy
from utils.detections import Detections, candidates, nms


def locate(boxes: Tensor, grid: tuple[int, int]) -> tuple[Tensor, Tensor]:
    """The cell that holds each box's centre, as `row · cols + col`, and the offset inside it."""
    rows, cols = grid
    x = (boxes[..., 0] + boxes[..., 2]) / 2 * cols
    y = (boxes[..., 1] + boxes[..., 3]) / 2 * rows
    col = x.floor().clamp(0, cols - 1)  # a centre at exactly 1 belongs to the last cell
    row = y.floor().clamp(0, rows - 1)
    return (row * cols + col).long(), torch.stack([x - col, y - row], dim=-1)


def encode(
    boxes: Tensor | ArrayLike,
    labels: Tensor | ArrayLike,
    grid: tuple[int, int] = (7, 7),
    num_boxes: int = 2,
    num_classes: int = 20,
) -> Tensor:
    """Build the target for boxes in 0..1. Where objects share a cell, the last one takes it.

    boxes [N, 4], labels [N] → [rows, cols, 5·B + C]; or a batch, padded with label 0:
    boxes [n, N, 4], labels [n, N] → [n, rows, cols, 5·B + C].
    """
    boxes = torch.as_tensor(boxes, dtype=torch.float32)
    labels = torch.as_tensor(labels, dtype=torch.int64, device=boxes.device)
    if labels.ndim == 1:
        return encode(boxes.reshape(1, -1, 4), labels[None], grid, num_boxes, num_classes)[0]
    n, count = labels.shape
    cells, offsets = locate(boxes, grid)

    # What each object would write into its cell. Row 0 is what an empty cell holds.
    size = boxes[..., 2:] - boxes[..., :2]
    box = torch.cat([offsets, size, torch.ones_like(size[..., :1])], dim=-1)  # [n, N, 5]
    one_hot = boxes.new_zeros(n, count, 1 + num_classes).scatter_(2, labels[..., None], 1)[..., 1:]
    entries = torch.cat([box.repeat(1, 1, num_boxes), one_hot], dim=-1)  # [n, N, 5·B + C]
    entries = torch.nn.functional.pad(entries, (0, 0, 1, 0))  # [n, 1 + N, 5·B + C]

    # A maximum picks each cell's object: writing twice to one place is a race on CUDA.
    # It is taken of floats, since Apple's GPUs have none for 64-bit integers.
    numbers = torch.arange(1.0, count + 1, device=boxes.device) * (labels > 0)
    winners = numbers.new_zeros(n, grid[0] * grid[1]).scatter_reduce_(1, cells, numbers, "amax")
    rows = winners.long() + (1 + count) * torch.arange(n, device=boxes.device)[:, None]
    return entries.flatten(0, 1).index_select(0, rows.flatten()).unflatten(0, (n, *grid))


def decode(grid: Tensor, num_boxes: int = 2) -> Detections:
    """The inverse of `encode`: one object for each occupied cell, in reading order.

    A batch [n, rows, cols, 5·B + C] gives boxes [n, N, 4], labels and scores [n, N], padded with 0.
    """
    if grid.ndim == 3:
        return decode(grid[None], num_boxes).map(lambda column: column[0])
    boxes, confidence, classes = _unpack(grid, num_boxes, squared=False)
    confidence, best = confidence.max(dim=2)  # [n, cells]
    probability, labels = classes.max(dim=2)
    boxes = boxes.take_along_dim(best[..., None, None], dim=2)[:, :, 0]

    occupied = confidence > 0
    order = occupied.argsort(dim=1, descending=True, stable=True)[:, : occupied.sum(1).max()]
    return Detections(
        (boxes * occupied[..., None]).take_along_dim(order[..., None], dim=1),
        ((labels + 1) * occupied).gather(1, order),
        (confidence * probability * occupied).gather(1, order),
    )


def decode_output(
    output: Tensor, conf: float = 0.25, iou: float = 0.5, num_boxes: int = 2
) -> list[Detections]:
    """A network's output [n, rows, cols, 5·B + C] → each image's detections, best first.

    Every box is scored for every class, cut at `conf`, then thinned by
    non-maximum suppression within each class at `iou`.
    """
    boxes, scores = score_boxes(output.detach().float(), num_boxes)
    found = (
        nms(candidates(*image, conf, every_class=True), iou)
        for image in zip(boxes.cpu().numpy(), scores.cpu().numpy(), strict=True)
    )
    return [one.map(lambda column: torch.from_numpy(column).to(output.device)) for one in found]


def score_boxes(output: Tensor, num_boxes: int = 2) -> tuple[Tensor, Tensor]:
    """All boxes in 0..1, [n, 98, 4], and each one's score for each class, [n, 98, C]."""
    boxes, confidence, classes = _unpack(output, num_boxes, squared=True)
    boxes = boxes.clamp(0, 1)
    # A linear output can be negative, and two negatives must not make a detection.
    confidence = confidence.clamp(min=0) * (area(boxes) > 0)
    scores = confidence[..., None] * classes.clamp(min=0)[:, :, None]  # equation 1
    return boxes.flatten(1, 2), scores.flatten(1, 2)


def _unpack(grid: Tensor, num_boxes: int, squared: bool) -> tuple[Tensor, Tensor, Tensor]:
    """Boxes in 0..1 [n, cells, B, 4], confidences [n, cells, B] and classes [n, cells, C]."""
    _, rows, cols, _ = grid.shape
    x, y, w, h, confidence = grid[..., : 5 * num_boxes].unflatten(-1, (num_boxes, 5)).unbind(-1)
    x = (x + torch.arange(cols, device=grid.device)[:, None]) / cols
    y = (y + torch.arange(rows, device=grid.device)[:, None, None]) / rows
    if squared:
        w, h = w**2, h**2
    boxes = cxcywh_to_xyxy(torch.stack([x, y, w, h], dim=-1))
    return boxes.flatten(1, 2), confidence.flatten(1, 2), grid[..., 5 * num_boxes :].flatten(1, 2)
