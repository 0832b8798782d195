"""Making records from label files: a file for each image, or files that name their images."""

import os
import posixpath
from collections.abc import Callable, Iterable, Sequence

from data.formats.common.files import Files, parent, stem
from data.formats.common.match_images import find_images, written_stem
from data.formats.common.records import (
    RawLabels,
    Record,
    folder_of,
    number,
    split_of_file,
    split_of_folder,
)
from utils.files import shown
from utils.messages import InputError, progress


class OnlyPredictions(InputError):
    """All the files of a format hold a model's predictions."""


def read_each(
    files: Files, path: str, labels: Sequence[str], fill: Callable[[Record], str]
) -> RawLabels:
    """A label file for each image. `fill` reads one, and returns the image name in it, if any."""
    root = folder_of(path)
    images, records = find_images(files, root), []
    for label in progress(labels, "reading labels"):
        record, written, near = Record(stem(label), label), "", os.path.dirname(label)
        try:
            written = fill(record)
        except InputError as error:
            record.fail(error)
        record.pair(images.by_stem(record.id, near, written) or images.by_name(written, near))
        records.append(record)
    raw = RawLabels()
    raw.add_by_folder(records, images.paths if root == path else [], root)
    return raw


class Collector:
    """For label files that name their images: finds each record's image and split."""

    def __init__(self, files: Files, path: str, labels: Sequence[str]) -> None:
        self.root = folder_of(path)
        self.is_folder = self.root == path
        self.images = find_images(files, self.root)
        self.raw = RawLabels()
        self.labels = labels
        self.splits = {label: self._split_of(label) for label in labels}
        self._by_folder = all(
            split == split_of_folder(os.path.dirname(label), self.root)
            for label, split in self.splits.items()
        )
        self._rows: dict[tuple[str, str, str | None], Record] = {}
        self._predictions: list[str] = []

    def record(self, label: str, written: str, split: str | None = None) -> Record:
        """A new record for the image that `label` calls `written`."""
        self._by_folder &= not split
        split = split or self.splits[label]
        record = Record(written_stem(written), label, written=written)
        hint = stem(label).rpartition("_")[2]  # `instances_val2017.json` describes `val2017/`
        found = self.images.by_name(f"{hint}/{written}", f"{parent(label)}/{split or ''}")
        if len(found) > 1:
            found = [p for p in found if split_of_folder(parent(p), self.root) == split] or found
        record.pair(found)
        if self.is_folder and not split:
            split = split_of_folder(parent(record.image_file), self.root)
        self.raw.add(record, split)
        return record

    def row(self, label: str, written: str, split: str | None = None) -> Record:
        """For formats with a row for each box: the rows of one path share a record."""
        key = label, posixpath.normpath(written.replace("\\", "/")), split
        if key not in self._rows:
            self._rows[key] = self.record(label, written, split)
        return self._rows[key]

    def skips(self, label: str, scores: Iterable[object]) -> bool:
        """Whether its boxes' `scores` make it a file of predictions, which --data does not name."""
        values = {number(score) for score in set(map(str, scores))}
        if not (self.is_folder and all(v >= 0 for v in values) and values - {0, 1}):
            return False
        note = f"{shown(label)} has scores, so it is not read as labels unless --data names it"
        self.raw.notes.append(note)
        self._predictions.append(label)
        if len(self._predictions) == len(self.labels):
            raise OnlyPredictions(note, shown(self.root))
        return True

    def finish(self) -> RawLabels:
        raw = self.raw
        if self._by_folder:
            raw.settle_folders()
        if raw.splits and not {"train", "trainval"} & set(raw.splits):  # as voc2007 to voc2007test
            photos = [record.image_file or record.written for record in raw.records]
            placed = {photos[row] for rows in raw.splits.values() for row in rows}
            if rest := [row for row, photo in enumerate(photos) if photo not in placed]:
                raw.splits["train"] = rest
        raw.add_unlabelled(self.images.paths)
        return raw

    def _split_of(self, label: str) -> str | None:
        if not self.is_folder:
            return None
        if self.images.by_stem(stem(label), self.root):  # `train1.json` beside `train1.jpg`
            return split_of_folder(os.path.dirname(label), self.root)
        return split_of_file(label, self.root)
