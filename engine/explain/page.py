"""One HTML file from a photo, the network's output for it, and the files in `static/`."""

import base64
import io
import json
import zlib
from collections.abc import Sequence
from pathlib import Path
from string import Template
from typing import Any

import numpy as np
from PIL import Image

from data.resize import Resize
from engine.predict.detector import Detector
from engine.predict.result import Result
from models.io.description import Description
from utils.draw_box import colour_of
from utils.files import PathLike, percent_encode, read_text, write_whole

STATIC = Path(__file__).parent / "static"
SCRIPTS = (
    "arithmetic",
    "widgets",
    "stage",
    "fates",
    "cell",
    "truths",
    "loss",
    "detections",
    "main",
)
PHOTO_SIDES = 960, 1280  # pixels: as many as the network's input has, within these
EXACT_CELLS = 2000  # a finer grid has its other cells rounded


class PageWriter:
    """`data` has the photos' labels."""

    def __init__(self, detector: Detector, data: Sequence[PathLike] | None = None) -> None:
        self.detector, self.labels = detector, None
        if data:
            from engine.explain.labels import PhotoLabels  # the label readers are slow to import

            self.labels = PhotoLabels(data, detector.classes)

    def __call__(self, result: Result, path: Path) -> None:
        page = Template(read_text(STATIC / "page.html")).substitute(
            style=read_text(STATIC / "page.css"),
            script="\n".join(read_text(STATIC / f"{name}.js") for name in SCRIPTS),
            data=json.dumps(self._data(result)).replace("<", r"\u003c"),  # no name ends a <script>
        )
        write_whole(path, page)

    def _data(self, result: Result) -> dict[str, Any]:
        """All that the scripts know. Boxes are in the photo's pixels."""
        detector, grid, source = self.detector, result.outputs.grid, result.source or ""
        names, recipe = detector.classes, detector.description.trained_by or {}
        size = np.array(result.image.shape[1::-1])
        no_loss = why_no_loss(detector.description)
        lowest, stored = thinned(grid, len(names), result.conf) if no_loss else (0, grid)
        return {
            "name": percent_encode(Path(source).name),
            "weights": percent_encode(detector.path.name),
            "photo": as_jpeg(result.image, int(np.clip(detector.resize.size, *PHOTO_SIDES))),
            "size": size.tolist(),
            "frame": frame_of(detector.resize, size),
            "shape": grid.shape,
            "output": packed(stored),
            "classes": names,
            "colours": [bytes(colour_of(k)).hex() for k in range(1, len(names) + 1)],
            "conf": result.conf,
            "lowestConf": lowest,
            "iou": detector.iou,
            "agnostic": detector.agnostic_nms,
            "wanted": detector.wanted,
            "printed": [
                {"box": box, "label": label, "score": score}
                for box, label, score in zip(*(part.tolist() for part in result.found), strict=True)
            ],
            "truths": self.labels.of(source) if self.labels else [],
            "noLoss": no_loss,
            "lambdaCoord": recipe.get("lambda_coord", 5),
            "lambdaNoobj": recipe.get("lambda_noobj", 0.5),
        }


def why_no_loss(description: Description) -> str | None:
    """None for weights that were trained by equation 3, on the targets of `encode`."""
    if "activation" not in description.settings:
        return "An exported file does not record the loss that trained it."
    recipe = (description.trained_by or {}) | {"assignment": description.assignment or "centre"}
    for key, papers in (("loss", "paper"), ("assignment", "centre")):
        if recipe.get(key, papers) != papers:
            return f"These weights were trained with {key}={recipe[key]}, not {key}={papers}."
    if (activation := description.settings["activation"]) != "linear":
        return f"This network ends in the activation “{activation}”, and the paper's is linear."
    return None


def thinned(grid: np.ndarray, num_classes: int, conf: float) -> tuple[float, np.ndarray]:
    """The lowest threshold that the page offers, and the grid with the cells under it rounded.

    They are rounded towards 0, so that none rises over the threshold.
    """
    if grid[..., 0].size <= EXACT_CELLS:
        return 0, grid
    confidence, classes = grid[..., 4:-num_classes:5], grid[..., -num_classes:]
    best = confidence.max(-1).clip(0) * classes.max(-1).clip(0)  # [rows, cols]
    lowest = min(conf, max(0.01, float(np.sort(best, axis=None)[-EXACT_CELLS - 1])))
    return lowest, np.where(best[..., None] > lowest, grid, np.trunc(grid * 1024) / 1024)


def packed(grid: np.ndarray) -> str:
    """float32 as four planes of bytes, a channel at a time, which deflates far better."""
    values = np.ascontiguousarray(grid.transpose(2, 0, 1), "<f4")
    planes = values.view(np.uint8).reshape(-1, 4).T
    return base64.b64encode(zlib.compress(planes.tobytes())).decode()


def frame_of(resize: Resize, size: np.ndarray) -> list[float]:
    """The network's input, padding and all, as a box in the photo's pixels."""
    canvas = resize.canvas(size)
    corner = resize.window(size, canvas)[:2]
    return (np.array([-corner, canvas - corner]) * size / resize.scaled(size)).ravel().tolist()


def as_jpeg(image: np.ndarray, side: int) -> str:
    picture, buffer = Image.fromarray(image), io.BytesIO()
    picture.thumbnail((side, side))
    picture.save(buffer, "JPEG", quality=80)
    return "data:image/jpeg;base64," + base64.b64encode(buffer.getvalue()).decode()
