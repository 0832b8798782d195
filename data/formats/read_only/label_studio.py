"""Label Studio's own JSON: a list of tasks, whose shapes are in per cent of the upright photo."""

import os
import re
from collections.abc import Sequence
from itertools import islice
from typing import Any
from urllib.parse import parse_qs, unquote

import numpy as np

from data.formats.common.collect import Collector
from data.formats.common.files import Files, stem
from data.formats.common.match_images import Index, is_image
from data.formats.common.records import NOT_A_BOX, RawLabels, Record, number, reading, sample
from data.formats.common.shapes import CORNER_AND_SIZE, rectangle
from utils.messages import InputError

TITLE = "Label Studio JSON"


def find(files: Files, root: str) -> list[str]:
    return [root] if any(_is_label(files, p) for p in sample(files.below(root, ".json"))) else []


def read(files: Files, path: str, names: Sequence[str], wanted: Sequence[str]) -> RawLabels:
    labels = [p for p in files.below(path, ".json") if _is_label(files, p)]
    collector = Collector(files, path, labels)
    refuse_without_photos(collector.images, collector.root)
    for label in collector.labels:
        with reading(label, TITLE):
            for task in files.json(label):
                if done := [a for a in task.get("annotations", []) if not a.get("was_cancelled")]:
                    record = collector.record(label, _file_name(task["data"]))
                    record.id, record.relative = stem(record.image_file) or record.id, True
                    # Of several people's work: the one marked as the truth, or else the last.
                    chosen = max(reversed(done), key=lambda a: bool(a.get("ground_truth")))
                    for annotation in done:
                        own = record if annotation is chosen else Record("")
                        _read_regions(annotation["result"], own)
                        if own is not record:
                            collector.raw.count_out(own, "superseded")
    collector.raw.convention = CORNER_AND_SIZE
    return collector.finish()


def refuse_without_photos(images: Index, root: str) -> None:
    if not images.paths:
        raise InputError(
            f"{root}: Label Studio exported no photos; "
            f"copy those that you uploaded into {os.path.join(root, 'images')}"
        )


def _is_label(files: Files, path: str) -> bool:
    keys = set(islice(files.json_keys(path), 12))
    return {"[]id", "[]annotations"} <= keys and '"result"' in files.peek(path)


def _file_name(data: dict[str, Any]) -> str:
    """From an upload's path, `/data/local-files/?d=…` or a cloud's address, under any key."""
    addresses = [re.split("[?#]", f"{value}?") for value in data.values() if isinstance(value, str)]
    paths = [parse_qs(query).get("d", [unquote(path)])[0] for path, query, *_ in addresses]
    return max(paths, key=is_image, default="")


def _read_regions(results: list[dict[str, Any]], record: Record) -> None:
    regions: dict[Any, dict[str, Any]] = {}  # a shape and its label may be two results of one id
    for place, result in enumerate(results):
        regions.setdefault(result.get("id", place), {}).update(result | result.get("value", {}))
    for region in regions.values():
        name = next((v[0] for key, v in region.items() if key.endswith("labels") and v), None)
        if name and "points" in region:
            points = [number(value) / 100 for point in region["points"] for value in point]
            record.add_shape([points], str(name))
        elif {"x", "y", "width", "height"} <= region.keys():
            _read_rectangle(region, name, record)
        elif name:
            record.drop(str(name), NOT_A_BOX, f"a {name} is neither a rectangle nor a polygon")


def _read_rectangle(region: dict[str, Any], name: object, record: Record) -> None:
    x, y, width, height = (number(region[key]) / 100 for key in ("x", "y", "width", "height"))
    if name and (degrees := number(region.get("rotation") or 0)):  # about the top left corner
        size = np.array([number(region["original_width"]), number(region["original_height"])])
        turned = np.reshape(rectangle((0, 0, width * size[0], height * size[1]), degrees), (-1, 2))
        record.add_shape([((turned - turned[0]) / size + (x, y)).ravel().tolist()], str(name))
    else:
        record.add_named((x, y, x + width, y + height), name)
