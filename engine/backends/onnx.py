"""Running an exported `.onnx` file with ONNX Runtime."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType

import numpy as np

from engine.backends.base import OUTPUTS, ExportedNetwork, Metadata, threads
from utils.messages import InputError, count, first_line, import_extra

NO_TELEMETRY = "ORT_DISABLE_TELEMETRY"


@contextmanager
def onnx_runtime(purpose: str) -> Iterator[ModuleType]:
    """Its builds report to Microsoft unless told not to as they start. A user's own choice wins."""
    is_chosen = NO_TELEMETRY in os.environ
    os.environ.setdefault(NO_TELEMETRY, "1")
    try:
        yield import_extra("onnxruntime", purpose)
    finally:
        if not is_chosen:
            del os.environ[NO_TELEMETRY]


class OnnxNetwork(ExportedNetwork):
    """On CUDA if ONNX Runtime's GPU build is installed, and else on the CPU."""

    def __init__(self, path: Path, device: str = "auto", precision: str = "auto") -> None:
        if precision not in ("auto", "float32"):
            raise InputError(f"precision={precision}: {path} computes as it was exported")
        self.path = path
        with onnx_runtime("running an .onnx file") as runtime:
            providers = _providers(device, runtime.get_available_providers())
            options = runtime.SessionOptions()
            options.intra_op_num_threads = threads()
            # Its idle threads would spin, and slow the decoding that goes on between its calls.
            options.add_session_config_entry("session.force_spinning_stop", "1")
            try:
                self.session = runtime.InferenceSession(path, options, providers)
            except Exception as error:  # ONNX Runtime's errors share no base class
                raise InputError(
                    f"{path}: is cut short, or is no ONNX model: {first_line(error)}"
                ) from error
        self.metadata = Metadata.from_text(self.session.get_modelmeta().custom_metadata_map, path)
        self.check_shapes(self.session.get_inputs()[0].shape, self.session.get_outputs()[-1].shape)

    def __str__(self) -> str:
        on_cuda = "CUDAExecutionProvider" in self.session.get_providers()
        return ("cuda" if on_cuda else f"cpu ({count(threads(), 'thread')})") + ", ONNX Runtime"

    def outputs(self, images: np.ndarray) -> list[np.ndarray]:
        return self.session.run(OUTPUTS, {"images": images})


def _providers(device: str, available: list[str]) -> list[object]:
    kind, _, index = (f"cuda:{device}" if device.isdecimal() else device).partition(":")
    has_cuda = "CUDAExecutionProvider" in available
    if kind == "cpu" or (kind == "auto" and not has_cuda):
        return ["CPUExecutionProvider"]
    if kind in ("auto", "cuda") and has_cuda and (index or "0").isdecimal():
        return [("CUDAExecutionProvider", {"device_id": int(index or 0)}), "CPUExecutionProvider"]
    raise InputError(
        f"--device {device}: an .onnx file runs on cpu, or on cuda with the package onnxruntime-gpu"
    )
