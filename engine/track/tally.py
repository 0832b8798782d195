"""The counts up to one frame, as a result holds them: in Python, as JSON, and drawn."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageDraw
from PIL.ImageFont import FreeTypeFont

from utils.draw_box import drawable, font_for

Counts = dict[str, dict[str, int]]  # class → direction → crossings


class Event(NamedTuple):
    """A crossing, or the start or end of a stay."""

    time: float
    counter: str  # such as "line 1" or "zone 2"
    track: int
    label: str
    direction: str  # left, right, up or down; in or out; "inside" if the video ends first
    seconds: float | None = None  # for which it stayed

    def rounded(self) -> "Event":
        seconds = self.seconds and round(self.seconds, 4)
        return self._replace(time=round(self.time, 4), seconds=seconds)


class LineCount(NamedTuple):
    """A line's crossings."""

    name: str
    points: np.ndarray  # [2, 2]
    counts: Counts
    events: list[Event]  # of this frame

    def captions(self) -> dict[str, str]:
        return {
            name: ", ".join(f"{number} {way}" for way, number in own.items())
            for name, own in self.counts.items()
        }


class ZoneCount(NamedTuple):
    """A zone's visitors."""

    name: str
    points: np.ndarray  # [corners, 2]
    inside: dict[str, int]  # by class
    entered: dict[str, int]
    seconds: dict[int, float]  # so far, of each track that is inside
    events: list[Event]

    def captions(self) -> dict[str, str]:
        return {
            name: f"{self.inside.get(name, 0)} inside, {number} entered"
            for name, number in self.entered.items()
        }


COLOURS = {LineCount: "yellow", ZoneCount: "cyan"}
IGNORED = "ignored"


class Tally(NamedTuple):
    """Every line's and zone's counts."""

    counters: list[LineCount | ZoneCount]
    scale: tuple[float, ...] = (1, 1)  # of this frame to the first, in whose pixels points are
    ignored: Sequence[np.ndarray] = ()  # polygons, which are drawn too

    @property
    def lines(self) -> list[LineCount]:
        return [counter for counter in self.counters if isinstance(counter, LineCount)]

    @property
    def zones(self) -> list[ZoneCount]:
        return [counter for counter in self.counters if isinstance(counter, ZoneCount)]

    @property
    def events(self) -> list[Event]:
        return [event for counter in self.counters for event in counter.events]

    def to_dict(self) -> dict[str, Any]:
        keys: dict[str, Any] = {}
        if self.lines:
            keys["lines"] = [{"counts": line.counts} for line in self.lines]
        for zone in self.zones:
            seconds = {track: round(value, 4) for track, value in zone.seconds.items()}
            own = {"inside": zone.inside, "entered": zone.entered, "seconds": seconds}
            keys.setdefault("zones", []).append(own)
        if self.counters:
            keys["events"] = [event.rounded()._asdict() for event in self.events]
        return keys

    def draw(
        self, picture: Image.Image, classes: list[str], thickness: int, font_size: int
    ) -> None:
        """In place: the lines and zones, and their counts in the top left corner."""
        self.outline(picture, thickness)
        self.write_names(picture, font_size)
        row = 0
        for counter in self.counters:
            title = f"{counter.name}, " * (len(self.counters) > 1)
            for name, caption in counter.captions().items():
                font = font_for(name, size=font_size)
                text = f"{title}{drawable(name, classes.index(name) + 1, font)}: {caption}"
                _write(picture, (4, 2 + 1.3 * font_size * row), text, COLOURS[type(counter)], font)
                row += 1

    def outlines(self) -> list[tuple[str, np.ndarray, str]]:
        """The name, corners and colour of each line, zone and ignored polygon."""
        counters = [(each.name, each.points, COLOURS[type(each)]) for each in self.counters]
        return counters + [(IGNORED, polygon, "silver") for polygon in self.ignored]

    def outline(self, picture: Image.Image, thickness: int) -> None:
        """In place."""
        draw = ImageDraw.Draw(picture)
        for _, corners, colour in self.outlines():
            points = (np.vstack([corners, corners[0]]) * self.scale).ravel().tolist()
            draw.line(points, "black", thickness + 2)
            draw.line(points, colour, thickness)

    def write_names(self, picture: Image.Image, font_size: int) -> None:
        """In place. A lone counter needs none."""
        if len(self.counters) < 2 and not self.ignored:
            return
        for name, corners, colour in self.outlines():
            x, y = name_place(name, corners) * self.scale
            x = np.clip(x - 2 * font_size, 0, picture.width - 4 * font_size)
            y = np.clip(y, 1.3 * font_size, picture.height) - 1.3 * font_size
            _write(picture, (x, y), name, colour, font_for("", size=font_size))


def name_place(name: str, corners: np.ndarray) -> np.ndarray:
    """A counter's lowest corner, away from the counts; in an ignored polygon, it hides nothing."""
    return corners.mean(axis=0) if name == IGNORED else corners[corners[:, 1].argmax()]


def _write(
    picture: Image.Image, corner: tuple[float, float], text: str, colour: str, font: FreeTypeFont
) -> None:
    picture.paste(_plate(text, colour, font), (round(corner[0]), round(corner[1])))


@lru_cache(maxsize=64)
def _plate(text: str, colour: str, font: FreeTypeFont) -> Image.Image:
    """Text is slow to render, and counts seldom change."""
    plate = Image.new("RGB", (round(font.getlength(text)) + 4, sum(font.getmetrics())))
    ImageDraw.Draw(plate).text((2, 0), text, colour, font)
    return plate
