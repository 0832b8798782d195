"""Counting the tracks that cross a line, by class and direction."""

import math
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw

from utils.draw_box import drawable, font_for
from utils.messages import InputError

Counts = dict[str, dict[str, int]]  # class → direction → crossings
CLEAR = 0.1  # of a box's extent: a centre nearer the line than this is on neither side yet


class LineCounter:
    """An object crosses when the centre of its box passes between the line's two ends."""

    def __init__(self, line: Sequence[float]) -> None:
        if len(line) != 4 or not all(map(math.isfinite, line)):
            raise InputError("--count-line: should be four numbers of pixels, X1,Y1,X2,Y2")
        self.line = tuple(map(float, line))
        self._start, end = np.reshape(self.line, (2, 2))
        self._length = math.dist(self._start, end)
        if not self._length:
            raise InputError("--count-line: its two ends are the same point")
        self._along = (end - self._start) / self._length
        across = np.array([-self._along[1], self._along[0]])
        axis = np.abs(across).argmax()
        self._across = across * np.sign(across[axis])  # points right, or down
        self.directions = ("up", "down") if axis else ("left", "right")
        self.counts: Counts = {}
        self._last: dict[int, tuple[float, float]] = {}  # where each track was last clear of it

    def check_fits(self, width: int, height: int) -> None:
        x1, y1, x2, y2 = self.line
        if min(x1, x2) >= width or min(y1, y2) >= height or max(x1, x2) <= 0 or max(y1, y2) <= 0:
            raise InputError(f"--count-line lies outside the frame of {width}×{height} pixels")
        if max(self.line) <= 1:
            raise InputError(
                f"--count-line is in pixels of the {width}×{height} frame, not in 0..1"
            )

    def update(self, track: int, name: str, box: np.ndarray) -> None:
        centre = (box[:2] + box[2:]) / 2 - self._start
        along, across = centre @ self._along, centre @ self._across
        extent = (box[2:] - box[:2]) @ np.abs(self._across)
        if abs(across) < CLEAR * extent and track in self._last:
            return  # a box that trembles on the line is not counted to and fro
        last_along, last_across = self._last.get(track, (along, across))
        self._last[track] = along, across
        if (across > 0) != (last_across > 0):
            share = last_across / (last_across - across)
            if 0 <= last_along + share * (along - last_along) <= self._length:
                # A new dict, since earlier frames' results hold the old one.
                own = dict(self.counts.get(name) or dict.fromkeys(self.directions, 0))
                own[self.directions[int(across > 0)]] += 1
                self.counts = self.counts | {name: own}

    def forget(self, track: int) -> None:
        self._last.pop(track, None)

    def table(self) -> str:
        totals = [sum(own[way] for own in self.counts.values()) for way in self.directions]
        rows: list[list[object]] = [["crossings", *self.directions]]
        rows += [[name, *own.values()] for name, own in sorted(self.counts.items())]
        rows.append(["total", *totals])
        width = max(len(str(row[0])) for row in rows)
        return "\n".join(f"{name:{width}}  {one:>6}  {other:>6}" for name, one, other in rows)


def draw_counts(
    picture: Image.Image,
    line: Sequence[float],
    counts: Counts,
    classes: list[str],
    thickness: int,
    font_size: int,
) -> None:
    """In place: the line, and the counts in the top left corner."""
    draw = ImageDraw.Draw(picture)
    draw.line(line, "black", thickness + 2)
    draw.line(line, "yellow", thickness)
    for row, (name, own) in enumerate(counts.items()):
        font = font_for(name, size=font_size)
        ways = ", ".join(f"{number} {way}" for way, number in own.items())
        text = f"{drawable(name, classes.index(name) + 1, font)}: {ways}"
        corner = 4, 2 + 1.3 * font_size * row
        draw.text(corner, text, "yellow", font, stroke_width=2, stroke_fill="black")
