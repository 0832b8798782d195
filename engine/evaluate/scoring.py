"""`evaluate`: from weights or result files to scores."""

import json
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from configs.keys import METRICS, evaluate_keys, only_used
from configs.recipes import load_recipe
from configs.schema import Recipe
from data.annotations import Annotations
from data.classes import labels_in
from data.dataset import My_Dataset
from data.formats.result_files import (
    devkit_files,
    read_coco_results,
    read_results,
    read_rows,
    split_in,
    write_results,
)
from data.loading.image_cache import ImageCache
from data.reading.labels import open_sources
from data.reading.parsed_dataset import ParsedDataset
from data.resize import Resize
from engine.evaluate import provenance
from engine.evaluate.detections import best_threshold, coco_ap, detect_all, truth_of, voc_ap
from engine.evaluate.provenance import Selection, leak_warning, select
from engine.predict.detector import WEAKEST, Detector
from utils.files import PathLike, read_json, shown, write_whole
from utils.messages import InputError, count, first_few, progress, say
from utils.metrics import Detections, curves, join_detections, mean_ap

ByClass = dict[str, float | None]
SCORED = "images.json"  # beside the result files: which images they cover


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


def evaluate(
    weights: PathLike | None,
    data: PathLike | Sequence[PathLike],
    split: str | None = None,
    *,
    detections: PathLike | None = None,
    metric: str | None = None,
    config: PathLike | None = None,
    backbone: str | None = None,
    **keys: Any,
) -> Evaluation:
    """Score `weights`, or else the result files `detections`, against the labels of `data`.

    Without a `split`, the images are those that the weights were validated on, or else `val`.
    Other keywords are the recipe keys that scoring uses. The result has `.map` and `.ap`.
    """
    if detections and (weights or backbone):
        raise InputError("give --weights or --detections, not both")
    if detections and keys.get("device") == "cpu":  # where result files are always scored
        del keys["device"]
    keys = only_used(keys, evaluate_keys(bool(detections)))
    recipe = load_recipe(config, keys | {"data": data})
    metric = metric or recipe.metric
    if metric not in METRICS:
        raise InputError(f"metric must be one of {', '.join(METRICS)}; not {metric!r}")
    if split and "val_split" in keys:
        raise InputError("val_split: --split is given too; leave one of them out")
    if not split and ("val_split" in keys or recipe.val_split != "val"):
        split = recipe.val_split

    sources = open_sources(recipe.data, recipe, [split or ""])
    if detections:
        scored, found = _from_files(Path(detections), sources, split, recipe)
    else:
        if not any(source.annotations.has_image.any() for source in sources):
            raise InputError(f"{recipe.data[0]}: has no images; only --detections can be scored")
        detector = _load(weights, backbone, recipe, keys)
        scored = select(sources, split, recipe.limit, detector.provenance)
        found = _from_weights(detector, scored, recipe)

    warnings = [
        text for text in (_seen_warning(scored, found), leak_warning(sources, scored)) if text
    ]
    for text in warnings:
        say(f"warning: {text}")
    return Evaluation(metric, scored, found, warnings)


def save_results(scores: Evaluation, out: Path) -> None:
    """The devkit's result files, which `detections=out` scores again."""
    images, prints, split = scores.scored
    write_results(scores.found.detections, images, split, out)
    write_whole(out / SCORED, json.dumps(provenance.describe(images, split, prints)))


def _from_files(
    path: Path, sources: list[ParsedDataset], split: str | None, recipe: Recipe
) -> tuple[Selection, Findings]:
    if not path.exists():
        raise InputError(f"--detections {path}: no such folder or file")
    record = read_json(path / SCORED) if devkit_files(path) and (path / SCORED).exists() else None
    usual = split_in(path, [name for source in sources for name in source.splits])
    record = record if isinstance(record, dict) else None
    scored = select(sources, split, recipe.limit, record, usual)
    images = scored.images
    if ((images.sizes == 1).all(axis=1) & ~images.has_image).any() and len(images.labels):
        raise InputError(f"{recipe.data[0]}: its boxes are fractions of images that are missing")

    jsons = sorted(path.glob("*.json")) if path.is_dir() else [path]
    if devkit_files(path):
        found = read_results(path, images, scored.split)
    elif len(jsons) == 1 and not any(path.glob("*.txt")):
        if recipe.keep_classes and sources[0].format != "coco":
            raise InputError(f"keep_classes renumbers the classes that {jsons[0]} counts on")
        found = read_coco_results(jsons[0], images)
    else:
        found = read_rows(path, images)

    known = found.images >= 0
    if len(known) and not known.any():
        raise InputError(f"{path}: none of its image ids is in this split; choose another --split")
    if not known.all():
        say(f"warning: {count((~known).sum(), 'detection')} of images outside this split; ignored")
    found = found.take(known)
    return scored, Findings(
        found, shown(path), Resize.of(recipe), best_threshold(found, images) or 0
    )


def _load(
    weights: PathLike | None, backbone: str | None, recipe: Recipe, given: Collection[str]
) -> Detector:
    """`given` are the keys that were set by name."""
    detector = Detector.load(
        weights,
        recipe.device,
        cfg=recipe.cfg,
        precision=recipe.precision,
        tile=(recipe.tile or 0) if "tile" in given else recipe.tile,  # None is the weights' own
        backbone=backbone,
    )
    if detector.tile and (unused := sorted({"batch_size", "workers"} & set(given))):
        say(f"warning: {unused[0]} has no effect here: a batch is one photo's tiles")
    tiles = f", tiles of {detector.tile} px" if detector.tile else ""
    say(f"weights: {shown(detector.path)}, device: {detector.network}{tiles}")
    return detector


def _from_weights(detector: Detector, scored: Selection, recipe: Recipe) -> Findings:
    images = scored.images
    labels = _labels_by_name(detector.classes, images, recipe.single_class)
    seen = provenance.seen_in_training(detector.provenance, scored.prints)
    if seen is None:
        say("these weights have no record of their training images, so they may have seen these")

    if detector.tile:
        found = _detect_in_tiles(detector, images)
    else:
        dataset = My_Dataset.fitted(images, detector.fit, detector.num_boxes)
        workers = 0 if recipe.workers == "auto" and len(images) <= 64 else recipe.workers
        fitting = 32 if detector.device.type == "cuda" else 4
        batch_size = fitting if recipe.batch_size == "auto" else recipe.batch_size
        cache = ImageCache(dataset, detector.device, workers=workers)
        found = detect_all(detector.run, cache, batch_size)
    found = found._replace(labels=labels[found.labels])
    found = found.take(found.labels > 0)
    return Findings(found, shown(detector.path), detector.fit, detector.conf, seen, detector.tile)


def _detect_in_tiles(detector: Detector, images: Annotations) -> Detections:
    """As `predict.py` does it: each photo's tiles are a batch."""
    dataset, parts = My_Dataset(images), []
    for row in progress(np.flatnonzero(images.readable).tolist(), "detecting"):
        try:
            boxes, labels, scores = detector(dataset.read_image(row), conf=WEAKEST).found
        except InputError as error:
            path = images.image_files[row]
            say(f"warning: {shown(path)}: {error.reason}")
            continue
        parts.append(Detections(np.full(len(labels), row), boxes, labels, scores))
    return join_detections(parts)


def _seen_warning(scored: Selection, found: Findings) -> str | None:
    if not found.seen_in_training:
        return None
    return (
        f"the weights were trained on {found.seen_in_training:,} of the "
        f"{count(len(scored.images), 'scored image')}, so new photos will score lower"
    )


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
