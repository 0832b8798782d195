"""Which images train and which validate, with no image doing both."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from configs.schema import SplitOptions
from data.annotations import Annotations, Ledger, join
from data.reading import ledger
from data.reading.background import HELD_OUT, read_background
from data.reading.copies import copied_from, digests_of, leak, listed
from data.reading.hold_out import hold_out, stable_order
from data.reading.labels import announce, open_sources
from data.reading.neighbours import neighbours_of
from data.reading.parsed_dataset import ParsedDataset, first_images, select
from utils.messages import InputError, count, say, suggestion

Stored = dict[str, Any] | None


class Splits(NamedTuple):
    """The images of a run."""

    train: Annotations
    val: Annotations  # may be empty
    val_decides: bool  # its score may steer training and choose the best weights
    neighbours: int  # the validation images that are near frames or mirror images of training ones
    ledger: Ledger


def training_splits(options: SplitOptions, stored: Stored = None) -> Splits:
    """`stored` is the provenance of a run that resumes, which keeps its validation images."""
    wanted = [options.train_split, options.val_split]
    sources = open_sources(options.data, options, wanted, options.val_data)
    for source in sources:
        if not source.annotations.has_image.any():
            raise InputError(f"{source.path}: has labels but no images, and training needs both")
    # With a limit, the provenance lists only a sample of them.
    splits = divide(sources, options, None if options.limit else stored)
    train, val = splits.train, splits.val
    announce(train.with_problems(val.problems).problems)
    if train.background.all():
        raise InputError(f"{sources[0].path}: the split {options.train_split} has no usable images")
    if stored is None and (lost := ledger.lost_classes(splits.ledger)):
        raise InputError(_first_of(lost))
    if line := ledger.left_out_line(splits.ledger):
        say(line)
    if not splits.val_decides:
        say("a test split is only reported: the last epoch's weights are kept")

    own = sources[: len(options.data)]
    tests = [source.subset(source.splits["test"]) for source in own if "test" in source.splits]
    if untrained := untrained_classes(train, {options.val_split: val, "test": join([val, *tests])}):
        say(f"warning: {_first_of(untrained)}")
    # The other files that show training images, so that scoring them counts them as seen.
    rest = select(sources, "all")
    rest = rest.take(~rest.among(train) & ~rest.among(val))
    copies = tuple(rest.take(copied_from(train, rest)).files())
    return splits._replace(train=replace(train, copies=copies))


def _first_of(messages: list[str]) -> str:
    return messages[0] + f" (and {count(len(messages) - 1, 'other class')})" * (len(messages) > 1)


def divide(
    sources: Sequence[ParsedDataset], options: SplitOptions, stored: Stored = None
) -> Splits:
    """`sources` are the datasets of `data`, and then those of `val_data`."""
    own, others = [*dict.fromkeys(sources[: len(options.data)])], sources[len(options.data) :]
    pool = join([source.subset(source.rows(options.train_split)) for source in own])
    if others:
        given = [join([_validation(source, options.val_split) for source in others])]
        pools = [("--val-data", np.ones(len(pool), dtype=bool))]
    else:
        given = [_own_validation(source, options.val_split) for source in own]
        pools = [(source.path, pool.among(source.annotations)) for source in own]
    vals = [without_leaks(pool, val, stored) for val in given]
    lacking = {
        name: part
        for (name, part), val in zip(pools, vals, strict=True)
        if options.hold_out and part.any() and not len(val)
    }
    train, held = _hold_out(pool, lacking, stored) if lacking else (pool, pool.take(slice(0)))
    whole = join([train, *vals, held])
    train = first_images(train, options.limit)
    val = first_images(join([*vals, held]), options.limit)

    is_test = "test" in options.val_split.lower()
    parts = {
        ledger.TRAINED: train,
        ledger.TEST if is_test else ledger.VALIDATED: val,
        ledger.LIMIT: whole,
        ledger.NEAR_HELD_OUT: pool,
        ledger.LEAK: join(given),
    }
    has_whole_scenes = len(whole) == len(pool) and not any(vals)
    neighbours = 0 if has_whole_scenes else int(neighbours_of(train, val).sum())
    if options.background:
        train, val = _with_background(train, val, select(sources, "all"), options)
    return Splits(train, val, not is_test, neighbours, ledger.ledger_of(sources, parts))


def _with_background(
    train: Annotations, val: Annotations, labelled: Annotations, options: SplitOptions
) -> tuple[Annotations, Annotations]:
    photos = read_background(options.background, labelled)
    trained, held = photos, photos.take(slice(0))
    if options.hold_out:
        trained, held = map(photos.take, hold_out(photos, share=HELD_OUT))
    say(f"background: {count(len(trained), 'photo')} to train on, and {len(held):,} held out")
    return join([train, trained]), join([val, held])


def without_leaks(train: Annotations, val: Annotations, stored: Stored = None) -> Annotations:
    """`val` without the images that are also in `train`, as the same file or a copy."""
    kept = _among(val, stored, "val")
    is_leak = copied_from(train, val) | (_among(val, stored, "train") & ~kept)
    # Never a file that is in both, as when the run held out a part of its own `val` list.
    trained = set(train.files())
    leaks = np.flatnonzero(is_leak).tolist()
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
                    f"learnt; {suggestion(name, trained, 'add some to train')}"
                )
    return list(messages.values())


def _validation(source: ParsedDataset, split: str) -> Annotations:
    """A dataset given only to validate on is used whole if it has no such split."""
    whole = split == "val" and "val" not in source.splits and "test" not in source.splits
    return source.subset(source.rows("all" if whole else split))


def _own_validation(source: ParsedDataset, split: str) -> Annotations:
    has_none = source.name_of(split) == "val" and "val" not in source.splits
    return source.annotations.take(slice(0)) if has_none else source.subset(source.rows(split))


def _hold_out(
    images: Annotations, pools: dict[str, np.ndarray], stored: Stored
) -> tuple[Annotations, Annotations]:
    held = _among(images, stored, "val") & np.any([*pools.values()], axis=0)
    train, held = hold_out(images, [*pools.values()], held if held.any() else None)
    train |= ~held & _among(images, stored, "train")
    has = "has" if len(pools) == 1 else "have"
    lacks = f"{', '.join(pools)}: {has} no validation images apart from the training ones"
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
