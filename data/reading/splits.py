"""Which images train and which validate, with no image doing both."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from configs.schema import SplitOptions
from data.annotations import Annotations, join
from data.reading.copies import copied_from, leak
from data.reading.labels import announce, open_sources
from data.reading.parsed_dataset import ParsedDataset, first_images, hold_out_mask
from utils.messages import InputError, count, nearest, say


class Splits(NamedTuple):
    """The images of a run."""

    train: Annotations
    val: Annotations  # may be empty
    val_decides: bool  # its score may steer training and choose the best weights


def training_splits(options: SplitOptions) -> Splits:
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
        pairs = [_divide(source, options) for source in own]
        train, val = join([train for train, _ in pairs]), join([val for _, val in pairs])
    val = without_leaks(train, val)
    if others and not len(val) and options.hold_out:
        train, val = _hold_out(train, "--val-data")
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
    return Splits(train, val, not is_test)


def without_leaks(train: Annotations, val: Annotations) -> Annotations:
    """`val` without the images that are also in `train`, as the same file or a copy."""
    leaks = np.flatnonzero(copied_from(train, val)).tolist()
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


def _divide(source: ParsedDataset, options: SplitOptions) -> tuple[Annotations, Annotations]:
    train = source.subset(source.rows(options.train_split))
    val = train.take(slice(0))
    if source.name_of(options.val_split) != "val" or "val" in source.splits:
        val = without_leaks(train, source.subset(source.rows(options.val_split)))
    return _hold_out(train, source.path) if options.hold_out and not len(val) else (train, val)


def _hold_out(images: Annotations, name: str) -> tuple[Annotations, Annotations]:
    held_out = hold_out_mask(images)
    train, val = images.take(~held_out), images.take(held_out)
    say(
        f"{name}: has no validation images apart from the training ones, so 10% of "
        f"those are held out ({count(len(val), 'image')}; --set hold_out=false trains on all)"
    )
    copies = copied_from(val, train)  # of held-out images, which they would give away
    return train if copies.all() else train.take(~copies), val
