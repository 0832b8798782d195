"""Which images train and which validate, with no image doing both."""

import os
from typing import NamedTuple

import numpy as np

from configs.schema import SplitOptions
from data.annotations import Annotations, Problem, join
from data.reading.labels import announce, open_sources
from data.reading.parsed_dataset import ParsedDataset, first_images, stable_tenth
from utils.files import shown
from utils.images import ImageFile
from utils.messages import InputError, count, say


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
    return Splits(first_images(train, options.limit), first_images(val, options.limit), not is_test)


def without_leaks(train: Annotations, val: Annotations) -> Annotations:
    """`val` without the images that are also in `train`, as the same file or a same-named copy."""
    namesakes: dict[str, list[int]] = {}
    for row in np.flatnonzero(np.isin(train.ids.tolist(), val.ids.tolist())).tolist():
        namesakes.setdefault(train.ids[row], []).append(row)
    leaks = [
        row
        for row, name in enumerate(val.ids.tolist())
        if any(_same_file(val.image(row), train.image(other)) for other in namesakes.get(name, []))
    ]
    if len(leaks) == len(val):  # as when training on trainval: nothing to mend, file by file
        return val.take(slice(0))
    problems = [leak(val, row, "train") for row in leaks]
    return val.take(~np.isin(np.arange(len(val)), leaks)).with_problems(problems)


def leak(val: Annotations, row: int, where: str, split: str = "val") -> Problem:
    file = shown(val.image_files[row] or val.label_files[row])
    return Problem(file, f"{val.ids[row]} is in {split} and also in {where}: a leak")


def byte_sizes(images: Annotations) -> list[int]:
    """Each image file's size, which rules out most copies without reading them."""
    return [_byte_size(images.image(row)) for row in range(len(images))]


def _byte_size(file: ImageFile) -> int:
    try:
        return file.length or os.path.getsize(file.path)
    except OSError:
        return 0


def _same_file(a: ImageFile, b: ImageFile) -> bool:
    try:
        return a == b or (_byte_size(a) == _byte_size(b) and a.read_bytes() == b.read_bytes())
    except OSError:
        return False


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
    tenth = stable_tenth(images)
    say(
        f"{name}: has no validation images apart from the training ones, so a stable tenth is "
        f"held out ({count(tenth.sum(), 'image')}; --set hold_out=false trains on all)"
    )
    return images.take(~tenth), images.take(tenth)
