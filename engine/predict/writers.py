"""CSV files that a spreadsheet opens with names as text."""

import csv
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from engine.predict.result import Result
from utils.files import percent_encode
from utils.messages import InputError

COLUMNS = ["image", "frame", "time", "label", "score", "x1", "y1", "x2", "y2", "track"]
NOT_UTF_8 = re.compile(r"[\ud800-\udfff]")  # a file name's stray bytes
FORMULA = re.compile(r"\s*[=+\-@]|[\t\r\n]")


class DetectionTable:
    """A row for each detection, written as it comes. It replaces only an earlier such table."""

    def __init__(self, path: Path) -> None:
        if path.is_file() and path.stat().st_size:
            with path.open(encoding="utf-8-sig", errors="replace") as file:
                if file.readline(200).strip() != ",".join(COLUMNS):
                    raise InputError(f"--csv {path}: is another file, which is not overwritten")
        self.path = path
        path.parent.mkdir(parents=True, exist_ok=True)
        write_rows(path, [COLUMNS])

    def add(
        self, result: Result, image: str, frame: int | None = None, time: float | None = None
    ) -> None:
        rows = [
            [image, frame, time, found["label"], found["score"], *found["box"], found.get("track")]
            for found in result.to_dict()["detections"]
        ]
        if rows:
            write_rows(self.path, rows, mode="a")


def write_rows(path: Path, rows: Iterable[Sequence[object]], mode: str = "w") -> None:
    # Excel takes a file for UTF-8 only if it starts with a byte order mark.
    with path.open(mode, encoding="utf-8-sig", newline="") as file:
        csv.writer(file).writerows(map(_as_text, row) for row in rows)


def _as_text(value: object) -> object:
    """An apostrophe keeps a spreadsheet from running a name as a formula."""
    if not isinstance(value, str):
        return value
    text = percent_encode(value, NOT_UTF_8)
    return f"'{text}" if FORMULA.match(text) else text
