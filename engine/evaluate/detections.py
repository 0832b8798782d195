"""Detecting over a whole dataset, and scoring against its label files."""

import contextlib
import io
from collections import defaultdict
from collections.abc import Callable, Iterator
from operator import itemgetter

import numpy as np
import torch
from torch import Tensor

from data.annotations import Annotations
from data.formats.coco import to_coco
from data.grid import score_boxes
from data.loading.image_cache import ImageCache, Request
from data.loading.tiled import TiledDataset
from engine.predict.decoding import WEAKEST, Decoder
from utils.detections import Detections
from utils.error_analysis import steady_threshold
from utils.messages import import_extra, progress
from utils.metrics import Truth, curves

TEST_CONF, TEST_IOU = 0.001, 0.5


@torch.no_grad()
def detect_dataset(
    network: Callable[[Tensor, np.ndarray], Tensor],
    cache: ImageCache,
    batch_size: int,
    flip: bool = False,
    conf: float = WEAKEST,
) -> tuple[Detections, Detections]:
    """The detections in each of the cache's photos, with its tiles and mirror images merged.

    First every pair of box and class over 0.001, which AP is computed from. Then each box with its
    best class alone, as `Detector` gives it at `conf` or above. An unreadable photo has none.
    `network` gets a batch of inputs and their rows, and gives the grids.
    """
    dataset, sizes = cache.dataset, cache.dataset.annotations.sizes
    photos, windows = np.arange(len(dataset)), np.hstack([0 * sizes, sizes])
    if isinstance(dataset, TiledDataset):
        photos, windows = dataset.photos, dataset.windows
    for_ap = Decoder(dataset.resize, TEST_CONF, TEST_IOU, every_class=True)
    decoders = for_ap, Decoder(dataset.resize, min(conf, WEAKEST), TEST_IOU)

    views = defaultdict(list)  # photo → for each view of it, its row and both kinds of detections
    for rows, images, was_read in _batches(cache, batch_size):
        for mirrored in (False, True) if flip else (False,):
            output = network(images.flip(-1) if mirrored else images, rows).float()
            boxes, scores = (part.cpu().numpy() for part in score_boxes(output, dataset.num_boxes))
            for i in np.flatnonzero(was_read):
                found = (d.view(boxes[i], scores[i], windows[rows[i]], mirrored) for d in decoders)
                views[photos[rows[i]]].append((rows[i], *found))

    merged: tuple[list[Detections], ...] = [], []
    for photo in sorted(views):  # so that equal scores rank alike, whatever the batches
        seen, *kinds = zip(*sorted(views.pop(photo), key=itemgetter(0)), strict=True)
        for decoder, kind, done in zip(decoders, kinds, merged, strict=True):
            whole = decoder.photo(kind, windows[list(seen)])
            done.append(whole._replace(images=np.full(len(whole), photo)))
    return Detections.join(merged[0]), Detections.join(merged[1])


def _batches(cache: ImageCache, batch_size: int) -> Iterator[tuple[np.ndarray, Tensor, Tensor]]:
    """Rows; their inputs, of the shape that predicting gives them; and which could be read."""
    canvases = cache.dataset.resize.canvas(cache.dataset.annotations.sizes)
    requests = []
    for canvas in np.unique(canvases, axis=0):
        rows = np.flatnonzero((canvases == canvas).all(axis=1) & cache.readable)
        requests += [Request(rows[i : i + batch_size]) for i in range(0, len(rows), batch_size)]
    for (rows, _), batch in zip(progress(requests, "detecting"), cache.load(requests), strict=True):
        yield rows, cache.on_canvas(batch.images, rows[0]), batch.windows.any(1).cpu()


def truth_of(annotations: Annotations) -> Truth:
    return Truth(annotations.owners, annotations.boxes, annotations.labels, annotations.difficult)


def voc_ap(detections: Detections, annotations: Annotations, metric: str) -> list[float | None]:
    by_class = curves(detections, truth_of(annotations), len(annotations.classes))
    return [curve.average_precision(metric) for curve in by_class]


def best_threshold(detections: Detections, annotations: Annotations) -> float | None:
    """The `conf` to predict with, by F1 over all classes; None if no detection is right."""
    return steady_threshold(detections, truth_of(annotations))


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
