"""Which images are scored, and whether a model may have seen them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from data.annotations import Annotations, join
from data.reading.copies import byte_sizes
from data.reading.labels import announce
from data.reading.parsed_dataset import ParsedDataset, first_images
from engine.evaluate.provenance import Record, find_again, fingerprints, listed, seen_in_training
from utils.messages import InputError, count, first_few, say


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
