"""`evaluate`: from weights or result files to scores."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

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
from data.loading.tiled import TiledDataset
from data.reading.labels import open_sources
from data.reading.parsed_dataset import ParsedDataset
from data.resize import Resize
from engine.device import choose_device
from engine.evaluate import provenance
from engine.evaluate.detections import best_threshold, coco_ap, detect_dataset, truth_of, voc_ap
from engine.evaluate.provenance import Selection, leak_warning, seen_warning, select
from engine.predict.detector import Detector
from engine.recipe.resolve import resolve
from models.io.find import runs_best
from models.io.weights import stored_classes
from utils.detections import Detections
from utils.files import PathLike, read_json, shown, write_whole
from utils.messages import InputError, count, first_few, say
from utils.metrics import curves, mean_ap

ByClass = dict[str, float | None]
SCORED = "images.json"  # beside the result files: which images they cover


@dataclass
class Evaluation:
    """What `evaluate` returns. `ap`, `precision` and `recall` go by class name."""

    metric: str
    scored: Selection
    origin: str  # the weights, or the result files
    detections: Detections  # every pair of box and class, for AP
    predicted: Detections  # each box with its best class, as `predict.py` gives it
    conf: float  # the threshold at which precision and recall are given
    resize: Resize
    tile: int | None = None
    assignment: str | None = None  # which cells were taught an object, if that is known
    seen_in_training: int | None = None  # of the scored images; None if nothing records it
    warnings: list[str] = field(default_factory=list)  # reasons to distrust the scores

    def __repr__(self) -> str:
        return f"Evaluation(metric={self.metric!r}, map={self.map})"

    @cached_property
    def ap(self) -> ByClass:
        """None for a class with no object to find."""
        if self.metric == "coco":
            return self._named(coco_ap(self.detections, self.scored.images))
        return self._named(voc_ap(self.detections, self.scored.images, self.metric))

    @property
    def map(self) -> float | None:
        return mean_ap(list(self.ap.values()))

    @property
    def precision(self) -> ByClass:
        """At `conf` and IoU 0.5. None for a class with no detection."""
        return self._named([hits / kept if kept else None for hits, kept, _ in self._counts])

    @property
    def recall(self) -> ByClass:
        return self._named([hits / total if total else None for hits, _, total in self._counts])

    def to_dict(self) -> dict[str, Any]:
        return {
            "metric": self.metric,
            "map": self.map,
            "ap": self.ap,
            "conf": self.conf,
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
        lines = [f"{'':{width}}      AP  precision  recall  (at conf {self.conf:g})"]
        lines += [f"{name:{width}}  {ap:>6}  {p:>9}  {r:>6}" for name, ap, p, r in rows]
        lines.append(f"{mean:{width}}  {_figure(self.map):>6}")
        if unscored := len(self.ap) - len(rows):
            lines.append(f"not scored: {count(unscored, 'class')} with no objects to find")
        return "\n".join(lines)

    @cached_property
    def _counts(self) -> list[tuple[int, int, int]]:
        """For each class: its true positives, all its detections, and its objects."""
        images, sure = self.scored.images, self.predicted.take(self.predicted.scores > self.conf)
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
    conf: float | None = None,
    flip: bool = False,
    size: int | None = None,
    **keys: Any,
) -> Evaluation:
    """Score `weights`, or else the result files `detections`, against the labels of `data`.

    Without a `split`, the images are those that the weights were validated on, or else `val`.
    `conf`, `flip` and `size` are as in `Detector.load`; `conf` sets precision and recall, not AP.
    Other keywords are the recipe keys that scoring uses. The result has `.map` and `.ap`.
    """
    if detections and (weights or backbone):
        raise InputError("give --weights or --detections, not both")
    if conf is not None and not 0 <= conf <= 1:
        raise InputError(f"--conf {conf}: must be from 0 to 1")
    for flag, is_given in (("--flip", flip), ("--size", size is not None)):
        if detections and is_given:
            say(f"warning: {flag} has no effect on result files")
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
        conf = (best_threshold(found, scored.images) or 0) if conf is None else conf
        own = resolve(
            config, keys | {"data": data}, scored.images, choose_device(quiet=True)
        ).recipe
        grid = Resize.of(own), own.tile, own.assignment
        scores = Evaluation(metric, scored, shown(detections), found, found, conf, *grid)
    else:
        if not any(source.annotations.has_image.any() for source in sources):
            raise InputError(f"{recipe.data[0]}: has no images; only --detections can be scored")
        detector = Detector.load(
            weights or _newest_on(sources[0].annotations.classes),
            recipe.device,
            conf=conf,
            tile=(recipe.tile or 0) if "tile" in keys else recipe.tile,  # None is the weights' own
            flip=flip,
            size=size,
            precision=recipe.precision,
            cfg=recipe.cfg,
            backbone=backbone,
        )
        tiles = f", tiles of {detector.tile} px" if detector.tile else ""
        say(f"weights: {shown(detector.path)}, device: {detector.backend}{tiles}")
        scored = select(sources, split, recipe.limit, detector.description.provenance)
        scores = _from_weights(detector, scored, recipe, metric)

    if scores.seen_in_training:
        scores.warnings.append(seen_warning(scores.seen_in_training, scored.images, "scored"))
    if leak := leak_warning(sources, scored):
        scores.warnings.append(leak)
    for text in scores.warnings:
        say(f"warning: {text}")
    return scores


def save_results(scores: Evaluation, out: Path) -> None:
    """The devkit's result files, which `detections=out` scores again."""
    images, digests, split = scores.scored
    write_results(scores.detections, images, split, out)
    write_whole(out / SCORED, json.dumps(provenance.describe(images, split, digests)))


def _from_files(
    path: Path, sources: list[ParsedDataset], split: str | None, recipe: Recipe
) -> tuple[Selection, Detections]:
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
        if (recipe.keep_classes or recipe.class_map) and sources[0].format != "coco":
            key = "keep_classes" if recipe.keep_classes else "class_map"
            raise InputError(f"{key} renumbers the classes that {jsons[0]} counts on")
        found = read_coco_results(jsons[0], images)
    else:
        found = read_rows(path, images)

    known = found.images >= 0
    if len(known) and not known.any():
        raise InputError(f"{path}: none of its image ids is in this split; choose another --split")
    if not known.all():
        say(f"warning: {count((~known).sum(), 'detection')} of images outside this split; ignored")
    return scored, found.take(known)


def _from_weights(detector: Detector, scored: Selection, recipe: Recipe, metric: str) -> Evaluation:
    images, resize, tile, conf = scored.images, detector.resize, detector.tile, detector.conf
    labels = _labels_by_name(detector.classes, images, recipe.single_class)
    seen = provenance.seen_in_training(detector.description.provenance, scored.digests)
    if seen is None:
        say("these weights have no record of their training images, so they may have seen these")

    dataset = My_Dataset.resized(images, resize, detector.description.settings["num_boxes"])
    dataset = TiledDataset(dataset, tile, min_visible=0) if tile else dataset
    usual = 32 if detector.device.type == "cuda" else 4
    batch_size = usual if recipe.batch_size == "auto" else recipe.batch_size
    cache = ImageCache(dataset, detector.device, workers=recipe.workers)
    both = detect_dataset(lambda x, _: detector.run(x), cache, batch_size, detector.flip, conf)
    pairs, best = (
        found._replace(labels=labels[found.labels]).take(labels[found.labels] > 0) for found in both
    )
    grid = resize, tile, detector.description.assignment
    return Evaluation(metric, scored, shown(detector.path), pairs, best, conf, *grid, seen)


def _newest_on(classes: Sequence[str]) -> PathLike:
    """The newest run that was trained on these classes, or else on some of them; or else `voc`."""
    shared = {}
    for path in runs_best():
        with suppress(InputError):  # a damaged run of other data must not stand in the way
            own = stored_classes(path)
            shared[path] = set(own) == set(classes), any(labels_in(classes, own))
    return max(
        (path for path in shared if any(shared[path])), key=shared.__getitem__, default="voc"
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
