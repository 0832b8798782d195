"""Loading without a cache: worker processes decode and resize a few batches ahead."""

import signal
from collections.abc import Generator, Iterable
from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset

from data.augment.box_transform import BoxTransform
from data.augment.pipeline import Tiles
from data.dataset import My_Dataset
from data.resize import GREY
from utils.messages import InputError, say

GRACE_SECONDS = 60


class Request(NamedTuple):
    """The images that one batch is made from."""

    rows: np.ndarray  # images, in any shape
    seeds: np.ndarray | None = None  # of the same shape, for a box transform


def decode_ahead(
    dataset: My_Dataset,
    requests: Iterable[Request],
    workers: int,
    transform: BoxTransform | None,
    checked: bool,
) -> Generator[Tiles, None, None]:
    """An image that can't be read is an error if all were `checked`, and else comes out blank."""
    loader = DataLoader(
        _Decoder(dataset, transform, checked),
        batch_size=None,
        sampler=requests,
        num_workers=workers,
        worker_init_fn=_start_worker,
        generator=torch.Generator(),  # leaves the global one alone
    )
    for tiles in loader:
        if isinstance(tiles, InputError):
            raise tiles
        yield tiles


def _start_worker(_: int) -> None:
    # Ctrl-C, and a scheduler's SIGTERM, reach every process. The trainer needs time to save.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if hasattr(signal, "alarm"):
        signal.signal(signal.SIGTERM, lambda *_: signal.alarm(GRACE_SECONDS))
    cv2.setNumThreads(0)


class _Decoder(Dataset[Tiles | InputError]):
    """Answers a whole request in one worker."""

    def __init__(self, dataset: My_Dataset, transform: BoxTransform | None, checked: bool) -> None:
        self.dataset, self.transform, self.checked = dataset, transform, checked
        self.most_objects = int(np.diff(dataset.annotations.offsets).max(initial=1))

    def __getitem__(self, request: Request) -> Tiles | InputError:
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
        )
        return Tiles(*(torch.from_numpy(part).unflatten(0, request.rows.shape) for part in parts))

    def _decode(self, row: int, seed: int) -> tuple[np.ndarray, ...]:
        fit = self.dataset.fit
        boxes, labels, difficult = self.dataset.annotations.objects(row)
        try:
            image = self.dataset.read_image(row)
        except InputError as error:
            if self.checked:
                raise InputError(f"{error}, though it was read when this run began") from error
            say(f"warning: {error}")
            return np.full((fit.size, fit.size, 3), GREY, np.uint8), boxes, 0 * labels, np.zeros(4)
        if self.transform:
            image, boxes, labels = self.transform(
                image, boxes[~difficult], labels[~difficult], seed
            )
        else:
            labels = labels * ~difficult
        size = np.array(image.shape[1::-1])
        window = fit.window(size, fit.size) / fit.size
        return fit.apply(image), fit.to_input(boxes, size), labels, window
