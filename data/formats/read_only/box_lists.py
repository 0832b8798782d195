"""The lists that other YOLO ports train from: `image.jpg x1,y1,x2,y2,class …`, in pixels."""

import os
import re
from collections.abc import Sequence

from data.formats.common.collect import Collector
from data.formats.common.files import Files
from data.formats.common.records import RawLabels, Record, folder_of, number, sample
from data.formats.common.text_files import Names, class_of, find_names
from utils.images import SUFFIXES
from utils.messages import InputError

TITLE = "box lists"
LINE = re.compile(rf"(.*(?:{'|'.join(map(re.escape, SUFFIXES))}))(?:\s+(.*))?", re.IGNORECASE)


def find(files: Files, root: str) -> list[str]:
    return [root] if _lists(files, root) else []


def read(files: Files, path: str, names: Sequence[str], wanted: Sequence[str]) -> RawLabels:
    known = find_names(files, folder_of(path)) or dict(enumerate(names))
    return read_lists(files, path, dict.fromkeys(_lists(files, path)), known)


def read_lists(files: Files, path: str, splits: dict[str, str | None], known: Names) -> RawLabels:
    """`splits` gives each list file's split, or None to go by the file's name."""
    collector = Collector(files, path, list(splits))
    for label in collector.labels:
        for line_number, line in files.lines(label):
            try:
                if not (parts := LINE.fullmatch(line)):
                    raise ValueError("should start with the path of an image")
                _read_boxes(parts[2] or "", collector.row(label, parts[1], splits[label]), known)
            except ValueError as error:
                raise InputError(f"{label}: line {line_number}: {error}") from error
    raw = collector.finish()
    raw.classes = list(known.values()) or raw.numbered_classes()
    return raw


def is_box_list(files: Files, path: str) -> bool:
    lines = (LINE.fullmatch(line.strip()) for line in files.peek(path, 4096).splitlines())
    return any(line and re.match(r"(-?[\d.]+[\s,]+){4}\d", line[2] or "") for line in lines)


def _lists(files: Files, root: str) -> list[str]:
    """A folder of very many text files has one for each image, and is only sampled."""
    folders: dict[str, list[str]] = {}
    for path in files.below(root, ".txt"):
        folders.setdefault(os.path.dirname(path), []).append(path)
    likely = [ps for ps in folders.values() if any(is_box_list(files, p) for p in sample(ps))]
    return [path for paths in likely for path in paths if is_box_list(files, path)]


def _read_boxes(text: str, record: Record, names: dict[int, str]) -> None:
    words = text.replace(",", " ").split()
    if len(words) % 5 == 1 and number(words[0]) == len(words) // 5:  # a count of the boxes
        del words[0]
    if len(words) % 5 or any(box.count(",") not in (0, 1, 4) for box in text.split()):
        raise ValueError("each box is five numbers: x1, y1, x2, y2 and a class id")
    for start in range(0, len(words), 5):
        x1, y1, x2, y2 = map(float, words[start : start + 4])
        record.add((x1, y1, x2, y2), class_of(words[start + 4], names))
