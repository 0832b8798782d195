"""Detecting over a whole dataset, and scoring against its label files."""

import contextlib
import io
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from data.annotations import Annotations
from data.formats.coco import to_coco
from data.grid import decode_output
from data.loading.image_cache import ImageCache
from data.loading.workers import Request
from engine.train.distributed import Distributed
from utils.error_analysis import steady_threshold
from utils.messages import import_extra, progress
from utils.metrics import Detections, Truth, curves, join_detections

TEST_CONF, TEST_IOU = 0.001, 0.5


def as_input(images: Tensor) -> Tensor:
    """uint8 [n, H, W, 3] → [n, 3, H, W] in 0..1. Cached features keep their values."""
    images = images.permute(0, 3, 1, 2)
    return images / 255 if images.dtype == torch.uint8 else images.float()


@torch.no_grad()
def detect_all(
    network: Callable[[Tensor], Tensor],
    cache: ImageCache,
    batch_size: int,
    observe: Callable[[np.ndarray], None] | None = None,
) -> Detections:
    """Every detection in the cache's images. An image that can't be read has none.

    `observe` is told each batch's rows, right after `network` has run on them.
    """
    dataset, found = cache.dataset, []
    fit, sizes = dataset.fit, dataset.annotations.sizes
    canvases = fit.canvas(sizes)
    requests = []
    for canvas in np.unique(canvases, axis=0):  # each image gets the input that predicting gives it
        rows = np.flatnonzero((canvases == canvas).all(axis=1) & cache.readable)
        requests += [Request(rows[i : i + batch_size]) for i in range(0, len(rows), batch_size)]

    for (rows, _), tiles in zip(progress(requests, "detecting"), cache.load(requests), strict=True):
        side = tiles.images.shape[1]
        x, y = (fit.size - canvases[rows[0]]) * side // fit.size // 2
        output = network(as_input(tiles.images[:, y : side - y, x : side - x])).cpu()
        if observe:
            observe(rows)
        detections = decode_output(output, TEST_CONF, TEST_IOU, dataset.num_boxes)
        for row, objects, was_read in zip(
            rows, detections, tiles.windows.any(1).tolist(), strict=True
        ):
            if was_read:
                boxes, labels, scores = (part.numpy() for part in objects)
                boxes = fit.to_image(boxes, sizes[row])
                own = Detections(np.full(len(labels), row), boxes, labels, scores)
                found.append(own.take((boxes[:, 2] > boxes[:, 0]) & (boxes[:, 3] > boxes[:, 1])))
    return by_image(join_detections(found))


def by_image(detections: Detections) -> Detections:
    """Equal scores are then ranked the same way, however the work was divided."""
    return detections.take(np.argsort(detections.images, kind="stable"))


def truth_of(annotations: Annotations) -> Truth:
    return Truth(annotations.owners, annotations.boxes, annotations.labels, annotations.difficult)


def voc_ap(detections: Detections, annotations: Annotations, metric: str) -> list[float | None]:
    by_class = curves(detections, truth_of(annotations), len(annotations.classes))
    return [curve.average_precision(metric) for curve in by_class]


def best_threshold(detections: Detections, annotations: Annotations) -> float | None:
    """The `conf` to predict with, by F1 over all classes; None if no detection is right."""
    return steady_threshold(detections, truth_of(annotations))


def gather_detections(own: Detections, distributed: Distributed) -> Detections:
    """Join the processes' detections, where each had every `distributed.size`-th image."""
    own = own._replace(images=own.images * distributed.size + distributed.rank)
    return by_image(join_detections(distributed.gather(own)))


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
