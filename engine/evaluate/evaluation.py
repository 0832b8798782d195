"""`Evaluation`: the scores of some detections, as numbers, as a table and as JSON."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from data.resize import Resize
from engine.evaluate.detections import COCO_CAP, coco_ap, coco_cap, truth_of, voc_ap
from engine.evaluate.provenance import Selection
from utils.detections import Detections
from utils.files import shown
from utils.messages import aligned, count
from utils.metrics import curves, mean_ap

ByClass = dict[str, float | None]


@dataclass
class Evaluation:
    """What `evaluate` returns. `ap`, `precision` and `recall` go by class name."""

    metric: str
    scored: Selection
    origin: Path  # the weights, or the result files
    detections: Detections  # every pair of box and class, for AP
    predicted: Detections  # each box with its best class, as `predict.py` gives it
    conf: float  # the threshold at which precision and recall are given
    resize: Resize
    tile: int | None = None
    assignment: str | None = None  # which cells were taught an object, if that is known
    seen_in_training: int | None = None  # of the scored images; None if nothing records it
    neighbours: int | None = None  # scored images near a training image; None if no train split
    warnings: list[str] = field(default_factory=list)  # reasons to distrust the scores

    def __repr__(self) -> str:
        return f"Evaluation(metric={self.metric!r}, map={self.map})"

    @cached_property
    def ap(self) -> ByClass:
        """None for a class with no object to find."""
        if self.metric == "coco":
            return self._named(coco_ap(self.detections, self.scored.images))
        return self._named(voc_ap(self.detections, self.scored.images, self.metric))

    @property
    def map(self) -> float | None:
        return mean_ap(list(self.ap.values()))

    @property
    def precision(self) -> ByClass:
        """At `conf` and IoU 0.5. None for a class with no detection."""
        return self._named([hits / kept if kept else None for hits, kept, _ in self._counts])

    @property
    def recall(self) -> ByClass:
        return self._named([hits / total if total else None for hits, _, total in self._counts])

    @cached_property
    def sure(self) -> Detections:
        """What `predict.py` gives at `conf`."""
        return self.predicted.take(self.predicted.scores > self.conf)

    @property
    def false_alarms(self) -> dict[str, int]:
        """The number of detections over `conf` in each background photo, by its path."""
        images = self.scored.images
        counts = np.bincount(self.sure.images, minlength=len(images))
        rows = np.flatnonzero(images.background)
        return {shown(images.image_files[row]): int(counts[row]) for row in rows}

    def notes(self) -> list[str]:
        """What a reader of the mAP should know with it."""
        images, notes = self.scored.images, []
        if alarms := list(self.false_alarms.values()):
            notes.append(
                f"{count(sum(alarms), 'false alarm')} in {count(len(alarms), 'background photo')} "
                f"at conf {self.conf:.9g}: {np.mean(alarms):.2f} for each photo, with at least "
                f"one in {np.count_nonzero(alarms):,} of them"
            )
        if self.neighbours:
            labelled = count((~images.background).sum(), "image")
            notes.append(
                f"{self.neighbours:,} of the {labelled} are near frames, "
                "mirror images or copies of training images, so new photos will score lower"
            )
        if partial := (~images.known.all(axis=1)).sum():
            notes.append(
                f"in {count(partial, 'image')} some classes were not labelled, so detections of "
                "those classes are not scored there"
            )
        if self.metric == "coco" and (cap := coco_cap(images)) > COCO_CAP:
            notes.append(
                f"an image has {cap // 2:,} objects of one class, so COCO's cap of {COCO_CAP} "
                f"detections is raised to {cap:,}"
            )
        return notes

    def to_dict(self) -> dict[str, Any]:
        return {
            "metric": self.metric,
            "map": self.map,
            "ap": self.ap,
            "conf": self.conf,
            "precision": self.precision,
            "recall": self.recall,
            "images": len(self.scored.images),
            "seen_in_training": self.seen_in_training,
            "neighbours": self.neighbours,
            "false_alarms": self.false_alarms,
        }

    def rows(self) -> list[list[str]]:
        """For each class that has objects to find: its name, AP, precision and recall."""
        columns = self.ap, self.precision, self.recall
        names = [name for name, ap in self.ap.items() if ap is not None]
        return [[name, *(_figure(column[name]) for column in columns)] for name in names]

    def table(self) -> str:
        header = ["", "AP", "precision", "recall", f"(at conf {self.conf:.9g})"]
        rows = [[*row, ""] for row in self.rows()]
        lines = [aligned([header, *rows, [f"mAP ({self.metric})", _figure(self.map), "", "", ""]])]
        if unscored := len(self.ap) - len(rows):
            lines.append(f"not scored: {count(unscored, 'class')} with no objects to find")
        return "\n".join(lines + self.notes())

    @cached_property
    def _counts(self) -> list[tuple[int, int, int]]:
        """For each class: its true positives, all its detections, and its objects."""
        images = self.scored.images
        return [
            (int(np.max(curve.hits, initial=0)), len(curve.hits), curve.objects)
            for curve in curves(self.sure, truth_of(images), len(images.classes))
        ]

    def _named(self, values: list[float | None]) -> ByClass:
        return dict(zip(self.scored.images.classes, values, strict=True))


def _figure(value: float | None) -> str:
    return "-" if value is None else f"{value:.4f}"
