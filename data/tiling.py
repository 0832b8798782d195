"""Overlapping tiles of a photo that is too large or too crowded for one grid."""

import math

import numpy as np

from utils.messages import InputError

OVERLAP = 0.5  # of a tile, at least: an object up to that size lies whole in some tile
MIN_TILE = 32  # pixels
MAX_TILES = 4096  # of one photo


def tile_windows(width: int, height: int, tile: int) -> np.ndarray:
    """Boxes [n, 4] in whole pixels: first the whole photo, then its tiles in reading order.

    Tiles are spread evenly from edge to edge. A photo that fits in one tile has only itself.
    """
    whole = [0, 0, width, height]
    if max(width, height) <= tile:
        return np.array([whole])
    lefts, tops = _starts(width, tile), _starts(height, tile)
    if len(lefts) * len(tops) > MAX_TILES:
        raise InputError(
            f"{width}×{height} pixels make over {MAX_TILES:,} tiles of {tile}; use a larger tile"
        )
    tiles = [[x, y, min(x + tile, width), min(y + tile, height)] for y in tops for x in lefts]
    return np.array([whole, *tiles])


def _starts(length: int, tile: int) -> list[int]:
    room = max(0, length - tile)
    steps = math.ceil(room / (tile * (1 - OVERLAP)))
    return np.linspace(0, room, steps + 1).round().astype(int).tolist()
