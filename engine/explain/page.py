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
PHOTO_SIDES = 960, 1280  # the embedded photo is as large as the network's input, within these
EXACT_CELLS = 2000  # in a finer grid, all but this many of the best cells are rounded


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
            data=json.dumps(self._data(result)).replace("<", r"\u003c"),  # or a name could end it
        )
        write_whole(path, page)

    def _data(self, result: Result) -> dict[str, Any]:
        """All that the scripts know. Boxes are in the photo's pixels."""
        detector, grid, source = self.detector, result.outputs.grid, result.source or ""
        names, recipe = detector.classes, detector.description.trained_by or {}
        size = np.array(result.image.shape[1::-1])
        no_loss = why_no_loss(detector.description)
        least = min([result.conf, *detector.class_conf.values()])
        lowest, stored = thinned(grid, len(names), least) if no_loss else (0, grid)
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
            "classConf": dict(detector.class_conf),
            "lowestConf": lowest,
            "iou": detector.iou,
            "agnostic": detector.agnostic_nms,
            "wanted": detector.wanted,
            "whyDiffers": why_differs(detector, size),
            "printed": [{"box": row.box, "label": row.label, "score": row.score} for row in result],
            "truths": self.labels.of(source) if self.labels else [],
            "noLoss": no_loss,
            "cellMeaning": cell_meaning(detector.description),
            "lambdaCoord": recipe.get("lambda_coord", 5),
            "lambdaNoobj": recipe.get("lambda_noobj", 0.5),
        }


def cell_meaning(description: Description) -> str:
    """How this model's cells differ from the paper's, if they do."""
    differences = []
    if description.assignment not in (None, "centre"):
        differences.append(
            "In the paper, only the cell that holds an object's centre reports it. This model "
            "taught several cells on each object to report it, and NMS keeps one of their boxes."
        )
    if description.settings.get("activation") not in (None, "linear", "sigmoid"):
        differences.append(
            "A cell predicts the distances from its middle to the box's four sides, which are "
            "shown here converted to the paper's x, y, √w and √h."
        )
    if differences:
        differences.append(
            "So a box's centre can be outside its cell: an x of 1.9 is 1.9 cells to the right of "
            "the cell's left edge."
        )
    if description.settings.get("calibration"):
        differences.append(
            "The confidence is calibrated, so that a score is the chance that its box is right."
        )
    return " ".join(differences)


def why_differs(detector: Detector, size: np.ndarray) -> str:
    """What `predict.py` does that the page does not repeat."""
    if detector.flip or (detector.tile and size.max() > detector.tile):
        return (
            "It merges several views of the photo, from tiles or --flip, and this page follows "
            "only the first, which is the whole photo."
        )
    if detector.ignored:
        return "It drops the detections in the areas of --ignore, and this page keeps them."
    if detector.agnostic_nms and detector.class_conf:
        return "With --agnostic-nms, a box under its class's threshold can still remove another."
    return ""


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
    """The grid compressed, in base64. Grouped by byte and by channel, it compresses far better."""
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
