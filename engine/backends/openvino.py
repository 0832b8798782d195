"""Running an exported OpenVINO model: an `.xml` file, with its weights in a `.bin` beside it."""

import sys
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from engine.backends.base import OUTPUTS, ExportedNetwork, Metadata, threads
from utils.messages import InputError, count, import_extra

SECTION = "yolov1"  # of the model's rt_info
FORMATS = {"float32": "f32", "bfloat16": "bf16", "float16": "f16"}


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


class OpenVinoNetwork(ExportedNetwork):
    """On the CPU, by default in the fastest number format that it has."""

    def __init__(self, path: Path, device: str = "auto", precision: str = "auto") -> None:
        if device not in ("auto", "cpu"):
            raise InputError(f"--device {device}: an OpenVINO model runs on cpu")
        if not path.with_suffix(".bin").is_file():
            raise InputError(f"{path}: an OpenVINO model needs {path.with_suffix('.bin')} too")
        self.path = path
        core = import_without_telemetry("openvino", "running an OpenVINO model").Core()
        try:
            model = core.read_model(path)
        except RuntimeError as error:
            raise InputError(f"{path}: is cut short, or is no OpenVINO model") from error
        stored = model.get_rt_info(SECTION).astype(dict) if model.has_rt_info(SECTION) else {}
        text = {key: str(value.value) for key, value in stored.items()}
        self.metadata = Metadata.from_text(text, path)
        self.check_shapes(_lengths(model.inputs[0]), _lengths(model.outputs[-1]))

        settings = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_NUM_THREADS": threads()}
        settings["ENABLE_CPU_PINNING"] = False  # pinned threads stall beside a busy neighbour
        if precision != "auto":
            settings["INFERENCE_PRECISION_HINT"] = FORMATS[precision]
        self.compiled = core.compile_model(model, "CPU", settings)
        chosen = self.compiled.get_property("INFERENCE_PRECISION_HINT").get_type_name()
        self.number_format = next(name for name, short in FORMATS.items() if short == chosen)

    def __str__(self) -> str:
        return f"cpu ({count(threads(), 'thread')}), OpenVINO, {self.number_format}"

    def outputs(self, images: np.ndarray) -> list[np.ndarray]:
        results = self.compiled(images)
        return [results[name] for name in OUTPUTS]


def _lengths(port: Any) -> list[int | None]:
    return [side.get_length() if side.is_static else None for side in port.get_partial_shape()]
