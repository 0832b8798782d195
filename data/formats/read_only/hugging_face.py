"""Hugging Face's `metadata.jsonl`: a line for each image, with boxes as `x, y, w, h` in pixels."""

import json
from collections.abc import Sequence
from typing import Any

from data.formats.common.files import Files, stem
from data.formats.common.records import Collector, RawLabels, Record, number, reading
from data.formats.common.shapes import CORNER_AND_SIZE
from data.formats.common.text_files import Names, class_of, find_names
from utils.files import read_text
from utils.messages import InputError

TITLE = "Hugging Face metadata"
CLASS_KEYS = ("category", "categories", "label", "labels", "category_id")


def find(files: Files, root: str) -> list[str]:
    return [root] if _label_files(files, root) else []


def read(files: Files, path: str, names: Sequence[str], wanted: Sequence[str]) -> RawLabels:
    collector = Collector(files, path, _label_files(files, path))
    known = find_names(files, collector.root) or dict(enumerate(names))
    for label in collector.labels:
        files.note(label)
        for line_number, line in enumerate(read_text(label).split("\n"), 1):
            with reading(f"{label}: line {line_number}", TITLE):
                try:
                    if line.strip():
                        entry = json.loads(line)
                        record = collector.record(label, entry["file_name"])
                        _read_objects(entry["objects"] or [], record, known)
                except ValueError as error:
                    raise InputError(f"{label}: line {line_number}: {error}") from error
    collector.raw.convention, collector.raw.classes = CORNER_AND_SIZE, list(known.values())
    return collector.finish()


def _label_files(files: Files, root: str) -> list[str]:
    paths = [path for path in files.below(root, ".jsonl") if stem(path) == "metadata"]
    return paths if any('"bbox"' in files.peek(path) for path in paths) else []


def _read_objects(objects: Any, record: Record, names: Names) -> None:
    """They are a list for each key, or a list of objects."""
    if isinstance(objects, dict):
        rows = zip(*objects.values(), strict=True)
        objects = [dict(zip(objects, row, strict=True)) for row in rows]
    for each in objects:
        x, y, width, height = map(number, each["bbox"])
        name = each[next((key for key in CLASS_KEYS if key in each), CLASS_KEYS[0])]
        name = class_of(str(name), names) if isinstance(name, int | float) else name
        record.add_named((x, y, x + width, y + height), name)
