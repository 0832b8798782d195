"""`.onnx` files, which ONNX Runtime runs and quantises."""

import logging
import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from engine.backends.base import HEAD, ExportedBackend, threads
from utils.messages import InputError, count, first_line, import_extra

NO_TELEMETRY = "ORT_DISABLE_TELEMETRY"


class OnnxBackend(ExportedBackend):
    """On CUDA if ONNX Runtime's GPU build is installed, and else on the CPU."""

    @staticmethod
    def export(
        traced: Path, out: Path, metadata: dict[str, str], samples: Sequence[np.ndarray] | None
    ) -> None:
        if samples is None:
            shutil.copyfile(traced, out)
        else:
            quantise(traced, out, samples)

    def open(self, device: str, precision: str) -> tuple[Mapping[str, str], list[Any], list[Any]]:
        self._refuse_other_precision(precision)
        with onnx_runtime("running an .onnx file") as runtime:
            providers = _providers(device, runtime.get_available_providers())
            options = runtime.SessionOptions()
            options.intra_op_num_threads = threads()
            # Its idle threads would spin, and slow the decoding that goes on between its calls.
            options.add_session_config_entry("session.force_spinning_stop", "1")
            try:
                self.session = runtime.InferenceSession(self.path, options, providers)
            except Exception as error:  # ONNX Runtime's errors share no base class
                raise InputError(
                    f"{self.path}: is cut short, or is no ONNX model: {first_line(error)}"
                ) from error
        shapes = {output.name: output.shape for output in self.session.get_outputs()}
        metadata = self.session.get_modelmeta().custom_metadata_map
        return metadata, self.session.get_inputs()[0].shape, shapes.get("grid", [])

    def compute(self, images: np.ndarray, names: Sequence[str]) -> list[np.ndarray]:
        return self.session.run(names, {"images": images})

    def __str__(self) -> str:
        on_cuda = "CUDAExecutionProvider" in self.session.get_providers()
        return ("cuda" if on_cuda else f"cpu ({count(threads(), 'thread')})") + ", ONNX Runtime"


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


def quantise(source: Path, out: Path, samples: Sequence[np.ndarray]) -> None:
    """With no `samples`, as for a transformer, values are scaled anew for each photo."""
    graph = import_extra("onnx", "--int8").load(source).graph
    head = [node.name for node in graph.node if node.name.startswith(HEAD)]
    with onnx_runtime("--int8"):
        tools = import_extra("onnxruntime.quantization", "--int8")
        options = {"per_channel": True, "nodes_to_exclude": head}
        before = logging.root.manager.disable
        logging.disable(logging.WARNING)  # its advice is for graphs that nothing has optimised
        try:
            if not samples:
                tools.quantize_dynamic(source, out, ["MatMul", "Gemm"], **options)
            else:
                inputs = ({"images": images} for images in samples)
                reader = SimpleNamespace(get_next=lambda: next(inputs, None))
                options["activation_type"] = tools.QuantType.QUInt8
                tools.quantize_static(source, out, reader, **options)
        finally:
            logging.disable(before)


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
