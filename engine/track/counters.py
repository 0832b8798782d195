"""Counting tracks: those that cross a line, and those that enter a zone."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, NamedTuple

import cv2
import numpy as np

from engine.track.tally import Counts, Event, LineCount, ZoneCount
from utils.messages import InputError, flag, say

Shapes = Sequence[Any] | np.ndarray | None  # one line's or zone's numbers, or a list of several
POINTS = {"centre": 0.5, "bottom": 1.0}  # how far down its box the point that counts is
# Shares of a box's extent. Going back takes more, so that a box that trembles counts once at most.
CLEAR, CLEAR_AGAIN = 0.1, 0.3
AWAY = 0.5  # seconds outside that end a stay; a box may lose its legs for a few frames
EDGE = 0.04  # of the frame: few boxes have their centre nearer its edge


class Sighting(NamedTuple):
    """Where a tracked object was."""

    track: int
    name: str
    box: Sequence[float]
    time: float

    def point(self, which: str) -> tuple[float, float]:
        x1, y1, x2, y2 = self.box
        return (x1 + x2) / 2, y1 + POINTS[which] * (y2 - y1)


class Line:
    """An object crosses when its point passes between the line's two ends, and gets clear of it."""

    def __init__(self, line: Sequence[float], name: str = "line 1", point: str = "centre") -> None:
        self.name, self.point = name, point
        self.points = _points(line, flag("count_line"), "four numbers of pixels, X1,Y1,X2,Y2", 2, 2)
        start, end = self.points
        self._length = math.dist(start, end)
        if not self._length:
            raise InputError(f"{flag('count_line')}: its two ends are the same point")
        along = (end - start) / self._length
        across = np.array([-along[1], along[0]])
        axis = np.abs(across).argmax()
        across *= np.sign(across[axis])  # points right, or down
        self._start, self._axes = start.tolist(), (along.tolist(), across.tolist())
        self.directions = ("up", "down") if axis else ("left", "right")
        self.reset()

    def reset(self) -> None:
        self.counts: Counts = {}
        self._passages: dict[int, _Passage] = {}

    def check_fits(self, width: int, height: int) -> None:
        _check_fits(self.points, flag("count_line"), width, height)
        shares = self.points / (width, height)
        if (shares < EDGE).all(axis=0).any() or (shares > 1 - EDGE).all(axis=0).any():
            say(
                f"note: {self.name} runs along the edge of the {width}×{height} frame, where few "
                "objects are seen on both sides of it; move it inwards"
            )

    def update(self, sightings: Iterable[Sighting], lost: Iterable[int], time: float) -> LineCount:
        events = [event for sighting in sightings if (event := self._crossing(sighting))]
        for event in events:
            # A new dict, since earlier frames' results hold the old one.
            own = dict(self.counts.get(event.label) or dict.fromkeys(self.directions, 0))
            own[event.direction] += 1
            self.counts = self.counts | {event.label: own}
        for track in lost:
            self._passages.pop(track, None)
        return LineCount(self.name, self.points, self.counts, events)

    def finish(self) -> list[Event]:
        return []

    def table(self, title: str) -> str:
        rows: list[list[Any]] = [[name, *own.values()] for name, own in sorted(self.counts.items())]
        totals = [sum(own[way] for own in self.counts.values()) for way in self.directions]
        return _table([[title, *self.directions], *rows, ["total", *totals]])

    def _crossing(self, seen: Sighting) -> Event | None:
        (x, y), (start_x, start_y) = seen.point(self.point), self._start
        along, across = (a * (x - start_x) + b * (y - start_y) for a, b in self._axes)
        passage = self._passages.setdefault(seen.track, _Passage(across > 0, along, across))
        if (across > 0) != (passage.across > 0):
            share = passage.across / (passage.across - across)
            passage.met = passage.along + share * (along - passage.along)
        passage.along, passage.across = along, across
        if (across > 0) == passage.side:
            return None
        x1, y1, x2, y2 = seen.box
        if abs(across) < passage.clear * (np.abs(self._axes[1]) @ (x2 - x1, y2 - y1)):
            return None
        passage.side, passage.clear = across > 0, CLEAR_AGAIN
        if not 0 <= passage.met <= self._length:
            return None
        return Event(seen.time, self.name, seen.track, seen.name, self.directions[passage.side])


@dataclass
class _Passage:
    side: bool  # on which it last counted as being
    along: float  # where it was last seen, from the line's start
    across: float
    met: float = 0  # how far along it last met the line
    clear: float = CLEAR


class Zone:
    """An object stays from when its point is in the polygon until it is clear of it, or lost."""

    def __init__(self, zone: Sequence[float], name: str = "zone 1", point: str = "centre") -> None:
        self.name, self.point = name, point
        self.points = _points(zone, flag("zone"), "three or more corners, X1,Y1,X2,Y2,X3,Y3", 3)
        self._polygon = self.points.astype(np.float32)
        if not cv2.contourArea(cv2.convexHull(self._polygon)):
            raise InputError(f"{flag('zone')}: its corners lie on one line")
        self.reset()

    def reset(self) -> None:
        self.entered: Counter[str] = Counter()
        self._seconds: dict[str, float] = defaultdict(
            float
        )  # of the stays that have ended, by class
        self._stays: dict[int, tuple[Sighting, float]] = {}  # its entry, and its last time inside
        self._inside: list[Sighting] = []  # the entries of those that are seen inside now

    def check_fits(self, width: int, height: int) -> None:
        _check_fits(self.points, flag("zone"), width, height)

    def update(self, sightings: Iterable[Sighting], lost: Iterable[int], time: float) -> ZoneCount:
        events, self._inside = [], []
        for seen in sightings:
            x1, y1, x2, y2 = seen.box
            depth = cv2.pointPolygonTest(self._polygon, seen.point(self.point), measureDist=True)
            if depth >= 0:
                if seen.track not in self._stays:
                    self.entered[seen.name] += 1
                    events.append(Event(seen.time, self.name, seen.track, seen.name, "in"))
                entry, _ = self._stays.get(seen.track, (seen, 0))
                self._stays[seen.track] = entry, seen.time
                self._inside += [entry] * (seen.time == time)
            elif seen.track in self._stays:
                _, last_inside = self._stays[seen.track]
                is_clear = -depth > CLEAR_AGAIN * min(x2 - x1, y2 - y1)
                if is_clear and seen.time - last_inside > AWAY:
                    events.append(self._leave(seen.track, "out"))
        events += [self._leave(track, "out") for track in lost if track in self._stays]
        inside = Counter(entry.name for entry in self._inside)
        seconds = {entry.track: time - entry.time for entry in self._inside}
        return ZoneCount(self.name, self.points, dict(inside), dict(self.entered), seconds, events)

    def finish(self) -> list[Event]:
        """End the stays that are open when the video ends."""
        inside = {entry.track for entry in self._inside}
        return [self._leave(n, "inside" if n in inside else "out") for n in list(self._stays)]

    def table(self, title: str) -> str:
        """Once it is finished."""
        inside = Counter(entry.name for entry in self._inside)
        sums = [(name, inside[name], n, self._seconds[name]) for name, n in self.entered.items()]
        total = "total", inside.total(), self.entered.total(), sum(self._seconds.values())
        rows = [
            [name, now, entered, f"{seconds / max(1, entered):.1f}"]
            for name, now, entered, seconds in [*sorted(sums), total]
        ]
        return _table([[title, "inside", "entered", "mean seconds"], *rows])

    def _leave(self, track: int, direction: str) -> Event:
        entry, last = self._stays.pop(track)
        self._seconds[entry.name] += last - entry.time
        return Event(last, self.name, track, entry.name, direction, last - entry.time)


def counters_from(lines: Shapes, zones: Shapes, point: str | None = None) -> list[Line | Zone]:
    if point and lines is None and zones is None:
        say(f"warning: {flag('point')} has no effect, as there is no line or zone to count with")
    point = {None: "centre", "center": "centre"}.get(point, str(point))
    if point not in POINTS:
        raise InputError(f"{flag('point', point)}: should be centre or bottom")
    return [
        *(Line(line, f"line {n}", point) for n, line in enumerate(_shapes(lines), 1)),
        *(Zone(zone, f"zone {n}", point) for n, zone in enumerate(_shapes(zones), 1)),
    ]


def _shapes(given: Any) -> list[Any]:
    """A shape is flat numbers or x, y pairs, and no shape has only two numbers."""
    if given is None:
        return []
    is_list = isinstance(given, list | tuple | np.ndarray)
    if is_list and all(not isinstance(s, Real) and np.size(s) > 2 for s in given):
        return list(given)
    return [given]


def _points(shape: Any, flag: str, form: str, least: int, most: float = math.inf) -> np.ndarray:
    try:
        points = np.array(shape, float).reshape(-1, 2)
    except (TypeError, ValueError):
        points = np.zeros((0, 2))
    if not least <= len(points) <= most or not (np.abs(points) < 1e6).all():
        raise InputError(f"{flag}: should be {form}")
    return points


def _check_fits(points: np.ndarray, flag: str, width: int, height: int) -> None:
    if (points.min(axis=0) >= (width, height)).any() or (points.max(axis=0) <= 0).any():
        raise InputError(f"{flag} lies outside the frame of {width}×{height} pixels")
    if points.max() <= 1:
        raise InputError(f"{flag} is in pixels of the {width}×{height} frame, not in 0..1")


def _table(rows: list[list[Any]]) -> str:
    first, *widths = (max(6, *map(len, map(str, column))) for column in zip(*rows, strict=True))
    form = "  ".join([f"{{:{first}}}", *(f"{{:>{width}}}" for width in widths)])
    return "\n".join(form.format(*row) for row in rows)
