"""What lies beside the ONNX file in `export --python`'s folder."""

import inspect
import re
from pathlib import Path

from data.tiling import tile_windows
from engine.predict.decoding import WEAKEST
from engine.predict.detector import Detector
from engine.predict.tiles import merge_views
from utils.detections import Detections, area, intersection, overlap

SCRIPT = Path(__file__).with_name("detect.py")
ON_TILES = f'''"""For detect.py, whose model was trained on tiles. Most of it is yolov1's code."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

InputError = ValueError


def on_tiles(look, photo, tile, conf):
    """As `look`, merged from the whole photo and its tiles."""
    windows, views = tile_windows(photo.shape[1], photo.shape[0], tile), []
    for x1, y1, x2, y2 in windows:
        rows = look(photo[y1:y2, x1:x2], min(conf, {WEAKEST}))
        views.append(Detections(rows[:, :4] + [x1, y1, x1, y1], rows[:, 5], rows[:, 4]))
    found = merge_views(views, windows, 1) if len(views) > 1 else views[0]
    return np.column_stack([found.boxes, found.scores, found.labels])


def nms(found, *_):
    return found  # detect.py does it
'''


def write_script(folder: Path, detector: Detector) -> None:
    """The model is there already, and its metadata holds every setting but the IoU."""
    text = SCRIPT.read_text("utf-8").replace("IOU = 0.5", f"IOU = {detector.iou}")
    (folder / SCRIPT.name).write_text(text, "utf-8")
    if detector.tile:
        parts = [inspect.getsource(part) for part in (Detections, area, intersection, overlap)]
        files = [Path(inspect.getfile(part)) for part in (tile_windows, merge_views)]
        parts += [re.sub(r"(?m)^from .*utils\..*\n", "", f.read_text("utf-8")) for f in files]
        (folder / "tiles.py").write_text("\n\n".join([ON_TILES, *parts]), "utf-8")
