"""Images decoded and resized once, and kept wherever they fit."""

import math
import os
import shutil
import tempfile
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, suppress

import numpy as np
import torch
from torch import Tensor

from data.annotations import Problem
from data.augment.box_transform import BoxTransform
from data.augment.pipeline import Tiles
from data.dataset import My_Dataset
from data.loading.workers import Request, decode_ahead
from utils.files import cache_folder, shown
from utils.memory import cores, free_memory, processes_here
from utils.messages import InputError, progress

PLACES = {"device": "device memory", "ram": "RAM", "disk": "a memory-mapped file"}


class ImageCache:
    """A dataset's images at the input's size. `place` is a value of the recipe key `cache`."""

    holds, dtype = "images", torch.uint8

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
        size, annotations = dataset.fit.size, dataset.annotations
        self.shape: tuple[int, ...] = (len(dataset), size, size, 3)
        self.place = "none" if transform else place  # `fill` settles "auto"
        self.images: Tensor | None = None
        self.readable = annotations.readable.copy()
        self._checked = False  # every readable image has been decoded once

        # One extra object at the end is what padding points to.
        boxes = dataset.fit.to_input(annotations.boxes, annotations.sizes[annotations.owners])
        self._boxes = np.vstack([boxes, np.zeros(4)]).astype(np.float32)
        self._labels = np.append(annotations.labels * ~annotations.difficult, 0)
        self._windows = (dataset.fit.window(annotations.sizes, size) / size).astype(np.float32)
        self.most_objects = int(np.diff(annotations.offsets).max(initial=1))

    @property
    def bytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def fill(self) -> list[Problem]:
        """Decode every image once, into the cache if there is one. Returns those that fail."""
        self.place = choose_place(self.place, self.bytes, self.device)
        self.images = self._allocate()
        problems: list[Problem] = []
        for row, entry in self._entries(self._decoded(problems)):
            if self.images is not None:
                self.images[row] = torch.from_numpy(entry)
        self._checked = True
        return problems

    def describe(self) -> str:
        if self.place == "none":
            return f"none; {self.workers} workers decode ahead"
        return f"{self.bytes / 1e9:.2f} GB of {self.holds} in {PLACES[self.place]}"

    def load(self, requests: Iterable[Request]) -> Generator[Tiles, None, None]:
        """Each request's tiles, on the device."""
        if self.images is None:
            arguments = self.workers, self.transform, self._checked
            batches = decode_ahead(self.dataset, requests, *arguments)
        else:
            batches = (self._gather(self.images, request.rows) for request in requests)
        with closing(batches):
            for tiles in batches:
                yield Tiles(*(send(part, self.device) for part in tiles))

    def objects_of(self, rows: np.ndarray) -> np.ndarray:
        """[..., N] the numbers of each image's objects, padded with −1."""
        offsets = self.dataset.annotations.offsets
        objects = offsets[rows][..., None] + np.arange(self.most_objects)
        return np.where(objects < offsets[rows + 1][..., None], objects, -1)

    def labels_of(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Boxes [..., N, 4] in 0..1 of the input, and labels [..., N], 0 for the difficult too."""
        objects = self.objects_of(rows)
        return self._boxes[objects], self._labels[objects]

    def _entries(
        self, images: Iterable[tuple[int, np.ndarray]]
    ) -> Iterable[tuple[int, np.ndarray]]:
        """What is kept for each row: here, its pixels."""
        return images

    def _decoded(self, problems: list[Problem]) -> Iterator[tuple[int, np.ndarray]]:
        """Rows with their pixels, from threads that stay a few images ahead."""

        def decode(row: int) -> np.ndarray:  # Pillow and OpenCV release the GIL
            return self.dataset.fit.apply(self.dataset.read_image(row))

        rows, threads = np.flatnonzero(self.readable).tolist(), max(1, self.workers)
        ahead: deque[Future[np.ndarray]] = deque()
        with ThreadPoolExecutor(threads) as pool:
            for done, row in enumerate(progress(rows, f"caching {self.holds}")):
                upcoming = rows[done + len(ahead) : done + 4 * threads]
                ahead.extend(pool.submit(decode, other) for other in upcoming)
                try:
                    yield row, ahead.popleft().result()
                except InputError as error:
                    path = self.dataset.annotations.image_files[row]
                    problems.append(Problem(shown(path), error.reason))
                    self.readable[row] = False

    def _gather(self, cache: Tensor, rows: np.ndarray) -> Tiles:
        index = send(torch.from_numpy(rows.ravel()), cache.device)
        if self.device.type == "cuda" and self.place != "device":  # straight to where a GPU reads
            images = torch.empty(rows.size, *self.shape[1:], dtype=self.dtype, pin_memory=True)
            torch.index_select(cache, 0, index, out=images)
        else:
            images = cache.index_select(0, index)
        parts = (*self.labels_of(rows), self._windows[rows])
        return Tiles(images.unflatten(0, rows.shape), *map(torch.from_numpy, parts))

    def _allocate(self) -> Tensor | None:
        if self.place == "none" or not self.bytes:
            return None
        if self.place != "disk":
            device = self.device if self.place == "device" else "cpu"
            return torch.empty(self.shape, dtype=self.dtype, device=device)
        with tempfile.TemporaryFile(dir=cache_folder()) as file:  # gone even after kill -9
            try:  # a write to a mapped page that the disk has no room for would kill the process
                if hasattr(os, "posix_fallocate"):
                    os.posix_fallocate(file.fileno(), 0, self.bytes)
            except OSError as error:
                raise InputError(
                    f"{cache_folder()}: {error.strerror}, for a cache of {self.bytes / 1e9:.1f} "
                    "GB; make room, or name another folder in YOLOV1_CACHE"
                ) from error
            mapped = np.memmap(file, np.uint8, "w+", shape=self.bytes)
        return torch.from_numpy(mapped).view(self.dtype).view(self.shape)


def choose_place(asked: str, size: int, device: torch.device) -> str:
    """The fastest place with room for `size` bytes, and as much again.

    On a GPU, the network must have taken its memory already.
    """
    if asked == "none":
        return asked
    free = {"device": 0.0, "ram": free_memory() / processes_here(), "disk": 0.0}
    if device.type == "cuda":
        free["device"] = torch.cuda.mem_get_info(device)[0]
    elif asked == "device":
        asked = "ram"
    with suppress(OSError):
        cache_folder().mkdir(parents=True, exist_ok=True)
        free["disk"] = shutil.disk_usage(cache_folder()).free / processes_here()

    if asked != "auto":
        if size > free[asked]:
            raise InputError(
                f"cache={asked} needs {size / 1e9:.1f} GB and {free[asked] / 1e9:.1f} are free; "
                "try --set cache=auto"
            )
        return asked
    shares = {"device": 0.5, "ram": 0.4, "disk": 0.5}
    return next((place for place, share in shares.items() if size < share * free[place]), "none")


def send(tensor: Tensor, device: torch.device) -> Tensor:
    """Copy to `device`; to CUDA without waiting for the work that is queued there."""
    if device.type == "cuda" and tensor.device.type == "cpu":
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)
