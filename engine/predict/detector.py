"""`Detector`: from weights and an image to boxes in that image's pixels."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import groupby, islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from data.classes import labels_in
from data.resize import Resize
from data.tiling import MIN_TILE
from engine.predict.decoding import Found, area, decode_grid
from engine.predict.inputs import Views, views_of
from engine.predict.networks import Network, open_network
from engine.predict.result import Result
from engine.predict.tiles import merge_views
from engine.predict.writers import DetectionTable
from engine.track.tracker import Tracker
from models.io.find import find_weights
from utils.files import PathLike
from utils.messages import InputError, nearest
from utils.prefetch import one_ahead

if TYPE_CHECKING:
    import torch

DEFAULT_CONF = 0.25  # for weights that have no threshold of their own
WEAKEST = 0.01  # detections from here up to `conf` help in merging, tracking and reviewing
BATCH_SIZE = 8  # images


@dataclass
class Detector:
    """Call it with an image, or with a list of them.

    An image is a path, a PIL image, an RGB array [H, W, 3] or a tensor [3, H, W]; arrays and
    tensors are uint8, or floats in 0..1.
    """

    network: Network
    classes: list[str]  # all that the network knows, in id order
    fit: Resize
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
        network, saved = open_network(path, device, precision, cfg, backbone)
        fit = Resize(*saved.input)
        own_conf = DEFAULT_CONF if saved.conf is None else saved.conf
        detector = cls(network, saved.classes, fit, saved.num_boxes, path, own_conf)
        detector.tile, detector.provenance = saved.tile, saved.provenance
        detector.cfg, detector.backbone = cfg, backbone
        detector = detector._with(conf, iou, classes, tile, flip)
        if track or count_line is not None:
            detector.tracker = Tracker(saved.classes, count_line)
        if csv is not None:
            detector.table = DetectionTable(Path(csv))
        return detector

    @property
    def device(self) -> "torch.device":
        return self.network.device

    @property
    def precision(self) -> "torch.dtype":
        return self.network.precision

    @precision.setter
    def precision(self, precision: "str | torch.dtype") -> None:
        """Weights are cast as they are loaded, so this loads them again."""
        self.network, _ = open_network(self.path, self.device, precision, self.cfg, self.backbone)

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
        return self.network.run(images)

    def prepare(self, source: Any) -> Views:
        """The first half of a call: decoding and resizing, which another thread may do."""
        return views_of(source, self.fit, self.tile, self.flip)

    def detect(self, batch: Sequence[Views]) -> list[Result]:
        """The second half of a call."""
        grids = iter(self._grids([pixels for views in batch for pixels in views.inputs]))
        results = [self._result(views, list(islice(grids, len(views.inputs)))) for views in batch]
        if self.tracker:
            for result in results:
                self.tracker.update(result)
        return results

    def _grids(self, inputs: list[np.ndarray]) -> list[np.ndarray]:
        grids: list[np.ndarray] = []
        for _, group in groupby(inputs, key=np.shape):
            while alike := list(islice(group, self.network.batch_size)):
                grids.extend(self.network(np.stack(alike)))
        return grids

    def _result(self, views: Views, grids: list[np.ndarray]) -> Result:
        parts = list(map(self._decode, grids, views.windows, views.mirrored))
        found = parts[0] if len(parts) == 1 else merge_views(parts, views.windows, self.iou)
        found = Found(found.boxes.astype(np.float32), found.labels, found.scores.astype(np.float32))
        return Result(found, self.conf, self.classes, views.image, grids[0])

    def _decode(self, grid: np.ndarray, window: np.ndarray, is_mirrored: bool) -> Found:
        """One view's detections, in the photo's pixels."""
        found = decode_grid(grid, self.num_boxes, min(self.conf, WEAKEST), self.iou)
        corner, size = window[:2], window[2:] - window[:2]
        boxes = self.fit.to_image(found.boxes, size)
        if is_mirrored:
            boxes[:, [0, 2]] = size[0] - boxes[:, [2, 0]]
        keep = area(boxes) > 0  # not those wholly in the padding
        if self.wanted is not None:
            keep &= np.isin(found.labels, self.wanted)
        return found._replace(boxes=boxes + np.tile(corner, 2)).take(keep)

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


def _labels_of(names: Iterable[str], known: list[str]) -> list[int]:
    names = [names] if isinstance(names, str) else list(map(str, names))
    labels = labels_in(known, names)
    for name, label in zip(names, labels, strict=True):
        if not label:
            guess = nearest(name, known)
            raise InputError(f"--classes: the weights know no {name!r}; did you mean {guess!r}?")
    return labels
