"""Where predictions go: the output folder, and CSV files whose names a spreadsheet keeps."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from PIL import Image

from engine.predict.result import Result
from engine.track.tally import Event
from utils.draw_grid import save_picture
from utils.files import percent_encode, safe_name, unused_name
from utils.messages import InputError

JPEG_SIDE = 65_500  # pixels, at most
COLUMNS = ["image", "frame", "time", "label", "score", "x1", "y1", "x2", "y2", "track"]
EVENT_COLUMNS = ["image", *Event._fields]
NOT_UTF_8 = re.compile(r"[\ud800-\udfff]")  # a file name's stray bytes
FORMULA = re.compile(r"\s*[=+\-@]|[\t\r\n]")


class OutputFolder:
    """Gives each file a new name, so that nothing in it is overwritten."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._taken = {file.stem.casefold() for file in path.iterdir()}

    def new_path(self, stem: str, suffix: str = "") -> Path:
        return self.path / (unused_name(safe_name(stem), self._taken) + suffix)

    def save(self, picture: Image.Image, stem: str, as_png: bool) -> Path:
        path = self.new_path(stem, ".png" if as_png or max(picture.size) > JPEG_SIDE else ".jpg")
        save_picture(picture, path)
        return path


class Table:
    """A CSV file whose rows are written as they come.

    It replaces only an earlier such table, and only once there is a result to put in its place.
    """

    def __init__(self, path: Path, columns: list[str]) -> None:
        self.path, self._columns = path, columns
        self._is_stale = path.is_file() and path.stat().st_size > 0
        if self._is_stale:
            with path.open("r+", encoding="utf-8-sig", errors="replace") as file:
                if file.readline(200).strip() != ",".join(columns):
                    raise InputError(f"--csv {path}: is another file, which is not overwritten")
        else:
            path.parent.mkdir(parents=True, exist_ok=True)
            write_rows(path, [columns])

    def add(self, rows: Sequence[Sequence[object]]) -> None:
        if self._is_stale:
            write_rows(self.path, [self._columns])
            self._is_stale = False
        if rows:
            write_rows(self.path, rows, mode="a")


class DetectionTable:
    """A row for each detection; and in NAME-events.csv, one for each event of a line or zone."""

    def __init__(self, path: Path, has_events: bool = False) -> None:
        self.path, self._detections = path, Table(path, COLUMNS)
        self._events: Table | None = None
        if has_events:
            self._events = Table(path.with_stem(f"{path.stem}-events"), EVENT_COLUMNS)
        self._source: str | None = None

    def add(self, result: Result) -> None:
        self._source = result.source
        origin = [result.source, result.frame, result.time and round(result.time, 4)]
        rows = [
            [*origin, found["label"], found["score"], *found["box"], found.get("track")]
            for found in result.to_dict()["detections"]
        ]
        self._detections.add(rows)
        self.add_events(result.events)

    def add_events(self, events: Iterable[Event]) -> None:
        """Of the last result's video."""
        if self._events:
            self._events.add([[self._source, *event.rounded()] for event in events])


def write_rows(path: Path, rows: Iterable[Sequence[object]], mode: str = "w") -> None:
    with path.open(f"{mode}b") as file:
        file.write(csv_bytes(rows, is_start=not file.tell()))


def csv_bytes(rows: Iterable[Sequence[object]], is_start: bool = True) -> bytes:
    text = io.StringIO()
    csv.writer(text).writerows(map(_as_text, row) for row in rows)
    # Excel takes a file for UTF-8 only if it starts with a byte order mark.
    return text.getvalue().encode("utf-8-sig" if is_start else "utf-8")


def _as_text(value: object) -> object:
    """An apostrophe keeps a spreadsheet from running a name as a formula."""
    if not isinstance(value, str):
        return value
    text = percent_encode(value, NOT_UTF_8)
    return f"'{text}" if FORMULA.match(text) else text
