"""One dataset as it was read, and the images of each of its splits."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from data.annotations import Annotations, Problem
from data.formats.common.records import split_name
from data.reading.hold_out import hold_out, stable_order
from utils.messages import InputError, count, say


@dataclass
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
    background: bool = False  # images without labels count as images without objects

    def every_split(self) -> dict[str, np.ndarray]:
        """The splits, without `trainval` where its parts exist."""
        has_parts = "train" in self.splits and "val" in self.splits
        return {s: rows for s, rows in self.splits.items() if not (has_parts and s == "trainval")}

    def select(self, split: str) -> Annotations:
        """A split's usable images. Without a `val` split, the hold-out serves as one."""
        name = self.name_of(split)
        stands_in = name == "val" or (name == "train" and name not in self.splits)
        if stands_in and not self.has_images_in("val"):
            pool = self.subset(self.rows("train"))
            train, held_out = hold_out(pool)
            say(
                f"{self.path}: has no val images, so the 10% hold-out of training is used as val "
                f"({held_out.sum():,} of {count(len(pool), 'image')}; the split `all` has them all)"
            )
            return pool.take(held_out if name == "val" else train)
        return self.subset(self.rows(name))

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
        return rows[(has_image & (labelled | self.background))[rows]]

    def subset(self, rows: np.ndarray) -> Annotations:
        """The usable images among `rows`, with the problems of all of them."""
        chosen = {-1, *rows.tolist()} if self.problems else set()
        problems = [problem for row, problem in self.problems if row in chosen]
        return self.annotations.take(self.usable(rows)).with_problems(problems)


def first_images(images: Annotations, limit: int | None) -> Annotations:
    """A stable sample of at most `limit` images."""
    return images.take(np.sort(stable_order(images)[:limit])) if limit else images


def _union(parts: list[np.ndarray]) -> np.ndarray:
    return np.array(list(dict.fromkeys(np.concatenate(parts).tolist())), dtype=np.int64)
