"""Which images trained and validated a model, told by content so that they may move."""

import base64
import hashlib
import json
from collections import Counter
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from configs.schema import SplitOptions
from data.annotations import Annotations, join
from data.reading.copies import byte_sizes
from data.reading.parsed_dataset import ParsedDataset
from data.reading.splits import Splits
from utils.images import ImageFile
from utils.memory import cores
from utils.messages import count, say

LETTERS = 8  # of a fingerprint: 48 bits, so two sets of 100,000 images hardly ever share one

Record = dict[str, Any]


def record(recipe: SplitOptions, splits: Splits, earlier: Record | None = None) -> Record:
    """What weights carry as `provenance`.

    `earlier` is that of the weights which training starts or resumes from, whose training
    images stay seen.
    """
    trained = {*fingerprints(splits.train), *listed(earlier, "train")}
    validated = fingerprints(splits.val)
    return {
        "train": _packed(trained),
        **describe(splits.val, recipe.val_split, validated),
        "val_labels": _labels_digest(splits.val, validated),
    }


def describe(images: Annotations, split: str, prints: list[str]) -> Record:
    """What finds the same `images` again in a dataset."""
    return {"val": _packed(prints), "val_split": split, "val_bytes": sorted(byte_sizes(images))}


def find_again(provenance: Record, sources: Sequence[ParsedDataset]) -> Annotations:
    """Those of a record's validation images that are in `sources`."""
    wanted, parts = Counter(listed(provenance, "val")), []
    for source in sources:
        # Of two copies, the one in the recorded split is meant.
        split = source.name_of(str(provenance.get("val_split")))
        likely = source.splits[split].tolist() if split in source.splits else []
        rows = np.array([*dict.fromkeys([*likely, *source.rows("all")])], dtype=np.int64)
        rows = source.usable(rows)
        if "val_bytes" in provenance:
            rows = rows[np.isin(byte_sizes(source.annotations.take(rows)), provenance["val_bytes"])]
        found = []
        for row, fingerprint in zip(rows, fingerprints(source.annotations.take(rows)), strict=True):
            if wanted[fingerprint] > 0:
                wanted[fingerprint] -= 1
                found.append(row)
        parts.append(source.subset(np.array(found, dtype=np.int64)))
    return join(parts)


def seen_in_training(provenance: Record | None, prints: list[str]) -> int | None:
    """How many of the images with these fingerprints trained the weights, if that is known."""
    trained = set(listed(provenance, "train"))
    return sum(fingerprint in trained for fingerprint in prints) if trained else None


def warn_if_trained_on(provenance: Record | None, val: Annotations) -> None:
    """For training that starts from weights with this `provenance`, and validates on `val`."""
    if provenance and (seen := seen_in_training(provenance, fingerprints(val))):
        say(
            f"warning: --weights were trained on {seen:,} of the "
            f"{count(len(val), 'validation image')}, so new photos will score lower"
        )


def listed(provenance: Record | None, part: str) -> list[str]:
    """The fingerprints of a record's "train" or "val" images."""
    text = str((provenance or {}).get(part, ""))
    return [text[start : start + LETTERS] for start in range(0, len(text), LETTERS)]


def fingerprints(images: Annotations) -> list[str]:
    """A digest of each image's bytes, or "" where there are none to read."""
    with ThreadPoolExecutor(min(8, cores())) as pool:  # reading and hashing release the GIL
        return list(pool.map(_fingerprint, map(images.image, range(len(images)))))


def _fingerprint(file: ImageFile) -> str:
    try:
        content = file.read_bytes()
    except OSError:
        return ""
    return base64.b64encode(hashlib.sha256(content).digest()).decode()[:LETTERS]


def _packed(prints: Iterable[str]) -> str:
    return "".join(sorted(prints))


def _labels_digest(images: Annotations, prints: list[str]) -> str:
    """Changes with any image, box, class name or difficult flag, but not with their order."""
    described = []
    for row, fingerprint in enumerate(prints):
        boxes, labels, difficult = images.objects(row)
        names = [images.classes[label - 1] for label in labels]
        objects = zip(names, boxes.round(3).tolist(), difficult.tolist(), strict=True)
        described.append((fingerprint, sorted(objects)))
    return hashlib.sha256(json.dumps(sorted(described)).encode()).hexdigest()[:16]
