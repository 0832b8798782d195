"""COCO's AP, by its own tools."""

import contextlib
import io

import numpy as np

from data.annotations import Annotations
from data.formats.coco import to_coco
from engine.evaluate.detections import voc_ap
from utils.messages import import_extra
from utils.metrics import Detections


def coco_ap(detections: Detections, images: Annotations) -> list[float | None]:
    """AP averaged over IoU 0.5 to 0.95, by pycocotools. Difficult objects count as crowds."""
    coco = import_extra("pycocotools.coco", "--metric coco")
    cocoeval = import_extra("pycocotools.cocoeval", "--metric coco")
    if not len(detections.labels):
        return voc_ap(detections, images, "voc12")  # all 0, which pycocotools can't work out
    low, high = detections.boxes[:, :2], detections.boxes[:, 2:]
    table = [detections.images + 1, low, high - low, detections.scores, detections.labels]
    with contextlib.redirect_stdout(io.StringIO()):
        truth = coco.COCO()
        truth.dataset = to_coco(images, images.ids.tolist())
        truth.createIndex()
        scorer = cocoeval.COCOeval(truth, truth.loadRes(np.column_stack(table)), "bbox")
        scorer.params.areaRng, scorer.params.maxDets = scorer.params.areaRng[:1], [100]
        scorer.evaluate()
        scorer.accumulate()
    precision = scorer.eval["precision"][..., 0, 0]  # [IoU, recall, class]; −1 without objects
    return [float(value) if value >= 0 else None for value in precision.mean(axis=(0, 1))]
