"""A text file for each image with rows of `name x1 y1 x2 y2` in pixels, and maybe `difficult`."""

import math
import re
from collections.abc import Sequence

from data.formats.common.collect import read_each
from data.formats.common.files import Files, stem
from data.formats.common.match_images import find_images, is_image
from data.formats.common.records import RawLabels, Record, number, sample
from data.formats.common.text_files import is_label
from utils.messages import InputError

TITLE = "rows by name"
ROW = re.compile(r"(\S.*?)((?:\s+[-+]?[\d.][\d.eE+-]*){4})(\s+difficult)?")


def find(files: Files, root: str) -> list[str]:
    return [root] if any(starts_with_name(files, p) for p in sample(_texts(files, root))) else []


def read(files: Files, path: str, names: Sequence[str], wanted: Sequence[str]) -> RawLabels:
    def fill(record: Record) -> str:
        for line_number, line in files.lines(record.label_file):
            row = ROW.fullmatch(" ".join(line.split()))
            # A fifth number is a score, unless the user's classes have a name such as `size 10`.
            if not row or (math.isfinite(number(row[1].split()[-1])) and row[1] not in names):
                raise InputError(f"line {line_number}: a row is `name x1 y1 x2 y2`, with no score")
            x1, y1, x2, y2 = map(number, row[2].split())
            record.add((x1, y1, x2, y2), row[1], bool(row[3]))
        return ""

    images = find_images(files, path)
    labels = [
        label
        for label in _texts(files, path)
        if not images.paths or images.by_stem(stem(label), path) or starts_with_name(files, label)
    ]
    return read_each(files, path, labels, fill)


def starts_with_name(files: Files, path: str) -> bool:
    words = files.peek(path, 300).lstrip().partition("\n")[0].split()
    is_row = ROW.fullmatch(" ".join(words)) and not any(map(is_image, words))
    return bool(is_row) and math.isnan(number(words[0]))


def _texts(files: Files, root: str) -> list[str]:
    if not (texts := files.below(root, ".txt")):
        return []
    images = find_images(files, root)
    return [path for path in texts if is_label(path, images)]
