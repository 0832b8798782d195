"""Which images trained and validated a model, and so which are scored.

Images are known by digests of their bytes, so they may move.
"""

import base64
import hashlib
import json
from collections import Counter
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np

from configs.schema import SplitOptions
from data.annotations import Annotations, join
from data.reading.copies import byte_sizes
from data.reading.labels import announce
from data.reading.parsed_dataset import ParsedDataset, first_images
from data.reading.splits import Splits
from utils.images import ImageFile
from utils.memory import cores
from utils.messages import InputError, count, first_few, say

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


class Selection(NamedTuple):
    """The images to score."""

    images: Annotations
    prints: list[str]  # their fingerprints
    split: str


def select(
    sources: Sequence[ParsedDataset],
    split: str | None,
    limit: int | None,
    record: Record | None = None,
    usual: str | None = None,
) -> Selection:
    """The images of `split`; without one, those that `record` lists, or else of `usual` or val."""
    images = None if split or not record else _recorded(record, sources)
    if record and images is not None:
        split = str(record.get("val_split", "val"))
        title = "the run's own validation images" if "train" in record else "as when detecting"
    else:
        split = title = split or usual or _default_split(sources)
        images = join([source.select(split) for source in sources])
    images = first_images(images, limit)
    announce(images.problems)
    if not len(images):
        raise InputError(f"{sources[0].path}: the split {split} has no usable images")
    say(f"split: {title}, {count(len(images), 'image')}")
    return Selection(images, fingerprints(images), sources[0].name_of(split))


def leak_warning(sources: Sequence[ParsedDataset], scored: Selection) -> str | None:
    """Names the scored images that their split shares with the dataset's training split."""
    images, _, split = scored
    sources = [s for s in sources if split in s.splits and {"train", "trainval"} & set(s.splits)]
    if not sources or split in ("train", "trainval"):
        return None
    train, own = (join([s.subset(s.rows(name)) for s in sources]) for name in ("train", split))
    if images.has_image.any():
        train = train.take(np.isin(byte_sizes(train), byte_sizes(images)))
        trained = set(fingerprints(train)) - {""}
        shared = [fingerprint in trained for fingerprint in scored.prints]
    else:
        trained = set(_names(train))
        shared = [name in trained for name in _names(images)]
    # A run's own validation images may be a tenth that it held out of the training split.
    in_split = set(_names(own))
    leaks = images.ids[np.array(shared) & [name in in_split for name in _names(images)]].tolist()
    if not leaks:
        return None
    return (
        f"a leak: the train split also holds {len(leaks):,} of the "
        f"{count(len(images), f'{split} image')} ({first_few(leaks)})"
    )


def _names(images: Annotations) -> list[str]:
    return [f"{file}/{name}" for file, name in zip(images.label_files, images.ids, strict=True)]


def _default_split(sources: Sequence[ParsedDataset]) -> str:
    return "test" if all(list(source.splits) == ["test"] for source in sources) else "val"


def _recorded(record: Record, sources: Sequence[ParsedDataset]) -> Annotations | None:
    """None where the dataset is another one, or has changed and has a clean `val` to offer."""
    wanted = len(listed(record, "val"))
    images = find_again(record, sources)
    if 2 * len(images) <= wanted:
        return None
    if len(images) < wanted:
        say(
            f"{wanted - len(images):,} of the {wanted:,} recorded images are not in this --data, "
            "or have changed"
        )
        if all(source.has_images_in("val") for source in sources):
            val = join([source.select("val") for source in sources])
            if seen_in_training(record, fingerprints(val)) == 0:
                return None
    return images
