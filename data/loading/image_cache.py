"""A dataset's images at the input's size: from a cache if they fit one, or else from workers."""

import math
import os
import shutil
import signal
import tempfile
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, suppress
from typing import Any, NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from data.annotations import Problem
from data.augment.box_transform import BoxTransform
from data.augment.pipeline import Sources
from data.dataset import My_Dataset
from data.loading.tiled import TiledDataset
from data.resize import GREY
from utils.boxes import intersection
from utils.files import cache_folder, shown
from utils.memory import cores, free_memory, processes_here
from utils.messages import InputError, progress, say

PLACES = {"device": "device memory", "ram": "RAM", "disk": "a memory-mapped file"}
GRACE_SECONDS = 60


class Request(NamedTuple):
    """The images that one batch is made from."""

    rows: np.ndarray  # images, in any shape
    seeds: np.ndarray | None = None  # of the same shape, for a box transform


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
        size, annotations = dataset.resize.size, dataset.annotations
        self.shape: tuple[int, ...] = (len(dataset), size, size, 3)
        self.place = "none" if transform else place  # `reserve` resolves "auto"
        self.images: Tensor | None = None
        self.readable = annotations.readable.copy()
        self._checked = False  # every readable image has been decoded once

        # One extra object at the end is what padding points to.
        boxes = dataset.whole_boxes if isinstance(dataset, TiledDataset) else annotations.boxes
        boxes = dataset.resize.to_input(boxes, annotations.sizes[annotations.owners])
        self._boxes = np.vstack([boxes, np.zeros(4)]).astype(np.float32)
        self._labels = np.append(annotations.labels * np.where(annotations.difficult, -1, 1), 0)
        self._windows = (dataset.resize.window(annotations.sizes, size) / size).astype(np.float32)
        self.most_objects = int(np.diff(annotations.offsets).max(initial=1))

    @property
    def bytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def reserve(self) -> None:
        """Take the room now, before another cache's files can."""
        if self.images is None:
            self.place = choose_place(self.place, self.bytes, self.device)
            self.images = self._allocate()

    def fill(self) -> list[Problem]:
        """Decode every image once, into the cache if there is one. Returns those that fail."""
        self.reserve()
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

    def objects_of(self, rows: np.ndarray) -> np.ndarray:
        """[..., N] the numbers of each image's objects, padded with −1."""
        offsets = self.dataset.annotations.offsets
        objects = offsets[rows][..., None] + np.arange(self.most_objects)
        return np.where(objects < offsets[rows + 1][..., None], objects, -1)

    def labels_for(self, rows: np.ndarray) -> list[Tensor]:
        """All of these images' `Sources` but the pixels, on the host."""
        objects, known = self.objects_of(rows), self.dataset.annotations.known[rows]
        parts = self._boxes[objects], self._labels[objects], self._windows[rows], known
        return [torch.from_numpy(part) for part in parts]

    def labels_of(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Boxes [..., N, 4] in 0..1 of the input, and labels [..., N], as a batch's."""
        boxes, labels, windows, _ = self.labels_for(rows)
        return intersection(boxes, windows[..., None, :]).numpy(), labels.numpy()

    def _entries(
        self, images: Iterable[tuple[int, np.ndarray]]
    ) -> Iterable[tuple[int, np.ndarray]]:
        """What is kept for each row: here, its pixels."""
        return images

    def _decoded(self, problems: list[Problem]) -> Iterator[tuple[int, np.ndarray]]:
        """Rows with their pixels."""

        def decode(row: int) -> np.ndarray:
            return self.dataset.resize.apply(self.dataset.read_image(row))

        rows = np.flatnonzero(self.readable).tolist()
        images = _in_threads(decode, rows, self.workers)
        for row, image in zip(progress(rows, f"caching {self.holds}"), images, strict=True):
            try:
                yield row, image.result()
            except InputError as error:
                path = self.dataset.annotations.image_files[row]
                problems.append(Problem(shown(path), error.reason))
                self.readable[row] = False

    def _from_workers(self, requests: Iterable[Request]) -> Generator[Sources, None, None]:
        """An image that can't be read comes out blank; after `fill` has read it, it is an error."""
        decoder = _Decoder(self.dataset, self.transform, self._checked)
        batches: Iterable[Sources | InputError]
        if self.transform:  # it seeds the global generators, so each worker is a process
            batches = DataLoader(
                decoder,
                batch_size=None,
                sampler=requests,
                num_workers=self.workers,
                worker_init_fn=_start_worker,
                generator=torch.Generator(),  # leaves the global one alone
            )
        else:
            batches = map(Future.result, _in_threads(decoder.__getitem__, requests, self.workers))
        for sources in batches:
            if isinstance(sources, InputError):
                raise sources
            yield sources

    def _gather(self, cache: Tensor, rows: np.ndarray) -> Sources:
        index = send(torch.from_numpy(rows.ravel()), cache.device)
        if self.device.type == "cuda" and self.place != "device":  # straight to where a GPU reads
            images = torch.empty(rows.size, *self.shape[1:], dtype=self.dtype, pin_memory=True)
            torch.index_select(cache, 0, index, out=images)
        else:
            images = cache.index_select(0, index)
        return Sources(images.unflatten(0, rows.shape), *self.labels_for(rows))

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


def _in_threads(work: Callable[[Any], Any], items: Iterable[Any], threads: int) -> Iterator[Future]:
    """In order, and a few items ahead. Pillow and OpenCV release the GIL."""
    ahead: deque[Future] = deque()
    with ThreadPoolExecutor(max(1, threads)) as pool:
        for item in items:
            ahead.append(pool.submit(work, item))
            if len(ahead) > 2 * threads:
                yield ahead.popleft()
        yield from ahead


def _start_worker(_: int) -> None:
    # Ctrl-C, and a scheduler's SIGTERM, reach every process. The trainer needs time to save.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if hasattr(signal, "alarm"):
        signal.signal(signal.SIGTERM, lambda *_: signal.alarm(GRACE_SECONDS))
    cv2.setNumThreads(0)


class _Decoder(Dataset[Sources | InputError]):
    """Answers a whole request in one worker."""

    def __init__(self, dataset: My_Dataset, transform: BoxTransform | None, checked: bool) -> None:
        self.dataset, self.transform, self.checked = dataset, transform, checked
        self.warned: set[str] = set()
        self.boxes = dataset.annotations.boxes
        if isinstance(dataset, TiledDataset):
            self.boxes = dataset.whole_boxes
        self.most_objects = int(np.diff(dataset.annotations.offsets).max(initial=1))

    def __getitem__(self, request: Request) -> Sources | InputError:
        seeds = request.seeds if self.transform and request.seeds is not None else 0 * request.rows
        keys = list(zip(request.rows.ravel().tolist(), seeds.ravel().tolist(), strict=True))
        try:
            decoded = {key: self._decode(*key) for key in dict.fromkeys(keys)}
        except InputError as error:  # returned, since DataLoader would add a traceback to it
            return error
        images, boxes, labels, windows = zip(*(decoded[key] for key in keys), strict=True)

        most = max(self.most_objects, *map(len, labels))
        parts = (
            np.stack(images),
            np.stack([np.pad(b, ((0, most - len(b)), (0, 0))) for b in boxes]).astype(np.float32),
            np.stack([np.pad(own, (0, most - len(own))) for own in labels]),
            np.stack(windows).astype(np.float32),
            self.dataset.annotations.known[request.rows.ravel()],
        )
        return Sources(*(torch.from_numpy(part).unflatten(0, request.rows.shape) for part in parts))

    def _decode(self, row: int, seed: int) -> tuple[np.ndarray, ...]:
        resize = self.dataset.resize
        boxes, labels, difficult = self.dataset.annotations.objects(row)
        try:
            image = self.dataset.read_image(row)
        except InputError as error:
            if self.checked:
                raise InputError(f"{error}, though it was read when this run began") from error
            if str(error) not in self.warned:  # by another tile of the same photo
                self.warned.add(str(error))
                say(f"warning: {error}")
            return (
                np.full((resize.size, resize.size, 3), GREY, np.uint8),
                boxes,
                0 * labels,
                np.zeros(4),
            )
        if self.transform:
            image, boxes, labels = self.transform(image, boxes, labels, difficult, seed)
        else:
            boxes = self.boxes[slice(*self.dataset.annotations.offsets[row : row + 2])]
            labels = np.where(difficult, -labels, labels)
        size = np.array(image.shape[1::-1])
        window = resize.window(size, resize.size) / resize.size
        return resize.apply(image), resize.to_input(boxes, size), labels, window
