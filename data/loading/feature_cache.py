"""A frozen backbone's output for each image, in place of its pixels. It is computed only once."""

import hashlib
import io
import zipfile
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np
import torch
from torch import nn

from data.dataset import My_Dataset
from data.loading.image_cache import ImageCache, send
from utils.files import cache_folder, write_whole
from utils.messages import InputError


class FeatureCache(ImageCache):
    """Holds float16 [h, w, C] for each image. Files in the cache folder keep them between runs."""

    holds, dtype = "features", torch.float16

    def __init__(
        self,
        dataset: My_Dataset,
        device: torch.device,
        place: str,
        workers: int | str,
        backbone: nn.Module,
        precision: torch.dtype,
    ) -> None:
        super().__init__(dataset, device, place, workers)
        self.backbone, self.precision = backbone, precision
        self.batch_size = 4 if device.type == "cpu" else 32
        self.side_by_side = torch.get_num_threads() if device.type == "cpu" else 1  # batches
        self.image_shape = self.shape[1:]
        blank = self._compute(np.zeros((1, *self.image_shape), dtype=np.uint8))
        self.shape = (len(dataset), *blank.shape[1:])
        made_by = hashlib.sha256(repr((blank.shape, backbone, precision)).encode())
        for tensor in backbone.state_dict().values():
            made_by.update(tensor.cpu().numpy().tobytes())
        self.folder = cache_folder() / "features" / made_by.hexdigest()[:16]

    def _entries(
        self, images: Iterable[tuple[int, np.ndarray]]
    ) -> Iterator[tuple[int, np.ndarray]]:
        if self.place == "none":
            raise InputError(f"cache_features needs {self.bytes / 1e9:.1f} GB in a cache")
        missing: dict[int, np.ndarray] = {}
        for row, image in images:
            if (features := self._read(image)) is not None:
                yield row, features
                continue
            missing[row] = image
            if len(missing) == self.batch_size * self.side_by_side:
                yield from self._made(missing)
                missing = {}
        yield from self._made(missing) if missing else ()

    def _made(self, images: dict[int, np.ndarray]) -> Iterator[tuple[int, np.ndarray]]:
        # Always full batches: another size might take another kernel, which rounds otherwise.
        shape = (-(-len(images) // self.batch_size), self.batch_size, *self.image_shape)
        computed = np.concatenate(self._compute_all(np.resize([*images.values()], shape)))
        for (row, image), features in zip(images.items(), computed, strict=False):
            with suppress(OSError):  # without the file, the next run is only slower
                self.folder.mkdir(parents=True, exist_ok=True)
                buffer = io.BytesIO()
                np.savez(buffer, features=features)
                write_whole(self._file(image), buffer.getbuffer())
            yield row, features

    def _read(self, image: np.ndarray) -> np.ndarray | None:
        """None if there is no file, or its checksum shows that it is damaged."""
        try:
            with zipfile.ZipFile(self._file(image)) as archive:
                features = np.load(io.BytesIO(archive.read("features.npy")))
        except Exception:  # a damaged archive can raise nearly anything
            return None
        return features if features.shape == self.shape[1:] and features.any() else None

    def _file(self, image: np.ndarray) -> Path:
        """Named for the pixels, so a dataset may move, and an edited photo is always seen."""
        return self.folder / f"{hashlib.sha256(image.data).hexdigest()[:24]}.npz"

    def _compute_all(self, batches: np.ndarray) -> list[np.ndarray]:
        """A core for each batch: cores that share one keep waiting for each other."""
        if self.side_by_side == 1:
            return [*map(self._compute, batches)]
        try:
            with ThreadPoolExecutor(len(batches), "", torch.set_num_threads, (1,)) as pool:
                return [*pool.map(self._compute, batches)]
        finally:
            torch.set_num_threads(self.side_by_side)

    @torch.no_grad()
    def _compute(self, images: np.ndarray) -> np.ndarray:
        """uint8 [n, H, W, 3] → [n, h, w, C], with one wait for the device."""
        inputs = send(torch.from_numpy(images), self.device).permute(0, 3, 1, 2) / 255
        reduced = self.precision != torch.float32
        with torch.autocast(self.device.type, self.precision if reduced else None, reduced):
            return self.backbone(inputs).permute(0, 2, 3, 1).half().contiguous().cpu().numpy()
