"""What a tracked video leaves: the picture of its paths; its events, totals and page of counts."""

import copy
import io
import os
import time
from collections.abc import Sequence
from contextlib import ExitStack
from datetime import datetime

from PIL import Image

from engine.predict.result import Result
from engine.predict.writers import EVENT_COLUMNS, OutputFolder, csv_bytes, sort_events, write_rows
from engine.track.counters import Zone
from engine.track.page import CountsPage
from engine.track.paths import Paths, with_axes
from engine.track.summary import Summary
from engine.track.tally import Event
from engine.track.tracker import Tracker
from utils.files import percent_encode, write_whole
from utils.messages import aligned, say
from utils.video.frames import Video

SAVE_EVERY = 30.0  # seconds
TOTAL_COLUMNS = ["image", "counter", "label", "direction", "count", "mean_seconds"]


class Report:
    """Give it each frame's result. It rewrites its files as it goes, and at `close`."""

    def __init__(
        self, tracker: Tracker, video: Video, out: OutputFolder, stem: str, settings: str
    ) -> None:
        self._tracker, self._counters = tracker, tracker.counters
        self._name, self._is_live = video.name, video.is_live
        self._out, self._stem = out, stem
        self._name_files()
        self._paths = Paths(self._counters[0].point if self._counters else "centre")
        self.summary, self.frames = Summary(self._counters), 0
        self._unsaved: list[Event] = []
        self._saved, self._has_failed = time.monotonic(), False
        # The page is handed on, so it names no folder.
        title = video.name if "://" in video.name else os.path.basename(os.path.abspath(video.name))
        started = datetime.now().astimezone() if video.is_live else None
        self._counts = CountsPage(tracker, percent_encode(title), settings, started)

    def add(self, result: Result) -> None:
        self._paths.add(result.tracks or [], result.found.boxes, result.image.shape[1::-1])
        if len(result) or not self._paths:  # a clip may end in black
            self._backdrop = result.image, result.tally
        self._note(result.events, result.time)
        self.frames += 1
        if goes_live := self._is_live and self.frames == 1:
            say(f"{self._files()}, rewritten every {SAVE_EVERY:g} seconds")
        if goes_live or time.monotonic() - self._saved >= SAVE_EVERY:
            self._save_so_far()

    def close(self) -> None:
        if not self.frames:
            return
        self._note(self._tracker.open_stays())
        try:
            self._save(self.summary)
        except PermissionError as error:  # on Windows, while a spreadsheet has it open
            say(f"warning: {error.filename}: {error.strerror}; the rest is saved under new names")
            self._name_files()
            self._save(self.summary)
        finally:
            for counter in self._counters:
                say(aligned(self.summary.table(counter)))
                if isinstance(counter, Zone) and (advice := counter.advice()):
                    say(f"note: {advice}")
        if self._counters:
            sort_events(self._events)
        say(self._files())

    def _name_files(self) -> None:
        self._picture = self._out.new_path(f"{self._stem}-paths", ".jpg")
        self._events = self._out.new_path(f"{self._stem}-events", ".csv")
        self._totals = self._out.new_path(f"{self._stem}-totals", ".csv")
        self._page = self._out.new_path(f"{self._stem}-counts", ".html")

    def _files(self) -> str:
        counts = f"; counts → {self._page}, with CSVs beside it" if self._counters else ""
        return f"paths → {self._picture}{counts}"

    def _note(self, events: list[Event], now: float | None = None) -> None:
        self.summary.add(events, now)
        self._unsaved += events

    def _save_so_far(self) -> None:
        """A full disk, or a file that a spreadsheet holds open, does not end the count."""
        summary = copy.deepcopy(self.summary)
        summary.add(self._tracker.open_stays())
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
        assert self._tracker.size
        paths, (_, tally) = self._paths.draw(*self._backdrop), self._backdrop
        picture = _as_jpeg(with_axes(paths, tally, self._tracker.size))
        with ExitStack() as saving:  # each file is tried, from the last, though another fails
            saving.callback(write_whole, self._picture, picture)
            if self._counters:
                html = self._counts.html(summary, self.frames, _as_jpeg(paths), tally)
                saving.callback(write_whole, self._page, html)
                saving.callback(write_whole, self._totals, _totals_csv(self._name, summary))
                header = [] if self._events.exists() else [EVENT_COLUMNS]
                events = sorted(self._unsaved, key=lambda event: event.time)
                rows = [[self._name, *event.rounded()] for event in events]
                write_rows(self._events, header + rows, mode="a")
                self._unsaved = []


def report_sum(summaries: Sequence[Summary], out: OutputFolder) -> None:
    """Of several videos that were counted apart."""
    total, path = Summary(summaries[0].counters), out.new_path("all-totals", ".csv")
    for summary in summaries:
        total.add_totals(summary)
    name = f"all {len(summaries)} videos"
    say(f"{name} (if they are parts of one recording, count them with --join) → {path}")
    for counter in total.counters:
        say(aligned(total.table(counter)))
    write_whole(path, _totals_csv(name, total))


def _totals_csv(name: str, summary: Summary) -> bytes:
    return csv_bytes([TOTAL_COLUMNS, *([name, *row] for row in summary.rows())])


def _as_jpeg(picture: Image.Image) -> bytes:
    buffer = io.BytesIO()
    picture.save(buffer, "JPEG", quality=88, subsampling=0)  # thin lines keep their colours
    return buffer.getvalue()
