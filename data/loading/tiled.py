"""Large photos cut into overlapping tiles, for training and scoring."""

from dataclasses import replace

import numpy as np

from data.dataset import My_Dataset
from data.tiling import tile_windows
from utils.files import shown
from utils.messages import InputError, say


class TiledDataset(My_Dataset):
    """Each photo, then its tiles as `Detector` cuts them. Row i is `windows[i]` of `photos[i]`.

    An object with under `min_visible` of its area in a tile is difficult there. `whole_boxes` are
    the tiles' boxes before they were cut.
    """

    def __init__(self, source: My_Dataset, tile: int, min_visible: float) -> None:
        windows, photos = [], source.annotations
        readable = photos.readable.copy()
        for row, (width, height) in enumerate(photos.sizes.tolist()):
            try:
                windows.append(tile_windows(width, height, tile))
            except InputError as error:
                say(f"warning: {shown(photos.image_files[row])}: {error}; skipped")
                windows.append(np.array([[0, 0, width, height]]))
                readable[row] = False
        self.photos = np.repeat(np.arange(len(source)), [len(own) for own in windows])
        self.windows = np.concatenate([np.zeros((0, 4), dtype=np.int64), *windows])
        self._latest = -1, np.zeros(0)  # a photo's tiles come in a row, so it is decoded once

        tiles = replace(photos, readable=readable).take(self.photos)
        sizes = self.windows[:, 2:] - self.windows[:, :2]
        moved = tiles.boxes - np.tile(self.windows[tiles.owners, :2], 2)
        inside = moved.clip(0, np.tile(sizes[tiles.owners], 2))
        areas = [(boxes[:, 2:] - boxes[:, :2]).prod(axis=1) for boxes in (inside, moved)]
        difficult = tiles.difficult | (areas[0] < min_visible * areas[1])
        tiles = replace(tiles, sizes=sizes, boxes=inside, difficult=difficult)
        tiles, self.whole_boxes = tiles.keep_objects(areas[0] > 0), moved[areas[0] > 0]
        super().__init__(
            tiles, None, "", source.image_size, grid=source.grid, num_boxes=source.num_boxes
        )
        self.source, self.resize = source, source.resize

    def read_image(self, index: int) -> np.ndarray:
        row, photo = self._latest
        if row != self.photos[index]:
            photo = self.source.read_image(self.photos[index])
            self._latest = self.photos[index], photo
        x1, y1, x2, y2 = self.windows[index]
        return photo[y1:y2, x1:x2]
