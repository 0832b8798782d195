"""Hugging Face's `metadata.jsonl`: a line for each image, with boxes as `x, y, w, h` in pixels."""

import json
import os
import re
from collections.abc import Iterator, Sequence
from typing import Any

import yaml

from data.formats.common.collect import Collector
from data.formats.common.files import Files, stem
from data.formats.common.records import RawLabels, Record, number, reading
from data.formats.common.shapes import CORNER_AND_SIZE
from data.formats.common.text_files import Names, class_of, find_names
from utils.files import YAML_LIMIT, parse_yaml, read_text
from utils.messages import InputError

TITLE = "Hugging Face metadata"
CLASS_KEYS = ("category", "categories", "label", "labels", "category_id")


def find(files: Files, root: str) -> list[str]:
    return [root] if _label_files(files, root) else []


def read(files: Files, path: str, names: Sequence[str], wanted: Sequence[str]) -> RawLabels:
    collector = Collector(files, path, _label_files(files, path))
    known = (
        _card_names(files, collector.root)
        or find_names(files, collector.root)
        or dict(enumerate(names))
    )
    for label in collector.labels:
        files.note(label)
        for line_number, line in enumerate(read_text(label).split("\n"), 1):
            with reading(f"{label}: line {line_number}", TITLE):
                if line.strip():
                    entry = json.loads(line)
                    written = entry.get("image_file_name") or entry["file_name"]
                    record = collector.record(label, written)
                    _read_objects(entry["objects"] or [], record, known)
    collector.raw.convention, collector.raw.classes = CORNER_AND_SIZE, list(known.values())
    return collector.finish()


def _label_files(files: Files, root: str) -> list[str]:
    paths = [path for path in files.below(root, ".jsonl") if stem(path) == "metadata"]
    return paths if any('"bbox"' in files.peek(path) for path in paths) else []


def _card_names(files: Files, root: str) -> Names:
    """From the YAML that opens the dataset's card, which lies above the splits' folders."""
    for folder in (root, os.path.dirname(root)):
        path = os.path.join(folder, "README.md")
        text = files.is_file(path) and files.peek(path, YAML_LIMIT)
        if text and (card := re.match(r"---\s(.*?)\n---", text, re.DOTALL)):
            with reading(path, "a dataset card"):
                found = list(_class_labels(parse_yaml(card[1], path, yaml.BaseLoader), ""))
            if any(names != found[0] for names in found):
                raise InputError(
                    f"{path}: has several lists of classes; keep the one of these photos"
                )
            if found:
                return found[0]
    return {}


def _class_labels(node: Any, column: str) -> Iterator[Names]:
    """The lists of names that the objects' class column has, however the features are nested."""
    if isinstance(node, dict):
        column = f"{column}/{node['name']}" if "name" in node else column
        if "class_label" in node and column.partition("/objects/")[2] in CLASS_KEYS:
            names = node["class_label"]["names"]
            pairs = names.items() if isinstance(names, dict) else enumerate(names)
            yield dict(sorted((int(label), str(name)) for label, name in pairs))
        node = list(node.values())
    for child in node if isinstance(node, list) else []:
        yield from _class_labels(child, column)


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
