"""The one type that every label format is read into."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from utils.files import shown
from utils.images import ImageFile

TEXT = np.dtypes.StringDType()
TEXTS = ("ids", "label_files", "image_files")
PER_IMAGE = (*TEXTS, "spans", "sizes", "labelled", "readable", "known", "background", "serials")
PER_OBJECT = ("boxes", "labels", "difficult", "positions", "masks")
MASK_SIDE = 16

Ledger = Counter[tuple[str, str]]  # (class, what became of them) → boxes


class Problem(NamedTuple):
    """Something wrong with one file."""

    file: str
    message: str
    fatal: bool = False  # the dataset can't be used until it is fixed

    def __str__(self) -> str:
        return f"{self.file}: {self.message}"

    def for_printing(self) -> Self:
        return self._replace(file=printable(shown(self.file)), message=printable(self.message))


@dataclass(frozen=True, eq=False)
class Annotations:
    """n images and their M objects, in flat arrays that forked workers share."""

    classes: tuple[str, ...]  # label k is classes[k − 1]
    ids: np.ndarray  # [n] text
    label_files: np.ndarray  # [n] text
    image_files: np.ndarray  # [n] text; empty where there is no image
    spans: np.ndarray  # [n, 2] start and length of an image that lies inside a TFRecord
    sizes: np.ndarray  # [n, 2] upright width and height; 1×1 if nothing gives the size
    labelled: np.ndarray  # [n] bool
    readable: np.ndarray  # [n] bool: the image's header opened
    offsets: np.ndarray  # [n + 1] image i's objects are offsets[i] to offsets[i + 1]
    boxes: np.ndarray  # [M, 4] x1, y1, x2, y2 in pixels
    labels: np.ndarray  # [M] from 1
    difficult: np.ndarray  # [M] bool
    positions: np.ndarray  # [M] each object's place among those of its image's labels, from 0
    # [M, 32] uint8: np.packbits of the 16×16 cells of each box, row by row, that its polygon
    # covers. All ones for a plain box, and for every object unless `copy_paste` is on.
    masks: np.ndarray
    # [n, C] bool: class k + 1 is labelled in the image, so where it has no box it is absent.
    known: np.ndarray
    background: np.ndarray  # [n] bool: the image comes from a `background` folder
    serials: np.ndarray  # [n] a number of its own among the datasets that were opened together
    problems: tuple[Problem, ...] = ()
    copies: tuple[ImageFile, ...] = ()  # of a run's training images, in the dataset's other splits

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def owners(self) -> np.ndarray:
        """[M] each object's image."""
        return np.repeat(np.arange(len(self)), np.diff(self.offsets))

    @property
    def has_image(self) -> np.ndarray:
        return self.image_files != ""

    def image(self, index: int) -> ImageFile:
        return ImageFile(unescaped(self.image_files[index]), *self.spans[index].tolist())

    def files(self) -> list[ImageFile]:
        paths = map(unescaped, self.image_files.tolist())
        return list(map(ImageFile, paths, *self.spans.T.tolist()))

    def objects(self, index: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """One image's boxes, labels and difficult flags."""
        own = slice(self.offsets[index], self.offsets[index + 1])
        return self.boxes[own], self.labels[own], self.difficult[own]

    def class_counts(self, objects: np.ndarray | slice = slice(None)) -> np.ndarray:
        """[C] how many of the `objects` (a mask; by default all) each class has."""
        return np.bincount(self.labels[objects], minlength=len(self.classes) + 1)[1:]

    def classes_of(self, objects: np.ndarray | slice = slice(None)) -> list[str]:
        """The classes that occur among them."""
        return [self.classes[k] for k in np.flatnonzero(self.class_counts(objects))]

    def tally(self, objects: np.ndarray, row: str) -> Ledger:
        """The `objects` (a mask) of each class, as one row of a ledger."""
        counts = zip(self.classes, self.class_counts(objects).tolist(), strict=True)
        return Counter({(name, row): boxes for name, boxes in counts if boxes})

    def among(self, others: Self) -> np.ndarray:
        """[n] whether each image is one of `others`."""
        return np.isin(self.serials, others.serials)

    def take(self, rows: np.ndarray | slice) -> Self:
        """The images that `rows` (indices, a mask or a slice) selects."""
        rows = np.arange(len(self))[rows]
        counts = np.diff(self.offsets)[rows]
        offsets = offsets_of(counts)
        objects = np.arange(offsets[-1]) + np.repeat(self.offsets[rows] - offsets[:-1], counts)
        parts = {name: getattr(self, name)[rows] for name in PER_IMAGE}
        parts |= {name: getattr(self, name)[objects] for name in PER_OBJECT}
        return replace(self, offsets=offsets, **parts)

    def keep_objects(self, keep: np.ndarray) -> Self:
        """The same images, with only the objects where the mask `keep` is true."""
        return self.with_objects(keep, offsets_of(keep)[self.offsets])

    def with_objects(self, objects: np.ndarray, offsets: np.ndarray) -> Self:
        parts = {name: getattr(self, name)[objects] for name in PER_OBJECT}
        return replace(self, offsets=offsets, **parts)

    def relabel(self, classes: Sequence[str], new_labels: Sequence[int]) -> Self:
        """Label k becomes `new_labels[k − 1]`; objects whose new label is 0 are removed.

        A class is known in an image unless one of the classes that became it was unknown there.
        """
        labels = np.array([0, *new_labels], dtype=np.int64)[self.labels]
        known = np.ones((len(self), len(classes) + 1), dtype=bool)
        for old in np.flatnonzero(~self.known.all(axis=0)).tolist():
            known[:, new_labels[old]] &= self.known[:, old]
        renamed = replace(self, classes=tuple(classes), labels=labels, known=known[:, 1:])
        return renamed.keep_objects(labels > 0)

    def with_problems(self, problems: Sequence[Problem]) -> Self:
        return replace(self, problems=tuple(dict.fromkeys([*self.problems, *problems])))


def join(parts: Sequence[Annotations]) -> Annotations:
    """Several sets of images that have the same classes, as one."""
    arrays: dict[str, Any] = {
        name: np.concatenate([getattr(part, name) for part in parts])
        for name in PER_IMAGE + PER_OBJECT
    }
    offsets = offsets_of(np.concatenate([np.diff(part.offsets) for part in parts]))
    problems = [problem for part in parts for problem in part.problems]
    return Annotations(parts[0].classes, offsets=offsets, **arrays).with_problems(problems)


def printable(text: str) -> str:
    """Escapes the bytes of a file name that are not UTF-8, which no array of text can hold."""
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


def unescaped(name: str) -> str:
    """The file name that `printable` was given."""
    if "\\u" not in name:
        return name
    return re.sub(r"\\u(dc[89a-f][0-9a-f])", lambda match: chr(int(match[1], 16)), name)


def offsets_of(counts: Sequence[int] | np.ndarray) -> np.ndarray:
    return np.concatenate([[0], np.cumsum(counts)]).astype(np.int64)
