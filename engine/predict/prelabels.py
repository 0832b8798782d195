"""`--save-labels`: detections as a dataset to correct, and the order in which to do that."""

import os
import shutil
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image

from data.formats.common.files import Files
from data.formats.common.records import RawLabels, Record
from data.formats.common.writing import DatasetWriter
from data.formats.recognise import WRITERS
from data.reading.validate import validate
from engine.predict.result import Result
from engine.predict.writers import NOT_UTF_8, write_rows
from utils.files import percent_encode, scratch_folder, written_aside
from utils.messages import count, say


def doubt(result: Result) -> float:
    """About how many boxes need a second look: one that scores at the threshold counts as 1."""
    missed = result.weak.scores / result.thresholds.of(result.weak.labels).clip(0.01, 0.99)
    conf = result.thresholds.of(result.found.labels).clip(0.01, 0.99)
    false = (1 - result.found.scores.clip(conf, 1)) / (1 - conf)
    is_empty = not len(result)  # more often a miss than a photo of nothing
    return float((missed**2).sum() + (false**2).sum() + is_empty)


class Prelabels:
    """Gathers each image's detections. A video's frames wait on the disk, under `out`."""

    def __init__(self, format: str, classes: list[str], out: Path) -> None:
        self.format, self.classes = format, classes
        self._cleanup = ExitStack()
        self._scratch = self._cleanup.enter_context(scratch_folder(out))
        self._records: list[Record] = []
        self._doubts: list[float] = []

    def __len__(self) -> int:
        return len(self._records)

    def add_frame(self, stem: str, result: Result) -> None:
        path = self._scratch / f"{stem}-{result.frame:06}.jpg"
        Image.fromarray(result.image).save(path, quality=95)
        self.add(path, result)

    def add(self, path: Path, result: Result) -> None:
        boxes = result.found.boxes
        if self.format == "voc":  # many of its readers call `int` on the text
            height, width, _ = result.image.shape
            low = np.minimum(boxes[:, :2].round(), (width - 1, height - 1))
            boxes = np.hstack([low, np.maximum(boxes[:, 2:].round(), low + 1)])
        name = percent_encode(path.stem, NOT_UTF_8)
        record = Record(name, str(result.source), os.path.abspath(path))
        for (x1, y1, x2, y2), name in zip(boxes.tolist(), result.names, strict=True):
            record.add((x1, y1, x2, y2), name)
        self._records.append(record)
        self._doubts.append(doubt(result))

    def save(self, folder: Path, review: Path) -> None:
        """`folder` appears whole or not at all, and never replaces labels that were corrected."""
        with self._cleanup, written_aside(folder.parent) as aside:
            records = [_readable(r, self._scratch / str(n)) for n, r in enumerate(self._records)]
            raw = RawLabels(records, classes=self.classes)
            writer = DatasetWriter(validate(raw, Files()), {})
            (aside / folder.name).mkdir()
            with writer.bar:
                WRITERS[self.format].write(writer, aside / folder.name)

        rows: list[list[object]] = [["image", "doubt", "detections", "saved_as"]]
        for index in np.argsort(np.negative(self._doubts), kind="stable").tolist():
            record, value = self._records[index], round(self._doubts[index], 3)
            rows.append([record.label_file, value, len(record.names), writer.stems[index]])
        write_rows(review, rows)
        say(f"{count(len(self), 'model-labelled image')} → {folder}")
        for note in writer.notes():
            say(f"note: {note}")
        say(f"correct them in the order of {review}, the least certain first")


def _readable(record: Record, copy: Path) -> Record:
    """A dataset's paths are text, so a photo whose path is not is read from a copy."""
    if not NOT_UTF_8.search(record.image_file):
        return record
    return replace(record, image_file=str(shutil.copyfile(record.image_file, copy)))
