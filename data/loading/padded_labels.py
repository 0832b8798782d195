"""A dataset's labels on the input's square, padded so that any images make one batch."""

import numpy as np
import torch
from torch import Tensor

from data.dataset import My_Dataset
from data.loading.tiled import TiledDataset


class PaddedLabels:
    """`labels[rows]` gives all of those images' `Sources` but the pixels, on the host."""

    def __init__(self, dataset: My_Dataset) -> None:
        images, resize = dataset.annotations, dataset.resize
        self.offsets, self.known = images.offsets, images.known
        self.most_objects = int(np.diff(images.offsets).max(initial=1))
        self.windows = (resize.window(images.sizes, resize.size) / resize.size).astype(np.float32)
        boxes = dataset.whole_boxes if isinstance(dataset, TiledDataset) else images.boxes
        boxes = resize.to_input(boxes, images.sizes[images.owners])
        # One extra object at the end is what padding points to.
        self.boxes = np.vstack([boxes, np.zeros(4)]).astype(np.float32)
        self.labels = np.append(np.where(images.difficult, -images.labels, images.labels), 0)

    def __getitem__(self, rows: np.ndarray) -> list[Tensor]:
        objects = self.objects_of(rows)
        parts = self.boxes[objects], self.labels[objects], self.windows[rows], self.known[rows]
        return [torch.from_numpy(part) for part in parts]

    def objects_of(self, rows: np.ndarray) -> np.ndarray:
        """[..., N] the numbers of each image's objects, padded with −1."""
        objects = self.offsets[rows][..., None] + np.arange(self.most_objects)
        return np.where(objects < self.offsets[rows + 1][..., None], objects, -1)
