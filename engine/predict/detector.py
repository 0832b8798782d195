"""`Detector`: from weights and an image to boxes in that image's pixels."""

import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby, islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
from PIL import Image

from data.classes import labels_in
from data.resize import Resize
from data.tiling import MIN_TILE, tile_windows
from engine.backends import open_backend
from engine.backends.base import Backend, Outputs
from engine.predict.result import Result
from engine.predict.tiles import merge_views
from engine.predict.writers import DetectionTable
from engine.track.tracker import Tracker
from models.io.find import find_weights
from utils.detections import Detections, area, candidates, nms
from utils.files import PathLike
from utils.images import read_image, to_array
from utils.messages import InputError, nearest
from utils.prefetch import one_ahead

if TYPE_CHECKING:
    import torch

DEFAULT_CONF = 0.25  # for weights that have no threshold of their own
WEAKEST = 0.01  # detections from here up to `conf` help in merging, tracking and reviewing
BATCH_SIZE = 8  # images


class Views(NamedTuple):
    """An image, and the parts of it that the network sees. The first is all of it."""

    image: np.ndarray  # uint8 [H, W, 3]
    windows: np.ndarray  # [n, 4] in its pixels
    mirrored: list[bool]  # [n]
    inputs: list[np.ndarray]  # n of uint8 [h, w, 3]


@dataclass
class Detector:
    """Call it with an image, or with a list of them.

    An image is a path, a PIL image, an RGB array [H, W, 3] or a tensor [3, H, W]; arrays and
    tensors are uint8, or floats in 0..1.
    """

    backend: Backend
    classes: list[str]  # all that the network knows, in id order
    resize: Resize
    num_boxes: int
    path: Path
    conf: float = DEFAULT_CONF
    iou: float = 0.5
    wanted: list[int] | None = None  # the labels that are kept; None is all
    tile: int | None = None
    flip: bool = False
    tracker: Tracker | None = None
    table: DetectionTable | None = None
    provenance: dict[str, Any] | None = None  # which images trained and validated the weights
    cfg: PathLike | None = None
    backbone: Any = None

    @classmethod
    def load(
        cls,
        weights: PathLike | None = None,
        device: "str | torch.device | None" = None,
        *,
        conf: float | None = None,
        iou: float = 0.5,
        classes: Iterable[str] | None = None,
        tile: int | None = None,
        flip: bool = False,
        track: bool = False,
        count_line: Sequence[float] | None = None,
        csv: PathLike | None = None,
        precision: "str | torch.dtype" = "auto",
        cfg: PathLike | None = None,
        backbone: Any = None,
    ) -> Self:
        """`weights` is a file, a run or a bundled model; by default the newest run's, else "voc".

        The keywords are `predict.py`'s flags. `conf` and `tile` default to the weights' own.
        """
        path = find_weights(weights)
        backend, saved = open_backend(path, device, precision, cfg, backbone)
        detector = cls(
            backend,
            saved.classes,
            backend.resize,
            saved.settings["num_boxes"],
            path,
            DEFAULT_CONF if saved.conf is None else saved.conf,
            tile=saved.tile,
            provenance=saved.provenance,
            cfg=cfg,
            backbone=backbone,
        )
        detector = detector._with(conf, iou, classes, tile, flip)
        if track or count_line is not None:
            detector.tracker = Tracker(saved.classes, count_line)
        if csv is not None:
            detector.table = DetectionTable(Path(csv))
        return detector

    fit = property(lambda self: self.resize)  # their earlier names
    network = property(lambda self: self.backend)

    @property
    def device(self) -> "torch.device":
        return self.backend.device

    @property
    def precision(self) -> "torch.dtype":
        return self.backend.precision

    @precision.setter
    def precision(self, precision: "str | torch.dtype") -> None:
        """Weights are cast as they are loaded, so this loads them again."""
        self.backend, _ = open_backend(self.path, self.device, precision, self.cfg, self.backbone)

    def __call__(
        self,
        source: Any,
        conf: float | None = None,
        iou: float | None = None,
        *,
        classes: Iterable[str] | None = None,
        tile: int | None = None,
        flip: bool | None = None,
    ) -> Any:
        """A `Result`, or a list of them. The keywords hold for this call only."""
        detector = self._with(conf, iou, classes, tile, flip)
        is_many = isinstance(source, list | tuple) or getattr(source, "ndim", 0) == 4
        sources = source if is_many else [source]
        batches: Iterable[list[Views]] = (
            [detector.prepare(item) for item in sources[start : start + BATCH_SIZE]]
            for start in range(0, len(sources), BATCH_SIZE)
        )
        if len(sources) > BATCH_SIZE:
            batches = one_ahead(batches)
        results = [result for batch in batches for result in detector.detect(batch)]
        if self.table:
            for item, result in zip(sources, results, strict=True):
                self.table.add(result, str(item) if isinstance(item, str | os.PathLike) else "")
        return results if is_many else results[0]

    def run(self, images: "torch.Tensor") -> "torch.Tensor":
        """[n, 3, H, W] in 0..1, on the device → the grid."""
        return self.backend.run(images)

    def prepare(self, source: Any) -> Views:
        """The first half of a call: decoding and resizing, which another thread may do."""
        image = as_array(source)
        height, width, _ = image.shape
        whole = np.array([[0, 0, width, height]])
        windows = tile_windows(width, height, self.tile) if self.tile else whole
        crops = [image[y1:y2, x1:x2] for x1, y1, x2, y2 in windows.tolist()]
        mirrored = [False] * len(crops)
        if self.flip:
            crops += [crop[:, ::-1] for crop in crops]
            mirrored += [True] * len(windows)
            windows = np.tile(windows, (2, 1))
        canvases = self.resize.canvas(windows[:, 2:] - windows[:, :2])
        return Views(image, windows, mirrored, list(map(self.resize.apply, crops, canvases)))

    def detect(self, batch: Sequence[Views], track: bool = True) -> list[Result]:
        """The second half of a call."""
        outputs = self._outputs([pixels for views in batch for pixels in views.inputs])
        results = [self._result(views, list(islice(outputs, len(views.inputs)))) for views in batch]
        if self.tracker and track:
            for result in results:
                self.tracker.update(result)
        return results

    def _outputs(self, inputs: list[np.ndarray]) -> Iterator[Outputs]:
        """Each input's. Those of one shape run as a batch."""
        for _, group in groupby(inputs, key=np.shape):
            while alike := list(islice(group, self.backend.batch_size)):
                yield from map(Outputs, *self.backend(np.stack(alike)))

    def _result(self, views: Views, outputs: list[Outputs]) -> Result:
        parts = list(map(self._decode, outputs, views.windows, views.mirrored))
        found = parts[0] if len(parts) == 1 else merge_views(parts, views.windows, self.iou)
        boxes, labels, scores = found
        found = Detections(boxes.astype(np.float32), labels, scores.astype(np.float32))
        return Result(found, self.conf, self.classes, views.image, outputs[0])

    def _decode(self, outputs: Outputs, window: np.ndarray, is_mirrored: bool) -> Detections:
        """One view's detections, in the photo's pixels."""
        found = candidates(outputs.boxes, outputs.scores, min(self.conf, WEAKEST), True)
        if self.wanted is not None:
            found = found.take(np.isin(found.labels, self.wanted))
        found = nms(found, self.iou)
        corner, size = window[:2], window[2:] - window[:2]
        boxes = self.resize.to_image(found.boxes, size)
        if is_mirrored:
            boxes[:, [0, 2]] = size[0] - boxes[:, [2, 0]]
        is_seen = area(boxes) > 0  # not wholly in the padding
        return found._replace(boxes=boxes + np.tile(corner, 2)).take(is_seen)

    def _with(
        self,
        conf: float | None,
        iou: float | None,
        classes: Iterable[str] | None,
        tile: int | None,
        flip: bool | None,
    ) -> Self:
        """A copy with the settings that are not None."""
        for name, value in (("conf", conf), ("iou", iou)):
            if value is not None and not 0 <= value <= 1:
                raise InputError(f"--{name} {value}: must be from 0 to 1")
        if tile and not (isinstance(tile, int | np.integer) and tile >= MIN_TILE):
            raise InputError(
                f"--tile {tile}: must be {MIN_TILE} whole pixels or more, or 0 for none"
            )
        wanted = None if classes is None else _labels_of(classes, self.classes)
        given: dict[str, Any] = {"conf": conf, "iou": iou, "wanted": wanted, "tile": tile}
        given["flip"] = flip
        return replace(self, **{key: value for key, value in given.items() if value is not None})


def as_array(source: Any) -> np.ndarray:
    """A path, PIL image, array or tensor → uint8 [H, W, 3]."""
    if isinstance(source, str | os.PathLike):
        return read_image(source)
    if isinstance(source, Image.Image):
        return to_array(source)
    torch = sys.modules.get("torch")  # whoever has a tensor has imported it
    if torch and isinstance(source, torch.Tensor):
        source = (source.float() if source.is_floating_point() else source).numpy(force=True)
    if not isinstance(source, np.ndarray):
        raise InputError(
            f"an image is a path, PIL image, array or tensor, not {type(source).__name__}"
        )

    pixels = source[..., None] if source.ndim == 2 else source
    if pixels.ndim == 3 and pixels.shape[2] not in (1, 3, 4):
        pixels = pixels.transpose(1, 2, 0)
    if pixels.ndim != 3 or pixels.shape[2] not in (1, 3, 4) or not pixels.size:
        raise InputError(f"an image is [H, W, 3] or [3, H, W], not {list(source.shape)}")
    if pixels.dtype != np.uint8:
        if pixels.dtype.kind != "f" or not (-0.01 <= pixels.min() <= pixels.max() <= 1.01):
            raise InputError("an image's values must be uint8, or floats from 0 to 1")
        pixels = (pixels.clip(0, 1) * 255).round().astype(np.uint8)
    return np.ascontiguousarray(pixels.repeat(3, 2) if pixels.shape[2] == 1 else pixels[..., :3])


def _labels_of(names: Iterable[str], known: list[str]) -> list[int]:
    names = [names] if isinstance(names, str) else list(map(str, names))
    labels = labels_in(known, names)
    for name, label in zip(names, labels, strict=True):
        if not label:
            guess = nearest(name, known)
            raise InputError(f"--classes: the weights know no {name!r}; did you mean {guess!r}?")
    return labels
