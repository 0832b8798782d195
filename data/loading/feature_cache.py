"""A frozen backbone's output for each image, computed once and kept in the cache folder."""

import hashlib
import io
import json
from collections.abc import Callable
from contextlib import suppress

import numpy as np
import torch
from torch import Tensor, nn

from data.dataset import My_Dataset
from data.reading.files import stamp
from utils.files import cache_folder, write_whole


class FeatureCache:
    """`features(dataset, i)` is float16 [h, w, C], in place of the image's pixels."""

    def __init__(self, backbone: nn.Module, run: Callable[[Tensor], Tensor], size: int) -> None:
        """`run` takes uint8 images [n, H, W, 3] through `backbone`."""
        self.run = run
        self.shape = tuple(self._compute(np.zeros((size, size, 3), dtype=np.uint8)).shape)
        weights = hashlib.sha256(str(self.shape).encode())
        for tensor in backbone.state_dict().values():
            weights.update(tensor.cpu().numpy().tobytes())
        self.folder = cache_folder() / "features" / weights.hexdigest()[:16]

    def __call__(self, dataset: My_Dataset, index: int) -> np.ndarray:
        file, fit = dataset.annotations.image(index), dataset.fit
        key = json.dumps([file, stamp(file.path), fit.size, fit.resize == "stretch", fit.enlarge])
        path = self.folder / f"{hashlib.sha256(key.encode()).hexdigest()[:24]}.npy"
        with suppress(OSError, ValueError, EOFError):
            return np.load(path)
        features = self._compute(fit.apply(dataset.read_image(index)))
        with suppress(OSError):  # without the file, the next run is only slower
            self.folder.mkdir(parents=True, exist_ok=True)
            buffer = io.BytesIO()
            np.save(buffer, features)
            write_whole(path, buffer.getbuffer())
        return features

    @torch.no_grad()
    def _compute(self, image: np.ndarray) -> np.ndarray:
        return self.run(torch.from_numpy(image)[None])[0].permute(1, 2, 0).half().cpu().numpy()
