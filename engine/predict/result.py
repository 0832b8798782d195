"""What a detector found in one image."""

import copy
import io
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
from PIL import Image

from engine.backends.base import Outputs
from engine.predict.decoding import Thresholds
from engine.track.tally import Tally
from engine.track.tracker import Tracked
from utils.detections import Detections
from utils.draw_box import draw_objs
from utils.messages import import_extra

if TYPE_CHECKING:
    from torch import Tensor


class Origin(NamedTuple):
    """Where an image comes from."""

    source: str | None = None  # a file, a stream or a camera
    frame: int | None = None  # from 0
    time: float | None = None  # seconds
    duration: float | None = None


class Row(NamedTuple):
    """One detection, in plain Python values."""

    name: str
    score: float
    box: tuple[float, ...]  # x1, y1, x2, y2
    label: int
    track: int | None


class Result:
    """Detections, best first. They are held as arrays; asking for a tensor imports torch."""

    def __init__(
        self,
        found: Detections,
        thresholds: Thresholds,
        classes: list[str],
        image: np.ndarray,
        outputs: Outputs,
        origin: Origin,
        tracked: Tracked | None = None,
        ignored: Sequence[np.ndarray] = (),
    ) -> None:
        is_kept = found.scores > thresholds.of(found.labels)
        if tracked:
            is_kept[tracked.rows] = True
        self.found, self.weak = found.take(is_kept), found.take(~is_kept)
        self.thresholds, self.conf, self._classes = thresholds, thresholds.default, classes
        self.names = [classes[label - 1] for label in self.found.labels.tolist()]  # [N]
        self.image = image  # uint8 [H, W, 3], upright
        self.source, self.frame, self.time, self.duration = origin
        self.outputs = outputs  # the network's, for the whole image
        self.tracks = tracked.tracks if tracked else None  # [N]; an id is None until confirmed
        self.tally = tally = (tracked.tally if tracked else Tally([]))._replace(ignored=ignored)
        self.lines, self.zones, self.events = tally.lines, tally.zones, tally.events

    @cached_property
    def boxes(self) -> "Tensor":
        """[N, 4] x1, y1, x2, y2 in the upright image's pixels."""
        return _tensor(self.found.boxes)

    @cached_property
    def labels(self) -> "Tensor":
        """[N] class ids from 1."""
        return _tensor(self.found.labels)

    @cached_property
    def scores(self) -> "Tensor":
        return _tensor(self.found.scores)

    @cached_property
    def grid(self) -> "Tensor":
        """The network's output, [rows, cols, 5·B + C]."""
        return _tensor(self.outputs.grid)

    def numpy(self) -> Detections:
        """`.boxes`, `.labels` and `.scores` as arrays."""
        return self.found

    def __iter__(self) -> Iterator[Row]:
        found, tracks = self.found.map(np.ndarray.tolist), self.tracks or [None] * len(self)
        return map(Row, self.names, found.scores, map(tuple, found.boxes), found.labels, tracks)

    def __getitem__(self, index: Any) -> Self:
        """The result with only some detections: by a mask, an index, a slice or a list of rows."""
        index = index.tolist() if hasattr(index, "tolist") else index
        rows = np.atleast_1d(np.arange(len(self))[index])
        part = copy.copy(self)
        part.found, part.names = self.found.take(rows), [self.names[row] for row in rows]
        part.tracks = self.tracks and [self.tracks[row] for row in rows]
        for cached in ("boxes", "labels", "scores"):
            vars(part).pop(cached, None)
        return part

    def __len__(self) -> int:
        return len(self.names)

    def __str__(self) -> str:
        return ", ".join(f"{n} {name}" for name, n in Counter(self.names).items()) or "nothing"

    def __repr__(self) -> str:
        return f"<Result: {self}>"

    def draw(
        self, labels: bool = True, line_thickness: int | None = None, font_size: int | None = None
    ) -> Image.Image:
        """The image with its boxes. Without a `font_size`, each caption is sized by its box."""
        boxes = self.found.boxes
        side = math.sqrt(self.image.shape[0] * self.image.shape[1])
        line, font = max(2, round(side / 180)), max(11, round(side / 32))
        usual_box = float(np.median(boxes[:, 2:] - boxes[:, :2])) if len(self) else side
        picture = draw_objs(
            Image.fromarray(self.image),
            boxes,
            self.found.labels,
            self.found.scores,
            dict(zip(self.found.labels.tolist(), self.names, strict=True)),
            box_thresh=0,
            line_thickness=line_thickness or min(line, max(2, round(usual_box / 30))),
            font_size=font_size or font,
            tracks=self.tracks,
            captions=labels,
            smallest_font=None if font_size else max(10, round(side / 120)),
        )
        self.tally.draw(picture, self._classes, line, font_size or font)
        return picture

    def crops(self) -> list[Image.Image]:
        """Each object's pixels, cut outwards to whole ones."""
        boxes = self.found.boxes
        whole = np.hstack([np.floor(boxes[:, :2]), np.ceil(boxes[:, 2:])]).astype(int)
        picture = Image.fromarray(self.image)
        return [picture.crop(box) for box in whole.tolist()]

    def to_dict(self) -> dict[str, Any]:
        detections = [
            {"label": name, "score": round(score, 5), "box": [round(value, 2) for value in box]}
            for name, score, box, *_ in self
        ]
        for detection, track in zip(detections, self.tracks or [], strict=False):
            detection["track"] = track
        height, width, _ = self.image.shape
        return {"width": width, "height": height, "detections": detections} | self.tally.to_dict()

    def to_supervision(self) -> Any:
        """As `supervision.Detections`, whose class ids count from 0. No track yet is −1."""
        supervision = import_extra("supervision", "to_supervision()")
        tracks = [-1 if track is None else track for track in self.tracks or []]
        return supervision.Detections(
            xyxy=self.found.boxes.copy(),
            confidence=self.found.scores.copy(),
            class_id=self.found.labels - 1,
            tracker_id=None if self.tracks is None else np.array(tracks, dtype=int),
            data={"class_name": np.array(self.names, dtype=str)},
        )

    def _repr_png_(self) -> bytes:
        buffer = io.BytesIO()
        self.draw().save(buffer, "PNG")
        return buffer.getvalue()


def _tensor(array: np.ndarray) -> Any:
    """Where torch is not installed, the array itself."""
    try:
        import torch
    except ImportError:
        return array
    return torch.from_numpy(array)
