"""What is kept of a video for its report. However long the video is, this stays small."""

import bisect
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, count, product
from typing import Any

from engine.track.counters import Line, Zone
from engine.track.tally import Event

MOST_BINS = 25
# Seconds. Each divides the next, so that bins can be merged; after a day, they double.
BIN_WIDTHS = 1, 5, 10, 30, 60, 300, 600, 1800, 3600, 3 * 3600, 6 * 3600, 12 * 3600, 24 * 3600
START = 0.5  # seconds: an object that is in a zone by then was there from the start
STAY_EDGES = 0, 1, 2, 5, 10, 20, 30, 60, 120, 300, 600, 1800, 3600  # seconds


@dataclass
class Totals:
    """Of one line or zone."""

    events: Counter[tuple[str, str]] = field(default_factory=Counter)  # by class and direction
    seconds: dict[str, float] = field(default_factory=lambda: defaultdict(float))  # stays, by class
    over_time: Counter[tuple[str, int]] = field(default_factory=Counter)  # by direction and bin
    stays: Counter[int] = field(default_factory=Counter)  # by their place in STAY_EDGES
    at_start: int = 0  # entries that are not in `over_time`, since nobody saw them happen

    @property
    def names(self) -> list[str]:
        return sorted({name for name, _ in self.events})

    def count(self, direction: str, names: Iterable[str]) -> int:
        return sum(self.events[name, direction] for name in names)

    def mean_stay(self, names: Sequence[str]) -> float:
        return sum(self.seconds.get(name, 0) for name in names) / max(1, self.count("in", names))


class Summary:
    """Each counter's totals, its events over time, and the lengths of its stays."""

    def __init__(self, counters: Sequence[Line | Zone]) -> None:
        self.counters, self._start = counters, math.inf
        self.totals = {counter.name: Totals() for counter in counters}
        self.time, self.bin_width = 0.0, BIN_WIDTHS[0]  # seconds

    @property
    def bins(self) -> range:
        return range(int(self.time // self.bin_width) + 1)

    def add(self, events: Iterable[Event], time: float | None = None) -> None:
        """`time` is that of the frame which brought them."""
        if time is not None:
            self._start, self.time = min(self._start, time), max(self.time, time)
        if len(self.bins) > MOST_BINS:
            self._widen_bins()
        for event in events:
            totals = self.totals[event.counter]
            totals.events[event.label, event.direction] += 1
            if event.direction == "in" and event.time - self._start < START:
                totals.at_start += 1
            else:
                totals.over_time[event.direction, int(event.time // self.bin_width)] += 1
            if event.seconds is not None:
                totals.seconds[event.label] += event.seconds
                totals.stays[bisect.bisect(STAY_EDGES, round(event.seconds, 4)) - 1] += 1

    def add_totals(self, other: "Summary") -> None:
        """Another video's counts and seconds, for their sum."""
        for name, totals in self.totals.items():
            totals.events += other.totals[name].events
            for label, seconds in other.totals[name].seconds.items():
                totals.seconds[label] += seconds

    def directions(self, counter: Line | Zone) -> list[str]:
        """In a sum, a slanted line may have been steep in one video and flat in another."""
        if isinstance(counter, Zone):
            return ["in", "inside"]
        taken = (way for _, way in self.totals[counter.name].events)
        return list(dict.fromkeys([*counter.directions, *taken]))

    def rows(self) -> Iterator[list[Any]]:
        """Counter, class, direction, count and mean stay. An unmet counter has 0 and no class."""
        for counter in self.counters:
            totals = self.totals[counter.name]
            for name, way in product(totals.names or [""], self.directions(counter)):
                mean = round(totals.mean_stay([name]), 2) if name and way == "in" else None
                yield [counter.name, name, way, totals.events[name, way], mean]

    def table(self, counter: Line | Zone) -> list[list[Any]]:
        """A header, a row for each class, and the total."""
        totals = self.totals[counter.name]
        groups = [*((name, [name]) for name in totals.names), ("total", totals.names)]
        if isinstance(counter, Line):
            ways = self.directions(counter)
            rows = [[name, *(totals.count(way, names) for way in ways)] for name, names in groups]
            return [[counter.name, *ways], *rows]
        rows = [
            [name, totals.count("inside", n), totals.count("in", n), f"{totals.mean_stay(n):.1f}"]
            for name, n in groups
        ]
        return [[counter.name, "inside", "entered", "mean seconds"], *rows]

    def _widen_bins(self) -> None:
        widths = chain(BIN_WIDTHS, (BIN_WIDTHS[-1] * 2**power for power in count(1)))
        wider = next(width for width in widths if self.time < MOST_BINS * width)
        for totals in self.totals.values():
            merged: Counter[tuple[str, int]] = Counter()
            for (direction, place), number in totals.over_time.items():
                merged[direction, place * self.bin_width // wider] += number
            totals.over_time = merged
        self.bin_width = wider
