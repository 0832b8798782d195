"""PASCAL VOC's average precision, as its devkit computes it, for all images at once."""

from typing import NamedTuple

import numpy as np

from utils.detections import Detections

TRUE, FALSE, IGNORED = 1, 0, -1


class Truth(NamedTuple):
    """M labelled objects, in all images."""

    images: np.ndarray  # [M]
    boxes: np.ndarray  # [M, 4]
    labels: np.ndarray  # [M]
    difficult: np.ndarray  # [M] bool
    known: np.ndarray | None = None  # [images, C] bool: the classes labelled in each; None is all

    def can_judge(self, detections: Detections) -> np.ndarray:
        """A mask of the detections whose class was labelled in their image."""
        if self.known is None:
            return np.ones(len(detections.labels), dtype=bool)
        return self.known[detections.images, detections.labels - 1]


class Curve(NamedTuple):
    """One class's detections by falling score."""

    scores: np.ndarray
    hits: np.ndarray  # true positives so far
    objects: int  # to be found

    @property
    def precision(self) -> np.ndarray:
        return self.hits / np.arange(1, len(self.hits) + 1)

    @property
    def recall(self) -> np.ndarray:
        return self.hits / max(1, self.objects)

    def average_precision(self, metric: str) -> float | None:
        """`voc07` samples the precision envelope at 11 recalls; `voc12` is the area under it."""
        if not self.objects:
            return None
        envelope = np.maximum.accumulate(self.precision[::-1])[::-1]
        if metric == "voc12":
            return float(envelope @ np.diff(self.recall, prepend=0))
        # Compared in integers: in floating point, 3/10 is less than 3 × 0.1.
        reached = np.searchsorted(10 * self.hits, np.arange(11) * self.objects)
        return float(np.append(envelope, 0)[reached].mean())


def devkit_iou(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """[N, 4], [N, 4] → [N]. The devkit counts pixels, so a side is max − min + 1."""

    def area(low: np.ndarray, high: np.ndarray) -> np.ndarray:
        width, height = (high - low + 1).clip(min=0).T
        return width * height

    shared = area(np.maximum(a[:, :2], b[:, :2]), np.minimum(a[:, 2:], b[:, 2:]))
    return shared / (area(a[:, :2], a[:, 2:]) + area(b[:, :2], b[:, 2:]) - shared)


def best_overlap(
    boxes: np.ndarray, groups: np.ndarray, objects: np.ndarray, object_groups: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """For each box, the object of its group with the highest IoU (or −1), and that IoU."""
    order = np.argsort(object_groups, kind="stable")
    at, end = (np.searchsorted(object_groups[order], groups, side) for side in ("left", "right"))
    best, overlap = np.full(len(boxes), -1), np.zeros(len(boxes))
    while len(active := np.flatnonzero(at < end)):  # every box's first object, then its second, …
        candidates = order[at[active]]
        iou = devkit_iou(boxes[active], objects[candidates])
        better = iou > overlap[active]
        best[active[better]], overlap[active[better]] = candidates[better], iou[better]
        at += 1
    return best, overlap


def match(detections: Detections, truth: Truth) -> tuple[np.ndarray, np.ndarray]:
    """Each detection's outcome (TRUE, FALSE or IGNORED), and the object it matches, or −1."""
    span = max(detections.labels.max(initial=0), truth.labels.max(initial=0)) + 1
    groups = [side.images * span + side.labels for side in (detections, truth)]
    best, overlap = best_overlap(detections.boxes, groups[0], truth.boxes, groups[1])

    close = np.flatnonzero(overlap >= 0.5)
    close = close[np.argsort(-detections.scores[close], kind="stable")]
    _, first = np.unique(best[close], return_index=True)  # an object is found only once
    outcome = np.where(truth.can_judge(detections), FALSE, IGNORED)
    outcome[close[first]] = TRUE
    outcome[close[truth.difficult[best[close]]]] = IGNORED
    return outcome, np.where(overlap >= 0.5, best, -1)


def curves(detections: Detections, truth: Truth, num_classes: int) -> list[Curve]:
    outcome, _ = match(detections, truth)
    order = np.lexsort((-detections.scores, detections.labels))
    order = order[outcome[order] != IGNORED]
    ends = np.searchsorted(detections.labels[order], np.arange(num_classes + 1), "right")
    objects = np.bincount(truth.labels[~truth.difficult], minlength=num_classes + 1)
    return [
        Curve(detections.scores[own], np.cumsum(outcome[own]), int(objects[label]))
        for label, own in enumerate(np.split(order, ends)[1:-1], 1)
    ]


def mean_ap(ap: list[float | None]) -> float | None:
    """Over the classes that have objects to find."""
    known = [value for value in ap if value is not None]
    return sum(known) / len(known) if known else None
