"""OpenVINO's models: an `.xml` file, with its weights in a `.bin` beside it."""

import logging
import sys
import threading
from collections.abc import Mapping, Sequence
from contextlib import redirect_stdout
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from engine.backends.base import HEAD, ExportedBackend, threads
from utils.messages import InputError, count, import_extra

SECTION = "yolov1"  # of the model's rt_info
FORMATS = {"float32": "f32", "bfloat16": "bf16", "float16": "f16"}


class OpenVinoBackend(ExportedBackend):
    """On the CPU, by default in the fastest number format that it has."""

    @staticmethod
    def export(
        traced: Path, out: Path, metadata: dict[str, str], samples: Sequence[np.ndarray] | None
    ) -> None:
        openvino = import_without_telemetry("openvino", "exporting to OpenVINO")
        model = openvino.Core().read_model(traced)
        if samples is not None:
            model = _quantised(model, samples)
        for key, text in metadata.items():
            model.set_rt_info(text, [SECTION, key])
        openvino.save_model(model, out, compress_to_fp16=False)

    def open(self, device: str, precision: str) -> tuple[Mapping[str, str], list[Any], list[Any]]:
        if device not in ("auto", "cpu"):
            raise InputError(f"--device {device}: an OpenVINO model runs on cpu")
        if not (weights := self.path.with_suffix(".bin")).is_file():
            raise InputError(f"{self.path}: an OpenVINO model needs {weights} too")
        core = import_without_telemetry("openvino", "running an OpenVINO model").Core()
        settings = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_NUM_THREADS": threads()}
        settings["ENABLE_CPU_PINNING"] = False  # pinned threads stall beside a busy neighbour
        if precision != "auto":
            settings["INFERENCE_PRECISION_HINT"] = FORMATS[precision]
        try:
            model = core.read_model(self.path)
        except RuntimeError as error:
            raise InputError(f"{self.path}: is cut short, or is no OpenVINO model") from error
        try:
            self.compiled = core.compile_model(model, "CPU", settings)
        except RuntimeError as error:
            cause = str(error).strip().splitlines()[-1]  # the lines before it name source files
            raise InputError(f"OpenVINO can't run this network, so use .onnx: {cause}") from error
        self._lock = threading.Lock()  # all its calls share one input and one output buffer
        chosen = self.compiled.get_property("INFERENCE_PRECISION_HINT").get_type_name()
        self.number_format = next(name for name, short in FORMATS.items() if short == chosen)

        stored = model.get_rt_info(SECTION).astype(dict) if model.has_rt_info(SECTION) else {}
        metadata = {key: str(value.value) for key, value in stored.items()}
        shapes = {name: _lengths(port) for port in model.outputs for name in port.names}
        return metadata, _lengths(model.inputs[0]), shapes.get("grid", [])

    def compute(self, images: np.ndarray, names: Sequence[str]) -> list[np.ndarray]:
        with self._lock:
            results = self.compiled(images)
        return [results[name] for name in names]

    def __str__(self) -> str:
        return f"cpu ({count(threads(), 'thread')}), OpenVINO, {self.number_format}"


def import_without_telemetry(module: str, purpose: str) -> ModuleType:
    """OpenVINO and NNCF report their use from the import on, unless the reporter is missing."""
    reporter = "openvino_telemetry"
    modules: dict[str, Any] = sys.modules
    before = modules.get(reporter)
    modules[reporter] = None  # makes importing it fail
    try:
        return import_extra(module, purpose)
    finally:
        del modules[reporter]
        if before:
            modules[reporter] = before


def _quantised(model: Any, samples: Sequence[np.ndarray]) -> Any:
    logging.getLogger("torch.utils.cpp_extension").setLevel(logging.ERROR)  # NNCF imports it
    nncf = import_without_telemetry("nncf", "--int8 for OpenVINO")
    nncf.set_log_level(logging.ERROR)
    has_attention = any(node.get_type_name() == "Softmax" for node in model.get_ops())
    with redirect_stdout(sys.stderr):  # its progress bars
        return nncf.quantize(
            model,
            nncf.Dataset(samples),
            subset_size=len(samples),
            model_type=nncf.ModelType.TRANSFORMER if has_attention else None,
            ignored_scope=nncf.IgnoredScope(patterns=[f"{HEAD}.*"], validate=False),
        )


def _lengths(port: Any) -> list[int | None]:
    return [side.get_length() if side.is_static else None for side in port.get_partial_shape()]
