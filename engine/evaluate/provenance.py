"""Which images trained and validated a model, and so which are scored.

Images are identified by digests of their bytes, so they may be moved or renamed.
"""

import hashlib
import json
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from configs.schema import SplitOptions
from data.annotations import Annotations, join
from data.reading.background import with_background
from data.reading.copies import byte_sizes, converted_digest, copied_from, digests_of, listed
from data.reading.labels import announce
from data.reading.neighbours import neighbours_of
from data.reading.parsed_dataset import ParsedDataset, first_images
from data.reading.parsed_dataset import select as images_in
from data.reading.splits import Splits
from utils.messages import InputError, count, say

Provenance = dict[str, Any]


def record(recipe: SplitOptions, splits: Splits, earlier: Provenance | None = None) -> Provenance:
    """What weights carry as `provenance`.

    `earlier` is the provenance of the weights that training starts or resumes from; their
    training images count as seen too. So do the dataset's other copies of the training images,
    and the copies that `convert` would make.
    """
    seen = [*splits.train.files(), *splits.train.copies]
    trained = {*digests_of(seen), *digests_of(seen, converted_digest), *listed(earlier, "train")}
    validated = digests_of(splits.val.files())
    return {
        "train": "".join(sorted(trained)),
        **describe(splits.val, recipe.val_split, validated),
        "val_labels": _labels_digest(splits.val, validated),
    }


def describe(images: Annotations, split: str, digests: list[str]) -> Provenance:
    """A record by which these `images` are found again. Background photos are listed apart."""
    ours = np.array(digests, dtype=str)
    return {
        "val": "".join(sorted(ours[~images.background])),
        "val_split": split,
        "val_bytes": sorted(byte_sizes(images.take(~images.background))),
        "background": "".join(sorted(ours[images.background])),
    }


def _find_again(provenance: Provenance, sources: Sequence[ParsedDataset]) -> Annotations:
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
        for row, digest in zip(
            rows, digests_of(source.annotations.take(rows).files()), strict=True
        ):
            if wanted[digest] > 0:
                wanted[digest] -= 1
                found.append(row)
        parts.append(source.subset(np.array(found, dtype=np.int64)))
    return join(parts)


def seen_in_training(provenance: Provenance | None, digests: list[str]) -> int | None:
    """How many of the images with these digests trained the weights, if that is known."""
    trained = set(listed(provenance, "train"))
    return sum(digest in trained for digest in digests) if trained else None


def warn_if_trained_on(provenance: Provenance | None, val: Annotations) -> None:
    """For training that starts from weights with this `provenance`, and validates on `val`."""
    if provenance and (seen := seen_in_training(provenance, digests_of(val.files()))):
        say(f"warning: {seen_warning(seen, val, 'validation')}")


def seen_warning(seen: int, images: Annotations, kind: str) -> str:
    total = count(len(images), f"{kind} image")
    return f"the weights were trained on {seen:,} of the {total}, so new photos will score lower"


def _labels_digest(images: Annotations, digests: list[str]) -> str:
    """Changes with any image, box, class name or difficult flag, but not with their order."""
    described = []
    for row, digest in enumerate(digests):
        boxes, labels, difficult = images.objects(row)
        names = [images.classes[label - 1] for label in labels]
        objects = zip(names, boxes.round(3).tolist(), difficult.tolist(), strict=True)
        described.append((digest, sorted(objects)))
    return hashlib.sha256(json.dumps(sorted(described)).encode()).hexdigest()[:16]


class Selection(NamedTuple):
    """The images to score."""

    images: Annotations
    digests: list[str]  # their digests
    split: str
    dataset: str  # its name


def select(
    sources: Sequence[ParsedDataset],
    split: str | None,
    options: SplitOptions,
    record: Provenance | None = None,
    usual: str | None = None,
    covered: Sequence[str] = (),
) -> Selection:
    """The images of `split`; without one, those that `record` lists, or else of `usual` or val.

    The background photos of `options` are added, except those that `record` was trained on.
    `covered` has the digests of the images that result files were made from, if that is known.
    """
    images = None if split or not record else _recorded(record, sources)
    if record and images is not None:
        split = str(record.get("val_split", "val"))
        title = "the run's own validation images" if "train" in record else "as when detecting"
    else:
        only_test = all(list(source.splits) == ["test"] for source in sources)
        split = title = split or usual or ("test" if only_test else "val")
        images = images_in(sources, split)
    images = with_background(images, options.background)
    if covered and 0 < (kept := np.isin(digests_of(images.files()), covered)).sum() < len(images):
        say(f"the detections are of {kept.sum():,} of the {len(images):,} images; only those count")
        images = images.take(kept)
    images = first_images(images, options.limit)
    announce(images.problems)
    if not len(images):
        raise InputError(f"{sources[0].path}: the split {split} has no usable images")

    digests = np.array(digests_of(images.files()))
    if (trained := images.background & np.isin(digests, listed(record, "train"))).any():
        say(f"left out {count(trained.sum(), 'background photo')} that the weights were trained on")
        images, digests = images.take(~trained), digests[~trained]
    extra = images.background.sum()
    background = f" and {count(extra, 'background photo')}" if extra else ""
    say(f"split: {title}, {count(len(images) - extra, 'image')}{background}")
    dataset = " + ".join(Path(path).resolve().name for path in options.data)
    return Selection(images, digests.tolist(), sources[0].name_of(split), dataset)


def leaks_of(sources: Sequence[ParsedDataset], scored: Selection) -> tuple[list[str], int | None]:
    """The scored images that the train split holds too, and the number with a neighbour in it."""
    split = scored.split
    sources = [s for s in sources if split in s.splits and {"train", "trainval"} & set(s.splits)]
    if not sources or split in ("train", "trainval"):
        return [], None
    train, own = (join([s.subset(s.rows(name)) for s in sources]) for name in ("train", split))
    # A run's own validation images may be a hold-out from the train split, which is no leak.
    images = scored.images.take(np.isin(_names(scored.images), _names(own)))
    if not images.has_image.any():
        return images.ids[np.isin(_names(images), _names(train))].tolist(), None
    return images.ids[copied_from(train, images)].tolist(), int(neighbours_of(train, images).sum())


def _names(images: Annotations) -> list[str]:
    return [f"{file}/{name}" for file, name in zip(images.label_files, images.ids, strict=True)]


def _recorded(record: Provenance, sources: Sequence[ParsedDataset]) -> Annotations | None:
    """The recorded validation images.

    None if half of them are missing, as in another dataset. None too if only some are missing, and
    the dataset has a `val` split that the weights were not trained on.
    """
    wanted = len(listed(record, "val"))
    images = _find_again(record, sources)
    if 2 * len(images) <= wanted:
        return None
    if len(images) < wanted:
        say(
            f"{wanted - len(images):,} of the {wanted:,} recorded images are not in this --data, "
            "or have changed"
        )
        if all(source.has_images_in("val") for source in sources):
            val = images_in(sources, "val")
            if seen_in_training(record, digests_of(val.files())) == 0:
                return None
    return images
