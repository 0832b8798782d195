"""`evaluate`: from weights or result files to scores."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from configs.keys import METRICS, evaluate_keys, only_used
from configs.recipes import load_recipe
from configs.schema import Recipe
from data.annotations import Annotations
from data.classes import labels_in
from data.reading.labels import open_sources
from data.resize import Resize
from engine.evaluate import provenance
from engine.evaluate.detections import best_threshold, detect_photos
from engine.evaluate.evaluation import Evaluation
from engine.evaluate.from_files import from_files
from engine.evaluate.provenance import Selection, leaks_of, seen_warning, select
from engine.predict.detector import Detector
from models.io.find import runs_best
from utils.files import PathLike, shown
from utils.memory import cores
from utils.messages import InputError, count, first_few, say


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
    Other keywords are the recipe keys that scoring uses, such as `background`, a folder of photos
    with none of the classes. The result has `.map`, `.ap` and `.false_alarms`.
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
    keys = only_used(keys, evaluate_keys(bool(detections))) | {"data": data}
    recipe = load_recipe(config, keys)
    metric = metric or recipe.metric
    if metric not in METRICS:
        raise InputError(f"metric must be one of {', '.join(METRICS)}; not {metric!r}")
    if split and "val_split" in keys:
        raise InputError("val_split: --split is given too; leave one of them out")
    if not split and ("val_split" in keys or recipe.val_split != "val"):
        split = recipe.val_split

    sources = open_sources(recipe.data, recipe, [split or ""])
    if detections:
        from engine.device import choose_device  # an exported model is scored without torch
        from engine.recipe.resolve import resolve

        scored, found = from_files(Path(detections), sources, split, recipe)
        conf = (best_threshold(found, scored.images) or 0) if conf is None else conf
        own = resolve(config, keys, scored.images, choose_device(quiet=True)).recipe
        grid = Resize.of(own), own.tile, own.assignment
        scores = Evaluation(metric, scored, Path(detections), found, found, conf, *grid)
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
        scored = select(sources, split, recipe, detector.description.provenance)
        scores = _from_weights(detector, scored, recipe, metric)

    if scores.seen_in_training:
        scores.warnings.append(seen_warning(scores.seen_in_training, scored.images, "scored"))
    copies, scores.neighbours = leaks_of(sources, scored)
    if copies:
        scores.warnings.append(
            f"a leak: the train split also holds {len(copies):,} of the "
            f"{count(len(scored.images), f'{scored.split} image')} ({first_few(copies)})"
        )
    for text in scores.warnings:
        say(f"warning: {text}")
    return scores


def _from_weights(detector: Detector, scored: Selection, recipe: Recipe, metric: str) -> Evaluation:
    images, resize, tile, conf = scored.images, detector.resize, detector.tile, detector.conf
    labels = _labels_by_name(detector.classes, images, recipe.single_class)
    seen = provenance.seen_in_training(detector.description.provenance, scored.digests)
    if seen is None:
        say(
            "the weights have no record of their training images, which may include the scored ones"
        )

    if recipe.batch_size != "auto":
        detector.backend.batch_size = recipe.batch_size
    both = detect_photos(detector, images, cores() if recipe.workers == "auto" else recipe.workers)
    pairs, best = (
        replace(found, labels=labels[found.labels]).take(labels[found.labels] > 0) for found in both
    )
    grid = resize, tile, detector.description.assignment
    return Evaluation(metric, scored, detector.path, pairs, best, conf, *grid, seen)


def _newest_on(classes: Sequence[str]) -> PathLike:
    """The newest run with these classes. Failing that, one with some of them, and then `voc`."""
    from models.io.weights import stored_classes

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
