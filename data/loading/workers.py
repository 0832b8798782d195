"""Decoding ahead of training: in threads, or in processes for a user's box transform."""

import signal
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader, Dataset

from data.augment.box_transform import BoxTransform
from data.augment.pipeline import Sources
from data.dataset import My_Dataset
from data.loading.padded_labels import PaddedLabels
from data.resize import GREY
from utils.messages import InputError, say

GRACE_SECONDS = 60


class Request(NamedTuple):
    """The images that one batch is made from."""

    rows: np.ndarray  # images, in any shape
    seeds: np.ndarray | None = None  # of the same shape, for a box transform


class Decoder(Dataset[Sources | InputError]):
    """An image that can't be read comes out blank; if all were `checked` before, it is an error."""

    def __init__(
        self,
        dataset: My_Dataset,
        labels: PaddedLabels,
        transform: BoxTransform | None,
        checked: bool,
    ) -> None:
        self.dataset, self.labels, self.transform = dataset, labels, transform
        self.checked, self.warned = checked, set[str]()

    def load(self, requests: Iterable[Request], workers: int) -> Iterator[Sources]:
        batches: Iterable[Sources | InputError]
        if self.transform:  # it seeds the global generators, so each worker is a process
            batches = DataLoader(
                self,
                batch_size=None,
                sampler=requests,
                num_workers=workers,
                worker_init_fn=_start_worker,
                generator=torch.Generator(),  # leaves the global one alone
            )
        else:
            batches = map(Future.result, in_threads(self.__getitem__, requests, workers))
        for sources in batches:
            if isinstance(sources, InputError):
                raise sources
            yield sources

    def __getitem__(self, request: Request) -> Sources | InputError:
        """One worker answers a whole request."""
        seeds = request.seeds if self.transform and request.seeds is not None else 0 * request.rows
        keys = list(zip(request.rows.ravel().tolist(), seeds.ravel().tolist(), strict=True))
        try:
            decoded = {key: self._decode(*key) for key in dict.fromkeys(keys)}
        except InputError as error:  # returned, since DataLoader would add a traceback to it
            return error
        parts = zip(*(decoded[key] for key in keys), strict=True)
        padded = (pad_sequence(list(part), batch_first=True) for part in parts)
        return Sources(*(part.unflatten(0, request.rows.shape) for part in padded))

    def _decode(self, row: int, seed: int) -> tuple[Tensor, ...]:
        resize = self.dataset.resize
        boxes, labels, window, known = (part[0] for part in self.labels[np.array([row])])
        try:
            image = self.dataset.read_image(row)
        except InputError as error:
            if self.checked:
                raise InputError(f"{error}, though it was read when this run began") from error
            if str(error) not in self.warned:  # by another tile of the same photo
                self.warned.add(str(error))
                say(f"warning: {error}")
            blank = torch.full((resize.size, resize.size, 3), GREY, dtype=torch.uint8)
            return blank, boxes, labels, 0 * window, known
        if self.transform:
            image, moved, own = self.transform(image, *self.dataset.annotations.objects(row), seed)
            size, padding = np.array(image.shape[1::-1]), (0, max(0, len(labels) - len(own)))
            boxes = torch.tensor(np.pad(resize.to_input(moved, size), (padding, (0, 0)))).float()
            labels = torch.tensor(np.pad(own, padding))
            window = torch.tensor(resize.window(size, resize.size) / resize.size).float()
        return torch.from_numpy(resize.apply(image)), boxes, labels, window, known


def in_threads(work: Callable[[Any], Any], items: Iterable[Any], threads: int) -> Iterator[Future]:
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
