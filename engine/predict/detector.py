"""`Detector`: from weights and an image to boxes in that image's pixels."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from data.grid import decode_output
from data.resize import Resize
from engine.device import autocast, choose_device
from engine.evaluate.detections import as_input
from engine.predict.folding import fold_batch_norm
from engine.predict.result import Result
from models.io.darknet_files import open_detector
from models.io.find import find_weights
from models.io.onnx_file import OnnxNetwork
from utils.files import PathLike
from utils.images import read_image, to_array
from utils.messages import InputError

Source = PathLike | Image.Image | np.ndarray | Tensor
BATCH_SIZE = 8


@dataclass
class Detector:
    """Call it with an image, or with a list of them.

    An image is a path, a PIL image, an RGB array [H, W, 3] or a tensor [3, H, W]; arrays and
    tensors are uint8, or floats in 0..1.
    """

    network: Callable[[Tensor], Tensor]
    classes: list[str]
    fit: Resize
    num_boxes: int
    device: torch.device
    path: Path
    conf: float = 0.25
    iou: float = 0.5
    precision: torch.dtype = torch.float32

    @classmethod
    def load(
        cls,
        weights: PathLike | None = None,
        device: str | torch.device | None = None,
        *,
        conf: float = 0.25,
        iou: float = 0.5,
        cfg: PathLike | None = None,
    ) -> Self:
        """`weights` is a file, a run or "voc"; by default the newest run's best, else "voc"."""
        path, device = find_weights(weights), choose_device(device)
        if path.suffix == ".onnx":
            onnx = OnnxNetwork(path, device)
            return cls(
                onnx, onnx.classes, Resize(*onnx.fit), onnx.num_boxes, device, path, conf, iou
            )
        saved = open_detector(path, cfg)
        model = saved.build()
        fold_batch_norm(model)
        model.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        fit = Resize(*saved.input)
        return cls(model, saved.classes, fit, model.num_boxes, device, path, conf, iou)

    def __call__(self, source: Any, conf: float | None = None, iou: float | None = None) -> Any:
        """A `Result`, or a list of them."""
        if not (isinstance(source, list | tuple) or getattr(source, "ndim", 0) == 4):
            return self([source], conf, iou)[0]
        conf, iou = self.conf if conf is None else conf, self.iou if iou is None else iou
        results = []
        for start in range(0, len(source), BATCH_SIZE):
            images = [as_array(item) for item in source[start : start + BATCH_SIZE]]
            inputs = [self.fit.apply(image, self.fit.canvas(size_of(image))) for image in images]
            alike = len({fitted.shape for fitted in inputs}) == 1
            batches = [np.stack(inputs)] if alike else [fitted[None] for fitted in inputs]
            grids = (self.run(as_input(torch.from_numpy(b).to(self.device))).cpu() for b in batches)
            for image, grid in zip(images, (g for batch in grids for g in batch), strict=True):
                results.append(self._result(image, grid, conf, iou))
        return results

    @torch.no_grad()
    def run(self, images: Tensor) -> Tensor:
        """[n, 3, H, W] in 0..1, on the device → the grid."""
        with autocast(self.device, self.precision):
            return self.network(images)

    def _result(self, image: np.ndarray, grid: Tensor, conf: float, iou: float) -> Result:
        ((boxes, labels, scores),) = decode_output(grid[None], conf, iou, self.num_boxes)
        boxes = torch.from_numpy(self.fit.to_image(boxes.numpy(), size_of(image))).float()
        keep = (boxes[:, 2:] > boxes[:, :2]).all(dim=1)  # not those wholly in the padding
        names = [self.classes[label - 1] for label in labels[keep].tolist()]
        return Result(boxes[keep], labels[keep], scores[keep], names, image, grid)


def size_of(image: np.ndarray) -> np.ndarray:
    return np.array(image.shape[1::-1])


def as_array(source: Source) -> np.ndarray:
    """Any kind of image → uint8 [H, W, 3]."""
    if isinstance(source, str | os.PathLike):
        return read_image(source)
    if isinstance(source, Image.Image):
        return to_array(source)
    if isinstance(source, Tensor):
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
