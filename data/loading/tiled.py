"""A dataset of another's photos and their tiles."""

from dataclasses import replace

import numpy as np

from data.dataset import My_Dataset
from data.tiling import tile_windows
from utils.messages import InputError


class Tiled(My_Dataset):
    """Each photo, then its tiles as `Detector` cuts them. Row i is `windows[i]` of `photos[i]`."""

    def __init__(self, source: My_Dataset, tile: int, min_visible: float) -> None:
        windows = []
        for row, (width, height) in enumerate(source.annotations.sizes.tolist()):
            try:
                windows.append(tile_windows(width, height, tile))
            except InputError as error:
                raise InputError(f"{source.annotations.image_files[row]}: {error}") from error
        self.photos = np.repeat(np.arange(len(source)), [len(own) for own in windows])
        self.windows = np.concatenate([np.zeros((0, 4), dtype=np.int64), *windows])
        self._latest = -1, np.zeros(0)  # a photo's tiles come in a row, so it is decoded once

        tiles = source.annotations.take(self.photos)
        sizes = self.windows[:, 2:] - self.windows[:, :2]
        moved = tiles.boxes - np.tile(self.windows[tiles.owners, :2], 2)
        inside = moved.clip(0, np.tile(sizes[tiles.owners], 2))
        areas = [(boxes[:, 2:] - boxes[:, :2]).prod(axis=1) for boxes in (inside, moved)]
        shown = (areas[0] > 0) & (areas[0] >= min_visible * areas[1])
        masks = np.where((areas[0] < areas[1])[:, None], 255, tiles.masks)  # they fit whole boxes
        tiles = replace(tiles, sizes=sizes, boxes=inside, masks=masks).keep_objects(shown)
        super().__init__(
            tiles, None, "", source.image_size, grid=source.grid, num_boxes=source.num_boxes
        )
        self.source, self.fit = source, source.fit

    def read_image(self, index: int) -> np.ndarray:
        row, photo = self._latest
        if row != self.photos[index]:
            row, photo = self._latest = (
                self.photos[index],
                self.source.read_image(self.photos[index]),
            )
        x1, y1, x2, y2 = self.windows[index]
        return photo[y1:y2, x1:x2]
