import numpy as np
import pytest

from data.tiling import OVERLAP, tile_windows
from utils.messages import InputError


def test_a_photo_that_fits_in_a_tile_has_only_itself():
    assert tile_windows(500, 375, 500).tolist() == [[0, 0, 500, 375]]


def test_a_strip_is_tiled_along_its_length():
    tiles = [[0, 0, 100, 60], [50, 0, 150, 60], [100, 0, 200, 60]]
    assert tile_windows(200, 60, 100).tolist() == [[0, 0, 200, 60], *tiles]


@pytest.mark.parametrize("size", [(4000, 3000), (641, 640), (1001, 777)])
def test_any_object_as_small_as_the_overlap_lies_whole_in_a_tile(size):
    tiles, side = tile_windows(*size, 640)[1:], int(640 * OVERLAP) - 1
    assert (tiles[:, 2:] - tiles[:, :2] == 640).all() and tuple(tiles[-1, 2:]) == size
    corners = np.random.default_rng(0).integers(0, np.subtract(size, side) + 1, (500, 1, 2))
    inside = (tiles[:, :2] <= corners) & (corners + side <= tiles[:, 2:])
    assert inside.all(axis=2).any(axis=1).all()


def test_too_many_tiles_are_refused():
    with pytest.raises(InputError, match="larger tile"):
        tile_windows(14000, 14000, 32)
