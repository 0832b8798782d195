"""A frozen backbone's output for each image, in place of its pixels. It is computed only once."""

import hashlib
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from data.augment.params import send
from data.dataset import My_Dataset
from data.loading.image_cache import ImageCache
from utils.disk_cache import DiskCache
from utils.memory import is_out_of_memory

LIMIT = 20e9  # bytes of feature files, for all backbones and datasets together


class FeatureCache(ImageCache):
    """Holds float16 [h, w, C] for each image. Files in the cache folder keep them between runs.

    If they fit no cache, each batch's are read from those files, or else computed again.
    """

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
        # On MPS, attention builds its whole matrices: 13 GB for 32 large images.
        self.batch_size = 32 if device.type == "cuda" else 4
        blank = self._compute(np.zeros((1, *self.shape[1:]), dtype=np.uint8))
        self.shape = (len(dataset), *blank.shape[1:])
        made_by = hashlib.sha256(repr((blank.shape, backbone, precision)).encode())
        for tensor in backbone.state_dict().values():
            made_by.update(tensor.cpu().numpy().tobytes())
        self.made_by, self.files = made_by.digest(), DiskCache("features", LIMIT)

    def _entries(self, pixels: Tensor) -> Tensor:
        # Named for the pixels, so a dataset may move, and an edited photo is always seen.
        files = [self.files.file(self.made_by + image.tobytes()) for image in pixels.numpy()]
        images = dict(zip(files, pixels.numpy(), strict=True))
        found = {file: content for file in images if (content := self.files.read(file))}
        while missing := [file for file in images if file not in found][: self.batch_size]:
            try:
                found |= self._made(missing, np.stack([images[file] for file in missing]))
            except (RuntimeError, MemoryError) as error:
                if not is_out_of_memory(error) or self.batch_size == 1:
                    raise
                self.batch_size //= 2
        joined = bytearray().join(found[file] for file in files)
        return torch.frombuffer(joined, dtype=self.dtype).view(-1, *self.shape[1:])

    def _made(self, files: list[Path], images: np.ndarray) -> dict[Path, bytes]:
        # Always a full batch: another size might take another kernel, which rounds otherwise.
        computed = self._compute(np.resize(images, (self.batch_size, *images.shape[1:])))
        made = {file: features.tobytes() for file, features in zip(files, computed, strict=False)}
        for file, content in made.items():
            self.files.write(file, content)
        return made

    @torch.no_grad()
    def _compute(self, images: np.ndarray) -> np.ndarray:
        """uint8 [n, H, W, 3] → [n, h, w, C], with one wait for the device."""
        inputs = send(torch.from_numpy(images), self.device).permute(0, 3, 1, 2) / 255
        reduced = self.precision != torch.float32
        with torch.autocast(self.device.type, self.precision if reduced else None, reduced):
            return self.backbone(inputs).permute(0, 2, 3, 1).half().contiguous().cpu().numpy()
