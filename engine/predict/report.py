"""What a tracked video leaves: the picture of its paths; its events, totals and page of counts."""

import copy
import io
import time
from contextlib import ExitStack
from datetime import datetime, timedelta
from itertools import pairwise
from typing import Any

from PIL import Image

from engine.predict.result import Result
from engine.predict.writers import EVENT_COLUMNS, OutputFolder, csv_bytes, write_rows
from engine.track.counters import Line, Zone
from engine.track.paths import MOST_PATHS, Paths
from engine.track.summary import STAY_EDGES, Summary
from engine.track.tally import Event
from engine.track.tracker import Tracker
from utils import page
from utils.files import percent_encode, write_whole
from utils.messages import count, say
from utils.video.frames import Video

SAVE_EVERY = 30.0  # seconds
TOTAL_COLUMNS = ["image", "counter", "label", "direction", "count", "mean_seconds"]


class Report:
    """Give it each frame's result. It rewrites its files as it goes, and at `close`."""

    def __init__(
        self, tracker: Tracker, video: Video, out: OutputFolder, stem: str, settings: str
    ) -> None:
        self._tracker, self._counters, self._settings = tracker, tracker.counters, settings
        self._name, self._is_live = video.name, video.is_live
        self._out, self._stem = out, stem
        self._name_files()
        self._paths = Paths(self._counters[0].point if self._counters else "centre")
        self._summary, self._frames = Summary(self._counters), 0
        self._unsaved: list[list[Any]] = []  # events
        self._started, self._saved = datetime.now().astimezone(), time.monotonic()
        self._has_failed = False

    def add(self, result: Result) -> None:
        self._paths.add(result.tracks or [], result.found.boxes, result.image.shape[1::-1])
        if len(result) or not self._paths:  # a clip may end in black
            self._backdrop = result.image, result.tally
        self._note(result.events, result.time or 0)
        self._frames += 1
        if self._is_live and self._frames == 1:
            say(f"{self._files()}, rewritten every {SAVE_EVERY:g} seconds")
        if time.monotonic() - self._saved >= SAVE_EVERY or (self._is_live and self._frames == 1):
            self._save_so_far()

    def close(self) -> None:
        if not self._frames:
            return
        self._note(self._tracker.open_stays(), 0)
        try:
            self._save(self._summary)
        except PermissionError as error:  # on Windows, while a spreadsheet has it open
            say(f"warning: {error.filename}: {error.strerror}; the rest is saved under new names")
            self._name_files()
            self._save(self._summary)
        finally:
            for counter in self._counters:
                say(_as_text(self._summary.table(counter)))
        say(self._files())

    def _name_files(self) -> None:
        self._picture = self._out.new_path(f"{self._stem}-paths", ".jpg")
        self._events = self._out.new_path(f"{self._stem}-events", ".csv")
        self._totals = self._out.new_path(f"{self._stem}-totals", ".csv")
        self._page = self._out.new_path(f"{self._stem}-counts", ".html")

    def _files(self) -> str:
        counts = f"; counts → {self._page}, with CSVs beside it" if self._counters else ""
        return f"paths → {self._picture}{counts}"

    def _note(self, events: list[Event], now: float) -> None:
        self._summary.add(events, now)
        self._unsaved += [[self._name, *event.rounded()] for event in events]

    def _save_so_far(self) -> None:
        """A full disk, or a file that a spreadsheet holds open, does not end the count."""
        summary = copy.deepcopy(self._summary)
        summary.add(self._tracker.open_stays(), 0)
        try:
            self._save(summary)
            self._has_failed = False
        except OSError as error:
            if not self._has_failed:
                where = error.filename or self._picture.parent
                say(f"warning: {where}: {error.strerror}; the count goes on, and is saved later")
            self._has_failed = True
        self._saved = time.monotonic()

    def _save(self, summary: Summary) -> None:
        picture = _as_jpeg(self._paths.draw(*self._backdrop))
        with ExitStack() as saving:  # each file is tried, from the last, though another fails
            saving.callback(write_whole, self._picture, picture)
            if self._counters:
                saving.callback(write_whole, self._page, self._as_page(summary, picture))
                saving.callback(write_whole, self._totals, csv_bytes(self._total_rows(summary)))
                header = [] if self._events.exists() else [EVENT_COLUMNS]
                write_rows(self._events, header + self._unsaved, mode="a")
                self._unsaved = []

    def _total_rows(self, summary: Summary) -> list[list[Any]]:
        """A counter that nothing has met has rows of 0, with no class."""
        rows: list[list[Any]] = [TOTAL_COLUMNS]
        for counter in self._counters:
            totals = summary.totals[counter.name]
            for name in totals.names or [""]:
                for way in counter.directions if isinstance(counter, Line) else ("in", "inside"):
                    mean = round(totals.mean_stay([name]), 2) if name and way == "in" else None
                    rows.append(
                        [self._name, counter.name, name, way, totals.events[name, way], mean]
                    )
        return rows

    def _as_page(self, summary: Summary, picture: bytes) -> bytes:
        extent = f"{count(self._frames, 'frame')} over {timedelta(seconds=round(summary.time))}"
        if self._is_live:
            extent += f", from {self._started:%Y-%m-%d %H:%M:%S %Z}"
        which = f"the last {MOST_PATHS} objects" if len(self._paths) == MOST_PATHS else "objects"
        caption = f"The paths that {which} took, with the lines and zones."
        return page.page(
            f"Counts in {percent_encode(self._name)}",
            page.paragraph(f"{extent}. Counted by a model, which can miss or repeat an object."),
            *(page.table(head, rows) for head, *rows in map(summary.table, self._counters)),
            page.section("Paths", caption, page.picture(picture, "jpeg", caption)),
            *(part for counter in self._counters for part in self._charts(summary, counter)),
            page.paragraph(self._settings),
        )

    def _charts(self, summary: Summary, counter: Line | Zone) -> list[Any]:
        totals, is_line = summary.totals[counter.name], isinstance(counter, Line)
        if not totals.events:
            return []
        ways = counter.directions if isinstance(counter, Line) else ("in",)
        series = {way: [totals.over_time[way, n] for n in summary.bins] for way in ways}
        starts = [self._moment(n * summary.bin_width, summary.time) for n in summary.bins]
        title = f"{counter.name.capitalize()}: {'crossings' if is_line else 'entries'} over time"
        each = f"A bar for each {_duration(summary.bin_width)}."
        charts = [page.section(title, each, page.bar_chart(starts, series))]
        if totals.stays:
            edges = list(map(_duration, STAY_EDGES))
            lengths = [*map(" to ".join, pairwise(edges)), f"{edges[-1]} or more"]
            places = range(max(totals.stays) + 1)
            chart = page.bar_chart(
                lengths[: len(places)], {"stays": [totals.stays[n] for n in places]}
            )
            text = "A stay that is not over counts with its length so far."
            charts.append(
                page.section(f"{counter.name.capitalize()}: lengths of stays", text, chart)
            )
        return charts

    def _moment(self, seconds: int, last: float) -> str:
        """A live source's is the time of day."""
        if not self._is_live:
            return str(timedelta(seconds=seconds)).removeprefix("0:" * (last < 3600))
        form = "%H:%M:%S" if last < 3600 else "%b %d %H:%M"
        return f"{self._started + timedelta(seconds=seconds):{form}}"


def _duration(seconds: int) -> str:
    unit, name = (3600, "h") if seconds >= 3600 else (60, "min") if seconds >= 60 else (1, "s")
    return f"{seconds // unit} {name}"


def _as_jpeg(picture: Image.Image) -> bytes:
    buffer = io.BytesIO()
    picture.save(buffer, "JPEG", quality=88, subsampling=0)  # thin lines keep their colours
    return buffer.getvalue()


def _as_text(rows: list[list[Any]]) -> str:
    first, *widths = (max(6, *map(len, map(str, column))) for column in zip(*rows, strict=True))
    form = "  ".join([f"{{:{first}}}", *(f"{{:>{width}}}" for width in widths)])
    return "\n".join(form.format(*row) for row in rows)
