"""The same jobs as most ports write them: one image and one object at a time.

The tests check against these, which share no code with what they check.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

Box = Sequence[float]


def encode(
    boxes: Sequence[Box], labels: Sequence[int], grid: tuple[int, int], num_boxes: int, classes: int
) -> Tensor:
    rows, cols = grid
    target = torch.zeros(rows, cols, 5 * num_boxes + classes)
    for (x1, y1, x2, y2), label in zip(boxes, labels, strict=True):
        x, y = (x1 + x2) / 2 * cols, (y1 + y2) / 2 * rows
        col, row = min(int(x), cols - 1), min(int(y), rows - 1)
        one_hot = [float(k == label) for k in range(1, classes + 1)]
        target[row, col] = torch.tensor(
            [x - col, y - row, x2 - x1, y2 - y1, 1] * num_boxes + one_hot
        )
    return target


def iou(a: Box, b: Box, extra: float = 0) -> float:
    """`extra` is added to every side; VOC's scoring adds 1."""
    width = max(0, min(a[2], b[2]) - max(a[0], b[0]) + extra)
    height = max(0, min(a[3], b[3]) - max(a[1], b[1]) + extra)
    areas = sum((box[2] - box[0] + extra) * (box[3] - box[1] + extra) for box in (a, b))
    return width * height / (areas - width * height) if width * height else 0


def _corners(x: float, y: float, w: float, h: float) -> list[float]:
    return [x - w / 2, y - h / 2, x + w / 2, y + h / 2]


def loss(output: Tensor, target: Tensor, num_boxes: int) -> Tensor:
    _, rows, cols, _ = output.shape
    total = output.new_zeros(())
    for image, wanted in zip(output, target, strict=True):
        total = total + 0.5 * image[..., 4 : 5 * num_boxes : 5].square().sum()
        for row, col in wanted[..., 4].nonzero().tolist():
            cell, truth = image[row, col], wanted[row, col]
            x, y, w, h = truth[:4].tolist()
            true_box = [x / cols, y / rows, w, h]
            boxes = cell[: 5 * num_boxes].view(num_boxes, 5)
            predictions = [[b[0] / cols, b[1] / rows, b[2] ** 2, b[3] ** 2] for b in boxes.tolist()]
            overlaps = [iou(_corners(*predicted), _corners(*true_box)) for predicted in predictions]
            merits = overlaps if max(overlaps) else [-math.dist(g, true_box) for g in predictions]
            best = merits.index(max(merits))

            box = boxes[best]
            total = total + 5 * (box[:4] - box.new_tensor([x, y, w**0.5, h**0.5])).square().sum()
            total = total + (box[4] - overlaps[best]) ** 2 - 0.5 * box[4] ** 2
            total = total + (cell[5 * num_boxes :] - truth[5 * num_boxes :]).square().sum()
    return total / len(output)


def decode_output(
    output: Tensor, conf: float, threshold: float, num_boxes: int
) -> list[tuple[float, int, Box]]:
    """One image's detections as (score, label, box), best first."""
    rows, cols, _ = output.shape
    candidates = []
    for row, cells in enumerate(output.tolist()):
        for col, cell in enumerate(cells):
            for b in range(num_boxes):
                x, y, w, h, confidence = cell[5 * b : 5 * b + 5]
                box = _corners((col + x) / cols, (row + y) / rows, w * w, h * h)
                box = [min(1, max(0, value)) for value in box]
                for label, probability in enumerate(cell[5 * num_boxes :], 1):
                    if confidence > 0 and confidence * probability > conf and iou(box, box):
                        candidates.append((confidence * probability, label, box))
    kept: list[tuple[float, int, Box]] = []
    for score, label, box in sorted(candidates, key=lambda candidate: -candidate[0]):
        if all(label != k or iou(box, other) <= threshold for _, k, other in kept):
            kept.append((score, label, box))
    return kept


def average_precision(
    detections: list[tuple[float, int, Box]], truth: dict[int, list[tuple[Box, bool]]], metric: str
) -> float | None:
    """For one class: detections as (score, image, box); each image's (box, difficult) pairs."""
    objects = sum(not difficult for own in truth.values() for _, difficult in own)
    if not objects:
        return None
    taken: set[tuple[int, int]] = set()
    points: list[tuple[int, float]] = []  # objects found, precision
    for _, image, box in sorted(detections, key=lambda detection: -detection[0]):
        overlaps = [iou(box, other, extra=1) for other, _ in truth.get(image, [])]
        if max(overlaps, default=0) >= 0.5:
            best = overlaps.index(max(overlaps))
            if truth[image][best][1]:
                continue
            taken.add((image, best))
        points.append((len(taken), len(taken) / (len(points) + 1)))
    levels = [i * objects / 10 for i in range(11)] if metric == "voc07" else range(1, objects + 1)
    return sum(max((p for n, p in points if n >= need), default=0) for need in levels) / len(levels)
