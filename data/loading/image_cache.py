"""Images decoded and resized once, and kept wherever they fit."""

import math
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import torch
from torch import Tensor

from data.annotations import Problem
from data.augment.box_transform import BoxTransform
from data.augment.pipeline import Tiles
from data.dataset import My_Dataset
from data.loading.feature_cache import FeatureCache
from data.loading.workers import Request, decode_ahead
from utils.files import cache_folder, shown
from utils.memory import cores, free_memory, processes_here
from utils.messages import InputError, progress

PLACES = {"device": "device memory", "ram": "RAM", "disk": "a memory-mapped file"}


class ImageCache:
    """`place` is a value of the recipe key `cache`."""

    def __init__(
        self,
        dataset: My_Dataset,
        device: torch.device,
        place: str = "none",
        workers: int | str = "auto",
        features: FeatureCache | None = None,
        transform: BoxTransform | None = None,
    ) -> None:
        self.dataset, self.device = dataset, device
        self.features, self.transform = features, transform
        self.workers = int(min(16, cores() // processes_here()) if workers == "auto" else workers)
        size, annotations = dataset.fit.size, dataset.annotations
        self.shape = (len(dataset), *(features.shape if features else (size, size, 3)))
        self.bytes = math.prod(self.shape) * (2 if features else 1)
        self.place = "none" if transform else choose_place(place, self.bytes, device)
        if features and self.place == "none":
            raise InputError(f"cache_features needs {self.bytes / 1e9:.1f} GB in a cache")
        self.images: Tensor | None = None
        self.readable = annotations.readable.copy()

        # One extra object at the end is what padding points to.
        boxes = dataset.fit.to_input(annotations.boxes, annotations.sizes[annotations.owners])
        self._boxes = np.vstack([boxes, np.zeros(4)]).astype(np.float32)
        self._labels = np.append(annotations.labels * ~annotations.difficult, 0)
        self._windows = (dataset.fit.window(annotations.sizes, size) / size).astype(np.float32)
        self.most_objects = int(np.diff(annotations.offsets).max(initial=1))

    def fill(self) -> list[Problem]:
        """Decode every image once, into the cache if there is one. Returns those that fail."""
        self.images = self._allocate()

        def load(index: int) -> str | None:
            try:
                if self.features:
                    image = self.features(self.dataset, index)
                else:
                    image = self.dataset.fit.apply(self.dataset.read_image(index))
            except InputError as error:
                return str(error)
            if self.images is not None:
                self.images[index] = torch.from_numpy(image)
            return None

        problems, rows = [], np.flatnonzero(self.readable).tolist()
        title = "computing features" if self.features else "reading images"
        pool = ThreadPoolExecutor(max(1, self.workers))  # Pillow and OpenCV release the GIL
        try:
            fills_the_cores = self.features and self.device.type != "cuda"
            errors = map(load, rows) if fills_the_cores else pool.map(load, rows)
            for index, error in zip(progress(rows, title), errors, strict=True):
                if error:
                    path = self.dataset.annotations.image_files[index]
                    problems.append(Problem(shown(path), error.removeprefix(f"{path}: ")))
                    self.readable[index] = False
        finally:
            pool.shutdown(cancel_futures=True)
        return problems

    def describe(self) -> str:
        what = f"{self.bytes / 1e9:.2f} GB of {'features' if self.features else 'images'}"
        if self.place == "none":
            return f"none; {self.workers} workers decode ahead"
        return f"{what} in {PLACES[self.place]}"

    def load(self, requests: Iterable[Request]) -> Iterator[Tiles]:
        """Each request's tiles, on the device."""
        if self.images is None:
            batches = decode_ahead(self.dataset, requests, self.workers, self.transform)
        else:
            batches = (self._gather(self.images, request.rows) for request in requests)
        for tiles in batches:
            yield Tiles(*(send(part, self.device) for part in tiles))

    def _gather(self, cache: Tensor, rows: np.ndarray) -> Tiles:
        offsets = self.dataset.annotations.offsets
        objects = offsets[rows][..., None] + np.arange(self.most_objects)
        objects = np.where(objects < offsets[rows + 1][..., None], objects, -1)
        images = cache.index_select(0, send(torch.from_numpy(rows.ravel()), cache.device))
        parts = (self._boxes[objects], self._labels[objects], self._windows[rows])
        return Tiles(images.unflatten(0, rows.shape), *map(torch.from_numpy, parts))

    def _allocate(self) -> Tensor | None:
        if self.place == "none" or not self.bytes:
            return None
        dtype = torch.float16 if self.features else torch.uint8
        if self.place != "disk":
            device = self.device if self.place == "device" else "cpu"
            return torch.empty(self.shape, dtype=dtype, device=device)
        with tempfile.TemporaryFile(dir=cache_folder()) as file:  # gone even after kill -9
            mapped = np.memmap(file, np.uint8, "w+", shape=self.bytes)
        return torch.from_numpy(mapped).view(dtype).view(self.shape)


def choose_place(asked: str, size: int, device: torch.device) -> str:
    """The fastest place with room for `size` bytes, leaving most of it for training itself."""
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
    shares = {"device": 0.25, "ram": 0.4, "disk": 0.5}
    return next((place for place, share in shares.items() if size < share * free[place]), "none")


def send(tensor: Tensor, device: torch.device) -> Tensor:
    """Copy to `device`; to CUDA without waiting for the work that is queued there."""
    if device.type == "cuda" and tensor.device.type == "cpu":
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)
