"""What a reader hands over: each image as its labels describe it, before any checking."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from data.annotations import Ledger, Problem
from data.formats.common.files import parent, stem
from data.formats.common.match_images import IMAGE_FOLDER
from data.formats.common.shapes import CORNERS, Box, Polygon, envelope
from utils.images import ImageFile
from utils.messages import InputError, count, first_line

SPLIT = re.compile(r"(trainval|train|val|test)(?:ing|id|idation)?[-_]?(?:set|data)?\d*")
# The reasons for leaving a box out that more than one file gives.
DOUBLED, NO_IMAGE, NO_CLASS = "doubled", "no image", "no class"
NO_SPLIT, NO_PHOTOS, NOT_A_BOX = "in no split", "in a split without photos", "not a box"


@dataclass(slots=True)
class Record:
    """One image and its objects."""

    id: str
    label_file: str = ""  # empty for an image that has no labels
    image_file: str = ""
    written: str = ""  # the image's path, where a file of many images gives one
    span: tuple[int, int] = (0, 0)
    size: tuple[float, float] | None = None  # as the labels state it; None if they never do
    relative: bool = False  # the boxes are in 0..1, not pixels
    upright: bool = False  # drawn on the upright photo, though `size` is that of the stored one
    boxes: list[Box] = field(default_factory=list)
    names: list[str] = field(default_factory=list)
    difficult: list[bool] = field(default_factory=list)
    outlines: dict[int, Sequence[Any]] = field(default_factory=dict)  # object → its polygons
    problems: list[Problem] = field(default_factory=list)
    dropped: list[tuple[str, str]] = field(default_factory=list)  # class and reason of each box
    reason: str = ""  # why the whole record is left out

    @property
    def image(self) -> ImageFile:
        return ImageFile(self.image_file, *self.span)

    @property
    def has_own_file(self) -> bool:
        """False if its label file describes other images too."""
        return (
            not self.label_file
            or stem(self.label_file) == self.id
            or not (self.written or self.span[1])
        )

    @property
    def source(self) -> str:
        """Its label file, or the folder of the files that have one image each."""
        return parent(self.label_file) if self.has_own_file else self.label_file

    def add(self, box: Box, name: str, difficult: bool = False) -> None:
        self.boxes.append(box)
        self.names.append(name)
        self.difficult.append(difficult)

    def add_named(self, box: Box, name: object, difficult: bool = False) -> None:
        """For formats in which the name may be missing."""
        if name is not None and str(name).strip():
            self.add(box, str(name), difficult)
        else:
            self.drop("", NO_CLASS, "a box has no class")

    def add_shape(self, polygons: Sequence[Polygon], name: str, difficult: bool = False) -> None:
        """An object that has no plain box gets its envelope."""
        self.outlines[len(self.boxes)] = polygons
        self.add(envelope([value for polygon in polygons for value in polygon]), name, difficult)

    def drop(self, name: str, reason: str, fault: str = "") -> None:
        """Count one object that is not added, and report its `fault`."""
        self.dropped.append((name, reason))
        if fault:
            self.report_image(f"{fault}; dropped")

    def leave_out(self, reason: str, fault: str = "") -> None:
        """Mark it for `RawLabels.remove_left_out`. With no `fault`, it is only counted."""
        self.reason, self.image_file = reason, ""
        if fault:
            self.report_image(f"{fault}; left out")
        else:
            self.problems.clear()

    def report(self, message: str, fatal: bool = False) -> None:
        self.problems.append(Problem(self.label_file or self.image_file, message, fatal))

    def report_image(self, message: str) -> None:
        """A file that describes many images needs the image named too."""
        name = self.id if self.image_file else self.written or self.id
        self.report(message if self.has_own_file else f"{name}: {message}")

    def fail(self, error: InputError) -> None:
        self.report(error.reason, fatal=True)

    def pair(self, images: Sequence[str]) -> None:
        """Take the one image that fits, or report that several do."""
        if len(images) == 1:
            self.image_file = images[0]
        elif images:
            self.report(f"{self.id} could be {images[0]} or {images[1]}; rename one of them")


@dataclass
class RawLabels:
    """One dataset's records."""

    records: list[Record] = field(default_factory=list)
    splits: dict[str, list[int]] = field(default_factory=dict)  # name → indices of records
    classes: list[str] | None = None  # in the dataset's own order, if it has one
    unlisted: int = 0  # files that are in no split
    omits_empty: bool = False  # the format needs no label file for an image without objects
    convention: str = CORNERS  # what the four numbers of a box mean in the files
    notes: list[str] = field(default_factory=list)  # worth saying, though nothing is wrong
    problems: list[Problem] = field(default_factory=list)
    left_out: Ledger = field(default_factory=Counter)  # the boxes that `validate` does not hand on

    def add(self, record: Record, split: str | None) -> None:
        if split:
            self.splits.setdefault(split, []).append(len(self.records))
        self.records.append(record)

    def count_out(self, record: Record, reason: str) -> None:
        self.left_out.update([*record.dropped, *((name, reason) for name in record.names)])

    def numbered_classes(self) -> list[str]:
        """For rows of ids that nothing names: each id up to the highest."""
        ids = [int(name) for record in self.records for name in record.names]
        return [str(n) for n in range(max(ids, default=-1) + 1)]

    def remove_left_out(self) -> None:
        """Only their counts and problems stay. A fault in a file that is not used stops nothing."""
        rows: dict[int, int] = {}
        for row, record in enumerate(self.records):
            if record.reason:
                self.count_out(record, record.reason)
                self.problems += [problem._replace(fatal=False) for problem in record.problems]
            else:
                rows[row] = len(rows)
        self.records = [self.records[row] for row in rows]
        self.splits = {s: [rows[r] for r in own if r in rows] for s, own in self.splits.items()}

    def add_by_folder(self, records: Iterable[Record], images: Sequence[str], root: str) -> None:
        """For a label file per image: each record, and each image left over, by its folder."""
        records = list(records)
        paired = {record.image_file for record in records} - {""}
        for image in images:
            if image not in paired and (paired or image.startswith(root)):
                records.append(Record(stem(image), image_file=image))
        for record in records:
            folder = os.path.dirname(record.label_file or record.image_file)
            self.add(record, split_of_folder(folder, root))
        self.settle_folders()

    def settle_folders(self) -> None:
        """Where folders gave the splits, find a place for the labelled images outside them."""
        records, placed = self.records, {row for rows in self.splits.values() for row in rows}
        folders = [os.path.dirname(record.image_file or record.label_file) for record in records]
        has_images = any(record.image_file for record in records)
        whole = [
            row
            for row, r in enumerate(records)
            if r.label_file and (r.image_file or not has_images)
        ]
        outside = {folders[row] for row in whole if row not in placed}
        if not (placed and outside):
            return
        top = os.path.commonpath([folders[row] for row in whole])
        others = {os.path.relpath(folder, top).split(os.sep)[0] for folder in outside} - {"."}
        if sum(not IMAGE_FOLDER.fullmatch(name) for name in others) >= len(self.splits):
            self.notes.append(
                f"{' and '.join(self.splits)} is taken for an ordinary folder, like {min(others)}, "
                "and not for a split"
            )
            self.splits = {}
            return
        # People copy their photos into train/ and test/, and leave the originals beside those.
        copied = {records[row].id for row in placed}
        loose = [row for row, folder in enumerate(folders) if folder in outside]
        if rest := [row for row in loose if row not in placed and records[row].id not in copied]:
            self.splits.setdefault("train", []).extend(rest)
            self.notes.append(f"train has the {count(len(rest), 'image')} beside the split folders")

    def add_unlabelled(self, images: Sequence[str]) -> None:
        """For files of many images: those that they leave out, in the same folders as the rest."""
        paired = {record.image_file for record in self.records}
        folders = {
            os.path.dirname(self.records[row].image_file): split
            for split, rows in (self.splits or {"": [*range(len(self.records))]}).items()
            for row in rows
        }
        for image in images:
            if image not in paired and os.path.dirname(image) in folders:
                self.add(Record(stem(image), image_file=image), folders[os.path.dirname(image)])


def split_name(name: str) -> str:
    """`valid`, `val.txt` and `val2017` are all `val`. Other names only lose `.txt`."""
    name = name.removesuffix(".txt")
    match = SPLIT.fullmatch(name.lower())
    return match[1] if match else name


@lru_cache(maxsize=4096)
def split_of_folder(folder: str, root: str) -> str | None:
    """The split that a folder between `root` and `folder` is named for."""
    parts = folder[len(root) :].split(os.sep) if folder.startswith(root) else []
    return next((split_name(part) for part in parts if SPLIT.fullmatch(part.lower())), None)


def split_of_file(path: str, root: str) -> str | None:
    """The split in a file's name, as in `instances_val2017.json`, or else in its folders'."""
    words = re.split(r"[^a-z]+", os.path.basename(path).lower())
    named = [split_name(word) for word in words if SPLIT.fullmatch(word)]
    return split_of_folder(os.path.dirname(path), root) or next(iter(named), None)


def sample(paths: Sequence[str]) -> Sequence[str]:
    """Up to 20 files, evenly spread: enough to tell a folder's format."""
    return paths[:: len(paths) // 20 + 1]


def number(value: object) -> float:
    """`nan` for what is not a number, so that the box is dropped and reported with the others."""
    try:
        return float(value)  # type: ignore[arg-type]
    except (TypeError, ValueError, OverflowError):
        return float("nan")


def folder_of(path: str) -> str:
    return path if os.path.isdir(path) else os.path.dirname(path)


@contextmanager
def reading(path: str, title: str) -> Iterator[None]:
    """Names the file whose structure is not what its format promises."""
    try:
        yield
    except KeyError as error:
        raise InputError(f"is not {title}: an entry lacks {error}", path) from error
    except InputError:
        raise
    except (TypeError, ValueError, AttributeError, IndexError, RecursionError) as error:
        raise InputError(f"is not {title}: {first_line(error)}", path) from error
