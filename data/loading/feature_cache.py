"""A frozen backbone's output for each image, in place of its pixels. It is computed only once."""

import hashlib
import io
import os
import shutil
import time
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import starmap
from pathlib import Path

import numpy as np
import torch
from torch import nn

from data.dataset import My_Dataset
from data.loading.image_cache import ImageCache, send
from utils.files import cache_folder, write_whole
from utils.messages import InputError

LIMIT = 20e9  # bytes of feature files, for all backbones and datasets together
RESERVE = 2e9  # bytes of the disk that they leave free, for checkpoints
STARTED = time.time() - 2  # some file systems round times down


class FeatureFiles:
    """Makes room in the cache folder by deleting the least recently used files.

    Those used since this process started stay, so a dataset over the limit keeps its first part.
    Otherwise each new file would push out one that the next run is about to need.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        found = []
        for path in folder.glob("*/*.npz"):
            with suppress(OSError):  # another run may be deleting too
                found.append((path.stat().st_mtime, path.stat().st_size, path))
        self.newest_first = sorted(found, reverse=True)
        self.bytes = sum(size for _, size, _ in found)

    def write(self, path: Path, content: memoryview) -> None:
        with suppress(OSError):  # without the file, the next run is only slower
            path.parent.mkdir(parents=True, exist_ok=True)
            if self.make_room(len(content)):
                write_whole(path, content)
                self.bytes += len(content)

    def make_room(self, needed: int = 0) -> bool:
        while self.bytes + needed > LIMIT or shutil.disk_usage(self.folder).free < RESERVE + needed:
            if not self.newest_first:
                return False
            _, size, path = self.newest_first.pop()
            with suppress(OSError):
                if path.stat().st_mtime < STARTED:
                    path.unlink()
                    self.bytes -= size
        return True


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
        blank = self._compute(np.zeros((1, *self.shape[1:]), dtype=np.uint8))
        self.shape = (len(dataset), *blank.shape[1:])
        made_by = hashlib.sha256(repr((blank.shape, backbone, precision)).encode())
        for tensor in backbone.state_dict().values():
            made_by.update(tensor.cpu().numpy().tobytes())
        self.folder = cache_folder() / "features" / made_by.hexdigest()[:16]

    def seconds(self) -> float:
        """About how long `fill` takes if no file is kept yet, from a batch of the usual shape."""
        canvases = self.dataset.resize.canvas(self.dataset.annotations.sizes)
        width, height = canvases[len(canvases) // 2]
        batch = np.zeros((self.batch_size, height, width, 3), np.uint8)
        seconds = []
        for _ in range(2):  # the first chooses its kernels
            started = time.perf_counter()
            self._compute(batch)
            seconds.append(time.perf_counter() - started)
        return min(seconds) * len(canvases) / self.batch_size

    def _entries(
        self, images: Iterable[tuple[int, np.ndarray]]
    ) -> Iterator[tuple[int, np.ndarray]]:
        if self.place == "none":
            raise InputError(f"cache_features needs {self.bytes / 1e9:.1f} GB in a cache")
        files = FeatureFiles(self.folder.parent)
        missing: dict[tuple[int, ...], dict[int, np.ndarray]] = {}  # by shape, and then by row
        for row, image in images:
            if (features := self._read(image)) is not None:
                yield row, features
                continue
            missing.setdefault(image.shape, {})[row] = image
            if len(missing[image.shape]) == self.batch_size:
                yield from self._made(missing.pop(image.shape), files)
        for rest in missing.values():
            yield from self._made(rest, files)
        with suppress(OSError):
            files.make_room()

    def _made(
        self, images: dict[int, np.ndarray], files: FeatureFiles
    ) -> Iterator[tuple[int, np.ndarray]]:
        # Always a full batch: another size might take another kernel, which rounds otherwise.
        pixels = np.stack([*images.values()])
        computed = self._compute(np.resize(pixels, (self.batch_size, *pixels.shape[1:])))
        for (row, image), features in zip(images.items(), computed, strict=False):
            buffer = io.BytesIO()
            np.savez(buffer, features=features)
            files.write(self._file(image), buffer.getbuffer())
            yield row, features

    def _read(self, image: np.ndarray) -> np.ndarray | None:
        """None if there is no file, or its checksum shows that it is damaged."""
        path = self._file(image)
        try:
            with zipfile.ZipFile(path) as archive:
                features = np.load(io.BytesIO(archive.read("features.npy")))
        except Exception:  # a damaged archive can raise nearly anything
            return None
        with suppress(OSError):
            os.utime(path)  # marks it as used
        shape = [side * self.shape[1] // self.dataset.resize.size for side in image.shape[:2]]
        return features if features.shape == (*shape, self.shape[3]) and features.any() else None

    def _file(self, image: np.ndarray) -> Path:
        """Named for the pixels, so a dataset may move, and an edited photo is always seen."""
        return self.folder / f"{hashlib.sha256(image.data).hexdigest()[:24]}.npz"

    @torch.no_grad()
    def _compute(self, images: np.ndarray) -> np.ndarray:
        """uint8 [n, H, W, 3] → [n, h, w, C], with one wait for the device."""
        inputs = send(torch.from_numpy(images), self.device).permute(0, 3, 1, 2) / 255
        reduced = self.precision != torch.float32
        with torch.autocast(self.device.type, self.precision if reduced else None, reduced):
            return self.backbone(inputs).permute(0, 2, 3, 1).half().contiguous().cpu().numpy()


class ContextCache(FeatureCache):
    """Runs on each photo's own shape, as predicting does. Around that, the features are 0."""

    def _entries(
        self, images: Iterable[tuple[int, np.ndarray]]
    ) -> Iterator[tuple[int, np.ndarray]]:
        resize, side = self.dataset.resize, self.shape[1]
        margins = (resize.size - resize.canvas(self.dataset.annotations.sizes)) // 2

        def unpadded(row: int, image: np.ndarray) -> tuple[int, np.ndarray]:
            x, y = margins[row]
            return row, np.ascontiguousarray(image[y : resize.size - y, x : resize.size - x])

        for row, features in super()._entries(starmap(unpadded, images)):
            x, y = margins[row] * side // resize.size
            yield row, np.pad(features, ((y, y), (x, x), (0, 0)))
