"""The page of counts: one HTML file to hand on, which reads the same on a phone and on paper."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import pairwise
from typing import Any

import numpy as np
from lxml.html.builder import E

from engine.track.counters import Line, Zone
from engine.track.paths import MOST_PATHS
from engine.track.summary import STAY_EDGES, Summary
from engine.track.tally import Tally, name_place
from engine.track.tracker import Tracker
from utils import page
from utils.messages import count

# A chart has a row for each period, so that every bar and number fits on any screen. Bars are
# borders, since printers may leave backgrounds out.
STYLE = """
section { break-inside: avoid }
.chart { width: 100%; max-width: 700px; font-size: 13px; line-height: 1.3 }
.chart th, .chart td { padding: 1px 12px 1px 0; border: 0; text-align: left; white-space: nowrap }
.chart tr > :first-child { width: 1px } .chart p { display: flex; gap: 5px; margin: 0 }
.chart span { text-align: right } .chart i { border-top: 11px solid; align-self: center }
.paths { position: relative; margin: 28px 16px 0 42px; font-size: 13px }
.paths img { display: block; width: 100% } .paths span { position: absolute; white-space: nowrap }
.paths .name { background: black; padding: 0 3px }
"""
COLOURS = "#1e78dc", "#e68a00"
TALLEST = 620  # pixels, of the picture of paths


@dataclass
class CountsPage:
    """Of the video that `tracker` follows."""

    tracker: Tracker
    name: str
    settings: str
    started: datetime | None = None  # of a live source, whose times are then the time of day

    def html(self, summary: Summary, frames: int, paths: bytes, tally: Tally) -> bytes:
        """`paths` is their picture, as a JPEG."""
        extent = f"{count(frames, 'frame')} over {timedelta(seconds=round(summary.time))}"
        if self.started:
            extent += f", from {self.started:%Y-%m-%d %H:%M:%S %Z}"
        if gaps := round(self.tracker.unrecorded):
            extent += f". Gaps in the recording take up {timedelta(seconds=gaps)} of that"
        return page.page(
            f"Counts in {self.name}",
            page.paragraph(f"{extent}. Counted by a model, which can miss or repeat an object."),
            *self._totals(summary),
            self._where(paths, tally),
            *(chart for counter in summary.counters for chart in self._charts(summary, counter)),
            page.paragraph(self.settings),
            style=STYLE,
        )

    def _totals(self, summary: Summary) -> Iterator[Any]:
        for counter in summary.counters:
            header, *rows = summary.table(counter)
            yield page.table(header, rows)
            if isinstance(counter, Zone) and counter.entered:
                entries, first = counter.entered.total(), summary.totals[counter.name].at_start
                yield page.paragraph(f"There from the start: {first:,} of the {entries:,} entries.")
            if isinstance(counter, Zone) and (advice := counter.advice()):
                yield page.paragraph(f"{advice}.", "warning")
        point = f"the {summary.counters[0].point} of an object's box"
        if any(isinstance(counter, Line) for counter in summary.counters):
            yield page.paragraph(
                f"A line counts each time that {point} crosses it, by the direction in which the "
                "object moves in the picture."
            )
        if any(isinstance(counter, Zone) for counter in summary.counters):
            end = "when this page was saved" if self.started else "at the end of the recording"
            yield page.paragraph(
                f"“Entered” is how many times {point} came into the zone, or was there from the "
                f"start. An object enters again if it leaves and returns, or is hidden for more "
                f"than {self.tracker.max_hidden:g} seconds. “Inside” is how many were in the zone "
                f"{end}. “Mean seconds” is the mean length of a stay."
            )

    def _where(self, paths: bytes, tally: Tally) -> Any:
        """The labels are text and not pixels, so they keep their size on a small screen."""
        assert self.tracker.size
        width, height = size = self.tracker.size
        labels = [
            _label(f"{n}%", n, 0, (50, 110))
            for n in range(0, 101, 20 if width > height / 2 else 50)
        ]
        labels += [
            _label(f"{n}%", 0, n, (115, 50))
            for n in range(0, 101, 20 if height > width / 2 else 50)
        ]
        places = []
        for name, corners, colour in tally.outlines():
            x, y = np.clip(100 * name_place(name, corners) / size, 0, 100)
            labels.append(_label(name, x, y, (x, y), colour))
            pixels = " ".join(f"({x:.0f},{y:.0f})" for x, y in corners)
            shares = " ".join(f"({x:.3g}%,{y:.3g}%)" for x, y in 100 * corners / size)
            places.append(f"{name.capitalize()}: {pixels} in pixels, or {shares}.")
        caption = f"The paths that objects took (the last {MOST_PATHS} at most)"
        figure = E.div(
            {"class": "paths", "style": f"max-width: {TALLEST * width // height}px"},
            page.picture(paths, "jpeg", caption),
            *labels,
        )
        text = f"{caption}, on a frame of {width}×{height} pixels. Corners are x, y from top left."
        text += " Detections in an ignored area are dropped." * bool(tally.ignored)
        return page.section("Paths, lines and zones", text, figure, page.bullets(places))

    def _charts(self, summary: Summary, counter: Line | Zone) -> Iterator[Any]:
        totals, title = summary.totals[counter.name], counter.name.capitalize()
        if isinstance(counter, Line):
            ways, one, many = {way: way for way in counter.directions}, "crossing", "crossings"
        else:
            ways, one, many = {"in": "entered"}, "entry", "entries"
        series = {
            name: [totals.over_time[way, n] for n in summary.bins] for way, name in ways.items()
        }
        sums = np.sum([*series.values()], axis=0)
        if most := int(sums.max()):
            seconds = [n * summary.bin_width for n in summary.bins] + [int(summary.time) + 1]
            times = [self._moment(each, summary.time) for each in seconds]
            first, *others = np.flatnonzero(sums == most).tolist()
            text = f"The busiest period was from {times[first]} to {times[first + 1]}, "
            text += f"with {most:,} {one if most == 1 else many}."
            if others:
                text += f" {count(len(others), 'later period')} had as many."
            text += f" Each row covers {_duration(summary.bin_width)}."
            if not self.started:
                text += " Times count from the start of the recording."
            if totals.at_start:
                text += " Objects that were there from the start are left out."
            yield page.section(
                f"{title}: {many} over time", text, _chart("from", times[:-1], series)
            )
        if totals.stays:
            edges = list(map(_duration, STAY_EDGES))
            lengths = [*map(" to ".join, pairwise(edges)), f"{edges[-1]} or more"]
            stays = [totals.stays[n] for n in range(max(totals.stays) + 1)]
            text = "A stay that is not over counts with its length so far."
            chart = _chart("length", lengths[: len(stays)], {"stays": stays})
            yield page.section(f"{title}: lengths of stays", text, chart)

    def _moment(self, seconds: int, last: float) -> str:
        if not self.started:
            return str(timedelta(seconds=seconds)).removeprefix("0:" * (last < 3600))
        form = "%H:%M:%S" if last < 3600 else "%b %d %H:%M"
        return f"{self.started + timedelta(seconds=seconds):{form}}"


def _label(text: str, x: float, y: float, anchor: Sequence[float], colour: str = "") -> Any:
    """Its point `anchor`, in per cent of itself, is put at x, y, in per cent of the picture."""
    style = f"left: {x:g}%; top: {y:g}%; translate: -{anchor[0]:g}% -{anchor[1]:g}%"
    return E.span(
        text,
        {"class": "name", "style": f"{style}; color: {colour}"} if colour else {"style": style},
    )


def _chart(corner: str, labels: Sequence[str], series: Mapping[str, Sequence[int]]) -> Any:
    """A row for each label, with a number and a bar for each of one or two series."""
    most = max(map(max, series.values()))
    share, room = f"width: {100 // len(series)}%", f"width: {len(str(most))}ch"
    rows = [E.tr(E.th(corner), *(E.th(name, style=share) for name in series))]
    for label, *numbers in zip(labels, *series.values(), strict=True):
        bars = (
            E.p(E.span(str(n), style=room), E.i(style=f"flex: {n / most:.3f}; color: {colour}"))
            for n, colour in zip(numbers, COLOURS, strict=False)
        )
        rows.append(E.tr(E.td(label), *map(E.td, bars)))
    return E.table({"class": "chart"}, *rows)


def _duration(seconds: int) -> str:
    unit, name = (3600, "h") if seconds >= 3600 else (60, "min") if seconds >= 60 else (1, "s")
    return f"{seconds // unit} {name}"
