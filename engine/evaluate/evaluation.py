"""The scores of some detections, as numbers, as a table and as JSON."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from data.resize import Resize
from engine.evaluate.coco_metric import coco_ap
from engine.evaluate.detections import truth_of, voc_ap
from engine.evaluate.selection import Selection
from utils.messages import count
from utils.metrics import Detections, curves, mean_ap

ByClass = dict[str, float | None]


class Findings(NamedTuple):
    """Detections, and what is known of the model that made them."""

    detections: Detections
    origin: str  # the weights, or the result files
    fit: Resize
    conf: float  # the threshold at which precision and recall are given
    seen_in_training: int | None = None  # of the scored images; None if nothing records it
    tile: int | None = None


@dataclass
class Evaluation:
    """What `evaluate` returns. `ap`, `precision` and `recall` go by class name."""

    metric: str
    scored: Selection
    found: Findings
    warnings: list[str]  # reasons to distrust the scores

    def __repr__(self) -> str:
        return f"Evaluation(metric={self.metric!r}, map={self.map})"

    @cached_property
    def ap(self) -> ByClass:
        """None for a class with no object to find."""
        detections, images = self.found.detections, self.scored.images
        if self.metric == "coco":
            return self._named(coco_ap(detections, images))
        return self._named(voc_ap(detections, images, self.metric))

    @property
    def map(self) -> float | None:
        return mean_ap(list(self.ap.values()))

    @property
    def precision(self) -> ByClass:
        """At `found.conf` and IoU 0.5. None for a class with no detection."""
        return self._named([hits / kept if kept else None for hits, kept, _ in self._counts])

    @property
    def recall(self) -> ByClass:
        return self._named([hits / total if total else None for hits, _, total in self._counts])

    @property
    def seen_in_training(self) -> int | None:
        return self.found.seen_in_training

    def to_dict(self) -> dict[str, Any]:
        return {
            "metric": self.metric,
            "map": self.map,
            "ap": self.ap,
            "conf": self.found.conf,
            "precision": self.precision,
            "recall": self.recall,
            "images": len(self.scored.images),
            "seen_in_training": self.seen_in_training,
        }

    def rows(self) -> list[list[str]]:
        """For each class that has objects to find: its name, AP, precision and recall."""
        columns = self.ap, self.precision, self.recall
        names = [name for name, ap in self.ap.items() if ap is not None]
        return [[name, *(_figure(column[name]) for column in columns)] for name in names]

    def table(self) -> str:
        rows, mean = self.rows(), f"mAP ({self.metric})"
        width = max(map(len, [mean, *(row[0] for row in rows)]))
        lines = [f"{'':{width}}      AP  precision  recall  (at conf {self.found.conf:g})"]
        lines += [f"{name:{width}}  {ap:>6}  {p:>9}  {r:>6}" for name, ap, p, r in rows]
        lines.append(f"{mean:{width}}  {_figure(self.map):>6}")
        if unscored := len(self.ap) - len(rows):
            lines.append(f"not scored: {count(unscored, 'class')} with no objects to find")
        return "\n".join(lines)

    @cached_property
    def _counts(self) -> list[tuple[int, int, int]]:
        """For each class: its true detections, all that count, and its objects."""
        detections, images = self.found.detections, self.scored.images
        sure = detections.take(detections.scores > self.found.conf)
        return [
            (int(np.max(curve.hits, initial=0)), len(curve.hits), curve.objects)
            for curve in curves(sure, truth_of(images), len(images.classes))
        ]

    def _named(self, values: list[float | None]) -> ByClass:
        return dict(zip(self.scored.images.classes, values, strict=True))


def _figure(value: float | None) -> str:
    return "-" if value is None else f"{value:.4f}"
