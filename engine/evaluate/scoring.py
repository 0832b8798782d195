"""`evaluate.py`'s work: from weights or result files to AP, plots and a report."""

import contextlib
import io
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from configs.recipes import load_recipe
from configs.schema import Recipe
from data.annotations import Annotations, join
from data.classes import labels_in
from data.dataset import My_Dataset
from data.formats.coco import to_coco
from data.formats.result_files import read_results, splits_in, write_results
from data.loading.image_cache import ImageCache
from data.reading.labels import announce, open_sources
from data.reading.parsed_dataset import first_images
from data.resize import Resize
from engine.device import choose_precision, describe
from engine.evaluate.detections import detect_all, voc_ap
from engine.evaluate.report import write_report
from engine.predict.detector import Detector
from utils.files import PathLike, shown
from utils.messages import InputError, count, first_few, import_extra, say
from utils.metrics import Detections, mean_ap


@dataclass
class Evaluation:
    """What `evaluate` returns: `.map`, `.ap` by class name, and what they were worked out from."""

    metric: str
    ap: dict[str, float | None]  # None for a class with no object to find
    images: Annotations
    split: str
    detections: Detections
    fit: Resize
    origin: str  # the weights, or the folder of result files

    @property
    def map(self) -> float | None:
        return mean_ap(list(self.ap.values()))

    def __repr__(self) -> str:
        return f"Evaluation(metric={self.metric!r}, map={self.map})"

    def save(self, out: Path, results: bool) -> None:
        if results:
            write_results(self.detections, self.images, self.split, out)
        title = f"{self.origin} on {count(len(self.images), f'{self.split} image')}"
        ap = list(self.ap.values())
        write_report(out, title, self.detections, self.images, self.fit, self.metric, ap)

    def table(self) -> str:
        ap = list(self.ap.values())
        rows = [*self.ap.items(), (f"mAP ({self.metric})", self.map)]
        width = max(len(name) for name, _ in rows)
        lines = [f"{name:{width}}  {value:.4f}" for name, value in rows if value is not None]
        if None in ap:
            lines.append(f"not scored: {count(ap.count(None), 'class')} with no objects to find")
        return "\n".join(lines)


def evaluate(
    weights: PathLike | None,
    data: PathLike | Sequence[PathLike],
    split: str | None = None,
    *,
    detections: PathLike | None = None,
    metric: str | None = None,
    config: PathLike | None = None,
    **keys: Any,
) -> Evaluation:
    """Score `weights`, or else the result files in `detections`, against the labels of `data`."""
    recipe = load_recipe(config, keys | {"data": data})
    if detections:
        images, split, *rest = from_files(Path(detections), split, recipe)
    else:
        images, split, *rest = from_weights(weights, recipe.cfg, split, recipe)
    metric = metric or recipe.metric
    ap = coco_ap(rest[0], images) if metric == "coco" else voc_ap(rest[0], images, metric)
    return Evaluation(metric, dict(zip(images.classes, ap, strict=True)), images, split, *rest)


def from_files(folder: Path, split: str | None, recipe: Recipe) -> tuple[Any, ...]:
    named = splits_in(folder)
    images, split = _images(recipe, split or (named[0] if len(named) == 1 else None))
    if ((images.sizes == 1).all(axis=1) & ~images.has_image).any() and len(images.labels):
        raise InputError(f"{recipe.data[0]}: its boxes are fractions of images that are missing")
    fit = Resize.of(recipe)
    return images, split, read_results(folder, images, split), fit, shown(folder)


def from_weights(
    weights: PathLike | None, cfg: PathLike | None, split: str | None, recipe: Recipe
) -> tuple[Any, ...]:
    images, split = _images(recipe, split)
    if not images.has_image.any():
        raise InputError(f"{recipe.data[0]}: has no images; only --detections can be scored")
    detector = Detector.load(weights, recipe.device, cfg=cfg)
    if recipe.precision != "auto":
        detector.precision = choose_precision(recipe.precision, detector.device)
    say(f"weights: {shown(detector.path)}, device: {describe(detector.device)}")
    labels = _labels_by_name(detector.classes, images, recipe.single_class)

    dataset = My_Dataset.fitted(images, detector.fit, detector.num_boxes)
    cache = ImageCache(dataset, detector.device, workers=recipe.workers if len(images) > 64 else 0)
    fitting = 32 if detector.device.type == "cuda" else 4
    found = detect_all(
        detector.run, cache, fitting if recipe.batch_size == "auto" else recipe.batch_size
    )
    found = found._replace(labels=labels[found.labels])
    return images, split, found.take(found.labels > 0), detector.fit, shown(detector.path)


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


def _images(recipe: Recipe, split: str | None) -> tuple[Annotations, str]:
    sources = open_sources(recipe.data, recipe, [split or ""])
    if split is None:
        split = "test" if all(list(source.splits) == ["test"] for source in sources) else "val"
    images = first_images(join([source.select(split) for source in sources]), recipe.limit)
    announce(images.problems)
    if not len(images):
        raise InputError(f"{sources[0].path}: the split {split} has no usable images")
    say(f"split: {split}, {count(len(images), 'image')}")
    return images, sources[0].name_of(split)


def _labels_by_name(known: Sequence[str], images: Annotations, single_class: bool) -> np.ndarray:
    """The data's label for each of the weights' labels, or 0."""
    labels = [1] * len(known) if single_class else labels_in(images.classes, known)
    if not any(labels):
        raise InputError(
            f"the weights find {first_few(list(known), 3)}, and the data has "
            f"none of those classes; choose other --weights"
        )
    missing = [images.classes[k - 1] for k in sorted(set(images.labels.tolist()) - set(labels))]
    if missing:
        names = first_few(missing)
        say(f"warning: the weights lack {count(len(missing), 'class')}, which score 0: {names}")
    return np.array([0, *labels])
