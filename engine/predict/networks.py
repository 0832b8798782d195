"""Opening weights of any kind as a network that is ready to run. Only PyTorch's import torch."""

from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from data.resize import Resize
from engine.backends.base import SUFFIXES, Metadata
from engine.backends.onnx import OnnxNetwork
from engine.backends.openvino import OpenVinoNetwork
from utils.files import PathLike
from utils.messages import InputError

if TYPE_CHECKING:
    import torch

PRECISIONS = ("auto", "float32", "bfloat16", "float16")


class Network(Protocol):
    """PyTorch, ONNX Runtime or OpenVINO. As text, it says where and how it computes."""

    batch_size: int  # the most inputs that are worth giving it at once

    @property
    def device(self) -> "torch.device": ...

    @property
    def precision(self) -> "torch.dtype": ...

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        """uint8 [n, H, W, 3] → the grids."""

    def run(self, images: "torch.Tensor") -> "torch.Tensor":
        """[n, 3, H, W] in 0..1, on the device → the grids."""


def open_network(
    path: Path, device: Any, precision: Any, cfg: PathLike | None, backbone: Any
) -> tuple[Network, Metadata]:
    precision = str(precision).removeprefix("torch.")
    if precision not in PRECISIONS:
        raise InputError(f"precision={precision}: should be one of {', '.join(PRECISIONS)}")
    if cfg is not None and path.suffix != ".weights":
        raise InputError(f"--cfg is for darknet's .weights files, which {path.name} is not")
    if path.suffix not in SUFFIXES:
        return _open_in_pytorch(path, device, precision, cfg, backbone)
    if backbone is not None:
        raise InputError(f"--backbone: {path.name} holds its own")
    kind = OnnxNetwork if path.suffix == ".onnx" else OpenVinoNetwork
    exported = kind(path, "auto" if device is None else str(device), precision)
    return exported, exported.metadata


def _open_in_pytorch(
    path: Path, device: Any, precision: str, cfg: PathLike | None, backbone: Any
) -> tuple[Network, Metadata]:
    from engine.backends.pytorch import TorchNetwork
    from engine.device import choose_device
    from engine.runtime.building import build
    from models.io.darknet_files import open_detector

    device, weights = choose_device(device), open_detector(path, cfg)
    model = build(weights, backbone)
    metadata = Metadata(weights.classes, model.num_boxes, *weights.input)
    metadata.conf, metadata.provenance = weights.conf, weights.provenance
    metadata.tile = weights.tile
    return TorchNetwork(model, device, precision, Resize(*weights.input).varies), metadata
