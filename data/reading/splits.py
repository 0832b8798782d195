"""Which images train and which validate, with no image doing both."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from configs.schema import SplitOptions
from data.annotations import Annotations, join
from data.reading.copies import copied_from, digests_of, leak, listed, twins
from data.reading.hold_out import hold_out, stable_order
from data.reading.labels import announce, open_sources
from data.reading.parsed_dataset import ParsedDataset, first_images
from utils.images import ImageFile
from utils.messages import InputError, count, nearest, say

Stored = dict[str, Any] | None


class Splits(NamedTuple):
    """The images of a run."""

    train: Annotations
    val: Annotations  # may be empty
    val_decides: bool  # its score may steer training and choose the best weights


def training_splits(options: SplitOptions, stored: Stored = None) -> Splits:
    """`stored` is the provenance of a run that resumes, which keeps its validation images."""
    stored = None if options.limit else stored  # it then lists only a sample of them
    wanted = [options.train_split, options.val_split]
    sources = open_sources([*options.data, *options.val_data], options, wanted)
    own, others = sources[: len(options.data)], sources[len(options.data) :]
    for source in sources:
        if not source.annotations.has_image.any():
            raise InputError(f"{source.path}: has labels but no images, and training needs both")

    if others:
        train = join([source.subset(source.rows(options.train_split)) for source in own])
        val = join([_validation(source, options.val_split) for source in others])
    else:
        pairs = [_divide(source, options, stored) for source in own]
        train, val = join([train for train, _ in pairs]), join([val for _, val in pairs])
    val = without_leaks(train, val, stored)
    if others and not len(val) and options.hold_out:
        train, val = _hold_out(train, "--val-data", stored)
    announce(train.with_problems(val.problems).problems)
    if not len(train):
        raise InputError(f"{own[0].path}: the split {options.train_split} has no usable images")

    is_test = "test" in options.val_split.lower()
    if is_test:
        say("a test split is only reported: the last epoch's weights are kept")
    train, val = first_images(train, options.limit), first_images(val, options.limit)
    tests = [source.subset(source.splits["test"]) for source in own if "test" in source.splits]
    untrained = untrained_classes(train, {options.val_split: val, "test": join([val, *tests])})
    if untrained:
        more = f" (and {count(len(untrained) - 1, 'other class')})" * (len(untrained) > 1)
        say(f"warning: {untrained[0]}{more}")
    return Splits(replace(train, copies=_copies(train, val, sources)), val, not is_test)


def _copies(
    train: Annotations, val: Annotations, sources: list[ParsedDataset]
) -> tuple[ImageFile, ...]:
    """The other files that show training images, so that scoring them counts them as seen."""
    used = {*train.files(), *val.files()}
    every = (file for source in sources for file in source.subset(source.rows("all")).files())
    rest = [file for file in every if file not in used]
    return tuple({rest[row]: None for row, _ in twins(rest, train.files())})


def without_leaks(train: Annotations, val: Annotations, stored: Stored = None) -> Annotations:
    """`val` without the images that are also in `train`, as the same file or a copy."""
    leaks = np.flatnonzero(copied_from(train, val)).tolist()
    # Never a file that is in both, as when the run held out a part of its own `val` list.
    trained, kept = set(train.files()), _among(val, stored, "val")
    leaks = [row for row in leaks if not kept[row] or val.image(row) in trained]
    if len(leaks) == len(val):  # as when training on trainval: no single file is at fault
        return val.take(slice(0))
    problems = [leak(val, row, "train") for row in leaks]
    return val.take(~np.isin(np.arange(len(val)), leaks)).with_problems(problems)


def untrained_classes(train: Annotations, others: Mapping[str, Annotations]) -> list[str]:
    """For each class with objects in one of the `others` and none in `train`, what to say."""
    trained, messages = train.classes_of(~train.difficult), {}
    for split, images in others.items():
        for name in images.classes_of(~images.difficult) if trained else []:
            if name not in trained and name not in messages:
                messages[name] = (
                    f"the class {name!r} has objects in {split} and none in train, so it is never "
                    f"learnt; the nearest trained class is {nearest(name, trained)!r}"
                )
    return list(messages.values())


def _validation(source: ParsedDataset, split: str) -> Annotations:
    """A dataset given only to validate on is used whole if it has no such split."""
    whole = split == "val" and "val" not in source.splits and "test" not in source.splits
    return source.subset(source.rows("all" if whole else split))


def _divide(
    source: ParsedDataset, options: SplitOptions, stored: Stored
) -> tuple[Annotations, Annotations]:
    train = source.subset(source.rows(options.train_split))
    val = train.take(slice(0))
    if source.name_of(options.val_split) != "val" or "val" in source.splits:
        val = without_leaks(train, source.subset(source.rows(options.val_split)), stored)
    return (
        _hold_out(train, source.path, stored) if options.hold_out and not len(val) else (train, val)
    )


def _hold_out(images: Annotations, name: str, stored: Stored) -> tuple[Annotations, Annotations]:
    held = _among(images, stored, "val")
    train, held = hold_out(images, held if held.any() else None)
    train |= ~held & _among(images, stored, "train")
    lacks = f"{name}: has no validation images apart from the training ones"
    if not held.any():
        say(f"{lacks}, and none of those can be spared")
    else:
        gap = (~train & ~held).sum()
        beside = f", and {gap:,} too like them are not used" if gap else ""
        say(
            f"{lacks}, so a tenth of those is held out ({count(held.sum(), 'image')}{beside}; "
            "--set hold_out=false trains on all)"
        )
    return images.take(train), images.take(held)


def _among(images: Annotations, stored: Stored, part: str) -> np.ndarray:
    """A mask of those that the record lists. Of identical files, as many as it lists."""
    wanted, mask = Counter(listed(stored, part)), np.zeros(len(images), dtype=bool)
    digests = digests_of(images.files()) if wanted else []
    for row in stable_order(images) if wanted else ():
        wanted[digests[row]] -= 1
        mask[row] = wanted[digests[row]] >= 0
    return mask
