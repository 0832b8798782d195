"""What these readers share: turning label files into records, paired with their images."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from data.formats.records import RawLabels, Record, split_of_file, split_of_folder
from data.reading.files import Files, stem
from data.reading.match_images import find_images, written_stem
from utils.messages import InputError, first_line, progress


def folder_of(path: str) -> str:
    return path if os.path.isdir(path) else os.path.dirname(path)


@contextmanager
def reading(path: str, title: str) -> Iterator[None]:
    """Names the file whose structure is not what its format promises."""
    try:
        yield
    except KeyError as error:
        raise InputError(f"is not {title}: an entry lacks {error}", path) from error
    except (TypeError, AttributeError, IndexError) as error:
        raise InputError(f"is not {title}: {first_line(error)}", path) from error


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
    """For label files that name their images: one record for each image of each split."""

    def __init__(self, files: Files, path: str, labels: Sequence[str]) -> None:
        self.root = folder_of(path)
        self.is_folder = self.root == path
        self.images = find_images(files, self.root)
        self.raw = RawLabels()
        self._splits = {label: self._split_of(label) for label in labels}
        # Splits first, so that a file of all the images together only adds those that they lack.
        self.labels = sorted(labels, key=lambda label: not self._splits[label])
        self._records: dict[tuple[str, str, str | None], Record] = {}
        self._firsts: dict[str, dict[str | None, Record]] = {}  # image → split → its record

    def record(self, label: str, written: str, split: str | None = None) -> Record:
        """The record of the image that `label` calls `written`."""
        key = label, written, split
        if key not in self._records:
            self._records[key] = self._new(label, written, split or self._splits[label])
        return self._records[key]

    def finish(self) -> RawLabels:
        raw = self.raw
        if raw.splits and not {"train", "trainval"} & set(raw.splits):  # as voc2007 to voc2007test
            placed = {row for rows in raw.splits.values() for row in rows}
            if rest := [row for row in range(len(raw.records)) if row not in placed]:
                raw.splits["train"] = rest
        raw.add_unlabelled(self.images.paths)
        return raw

    def _split_of(self, label: str) -> str | None:
        if not self.is_folder:
            return None
        if self.images.by_stem(stem(label), self.root):  # `train1.json` beside `train1.jpg`
            return split_of_folder(os.path.dirname(label), self.root)
        return split_of_file(label, self.root)

    def _new(self, label: str, written: str, split: str | None) -> Record:
        record = Record(written_stem(written), label)
        found = self.images.by_name(written, os.path.join(os.path.dirname(label), split or ""))
        own = [path for path in found if split_of_folder(os.path.dirname(path), self.root) == split]
        record.pair(own or found)
        if self.is_folder and not split:
            split = split_of_folder(os.path.dirname(record.image_file), self.root)
        firsts = self._firsts.setdefault(record.image_file or written, {})
        first = firsts.get(split) if split else next(iter(firsts.values()), None)
        if first is None:
            firsts[split] = record
            self.raw.add(record, split)
        elif first.label_file == label:  # one image under two spellings
            return first
        elif self._splits[label] == self._splits[first.label_file]:
            first.report_image(f"is labelled in {label} too; those labels are left out")
        return record
