"""Detecting over a whole dataset, and scoring against its label files."""

import contextlib
import io
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from operator import itemgetter
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from data.annotations import Annotations
from data.formats.coco import to_coco
from data.resize import Resize
from engine.predict.decoding import WEAKEST, Decoder
from engine.predict.detector import Detector, Views
from utils.detections import Detections
from utils.error_analysis import steady_threshold
from utils.images import read_image
from utils.messages import InputError, import_extra, progress, say
from utils.metrics import TRUE, Truth, curves, match
from utils.prefetch import one_ahead

if TYPE_CHECKING:  # an exported model is scored without torch
    from torch import Tensor

    from data.loading.image_cache import ImageCache

TEST_CONF, TEST_IOU = 0.001, 0.5
COCO_CAP = 100  # COCO scores this many detections of each class in an image


class View(NamedTuple):
    """What the network gave for a photo, or for a tile or a mirror image of it."""

    photo: int  # its row in the dataset
    place: int  # the order of one photo's views; the whole photo is first
    boxes: np.ndarray
    scores: np.ndarray
    window: np.ndarray  # [4] the part of the photo, in its pixels
    mirrored: bool = False


def detect_photos(
    detector: Detector, images: Annotations, workers: int
) -> tuple[Detections, Detections]:
    """Both kinds of detections (see `_merged`), from the inputs that `predict.py` would make."""

    def prepare(row: int) -> Views | None:
        try:
            seen = detector.prepare(read_image(images.image(row)))
        except InputError as error:
            say(f"warning: {images.image(row).path}: {error.reason}; its objects count as missed")
            return None
        return seen._replace(image=np.empty(0))  # a GPU's batches of large photos would take GBs

    def views() -> Iterator[View]:
        rows = np.lexsort(detector.resize.canvas(images.sizes).T)  # a batch has one shape
        rows = rows[images.readable[rows]]
        step = 1 if detector.tile else detector.backend.batch_size
        parts = [rows[start : start + step].tolist() for start in range(0, len(rows), step)]
        with ThreadPoolExecutor(max(1, workers)) as pool:
            batches = one_ahead(dict(zip(p, pool.map(prepare, p), strict=True)) for p in parts)
            for batch in progress(batches, "detecting", total=len(parts)):
                photos = {row: own for row, own in batch.items() if own}
                outputs = detector.outputs([x for own in photos.values() for x in own.inputs])
                for row, own in photos.items():
                    for place, seen in enumerate(zip(own.windows, own.mirrored, strict=True)):
                        yield View(row, place, *next(outputs)[:2], *seen)

    return _merged(views(), detector.resize, detector.conf)


def detect_dataset(
    network: "Callable[[Tensor, np.ndarray], Tensor]", cache: "ImageCache", batch_size: int
) -> tuple[Detections, Detections]:
    """The same from a training run's cache. `network` maps inputs and their rows to grids."""
    import torch

    from data.grid import score_boxes
    from data.loading.image_cache import Request
    from data.loading.tiled import TiledDataset

    dataset, sizes = cache.dataset, cache.dataset.annotations.sizes
    photos, windows = np.arange(len(dataset)), np.hstack([0 * sizes, sizes])
    if isinstance(dataset, TiledDataset):
        photos, windows = dataset.photos, dataset.windows
    canvases, requests = dataset.resize.canvas(sizes), []
    for canvas in np.unique(canvases, axis=0):
        rows = np.flatnonzero((canvases == canvas).all(axis=1) & cache.readable)
        requests += [Request(rows[i : i + batch_size]) for i in range(0, len(rows), batch_size)]

    def views() -> Iterator[View]:
        for request, batch in zip(
            progress(requests, "detecting"), cache.load(requests), strict=True
        ):
            rows = request.rows
            output = network(cache.on_canvas(batch.images, rows[0]), rows).float()
            boxes, scores = (part.cpu().numpy() for part in score_boxes(output, dataset.num_boxes))
            for i in np.flatnonzero(batch.windows.any(1).cpu()):  # those that could be read
                yield View(photos[rows[i]], rows[i], boxes[i], scores[i], windows[rows[i]])

    with torch.no_grad():
        return _merged(views(), dataset.resize, WEAKEST)


def _merged(views: Iterable[View], resize: Resize, conf: float) -> tuple[Detections, Detections]:
    """Each photo's detections, with its tiles and mirror images merged.

    The first result has every pair of box and class over 0.001, which AP is computed from. The
    second has each box with its best class alone, as `Detector` gives it at `conf` or above.
    """
    for_ap = Decoder(resize, TEST_CONF, TEST_IOU, every_class=True)
    decoders = for_ap, Decoder(resize, min(conf, WEAKEST), TEST_IOU)
    decoded = defaultdict(list)  # photo → each view's place, its window and both kinds
    for photo, place, boxes, scores, window, mirrored in views:
        found = (decoder.view(boxes, scores, window, mirrored) for decoder in decoders)
        decoded[photo].append((place, window, *found))

    merged: tuple[list[Detections], ...] = [], []
    for photo in sorted(decoded):  # so that equal scores rank alike, whatever the batches
        _, windows, *kinds = zip(*sorted(decoded.pop(photo), key=itemgetter(0)), strict=True)
        for decoder, kind, done in zip(decoders, kinds, merged, strict=True):
            whole = decoder.photo(kind, np.array(windows))
            done.append(replace(whole, images=np.full(len(whole), photo)))
    return Detections.join(merged[0]), Detections.join(merged[1])


def truth_of(images: Annotations) -> Truth:
    return Truth(images.owners, images.boxes, images.labels, images.difficult, images.known)


def voc_ap(detections: Detections, annotations: Annotations, metric: str) -> list[float | None]:
    by_class = curves(detections, truth_of(annotations), len(annotations.classes))
    return [curve.average_precision(metric) for curve in by_class]


def best_threshold(detections: Detections, annotations: Annotations) -> float | None:
    """The `conf` to predict with, by F1 over all classes; None if no detection is right."""
    return steady_threshold(detections, truth_of(annotations))


def cautious_threshold(detections: Detections, images: Annotations, usual: float) -> float:
    """For a run with too few labelled validation photos to choose a threshold by F1.

    `usual` is raised until about nine in ten of the background photos have no false alarm, so
    one odd photo does not set it. It stops sooner if it would lose over a quarter of the objects
    that `usual` finds.
    """
    if not images.background.any():
        return usual
    highest = np.zeros(len(images))
    np.maximum.at(highest, detections.images, detections.scores)
    quiet = np.quantile(highest[images.background], 0.9, method="lower")
    is_found = (match(detections, truth_of(images))[0] == TRUE) & (detections.scores > usual)
    limit = np.quantile(detections.scores[is_found], 0.25) if is_found.any() else 1
    return max(usual, min(math.floor(1000 * quiet) + 1, math.ceil(1000 * limit) - 1) / 1000)


def coco_cap(images: Annotations) -> int:
    """COCO's cap; or, where an image has more objects of one class, twice as many as it has."""
    _, counts = np.unique([images.owners, images.labels], axis=1, return_counts=True)
    most = int(counts.max(initial=0))
    return COCO_CAP if most <= COCO_CAP else 2 * most


def coco_ap(detections: Detections, images: Annotations) -> list[float | None]:
    """AP averaged over IoU 0.5 to 0.95, by pycocotools. Difficult objects count as crowds."""
    coco = import_extra("pycocotools.coco", "--metric coco")
    cocoeval = import_extra("pycocotools.cocoeval", "--metric coco")
    detections = detections.take(truth_of(images).can_judge(detections))
    if not len(detections.labels):
        return voc_ap(detections, images, "voc12")  # all 0, which pycocotools can't work out
    low, high = detections.boxes[:, :2], detections.boxes[:, 2:]
    table = [detections.images + 1, low, high - low, detections.scores, detections.labels]
    with contextlib.redirect_stdout(io.StringIO()):
        truth = coco.COCO()
        truth.dataset = to_coco(images, images.ids.tolist())
        truth.createIndex()
        scorer = cocoeval.COCOeval(truth, truth.loadRes(np.column_stack(table)), "bbox")
        scorer.params.areaRng, scorer.params.maxDets = scorer.params.areaRng[:1], [coco_cap(images)]
        scorer.evaluate()
        scorer.accumulate()
    precision = scorer.eval["precision"][..., 0, 0]  # [IoU, recall, class]; −1 without objects
    return [float(value) if value >= 0 else None for value in precision.mean(axis=(0, 1))]
