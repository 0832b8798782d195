"""The one way from a network's scored boxes to the detections in a photo."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from data.resize import Resize
from engine.predict.tiles import merge_views
from utils.detections import Detections, area, candidates, nms

WEAKEST = 0.01  # detections from here up to `conf` help in merging, tracking and reviewing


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
        return found._replace(boxes=boxes + np.tile(corner, 2)).take(is_seen)

    def photo(self, views: Sequence[Detections], windows: np.ndarray) -> Detections:
        """From all its views: the whole, its tiles, and their mirror images."""
        return merge_views(views, windows, self.iou, self.agnostic) if len(views) > 1 else views[0]
