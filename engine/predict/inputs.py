"""From any kind of image to what the network is shown of it."""

import os
import sys
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from data.resize import Resize
from data.tiling import tile_windows
from utils.images import read_image, to_array
from utils.messages import InputError


class Views(NamedTuple):
    """An image, and the parts of it that the network sees. The first is all of it."""

    image: np.ndarray  # uint8 [H, W, 3]
    windows: np.ndarray  # [n, 4] in its pixels
    mirrored: list[bool]  # [n]
    inputs: list[np.ndarray]  # n of uint8 [h, w, 3]


def views_of(source: Any, fit: Resize, tile: int | None, flip: bool) -> Views:
    image = as_array(source)
    height, width, _ = image.shape
    windows = tile_windows(width, height, tile or max(width, height))
    crops = [image[y1:y2, x1:x2] for x1, y1, x2, y2 in windows.tolist()]
    mirrored = [False] * len(crops)
    if flip:
        crops += [crop[:, ::-1] for crop in crops]
        mirrored += [True] * len(windows)
        windows = np.tile(windows, (2, 1))
    inputs = [fit.apply(crop, fit.canvas(size_of(crop))) for crop in crops]
    return Views(image, windows, mirrored, inputs)


def size_of(image: np.ndarray) -> np.ndarray:
    return np.array(image.shape[1::-1])


def as_array(source: Any) -> np.ndarray:
    """A path, PIL image, array or tensor → uint8 [H, W, 3]."""
    if isinstance(source, str | os.PathLike):
        return read_image(source)
    if isinstance(source, Image.Image):
        return to_array(source)
    torch = sys.modules.get("torch")  # whoever has a tensor has imported it
    if torch and isinstance(source, torch.Tensor):
        source = (source.float() if source.is_floating_point() else source).numpy(force=True)
    if not isinstance(source, np.ndarray):
        raise InputError(
            f"an image is a path, PIL image, array or tensor, not {type(source).__name__}"
        )

    pixels = source[..., None] if source.ndim == 2 else source
    if pixels.ndim == 3 and pixels.shape[2] not in (1, 3, 4):
        pixels = pixels.transpose(1, 2, 0)
    if pixels.ndim != 3 or pixels.shape[2] not in (1, 3, 4) or not pixels.size:
        raise InputError(f"an image is [H, W, 3] or [3, H, W], not {list(source.shape)}")
    if pixels.dtype != np.uint8:
        if pixels.dtype.kind != "f" or not (-0.01 <= pixels.min() <= pixels.max() <= 1.01):
            raise InputError("an image's values must be uint8, or floats from 0 to 1")
        pixels = (pixels.clip(0, 1) * 255).round().astype(np.uint8)
    return np.ascontiguousarray(pixels.repeat(3, 2) if pixels.shape[2] == 1 else pixels[..., :3])
