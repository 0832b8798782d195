"""`--detections`: which kind of result files they are, and which images they are scored on."""

import json
from pathlib import Path

import numpy as np

from configs.schema import Recipe
from data.annotations import Annotations
from data.formats.result_files import (
    devkit_files,
    read_coco_results,
    read_results,
    read_rows,
    split_in,
    write_results,
)
from data.reading.copies import listed
from data.reading.parsed_dataset import ParsedDataset
from engine.evaluate import provenance
from engine.evaluate.predictions import is_from_predict, scored_predictions
from engine.evaluate.provenance import Selection, select
from utils.detections import Detections
from utils.files import read_json, write_whole
from utils.messages import InputError, count, say

SCORED = "images.json"  # beside the result files: which images they cover


def save_results(detections: Detections, scored: Selection, out: Path) -> None:
    """The devkit's result files, which `detections=out` scores again."""
    write_results(detections, scored.images, scored.split, out)
    record = provenance.describe(scored.images, scored.split, scored.digests)
    write_whole(out / SCORED, json.dumps(record))


def from_files(
    path: Path, sources: list[ParsedDataset], split: str | None, recipe: Recipe
) -> tuple[Selection, Detections]:
    if not path.exists():
        raise InputError(f"--detections {path}: no such folder or file")
    file = _only_file(path)
    if file and is_from_predict(file):
        scored, found = scored_predictions(file, sources, split, recipe)
    else:
        record = read_json(path / SCORED) if not file and (path / SCORED).exists() else None
        record = record if isinstance(record, dict) else None
        usual = split_in(path, [name for source in sources for name in source.splits])
        covered = listed(record, "val") + listed(record, "background")
        scored = select(sources, split, recipe, record, usual, covered)
        if devkit_files(path):
            found = read_results(path, scored.images, scored.split)
        elif file:
            if (recipe.keep_classes or recipe.class_map) and sources[0].format != "coco":
                key = "keep_classes" if recipe.keep_classes else "class_map"
                raise InputError(f"{key} changes the class ids that {file} uses; leave it out")
            found = read_coco_results(file, scored.images)
        else:
            found = read_rows(path, scored.images)

    images = scored.images
    if ((images.sizes == 1).all(axis=1) & ~images.has_image).any() and len(images.labels):
        raise InputError(f"{recipe.data[0]}: its boxes are fractions of images that are missing")
    return scored, _in_split(found, images, path)


def _only_file(path: Path) -> Path | None:
    """`path` itself; or in a folder with no text files, its one JSON file, or else its one CSV."""
    if not path.is_dir():
        return path
    files = [*path.glob("*.json"), *path.glob("*.jsonl")] or [*path.glob("*.csv")]
    return files[0] if len(files) == 1 and not any(path.glob("*.txt")) else None


def _in_split(found: Detections, images: Annotations, path: Path) -> Detections:
    inside = found.images >= 0
    if len(inside) and not inside.any():
        raise InputError(f"{path}: none of its image ids is in this split; choose another --split")
    if not inside.all():
        say(f"warning: {count((~inside).sum(), 'detection')} of images outside this split; ignored")
    occupied = np.unique(images.owners)
    if 2 * (bare := len(np.setdiff1d(occupied, found.images))) > len(occupied):
        say(
            f"warning: {path} has no detection in {bare:,} of the {count(len(occupied), 'image')} "
            "with objects. Those count as missed, even if the detector never ran on them"
        )
    if images.background.any() and not images.background[found.images[inside]].any():
        say(f"warning: {path} has no detection in any background photo; did the detector see them?")
    return found.take(inside)
