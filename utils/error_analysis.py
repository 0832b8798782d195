"""Why detections are wrong: the best threshold, confusions, Figure 4, and label mistakes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from utils.detections import Detections
from utils.metrics import FALSE, IGNORED, TRUE, Curve, Truth, best_overlap, match

KINDS = ("correct", "localisation", "similar", "other", "background")
# Hoiem, Chodpathumwan and Dai (2012), whose method section 4.2 of the paper follows.
SIMILAR = (
    {"aeroplane", "bicycle", "boat", "bus", "car", "motorbike", "train"},
    {"bird", "cat", "cow", "dog", "horse", "person", "sheep"},
    {"chair", "diningtable", "sofa"},
    {"aeroplane", "bird"},
)
APART = 0.3  # below this IoU with every label, a detection is no loose box around one of them


def best_f1(detections: Detections, truth: Truth) -> tuple[float, ...]:
    """The threshold with the best F1 over all classes; then that F1, precision and recall."""
    table = _by_threshold(detections, truth)
    return tuple(table[table[:, 1].argmax()].tolist()) if len(table) else (0, 0, 0, 0)


def steady_threshold(detections: Detections, truth: Truth) -> float | None:
    """The middle of the thresholds whose F1 is within 2% of the best.

    On a handful of photos the best one is merely the score of the weakest object found, and
    would lose any weaker one.
    """
    scores, f1, _, _ = _by_threshold(detections, truth).T
    if not f1.any():
        return None
    good = np.flatnonzero(f1 >= 0.98 * f1.max())
    floors = np.append(scores[1:], 0)  # each row holds for any threshold down to the next score
    middle = (scores[good[0]] + floors[good[-1]]) / 2
    nearest = np.clip(middle, floors[good], scores[good])
    row = good[np.abs(nearest - middle).argmin()]
    if not floors[row] < middle < scores[row]:  # F1 dips there
        middle = (floors[row] + scores[row]) / 2
    return float(f"{middle:.3g}")


def _by_threshold(detections: Detections, truth: Truth) -> np.ndarray:
    """A row for each score, falling: it, and the F1, precision and recall of keeping it."""
    outcome, _ = match(detections, truth)
    counted = np.flatnonzero(outcome != IGNORED)
    order = counted[np.argsort(-detections.scores[counted], kind="stable")]
    curve = Curve(detections.scores[order], outcome[order].cumsum(), (~truth.difficult).sum())
    f1 = 2 * curve.hits / (np.arange(1, len(order) + 1) + curve.objects)
    possible = np.diff(curve.scores, append=-np.inf) < 0  # a threshold can't part equal scores
    return np.column_stack([curve.scores, f1, curve.precision, curve.recall])[possible]


def confusion(detections: Detections, truth: Truth, num_classes: int) -> np.ndarray:
    """Counts [true label, detected label], matched at IoU 0.5 whatever the class. 0 is nothing."""
    detections = detections.take(np.argsort(-detections.scores, kind="stable"))
    best, overlap = best_overlap(detections.boxes, detections.images, truth.boxes, truth.images)
    close = np.flatnonzero(overlap >= 0.5)
    counted = np.ones(len(best), dtype=bool)
    counted[close] = ~truth.difficult[best[close]]
    found, first = np.unique(best[close], return_index=True)
    true_labels = np.zeros(len(best), dtype=int)
    true_labels[close[first]] = truth.labels[found]
    missed = ~truth.difficult
    missed[found] = False

    matrix = np.zeros((num_classes + 1, num_classes + 1), dtype=int)
    np.add.at(matrix, (true_labels[counted], detections.labels[counted]), 1)
    np.add.at(matrix, (truth.labels[missed], 0), 1)
    return matrix


def error_kinds(detections: Detections, truth: Truth, names: Sequence[str]) -> np.ndarray:
    """Counts [class, kind] among each class's N best detections, for its N objects."""
    outcome, _ = match(detections, truth)
    counts = np.zeros((len(names), len(KINDS)), dtype=int)
    for label, name in enumerate(names, 1):
        rows = np.flatnonzero((detections.labels == label) & (outcome != IGNORED))
        objects = ((truth.labels == label) & ~truth.difficult).sum()
        rows = rows[np.argsort(-detections.scores[rows], kind="stable")[:objects]]
        akin = {other for group in SIMILAR if name.lower() in group for other in group}
        similar = [k for k, other in enumerate(names, 1) if other.lower() in akin]

        tests = [outcome[rows] == TRUE]
        for among in (truth.labels == label, np.isin(truth.labels, similar), truth.labels > 0):
            own = detections.boxes[rows], detections.images[rows]
            tests.append(best_overlap(*own, truth.boxes[among], truth.images[among])[1] > 0.1)
        kinds = np.select(tests, [0, 1, 2, 3], default=4)
        counts[label - 1] = np.bincount(kinds, minlength=len(KINDS))
    return counts


class Mistake(NamedTuple):
    """A confident false positive."""

    detection: int
    labelled: int | None  # the object that it says is of another class; None if it has no label


def likely_mistakes(
    predicted: Detections, pairs: Detections, truth: Truth, conf: float
) -> list[Mistake]:
    """Those of `predicted` that outscore a quarter of its true positives, the surest first.

    `pairs` has every class of each box, which shows whether the model wavers between two.
    """
    outcome, aimed = match(predicted, truth)
    scores = predicted.scores
    right = scores[(outcome == TRUE) & (scores > conf)]
    sure = scores > (np.quantile(right, 0.25) - 1e-9 if len(right) else conf)
    rows = np.flatnonzero(sure & (outcome == FALSE) & (aimed < 0))
    rows = rows[np.argsort(-scores[rows], kind="stable")]
    nearest, overlap = best_overlap(
        predicted.boxes[rows], predicted.images[rows], truth.boxes, truth.images
    )

    _, aimed = match(pairs, truth)
    support = np.zeros(len(truth.labels))  # each object's best score as its own class
    np.maximum.at(support, aimed[aimed >= 0], pairs.scores[aimed >= 0])
    mistakes = []
    for row, labelled, iou in zip(rows.tolist(), nearest.tolist(), overlap, strict=True):
        if iou < APART:
            mistakes.append(Mistake(row, None))
        elif iou >= 0.5 and support[labelled] < scores[row] / 10:
            mistakes.append(Mistake(row, labelled))
            support[labelled] = np.inf  # so that it is listed once
    return mistakes
