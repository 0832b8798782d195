"""Counting tracks: those that cross a line, and those that enter a zone."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import cv2
import numpy as np

from engine.track.shapes import Shape, Shapes, each_shape
from engine.track.tally import Counts, Event, LineCount, ZoneCount
from utils.messages import InputError, count, flag, say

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
    is_hidden: bool = False  # the box is where it should be by now


def point_named(name: str | None) -> str:
    """A key of `POINTS`."""
    point = {None: "centre", "center": "centre"}.get(name, str(name))
    if point not in POINTS:
        raise InputError(f"{flag('point', point)}: should be centre or bottom")
    return point


def point_of(box: Sequence[float], which: str) -> tuple[float, float]:
    x1, y1, x2, y2 = box
    return (x1 + x2) / 2, y1 + POINTS[which] * (y2 - y1)


class Line:
    """An object crosses when its point passes between the line's two ends, and gets clear of it."""

    def __init__(self, line: Any, name: str = "line 1", point: str = "centre") -> None:
        self.name, self.point = name, point
        self._shape = Shape(line, "count_line")
        self.reset()

    def reset(self) -> None:
        self.counts: Counts = {}
        self._passages: dict[int, _Passage] = {}

    def place(self, width: int, height: int) -> None:
        """In a video's first frame."""
        start, end = self.points = self._shape.in_frame(width, height)
        self._length = math.dist(start, end)
        along = (end - start) / self._length
        across = np.array([-along[1], along[0]])
        axis = np.abs(across).argmax()
        across *= np.sign(across[axis])  # points right, or down
        self._start, self._axes = start.tolist(), (along.tolist(), across.tolist())
        self.directions = ("up", "down") if axis else ("left", "right")
        shares = self.points / (width, height)
        if (shares < EDGE).all(axis=0).any() or (shares > 1 - EDGE).all(axis=0).any():
            say(
                f"note: {self.name} runs along the edge of the {width}×{height} frame, where few "
                "objects are seen on both sides of it; move it inwards"
            )

    def update(self, sightings: Iterable[Sighting], lost: Iterable[int], time: float) -> LineCount:
        events = [e for seen in sightings if not seen.is_hidden and (e := self._crossing(seen))]
        for event in events:
            # A new dict, since earlier frames' results hold the old one.
            own = dict(self.counts.get(event.label) or dict.fromkeys(self.directions, 0))
            own[event.direction] += 1
            self.counts = self.counts | {event.label: own}
        for track in lost:
            self._passages.pop(track, None)
        return LineCount(self.name, self.points, self.counts, events)

    def _crossing(self, seen: Sighting) -> Event | None:
        (x, y), (start_x, start_y) = point_of(seen.box, self.point), self._start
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

    def __init__(self, zone: Any, name: str = "zone 1", point: str = "centre") -> None:
        self.name, self.point = name, point
        self._shape = Shape(zone, "zone")
        self.reset()

    def reset(self) -> None:
        self.entered: Counter[str] = Counter()
        self._stays: dict[int, tuple[Sighting, float]] = {}  # its entry, and its last time inside
        self._inside: list[Sighting] = []  # the entries of those that are inside now
        self._feet = 0  # how many tracks have had the bottom of their box inside
        self._with_feet: set[int] = set()  # those of them that are not lost

    def place(self, width: int, height: int) -> None:
        """In a video's first frame."""
        self.points = self._shape.in_frame(width, height)
        self._polygon = self.points.astype(np.float32)

    def update(self, sightings: Iterable[Sighting], lost: Sequence[int], time: float) -> ZoneCount:
        events, self._inside = [], []
        for seen in sightings:
            x1, y1, x2, y2 = seen.box
            depth = cv2.pointPolygonTest(self._polygon, point_of(seen.box, self.point), True)
            if seen.is_hidden:  # a guess may keep an object inside, but starts and ends no stay
                if depth >= 0 and seen.track in self._stays:
                    self._inside.append(self._stays[seen.track][0])
                continue
            self._note_feet(seen)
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
                    events.append(self._leave(seen.track))
        events += [self._leave(track) for track in lost if track in self._stays]
        self._with_feet.difference_update(lost)
        inside = Counter(entry.name for entry in self._inside)
        seconds = {entry.track: time - entry.time for entry in self._inside}
        return ZoneCount(self.name, self.points, dict(inside), dict(self.entered), seconds, events)

    def open_stays(self) -> list[Event]:
        inside = {entry.track for entry in self._inside}
        return [self._end(n, "inside" if n in inside else "out") for n in self._stays]

    def advice(self) -> str:
        """For a zone that was drawn on the floor, below the centres of those who walk through."""
        if self._feet <= 2 * (entries := self.entered.total()):
            return ""
        return (
            f"{count(self._feet, 'object')} had the bottom of the box in {self.name}, but "
            f"{f'only {entries}' if entries else 'none'} had the centre in it; for a zone on the "
            f"floor, count with {flag('point', 'bottom')}"
        )

    def _note_feet(self, seen: Sighting) -> None:
        is_inside = cv2.pointPolygonTest(self._polygon, point_of(seen.box, "bottom"), False) >= 0
        if is_inside and seen.track not in self._with_feet:
            self._with_feet.add(seen.track)
            self._feet += 1

    def _leave(self, track: int) -> Event:
        event = self._end(track, "out")
        del self._stays[track]
        return event

    def _end(self, track: int, direction: str) -> Event:
        entry, last = self._stays[track]
        return Event(last, self.name, track, entry.name, direction, last - entry.time)


def counters_from(lines: Shapes, zones: Shapes, point: str | None = None) -> list[Line | Zone]:
    point = point_named(point)
    return [
        *(Line(line, f"line {n}", point) for n, line in enumerate(each_shape(lines), 1)),
        *(Zone(zone, f"zone {n}", point) for n, zone in enumerate(each_shape(zones), 1)),
    ]
