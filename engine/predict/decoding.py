"""The one way from a network's scored boxes to the detections in a photo."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from data.classes import labels_in
from data.resize import Resize
from engine.predict.tiles import merge_views
from utils.detections import Detections, area, candidates, nms
from utils.messages import InputError, flag, say, suggestion

WEAKEST = 0.01  # detections from here up to `conf` help in merging, tracking and reviewing
OTHERS = "*"  # in a mapping of thresholds, every class that it does not name
Conf = float | Mapping[Any, float] | None  # by class name or id


class Decoder(NamedTuple):
    """The threshold, NMS and the way back to the photo's pixels."""

    resize: Resize
    conf: float = WEAKEST
    iou: float = 0.5
    every_class: bool = False  # of a box, as AP needs; or only its best
    agnostic: bool = False  # NMS across classes
    wanted: list[int] | None = None  # the labels that are kept; None is all

    def view(
        self, boxes: np.ndarray, scores: np.ndarray, window: np.ndarray, is_mirrored: bool
    ) -> Detections:
        """From `score_boxes` of the part `window` of a photo."""
        found = candidates(boxes, scores, self.conf, self.every_class)
        if self.wanted is not None:
            found = found.take(np.isin(found.labels, self.wanted))
        found = nms(found, self.iou, self.agnostic)
        corner, size = window[:2], window[2:] - window[:2]
        boxes = found.boxes
        if is_mirrored:
            boxes = boxes[:, [2, 1, 0, 3]] * [-1, 1, -1, 1] + [1, 0, 1, 0]
        boxes = self.resize.to_image(boxes, size)
        is_seen = area(boxes) > 0  # not wholly in the padding
        return replace(found, boxes=boxes + np.tile(corner, 2)).take(is_seen)

    def photo(self, views: Sequence[Detections], windows: np.ndarray) -> Detections:
        """From all its views: the whole, its tiles, and their mirror images."""
        return merge_views(views, windows, self.iou, self.agnostic) if len(views) > 1 else views[0]


class Thresholds(NamedTuple):
    """The lowest score that is kept."""

    default: float
    by_label: Mapping[int, float]

    def of(self, labels: np.ndarray) -> np.ndarray:
        return np.array([self.by_label.get(n, self.default) for n in labels.tolist()], np.float32)

    def changed(self, conf: Conf, known: list[str]) -> "Thresholds":
        """A number is for every class. A mapping leaves the classes that it lacks as they are."""
        if conf is None:
            return self
        given = dict(conf) if isinstance(conf, Mapping) else {OTHERS: conf}
        for name, value in given.items():
            if not (isinstance(value, Real) and 0 <= float(value) <= 1):
                word = value if name == OTHERS else f"{name}={value}"
                raise InputError(f"{flag('conf', word)}: must be from 0 to 1")
        base = Thresholds(given.pop(OTHERS), {}) if OTHERS in given else self
        own = dict(zip(labels_of(list(given), known, "conf"), given.values(), strict=True))
        return Thresholds(base.default, {**base.by_label, **own})

    def text(self, known: list[str]) -> str:
        """As `--conf` takes it."""
        own = (f"{known[label - 1]}={value:.3g}" for label, value in self.by_label.items())
        return " ".join([f"{self.default:.3g}", *own])


def labels_of(classes: Any, known: list[str], keyword: str = "classes") -> list[int]:
    """From names or ids. A number that is also a class's name means that class."""
    classes = classes.tolist() if hasattr(classes, "tolist") else classes
    classes = [classes] if isinstance(classes, str | int) else classes
    labels = []
    for entry in classes:
        name = str(entry.item() if hasattr(entry, "item") else entry)
        (label,) = labels_in(known, [name])
        if label and not isinstance(entry, str) and name != str(label):
            say(f"note: {keyword}: {name} is taken as a class's name, whose id is {label}")
        if not label and name.isdecimal():
            if not 1 <= (label := int(name)) <= len(known):
                raise InputError(
                    f"{flag(keyword)}: the weights' ids are 1 to {len(known)}, not {name}"
                )
        elif not label:
            raise InputError(
                f"{flag(keyword)}: the weights know no {name!r}; {suggestion(name, known)}"
            )
        labels.append(label)
    return labels
