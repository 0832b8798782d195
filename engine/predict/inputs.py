"""The images that `Detector` takes besides paths, each as the same kind of array."""

import sys
from typing import Any

import cv2
import numpy as np
from PIL import Image

from engine.predict.sources import is_encoded
from utils.images import read_image, to_array
from utils.messages import InputError


def as_array(source: Any, bgr: bool = False) -> np.ndarray:
    """A file's bytes, an open file, a PIL image, an array or a tensor → RGB uint8 [H, W, 3]."""
    if is_encoded(source):
        return read_image(source)
    if isinstance(source, Image.Image):
        return to_array(source)
    torch = sys.modules.get("torch")  # whoever has a tensor has imported it
    if torch and isinstance(source, torch.Tensor):
        source = (source.float() if source.is_floating_point() else source).numpy(force=True)
    if not isinstance(source, np.ndarray):
        raise InputError(
            "an image is a path, bytes, an open file, a PIL image, an array or a tensor, not "
            f"{type(source).__name__}; detector.stream(source) also takes generators and cameras"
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
    if pixels.shape[2] != 3:
        pixels = to_array(Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels))
    pixels = np.ascontiguousarray(pixels)
    return cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB) if bgr else pixels
