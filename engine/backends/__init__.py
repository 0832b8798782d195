"""The runtimes that run a trained network, by the suffix of its file."""

from pathlib import Path
from typing import Any

from engine.backends.base import Backend, ExportedBackend
from engine.backends.litert import LiteRtBackend
from engine.backends.onnx import OnnxBackend
from engine.backends.openvino import OpenVinoBackend
from models.io.description import Description
from utils.files import PathLike
from utils.messages import InputError, flag

# PyTorch runs every other file.
BACKENDS: dict[str, type[ExportedBackend]] = {
    ".onnx": OnnxBackend,
    ".tflite": LiteRtBackend,
    ".xml": OpenVinoBackend,
}
PRECISIONS = ("auto", "float32", "bfloat16", "float16")


def open_backend(
    path: Path, device: Any, precision: Any, cfg: PathLike | None, backbone: Any
) -> tuple[Backend, Description]:
    precision = str(precision).removeprefix("torch.")
    if precision not in PRECISIONS:
        raise InputError(
            f"{flag('precision', precision)}: should be one of {', '.join(PRECISIONS)}"
        )
    if cfg is not None and path.suffix != ".weights":
        raise InputError(f"{flag('cfg')} is for darknet's .weights files, which {path.name} is not")
    if path.suffix not in BACKENDS:
        from engine.backends.pytorch import open_in_pytorch  # an exported model needs no torch

        return open_in_pytorch(path, device, precision, cfg, backbone)
    if backbone is not None:
        raise InputError(f"{flag('backbone')}: {path.name} holds its own")
    backend = BACKENDS[path.suffix](path, "auto" if device is None else str(device), precision)
    return backend, backend.description
