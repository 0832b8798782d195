"""Writing an exported file, and checking it against PyTorch."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from torch import nn

from data.annotations import Annotations
from data.resize import Resize
from engine.backends import BACKENDS
from engine.backends.base import ExportedBackend, metadata_of
from engine.backends.pytorch import TorchBackend
from engine.backends.tracing import difference, save_onnx, save_tflite
from engine.predict.detector import Detector
from utils.images import read_image
from utils.messages import InputError, flag, progress, say

TOLERANCE = 1e-3  # between the file's float32 outputs and PyTorch's
SAMPLES = 64  # photos that show the quantiser the range of the network's values


@contextmanager
def _step(title: str) -> Iterator[None]:
    """A line, and a running clock: the libraries tell nothing of how far they are."""
    say(title)
    done = threading.Event()

    def tick() -> None:
        with progress(None, "", bar_format="  {elapsed} so far", miniters=1) as clock:
            while not done.wait(1):
                clock.update()

    (thread := threading.Thread(target=tick, daemon=True)).start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def write_checked(
    detector: Detector, folder: Path, suffix: str, nms: bool, samples: Sequence[np.ndarray] | None
) -> tuple[Path, float]:
    """The file, and its largest difference from PyTorch while it was float32."""
    assert isinstance(detector.backend, TorchBackend)
    model, kind = detector.backend.model, BACKENDS[suffix]
    asked = replace(detector.description, conf=detector.conf, input=detector.resize._asdict())
    if kind.pads or detector.resize.size != detector.description.input["size"]:
        asked.track_size = None  # it tracks at the size that it is exported with
    metadata, traced, made = metadata_of(asked), folder / "traced", folder / f"float32{suffix}"
    with _step("tracing the network, which can take a minute"):
        if suffix == ".tflite":
            save_tflite(model, detector.resize.size, traced)
        else:
            save_onnx(model, detector.resize, metadata, traced := traced.with_suffix(".onnx"))
    if nms:
        from engine.backends.onnx_graph import add_nms  # needs an extra

        with _step("adding NMS, and checking it against Detector"):
            # With no threshold, since nothing in a test image would pass the real one.
            add_nms(traced, folder / "all.onnx", 0, detector.iou)
            kind.export(folder / "all.onnx", probe := folder / f"probe{suffix}", metadata, None)
            _check_nms(detector, kind(probe, "cpu", "float32"))
            add_nms(traced, traced, detector.conf, detector.iou)
    with _step("writing the file, and checking it against PyTorch"):
        kind.export(traced, made, metadata, None)
        largest = difference(model, kind(made, "cpu", "float32"))
    if not largest <= TOLERANCE:
        raise InputError(f"the export differs from PyTorch by {largest:.1e}; nothing saved")
    if samples is not None:
        made = made.with_stem("int8")
        with _step("quantising to int8"):
            kind.export(traced, made, metadata, samples)
    return made, largest


def _check_nms(detector: Detector, exported: ExportedBackend) -> None:
    """The file's `detections` must be those that `Detector` makes of its boxes and scores."""
    size = detector.resize.size
    pixels = np.random.default_rng(0).integers(0, 256, (size, size, 3), np.uint8)
    images = pixels.transpose(2, 0, 1)[None] / np.float32(255)
    ((theirs,),) = exported.compute(np.ascontiguousarray(images), ["detections"])
    plain = replace(detector, backend=exported, resize=Resize(size), conf=0, tile=None)
    found = plain(pixels)[: len(theirs)].numpy()
    ours = np.column_stack([found.boxes / size, found.scores, found.labels])
    ours = np.pad(ours, [(0, len(theirs) - len(ours)), (0, 0)])
    is_same = np.abs(ours[:, None] - theirs).max(axis=2) <= TOLERANCE
    # An IoU at the very limit may be rounded to either side.
    if max((~is_same.any(axis=axis)).sum() for axis in (0, 1)) > 2:
        raise InputError("--nms: the export's detections differ from Detector's; nothing saved")


def is_transformer(detector: Detector) -> bool:
    """Whether most of the weights before the head are in linear layers, not in convolutions."""
    assert isinstance(detector.backend, TorchBackend)
    layers = detector.backend.model.network.named_modules()
    early = [layer for name, layer in layers if not name.startswith(("head", "output"))]
    linear, convolutional = (
        sum(layer.weight.numel() for layer in early if isinstance(layer, kind))
        for kind in (nn.Linear, nn.Conv2d)
    )
    return linear > convolutional


def calibration_samples(images: Annotations, resize: Resize) -> list[np.ndarray]:
    """Inputs [1, 3, H, W], from photos spread over the whole set."""
    rows, samples = np.flatnonzero(images.readable), []
    for row in rows[:: max(1, len(rows) // SAMPLES)][:SAMPLES]:
        try:
            pixels = resize.apply(read_image(images.image(row)))
        except InputError:  # scoring has named it
            continue
        samples.append(pixels.transpose(2, 0, 1)[None].astype(np.float32) / 255)
    return samples


def check_map(reached: Any, expected: Any, allowed: float) -> None:
    figures = f"mAP is {100 * reached:.2f} exported and {100 * expected:.2f} in PyTorch"
    if 100 * (expected - reached) > allowed:
        raise InputError(
            f"{figures}, a drop of over {flag('max_drop', f'{allowed:g}')}; nothing saved"
        )
    say(figures)
