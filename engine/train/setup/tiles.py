"""Validating on tiles as `Detector` predicts on them."""

import numpy as np

from data.loading.tiled import Tiled
from engine.evaluate.detections import TEST_IOU
from engine.predict.decoding import Found
from engine.predict.detector import WEAKEST
from engine.predict.merging import merge_views
from utils.metrics import Detections, join_detections


def merge_tiles(tiled: Tiled, found: Detections) -> Detections:
    """Detections in the tiles → those in the photos that they were cut from."""
    found = found.take(found.scores > WEAKEST)
    boxes = found.boxes + np.tile(tiled.windows[found.images, :2], 2)
    everything, photos = Found(boxes, found.labels, found.scores), []
    starts = np.searchsorted(found.images, np.arange(len(tiled) + 1))
    for photo in range(len(tiled.source)):
        rows = np.flatnonzero(tiled.photos == photo)
        views = [everything.take(np.arange(starts[row], starts[row + 1])) for row in rows]
        merged = merge_views(views, tiled.windows[rows], TEST_IOU) if len(rows) > 1 else views[0]
        photos.append(Detections(np.full(len(merged.labels), photo), *merged))
    return join_detections(photos)
