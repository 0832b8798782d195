"""One dataset as it was read, and the images of each of its splits."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np

from data.annotations import Annotations, Ledger, Problem, join
from data.formats.common.records import split_name
from data.reading.hold_out import hold_out, stable_order
from utils.messages import InputError, count, say


@dataclass(eq=False)
class ParsedDataset:
    """Every row of one dataset, with its splits and its problems."""

    PLAIN: ClassVar = ("path", "format", "others", "notes", "unlisted", "lists_classes")

    path: str
    format: str
    others: list[str]  # the flags that would read the same folder in another way
    notes: list[str]  # said each time it is opened
    unlisted: int  # files in no split, which are only counted
    lists_classes: bool  # the classes are the dataset's own list, not the names found in it
    annotations: Annotations  # every row, usable or not
    splits: dict[str, np.ndarray]  # name → rows
    problems: list[tuple[int, Problem]]  # each with its row, or −1 if it concerns all
    left_out: Ledger  # the boxes that `annotations` lacks
    own_classes: list[str] = field(default_factory=list)  # those that its labeller looked for

    def every_split(self) -> dict[str, np.ndarray]:
        """The splits, without `trainval` where its parts exist."""
        has_parts = "train" in self.splits and "val" in self.splits
        return {s: rows for s, rows in self.splits.items() if not (has_parts and s == "trainval")}

    def select(self, split: str) -> Annotations:
        return select([self], split)

    def has_images_in(self, name: str) -> bool:
        return name in self.splits and len(self.usable(self.splits[name])) > 0

    def name_of(self, split: str) -> str:
        name = split.removesuffix(".txt")
        return name if name in self.splits else split_name(name)

    def rows(self, split: str) -> np.ndarray:
        name, splits = self.name_of(split), self.splits
        if name in splits:
            return splits[name]
        if not splits and name in ("all", "train", "trainval"):
            return np.arange(len(self.annotations))
        if name == "all":
            return _union(list(self.every_split().values()))
        if name == "trainval" and "train" in splits:
            return _union([splits[part] for part in ("train", "val") if part in splits])
        others = [other for other in splits if other not in ("val", "test")]
        if name == "train" and ("trainval" in others or len(others) == 1):
            pool = splits["trainval" if "trainval" in others else others[0]]
            return pool[~np.isin(pool, splits.get("val", []))]
        known = ", ".join([*(splits or ["train", "val"]), "all"])
        raise InputError(f"{self.path}: has no split {split!r}; it has {known}")

    def usable(self, rows: np.ndarray) -> np.ndarray:
        """Those of `rows` that have labels, and an image unless the dataset has none at all."""
        has_image, labelled = self.annotations.has_image, self.annotations.labelled
        if not has_image.any():
            return rows[labelled[rows]]
        return rows[(has_image & labelled)[rows]]

    def subset(self, rows: np.ndarray) -> Annotations:
        """The usable images among `rows`, with the problems of all of them."""
        chosen = {-1, *rows.tolist()} if self.problems else set()
        problems = [problem for row, problem in self.problems if row in chosen]
        return self.annotations.take(self.usable(rows)).with_problems(problems)


def select(sources: Sequence[ParsedDataset], split: str) -> Annotations:
    """A split's usable images. Where a dataset has no `val` split, the hold-out serves as one."""
    name = split_name(split)
    lacking = [
        source
        for source in sources
        if (source.name_of(split) == "val" or (name == "train" and name not in source.splits))
        and not source.has_images_in("val")
    ]
    if not lacking:
        return join([source.subset(source.rows(split)) for source in sources])
    training = [s for s in sources if s in lacking or s.splits.keys() & {"train", "trainval"}]
    pool = join([source.subset(source.rows("train")) for source in training])
    train, held = hold_out(pool, [pool.among(source.annotations) for source in lacking])
    parts = []
    for source in sources:
        own = pool.among(source.annotations)
        if source in lacking and own.any():
            size = f"{sum(held & own):,} of {count(own.sum(), 'image')}"
            say(
                f"{source.path}: has no val images, so the 10% hold-out of training is used as val "
                f"({size}; the split `all` has them all)"
            )
        if source in lacking or (name == "train" and own.any()):
            parts.append(pool.take(own & (held if name == "val" else train)))
        else:
            parts.append(source.subset(source.rows(split)))
    return join(parts)


def first_images(images: Annotations, limit: int | None) -> Annotations:
    """A stable sample of at most `limit` images, and any from a `background` folder."""
    if not limit:
        return images
    order = stable_order(images)
    chosen = np.isin(np.arange(len(images)), order[~images.background[order]][:limit])
    return images.take(chosen | images.background)


def _union(parts: list[np.ndarray]) -> np.ndarray:
    return np.array(list(dict.fromkeys(np.concatenate(parts).tolist())), dtype=np.int64)
