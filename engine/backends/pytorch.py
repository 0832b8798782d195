"""A `YOLOv1` made ready for predicting: folded, cast once, and on CUDA replayed from graphs."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from engine.backends.graphs import Graphed
from engine.device import autocast, choose_precision, describe
from engine.predict.folding import fold_batch_norm
from engine.runtime.casting import cast_weights, pack_linear_layers
from engine.runtime.dinov2 import fold_dinov2
from models.yolo import YOLOv1

SMALL = 1_000_000  # parameters; below this, half precision costs accuracy and saves no time


class TorchNetwork:
    """Takes `model` over: its layers are changed in place."""

    def __init__(
        self, model: YOLOv1, device: torch.device, precision: str = "auto", size_varies: bool = True
    ) -> None:
        if precision == "auto" and sum(p.numel() for p in model.parameters()) < SMALL:
            precision = "float32"
        self.model, self.device = model.eval().requires_grad_(False), device
        self.precision = choose_precision(precision, device)
        self.batch_size = 64 if device.type == "cuda" else 8

        fold_batch_norm(model)
        # Without Intel's matrix units, torch's fused attention is the slower way in bfloat16.
        on_cpu = device.type == "cpu" and self.precision == torch.bfloat16
        fold_dinov2(model, size_varies, on_cpu and not torch.cpu._is_amx_tile_supported())
        cast_weights(model, self.precision)
        model.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        if device.type == "cpu":
            pack_linear_layers(model)
        self.from_pixels: Callable[[Tensor], Tensor] = self._from_pixels
        if device.type == "cuda":
            self.from_pixels = Graphed(self._from_pixels, device)

    def __str__(self) -> str:
        return f"{describe(self.device)}, {str(self.precision).removeprefix('torch.')}"

    @torch.inference_mode()
    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        return self.from_pixels(torch.from_numpy(pixels)).cpu().numpy()

    @torch.no_grad()
    def run(self, images: Tensor) -> Tensor:
        with autocast(self.device, self.precision):
            return self.model(images)

    def _from_pixels(self, pixels: Tensor) -> Tensor:
        return self.run(pixels.to(self.device).permute(0, 3, 1, 2) / 255)
