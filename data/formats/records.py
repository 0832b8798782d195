"""What a reader hands over: each image as its labels describe it, before any checking."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from data.annotations import Problem
from utils.messages import InputError

Box = tuple[float, float, float, float]
SPLIT = re.compile(r"(trainval|train|val|test)(?:ing|id|idation)?[-_]?(?:set|data)?\d*")


@dataclass(slots=True)
class Record:
    id: str
    label_file: str = ""  # empty for an image that has no labels
    image_file: str = ""
    span: tuple[int, int] = (0, 0)
    size: tuple[float, float] | None = None  # as the labels state it; None if they never do
    relative: bool = False  # the boxes are in 0..1, not pixels
    boxes: list[Box] = field(default_factory=list)
    names: list[str] = field(default_factory=list)
    difficult: list[bool] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)

    def add(self, box: Box, name: str, difficult: bool = False) -> None:
        self.boxes.append(box)
        self.names.append(name)
        self.difficult.append(difficult)

    def report(self, message: str, fatal: bool = False) -> None:
        self.problems.append(Problem(self.label_file or self.image_file, message, fatal))

    def fail(self, error: InputError) -> None:
        self.report(str(error).removeprefix(f"{self.label_file}: "), fatal=True)

    def pair(self, images: Sequence[str]) -> None:
        """Take the one image that fits, or report that several do."""
        if len(images) == 1:
            self.image_file = images[0]
        elif images:
            self.report(f"{self.id} could be {images[0]} or {images[1]}; rename one of them")


@dataclass
class RawLabels:
    records: list[Record] = field(default_factory=list)
    splits: dict[str, list[int]] = field(default_factory=dict)  # name → indices of records
    classes: list[str] | None = None  # in the dataset's own order, if it has one
    unlisted: int = 0  # files that are in no split
    problems: list[Problem] = field(default_factory=list)

    def add(self, record: Record, split: str | None) -> None:
        if split:
            self.splits.setdefault(split, []).append(len(self.records))
        self.records.append(record)


def split_name(name: str) -> str:
    """`valid`, `val.txt` and `val2017` are all `val`. Other names only lose `.txt`."""
    name = name.removesuffix(".txt")
    match = SPLIT.fullmatch(name.lower())
    return match[1] if match else name


def split_of_folder(folder: str, root: str) -> str | None:
    """The split that a folder between `root` and `folder` is named for."""
    parts = folder[len(root) :].split(os.sep) if folder.startswith(root) else []
    return next((split_name(part) for part in parts if SPLIT.fullmatch(part.lower())), None)


def split_of_file(path: str, root: str) -> str | None:
    """The split in a file's name, as in `instances_val2017.json`, or else in its folders'."""
    words = re.split(r"[^a-z]+", os.path.basename(path).lower())
    named = [split_name(word) for word in words if SPLIT.fullmatch(word)]
    return split_of_folder(os.path.dirname(path), root) or next(iter(named), None)


def number(value: object) -> float:
    """`nan` for what is not a number, so that the box is dropped and reported with the others."""
    try:
        return float(value)  # type: ignore[arg-type]
    except (TypeError, ValueError, OverflowError):
        return float("nan")
