"""A dataset's images at the input's size: from a cache if they fit one, or else from workers."""

import math
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from itertools import islice

import numpy as np
import torch
from torch import Tensor

from data.annotations import Problem
from data.augment.box_transform import BoxTransform
from data.augment.params import send
from data.augment.pipeline import Sources
from data.dataset import My_Dataset
from data.loading.padded_labels import PaddedLabels
from data.loading.storage import PLACES, allocate, choose_place
from data.loading.workers import Decoder, Request, in_threads
from utils.boxes import intersection
from utils.files import shown
from utils.memory import cores, processes_here
from utils.messages import InputError, progress


class ImageCache:
    """A dataset's images at the input's size. `place` is a value of the recipe key `cache`."""

    holds, dtype = "images", torch.uint8
    batch_size = 1  # of the images that `fill` turns into entries at once

    def __init__(
        self,
        dataset: My_Dataset,
        device: torch.device,
        place: str = "none",
        workers: int | str = "auto",
        transform: BoxTransform | None = None,
    ) -> None:
        self.dataset, self.device, self.transform = dataset, device, transform
        self.workers = int(min(16, cores() // processes_here()) if workers == "auto" else workers)
        size, self.labels = dataset.resize.size, PaddedLabels(dataset)
        self.shape: tuple[int, ...] = (len(dataset), size, size, 3)
        self.place = "none" if transform else place  # `reserve` resolves "auto"
        self.images: Tensor | None = None
        self.readable = dataset.annotations.readable.copy()
        self._checked = False  # every readable image has been decoded once

    @property
    def bytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def reserve(self) -> None:
        """Take the room now, before another cache's files can."""
        if self.images is None:
            self.place = choose_place(self.place, self.bytes, self.device)
            if self.place != "none" and self.bytes:
                self.images = allocate(self.place, self.shape, self.dtype, self.device)

    def fill(self) -> list[Problem]:
        """Decode every image once, into the cache if there is one. Returns those that fail."""
        self.reserve()
        problems: list[Problem] = []
        decoded = self._decoded(problems)
        while batch := dict(islice(decoded, self.batch_size)):
            if self.images is not None:
                entries = self._entries(torch.from_numpy(np.stack([*batch.values()])))
                for row, entry in zip(batch, entries, strict=True):
                    self.images[row] = entry
        self._checked = True
        return problems

    def describe(self) -> str:
        if self.place == "none":
            return f"none, so each step makes its {self.holds}; {self.workers} workers decode ahead"
        return f"{self.bytes / 1e9:.2f} GB of {self.holds} in {PLACES[self.place]}"

    def load(self, requests: Iterable[Request]) -> Generator[Sources, None, None]:
        """Each request's sources, on the device."""
        if self.images is None:
            batches = self._from_workers(requests)
        else:
            batches = (self._gather(self.images, request.rows) for request in requests)
        with closing(batches):
            for sources in batches:
                yield Sources(*(send(part, self.device) for part in sources))

    def on_canvas(self, maps: Tensor, row: int) -> Tensor:
        """Squares [n, S, S, C] → the inputs [n, C, H, W] that predicting makes of `row`'s shape."""
        resize, side = self.dataset.resize, maps.shape[1]
        canvas = resize.canvas(self.dataset.annotations.sizes[row])
        x, y = (resize.size - canvas) * side // resize.size // 2
        inputs = maps[:, y : side - y, x : side - x].permute(0, 3, 1, 2)
        return inputs / 255 if inputs.dtype == torch.uint8 else inputs.float()

    def labels_of(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Boxes [..., N, 4] in 0..1 of the input, and labels [..., N], as a batch's."""
        boxes, labels, windows, _ = self.labels[rows]
        return intersection(boxes, windows[..., None, :]).numpy(), labels.numpy()

    def _entries(self, pixels: Tensor) -> Tensor:
        """What is kept of the images [n, S, S, 3]: here, their pixels."""
        return pixels

    def _decoded(self, problems: list[Problem]) -> Iterator[tuple[int, np.ndarray]]:
        """Rows with their pixels."""

        def decode(row: int) -> np.ndarray:
            return self.dataset.resize.apply(self.dataset.read_image(row))

        rows = np.flatnonzero(self.readable).tolist()
        images = in_threads(decode, rows, self.workers)
        for row, image in zip(progress(rows, f"caching {self.holds}"), images, strict=True):
            try:
                yield row, image.result()
            except InputError as error:
                path = self.dataset.annotations.image_files[row]
                problems.append(Problem(shown(path), error.reason))
                self.readable[row] = False

    def _from_workers(self, requests: Iterable[Request]) -> Generator[Sources, None, None]:
        decoder = Decoder(self.dataset, self.labels, self.transform, self._checked)
        for sources in decoder.load(requests, self.workers):
            entries = self._entries(sources.images.flatten(0, -4))
            yield sources._replace(images=entries.unflatten(0, sources.labels.shape[:-1]))

    def _gather(self, cache: Tensor, rows: np.ndarray) -> Sources:
        index = send(torch.from_numpy(rows.ravel()), cache.device)
        if self.device.type == "cuda" and self.place != "device":  # straight to where a GPU reads
            images = torch.empty(rows.size, *self.shape[1:], dtype=self.dtype, pin_memory=True)
            torch.index_select(cache, 0, index, out=images)
        else:
            images = cache.index_select(0, index)
        return Sources(images.unflatten(0, rows.shape), *self.labels[rows])
