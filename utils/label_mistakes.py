"""Where a model disagrees with the labels so firmly that the labels may be wrong."""

from typing import NamedTuple

import numpy as np

from utils.metrics import FALSE, TRUE, Detections, Truth, best_overlap, match

APART = 0.3  # below this IoU with every label, a detection is no loose box around one of them


class Mistake(NamedTuple):
    """A detection that the labels deny."""

    detection: int
    labelled: int | None  # the object that it says is of another class; None if it has no label


def likely_mistakes(detections: Detections, truth: Truth, conf: float) -> list[Mistake]:
    """Surest first. A detection counts if it outscores a quarter of those that are right."""
    outcome, aimed = match(detections, truth)
    scores = detections.scores
    right = scores[(outcome == TRUE) & (scores > conf)]
    sure = scores > (np.quantile(right, 0.25) - 1e-9 if len(right) else conf)
    rows = np.flatnonzero(sure & (outcome == FALSE) & (aimed < 0))
    rows = rows[np.argsort(-scores[rows], kind="stable")]
    nearest, overlap = best_overlap(
        detections.boxes[rows], detections.images[rows], truth.boxes, truth.images
    )

    support = np.zeros(len(truth.labels))  # each object's best score as its own class
    np.maximum.at(support, aimed[aimed >= 0], scores[aimed >= 0])
    mistakes = []
    for row, labelled, iou in zip(rows.tolist(), nearest.tolist(), overlap, strict=True):
        if iou < APART:
            mistakes.append(Mistake(row, None))
        elif iou >= 0.5 and support[labelled] <= conf:
            mistakes.append(Mistake(row, labelled))
            support[labelled] = np.inf  # so that it is listed once
    return mistakes
