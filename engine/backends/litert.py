"""`.tflite` files, which LiteRT runs on phones and small boards."""

import io
import json
import shutil
import threading
import zipfile
from collections.abc import Mapping, Sequence
from contextlib import redirect_stderr
from pathlib import Path
from typing import Any

import numpy as np

from data.resize import GREY
from engine.backends.base import ExportedBackend, Outputs, threads
from models.io.description import from_text, to_text
from utils.messages import InputError, count, first_line, flag, import_extra

METADATA = "metadata.json"  # in a zip at the file's end, where LiteRT's tools keep such files
BACKBONE = r"_(backbone|context)\b"  # the converter names a tensor for the modules that made it


class LiteRtBackend(ExportedBackend):
    """On the CPU. The file's input is one square, as the converter takes no free lengths."""

    batch_size = 1
    pads = True

    @staticmethod
    def export(
        traced: Path, out: Path, metadata: dict[str, str], samples: Sequence[np.ndarray] | None
    ) -> None:
        if samples is None:
            shutil.copyfile(traced, out)
        else:
            with redirect_stderr(io.StringIO()):  # its progress bars, and advice to its makers
                out.write_bytes(_quantised(traced, samples))
        with zipfile.ZipFile(out, "a") as archive:
            archive.writestr(zipfile.ZipInfo(METADATA), json.dumps(from_text(metadata)))

    def open(self, device: str, precision: str) -> tuple[Mapping[str, str], list[Any], list[Any]]:
        if device not in ("auto", "cpu"):
            raise InputError(f"{flag('device', device)}: a .tflite file runs on cpu")
        self._refuse_other_precision(precision)
        runtime = import_extra("ai_edge_litert.interpreter", "running a .tflite file")
        try:
            interpreter = runtime.Interpreter(model_path=str(self.path), num_threads=threads())
        except ValueError as error:
            raise InputError(
                f"{self.path}: is cut short, or is no LiteRT model: {first_line(error)}"
            ) from error
        try:
            with zipfile.ZipFile(self.path) as archive:
                metadata = to_text(dict(json.loads(archive.read(METADATA))))
            self.runner, self._lock = interpreter.get_signature_runner(), threading.Lock()
            self.side = int(self.runner.get_input_details()["images"]["shape"][1])
            grid_shape = self.runner.get_output_details()["grid"]["shape"].tolist()
        except (zipfile.BadZipFile, KeyError, TypeError, ValueError):
            return {}, [], []  # which is reported as a file that is not ours
        return metadata, [1, 3, self.side, self.side], grid_shape

    def compute(self, images: np.ndarray, names: Sequence[str]) -> list[np.ndarray]:
        height, width = images.shape[2:]
        if max(height, width) > self.side:
            raise ValueError(f"it takes {self.side} pixels at most; export it with {flag('size')}")
        each = []
        for image in images:
            with self._lock:  # all its calls share one set of buffers
                whole = Outputs(**self.runner(images=_in_square(image, self.side)))
            each.append(self._cropped(whole, width, height))
        return [np.concatenate([getattr(one, name) for one in each]) for name in names]

    def _cropped(self, whole: Outputs, width: int, height: int) -> Outputs:
        """The square's outputs → those of its top left corner, in fractions of that corner."""
        cells, num_boxes = whole.grid.shape[1], self.description.settings["num_boxes"]
        corner = np.s_[:, : cells * height // self.side, : cells * width // self.side]
        boxes, scores = (
            part.reshape(1, cells, cells, -1)[corner].reshape(1, -1, part.shape[-1])
            for part in (whole.boxes, whole.scores)
        )
        grid, x, y = whole.grid[corner], self.side / width, self.side / height
        grid[..., : 5 * num_boxes] *= np.tile([1, 1, x**0.5, y**0.5, 1], num_boxes)
        return Outputs((boxes * np.array([x, y, x, y], np.float32)).clip(0, 1), scores, grid)

    def __str__(self) -> str:
        return f"cpu ({count(threads(), 'thread')}), LiteRT"


def _in_square(image: np.ndarray, side: int) -> np.ndarray:
    """[3, H, W] → [1, side, side, 3]. At the top left, it lies on the cells that it would alone."""
    square = np.full((1, side, side, 3), GREY / 255, np.float32)
    square[0, : image.shape[1], : image.shape[2]] = image.transpose(1, 2, 0)
    return square


def _quantised(source: Path, samples: Sequence[np.ndarray]) -> bytes:
    """With no `samples`, as for a transformer, values are scaled anew for each photo."""
    quantizer = import_extra("ai_edge_quantizer.quantizer", "--int8").Quantizer(source.read_bytes())
    ranges = None
    if samples:
        quantizer.add_static_config(BACKBONE, "*", 8, 8)
        inputs = [{"images": np.ascontiguousarray(x.transpose(0, 2, 3, 1))} for x in samples]
        ranges = quantizer.calibrate({"serving_default": inputs}, num_threads=threads())
    else:
        quantizer.add_dynamic_config(BACKBONE, "FULLY_CONNECTED", 8)
    return quantizer.quantize(ranges, enable_progress_report=False).quantized_model
