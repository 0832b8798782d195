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
APART = 0.3  # a detection with less IoU than this with every label is of an unlabelled object


def best_f1(detections: Detections, truth: Truth) -> tuple[float, ...]:
    """A threshold that gives the best F1 over all classes; then that F1, precision and recall."""
    table = _by_threshold(detections, truth)
    if not len(table):
        return 0, 0, 0, 0
    floor, score, *figures = table[table[:, 2].argmax()].tolist()
    return _rounded((floor + score) / 2, floor, score), *figures


def steady_threshold(detections: Detections, truth: Truth) -> float | None:
    """The middle of the thresholds whose F1 is within 2% of the best.

    On a handful of photos, the best threshold is just the score of the weakest object found.
    It would lose any weaker object in new photos.
    """
    floors, scores, f1, _, _ = _by_threshold(detections, truth).T
    if not f1.any():
        return None
    good = np.flatnonzero(f1 >= 0.98 * f1.max())
    middle = (scores[good[0]] + floors[good[-1]]) / 2
    nearest = np.clip(middle, floors[good], scores[good])
    row = good[np.abs(nearest - middle).argmin()]
    if not floors[row] < middle < scores[row]:  # F1 dips there, so take the nearest good range
        middle = (floors[row] + scores[row]) / 2
    return _rounded(middle, floors[row], scores[row])


def _rounded(threshold: float, low: float, high: float) -> float:
    """To three digits, or to as many as keep it between the scores `low` and `high`."""
    roundings = (float(f"{threshold:.{digits}g}") for digits in range(3, 10))
    return next((value for value in roundings if low < np.float32(value) < high), float(low))


def _by_threshold(detections: Detections, truth: Truth) -> np.ndarray:
    """A row for each range of thresholds between two scores: its ends, F1, precision and recall."""
    outcome, _ = match(detections, truth)
    counted = np.flatnonzero(outcome != IGNORED)
    order = counted[np.argsort(-detections.scores[counted], kind="stable")]
    curve = Curve(detections.scores[order], outcome[order].cumsum(), (~truth.difficult).sum())
    f1 = 2 * curve.hits / (np.arange(1, len(order) + 1) + curve.objects)
    floors = np.append(curve.scores, 0)[1:]
    table = np.column_stack([floors, curve.scores, f1, curve.precision, curve.recall])
    return table[floors < curve.scores]  # a threshold can't separate equal scores


def detected_as(detections: Detections, truth: Truth) -> np.ndarray:
    """[M] the class that each object was detected as, at IoU 0.5, or 0.

    True positives take their objects first. A false positive may then take a missed object of
    another class.
    """
    detections = detections.take(np.argsort(-detections.scores, kind="stable"))
    outcome, aimed = match(detections, truth)
    labels = np.zeros_like(truth.labels)
    labels[aimed[outcome == TRUE]] = detections.labels[outcome == TRUE]
    missed = np.flatnonzero((labels == 0) & ~truth.difficult)
    false = detections.take(outcome == FALSE)
    best, overlap = best_overlap(
        false.boxes, false.images, truth.boxes[missed], truth.images[missed]
    )
    close = np.flatnonzero(overlap >= 0.5)
    close = close[truth.labels[missed[best[close]]] != false.labels[close]]
    taken, first = np.unique(missed[best[close]], return_index=True)
    labels[taken] = false.labels[close[first]]
    return labels


def confusion(detections: Detections, truth: Truth, num_classes: int) -> np.ndarray:
    """Counts [true label, detected label], where 0 is nothing. The diagonal is the hits."""
    matrix, plain = np.zeros((num_classes + 1, num_classes + 1), dtype=int), ~truth.difficult
    np.add.at(matrix, (truth.labels[plain], detected_as(detections, truth)[plain]), 1)
    counted = detections.labels[match(detections, truth)[0] != IGNORED]
    matrix[0, 1:] = (np.bincount(counted, minlength=len(matrix)) - matrix.sum(axis=0))[1:]
    return matrix


def error_kinds(
    detections: Detections, truth: Truth, names: Sequence[str], best_only: bool = True
) -> np.ndarray:
    """Counts [class, kind]; with `best_only`, of each class's N best detections, for N objects."""
    outcome, _ = match(detections, truth)
    counts = np.zeros((len(names), len(KINDS)), dtype=int)
    for label, name in enumerate(names, 1):
        rows = np.flatnonzero((detections.labels == label) & (outcome != IGNORED))
        objects = ((truth.labels == label) & ~truth.difficult).sum() if best_only else None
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
    """The false positives that outscore a quarter of the true positives, the highest first.

    `pairs` has every class of each box, which shows whether the model also sees the labelled one.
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
