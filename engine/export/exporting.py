"""Exporting from start to end. A file that fails a check is not kept."""

import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import torch

from data.annotations import Annotations
from engine.backends.base import ExportedNetwork
from engine.backends.onnx import OnnxNetwork
from engine.backends.openvino import OpenVinoNetwork
from engine.backends.tracing import difference, metadata_of, save_onnx
from engine.export.int8 import quantise_onnx
from engine.export.to_openvino import save_openvino
from engine.predict.detector import Detector
from utils.images import read_image
from utils.messages import InputError

TOLERANCE = 1e-3
SAMPLES = 64  # photos that show the quantiser the range of the network's values


def export(
    detector: Detector,
    out: Path,
    int8: bool = False,
    images: Annotations | None = None,
    check: Callable[[Path], None] | None = None,
) -> float:
    """To ONNX, or to OpenVINO if `out` ends in .xml. `check` may refuse the finished file.

    Returns the largest difference from PyTorch, in float32.
    """
    if detector.precision != torch.float32:
        detector.precision = "float32"
    samples = _samples(detector, images) if int8 and images is not None else []
    out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=out.parent) as aside:
        traced, made = Path(aside, "traced.onnx"), Path(aside, f"model{out.suffix}")
        save_onnx(detector, traced)
        if out.suffix == ".xml":
            save_openvino(traced, made, metadata_of(detector))
            largest = _compare(detector, OpenVinoNetwork(made, "cpu", "float32"))
            if int8:
                made = made.with_stem("int8")
                save_openvino(traced, made, metadata_of(detector), samples)
        else:
            largest = _compare(detector, OnnxNetwork(traced, "cpu"))
            if int8:
                quantise_onnx(traced, made, samples)
            else:
                made = traced
        if check:
            check(made)
        if out.suffix == ".xml":
            made.with_suffix(".bin").replace(out.with_suffix(".bin"))
        made.replace(out)
    return largest


def _compare(detector: Detector, exported: ExportedNetwork) -> float:
    largest = difference(detector, exported)
    if not largest <= TOLERANCE:
        raise InputError(f"the export differs from PyTorch by {largest:.1e}; nothing saved")
    return largest


def _samples(detector: Detector, images: Annotations) -> Sequence[np.ndarray]:
    """Inputs [1, 3, H, W], from photos spread over the whole set."""
    rows, samples = np.flatnonzero(images.readable), []
    for row in rows[:: max(1, len(rows) // SAMPLES)][:SAMPLES]:
        try:
            pixels = detector.fit.apply(read_image(images.image(row)))
        except InputError:  # scoring has named it
            continue
        samples.append(pixels.transpose(2, 0, 1)[None].astype(np.float32) / 255)
    return samples
