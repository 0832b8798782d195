"""The picture that shows where a line or a zone should go: the paths that objects took."""

import math
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw

from engine.track.counters import point_of
from engine.track.tally import Tally
from utils.draw_box import colour_of, load_font

MOST_PATHS, MOST_POINTS = 200, 200  # the newest paths are kept, and a long one is thinned
STEP = 0.01  # of the frame: a shorter move is a box's trembling
SIDE, MARGIN, FONT = 1000, 56, 14  # pixels


class Paths:
    """Each track's points, in 0..1 of the frame."""

    def __init__(self, point: str) -> None:
        self._point = point
        self._paths: dict[int, list[tuple[float, float]]] = {}

    def __len__(self) -> int:
        return len(self._paths)

    def add(self, tracks: Sequence[int | None], boxes: np.ndarray, size: Sequence[int]) -> None:
        for track, box in zip(tracks, (boxes / np.tile(size, 2)).tolist(), strict=True):
            if track is None:
                continue
            point, path = point_of(box, self._point), self._paths.pop(track, [])
            if not path or math.dist(point, path[-1]) > STEP:
                path.append(point)
            self._paths[track] = path[::2] if len(path) > MOST_POINTS else path
            if len(self) > MOST_PATHS:
                del self._paths[next(iter(self._paths))]

    def draw(self, frame: np.ndarray, tally: Tally) -> Image.Image:
        """On `frame`, with its lines and zones, and no text."""
        size = np.array(frame.shape[1::-1])
        shown = np.maximum(1, np.round(size * SIDE / size.max())).astype(int)
        picture = Image.fromarray(frame).resize(shown.tolist()).point(lambda value: 0.65 * value)
        draw = ImageDraw.Draw(picture, "RGBA")
        for tenth in range(1, 10):
            x, y = shown * tenth / 10
            draw.line([0, y, shown[0], y], "#ffffff38")
            draw.line([x, 0, x, shown[1]], "#ffffff38")
        for track, path in self._paths.items():
            _arrow(draw, np.array(path) * shown, colour_of(track))
        tally._replace(scale=tuple(tally.scale * shown / size)).outline(picture, 5)
        return picture


def _arrow(draw: ImageDraw.ImageDraw, points: np.ndarray, colour: tuple[int, int, int]) -> None:
    tip = points[-1]
    draw.line(points.ravel().tolist(), colour, 2, joint="curve")
    along = tip - points[-4:][0]
    if length := math.hypot(*along):
        along, across = 11 * along / length, 5 * along[::-1] * (1, -1) / length
        draw.polygon(np.ravel([tip + along, tip + across, tip - across]).tolist(), colour)
    else:
        draw.circle(tip.tolist(), 4, colour)


def with_axes(picture: Image.Image, tally: Tally, pixels: Sequence[int]) -> Image.Image:
    """A picture of paths with its names, and axes in per cent and in the frame's `pixels`."""
    picture, (width, height) = picture.copy(), picture.size
    tally._replace(scale=tuple(np.divide(picture.size, pixels))).write_names(picture, FONT + 2)
    sheet = Image.new("RGB", (width + 2 * MARGIN + 16, height + MARGIN), "white")
    sheet.paste(picture, (MARGIN, MARGIN // 2))
    draw, font = ImageDraw.Draw(sheet), load_font(size=FONT)
    for share in range(0, 101, 10):
        x, y = MARGIN + width * share / 100, MARGIN // 2 + height * share / 100
        across, down = (f"{value:.0f} px" for value in np.multiply(pixels, share / 100))
        draw.text((x, MARGIN // 2 - 8), f"{share}%", "black", font, "ms")
        draw.text((x, MARGIN // 2 + height + 8), across, "#555", font, "mt")
        if height >= 11 * FONT or share % 50 == 0:
            draw.text((MARGIN - 6, y), f"{share}%", "black", font, "rm")
            draw.text((MARGIN + width + 6, y), down, "#555", font, "lm")
    return sheet
