"""Where predictions go: the output folder, and CSV files whose names a spreadsheet keeps."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from PIL import Image

from engine.predict.result import Result
from engine.track.tally import Event
from utils.draw_grid import save_picture
from utils.files import PathLike, percent_encode, safe_name, unused_name, write_whole
from utils.messages import InputError, flag

JPEG_SIDE = 65_500  # pixels, at most
ORIGIN = ["image", "frame", "time"]
COLUMNS = [*ORIGIN, "label", "score", "x1", "y1", "x2", "y2", "track"]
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

    def __init__(self, keyword: str, path: Path, columns: list[str]) -> None:
        self.path, self._columns = path, columns
        self._is_stale = path.is_file() and path.stat().st_size > 0
        if self._is_stale:
            header = csv_bytes([columns], is_start=False).decode().removesuffix("\r\n")
            with path.open("r+", encoding="utf-8-sig", errors="replace") as file:
                if file.read(len(header) + 1).removesuffix("\n") != header:
                    raise InputError(
                        f"{flag(keyword, path)}: has other columns, so it is not overwritten"
                    )
        else:
            path.parent.mkdir(parents=True, exist_ok=True)
            write_rows(path, [columns])

    def add(self, rows: Sequence[Sequence[object]]) -> None:
        if self._is_stale:
            write_rows(self.path, [self._columns])
            self._is_stale = False
        if rows:
            write_rows(self.path, rows, mode="a")


class Tables:
    """The files of `--csv`, with NAME-events.csv if there are events, and of `--counts`."""

    def __init__(
        self, found: PathLike | None, counts: PathLike | None, classes: list[str], has_events: bool
    ) -> None:
        self._found = self._events = self._counts = None
        if found is not None:
            self._found = Table("csv", path := Path(found), COLUMNS)
            if has_events:
                self._events = Table("csv", path.with_stem(f"{path.stem}-events"), EVENT_COLUMNS)
        if counts is not None:
            names = [f"{name} (class)" if name in ORIGIN else name for name in classes]
            self._counts = Table("counts", Path(counts), [*ORIGIN, *names])
        self._classes = classes
        self._source: str | None = None
        self._event_rows = 0  # of this video

    def add(self, result: Result) -> None:
        self._source = result.source
        origin = [result.source, result.frame, result.time and round(result.time, 4)]
        if self._found:
            rows = [
                [*origin, found["label"], found["score"], *found["box"], found.get("track")]
                for found in result.to_dict()["detections"]
            ]
            self._found.add(rows)
        if self._counts:
            self._counts.add([[*origin, *map(result.names.count, self._classes)]])
        self._add_events(result.events)

    def end_video(self, open_stays: list[Event]) -> None:
        if self._events and (open_stays or self._event_rows):
            self._add_events(open_stays)
            sort_events(self._events.path, last=self._event_rows)
        self._event_rows = 0

    def _add_events(self, events: list[Event]) -> None:
        if self._events:
            self._events.add([[self._source, *event.rounded()] for event in events])
            self._event_rows += len(events)


def sort_events(path: Path, last: int | None = None) -> None:
    """Put a file's events, or its `last` ones, in time order. An exit is known only afterwards."""
    start = -last if last else 1
    with suppress(ValueError, IndexError):  # a spreadsheet saved it in another form; it stays so
        rows = list(csv.reader(io.StringIO(path.read_bytes().decode("utf-8-sig"), newline="")))
        ordered = sorted(rows[start:], key=lambda row: float(row[1]))
        if ordered != rows[start:]:
            write_whole(path, csv_bytes(rows[:start] + ordered))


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
