"""Fitting an image to the network's input, and mapping boxes back."""

import math
from typing import NamedTuple

import cv2
import numpy as np

from configs.schema import NetworkOptions
from utils.messages import InputError, flag, say

GREY = 114  # the padding


class Resize(NamedTuple):
    """The rule by which a photo of any size becomes an input."""

    size: int = 448
    stride: int = 64
    resize: str = "stretch"  # or letterbox, rectangle or shortest
    enlarge: bool = True
    shortest: int = 0  # the short side's length, unless the long one would then exceed `size`
    multiple: int = 0  # of each side, where whole cells are not enough

    @classmethod
    def of(cls, options: NetworkOptions) -> "Resize":
        """To `image_size`. `Resize(**options.input)` goes to the size that the backbone sees."""
        return cls(**options.input)._replace(size=options.image_size, stride=options.stride)

    @property
    def step(self) -> int:
        return self.multiple or self.stride

    @property
    def varies(self) -> bool:
        """Whether the input's shape follows the photo's."""
        return self.resize in ("rectangle", "shortest")

    def with_size(self, size: int) -> "Resize":
        """For `--size`: the same rule with another longest side, in whole cells."""
        if not self.varies:
            raise InputError(
                f"{flag('size', size)}: these weights take inputs of one fixed size; "
                "voc-tiny, and others trained with resize=rectangle, take any"
            )
        if not (isinstance(size, int | np.integer) and 32 <= size <= 4096):
            raise InputError(f"{flag('size', size)}: must be 32 to 4096 whole pixels")
        whole = math.ceil(size / self.step) * self.step
        if whole != size:
            say(f"note: size {size} becomes {whole}, a multiple of {self.step}")
        return self._replace(size=whole, shortest=math.ceil(self.shortest * whole / self.size))

    def scaled(self, sizes: np.ndarray) -> np.ndarray:
        """Images' widths and heights [..., 2] → the same after resizing."""
        if self.resize == "stretch":
            return np.full_like(sizes, self.size)
        scale = self.size / sizes.max(-1, keepdims=True)
        if self.shortest:
            scale = np.minimum(scale, self.shortest / sizes.min(-1, keepdims=True))
        scale = scale if self.enlarge else np.minimum(scale, 1)
        return np.maximum(1, np.round(sizes * scale)).astype(np.int64)

    def canvas(self, sizes: np.ndarray) -> np.ndarray:
        """[..., 2] → the input's width and height: a square, or the least in whole steps."""
        if self.varies:
            return -(-self.scaled(sizes) // self.step) * self.step
        return np.full_like(sizes, self.size)

    def window(self, sizes: np.ndarray, canvas: np.ndarray | int) -> np.ndarray:
        """[..., 2] → the box [..., 4] that each image takes up in the middle of `canvas`."""
        scaled = self.scaled(sizes)
        corner = (canvas - scaled) // 2
        return np.concatenate([corner, corner + scaled], axis=-1)

    def apply(self, image: np.ndarray, canvas: np.ndarray | None = None) -> np.ndarray:
        """uint8 [H, W, 3] → the image on its canvas, by default the whole square."""
        width, height = (self.size, self.size) if canvas is None else canvas
        x1, y1, x2, y2 = self.window(np.array(image.shape[1::-1]), np.array([width, height]))
        # Bilinear sampling skips pixels when it shrinks by more than half.
        shrink = math.sqrt(image.shape[0] * image.shape[1] / ((x2 - x1) * (y2 - y1)))
        method = cv2.INTER_AREA if shrink > 2 else cv2.INTER_LINEAR
        fitted = np.full((height, width, 3), GREY, dtype=np.uint8)
        fitted[y1:y2, x1:x2] = cv2.resize(image, (x2 - x1, y2 - y1), interpolation=method)
        return fitted

    def to_input(self, boxes: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        """Boxes in their images' pixels → 0..1 of the whole square."""
        window = self.window(sizes, self.size)
        scale = np.tile(self.scaled(sizes) / sizes, 2)
        return (boxes * scale + np.tile(window[..., :2], 2)) / self.size

    def to_image(self, boxes: np.ndarray, size: np.ndarray) -> np.ndarray:
        """Boxes in 0..1 of an image's canvas → its own pixels, clipped."""
        canvas = self.canvas(size)
        boxes = boxes * np.tile(canvas, 2) - np.tile(self.window(size, canvas)[:2], 2)
        return (boxes * np.tile(size / self.scaled(size), 2)).clip(0, np.tile(size, 2))
