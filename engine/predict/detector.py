"""`Detector`: from weights and an image to boxes in that image's pixels."""

import os
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from itertools import groupby, islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Self, TypedDict, Unpack

import numpy as np

from data.resize import Resize
from data.tiling import MIN_TILE, tile_windows
from engine.backends import open_backend
from engine.backends.base import Backend, Outputs
from engine.predict.decoding import WEAKEST, Conf, Decoder, Thresholds, labels_of
from engine.predict.inputs import as_array
from engine.predict.result import Origin, Result
from engine.predict.sources import Reading, find_recording, needs_stream, read_clips
from engine.predict.writers import Tables
from engine.track.counters import Shapes, counters_from
from engine.track.ignore import Ignored
from engine.track.tracker import Tracker
from models.io.description import Description
from models.io.find import find_weights, runs_best
from utils.detections import Detections
from utils.files import PathLike
from utils.images import read_image
from utils.messages import InputError, flag, say
from utils.prefetch import one_ahead
from utils.video.frames import RATES, is_rate

if TYPE_CHECKING:
    import torch

DEFAULT_CONF = 0.25  # for weights that have no threshold of their own
BATCH_SIZE = 8  # images
FOR_VIDEO = "voc-tiny"  # the bundled model that is fast enough


class Settings(TypedDict, total=False):
    """The keywords that `load` takes for good, and a call or a stream for itself."""

    classes: Iterable[str | int] | int | None  # names or ids
    size: int | None
    tile: int | None
    flip: bool | None
    agnostic_nms: bool | None
    bgr: bool | None  # arrays and tensors are in OpenCV's order


class Views(NamedTuple):
    """An image, and the parts of it that the network sees. The first is all of it."""

    image: np.ndarray  # uint8 [H, W, 3]
    origin: Origin
    windows: np.ndarray  # [n, 4] in its pixels
    mirrored: list[bool]  # [n]
    inputs: list[np.ndarray]  # n of uint8 [h, w, 3]


@dataclass(slots=True)  # so that setting an attribute that it lacks is an error
class Detector:
    """Call it with an image, or with a list of them. `stream` takes videos and folders too.

    An image is a path, a file's bytes, an open file, a PIL image, an RGB array [H, W, 3] or a
    tensor [3, H, W]; arrays and tensors are uint8, or floats in 0..1.
    """

    backend: Backend
    description: Description  # what the weight file says
    resize: Resize
    path: Path
    conf: float = DEFAULT_CONF
    iou: float = 0.5
    wanted: list[int] | None = None  # the labels that are kept; None is all
    tile: int | None = None
    flip: bool = False
    tracker: Tracker | None = None
    tables: Tables | None = None
    ignored: Ignored | None = None
    agnostic_nms: bool = False
    bgr: bool = False
    class_conf: Mapping[int, float] = field(default_factory=dict)  # by label, in place of `conf`
    fps: float | None = None  # of frames that have no times

    @classmethod
    def load(
        cls,
        weights: PathLike | None = None,
        device: "str | torch.device | None" = None,
        *,
        conf: Conf = None,
        iou: float = 0.5,
        track: bool = False,
        count_line: Shapes = None,
        zone: Shapes = None,
        ignore: Shapes = None,
        point: str | None = None,
        max_hidden: float | None = None,
        fps: float | None = None,
        csv: PathLike | None = None,
        counts: PathLike | None = None,
        precision: "str | torch.dtype" = "auto",
        cfg: PathLike | None = None,
        backbone: Any = None,
        **settings: Unpack[Settings],
    ) -> Self:
        """`weights` is a file, a run or a bundled model; by default the newest run's, else "voc",
        or with tracking or `fps`, "voc-tiny".

        The keywords are `predict.py`'s flags, `classes`, `size`, `tile`, `flip` and `agnostic_nms`
        among them, and `bgr`. `conf`, `size` and `tile` default to the weights' own. `conf` may
        be by class: `{"person": 0.5, "*": 0.3}`.
        """
        counters = counters_from(count_line, zone, point)
        ignored = None if ignore is None else Ignored(ignore, point)
        tracks = track or bool(counters)
        if fps is not None and not is_rate(fps):
            raise InputError(f"{flag('fps', fps)}: must be {RATES}")
        if max_hidden is not None and not tracks:
            say(f"warning: {flag('max_hidden')} has no effect, as nothing is tracked")
        if point and not (counters or ignored):
            say(f"warning: {flag('point')} has no effect, as there is no line, zone or polygon")
        if weights is None:
            weights = next(iter(runs_best()), FOR_VIDEO if tracks or fps else "voc")
            hint = f'; for video, "{FOR_VIDEO}" is much faster' if weights == "voc" else ""
            say(f"weights: {weights}{hint}")
        path = find_weights(weights)
        backend, saved = open_backend(path, device, precision, cfg, backbone)
        resize = Resize(**saved.input)
        if tracks and saved.track_size and resize.varies:
            resize = resize.with_size(saved.track_size)
        detector = cls(
            backend,
            saved,
            resize,
            path,
            DEFAULT_CONF if saved.conf is None else saved.conf,
            tile=saved.tile,
            tracker=Tracker(saved.classes, counters, fps, max_hidden) if tracks else None,
            ignored=ignored,
            fps=fps,
        )._with(conf, iou, **settings)
        if csv is None and counts is None:
            return detector
        kept = [detector.names[label] for label in dict.fromkeys(detector.wanted or detector.names)]
        return replace(detector, tables=Tables(csv, counts, kept, has_events=bool(counters)))

    @property
    def classes(self) -> list[str]:
        """All that the network knows, in id order."""
        return self.description.classes

    @property
    def names(self) -> dict[int, str]:
        """By class id, from 1."""
        return dict(enumerate(self.classes, 1))

    @property
    def thresholds(self) -> Thresholds:
        return Thresholds(self.conf, self.class_conf)

    def __call__(
        self,
        source: Any,
        conf: Conf = None,
        iou: float | None = None,
        **settings: Unpack[Settings],
    ) -> Any:
        """A `Result`, or a list of them. The keywords hold for this call only."""
        detector = self._with(conf, iou, **settings)
        is_many = isinstance(source, list | tuple) or getattr(source, "ndim", 0) == 4
        sources = source if is_many else [source]
        batches: Iterable[list[Views]] = (
            [detector.prepare(item) for item in sources[start : start + BATCH_SIZE]]
            for start in range(0, len(sources), BATCH_SIZE)
        )
        if len(sources) > BATCH_SIZE:
            batches = one_ahead(batches)
        results = [result for batch in batches for result in detector.detect(batch)]
        return results if is_many else results[0]

    def stream(
        self,
        source: Any,
        every: int = 1,
        *,
        conf: Conf = None,
        iou: float | None = None,
        join: bool = False,
        on_error: Callable[[InputError], object] | None = None,
        **settings: Unpack[Settings],
    ) -> Generator[Result, None, None]:
        """A result for each photo, and for each `every`th frame, as it is asked for.

        `source` is a file, a folder, a glob, an address or a camera's number; or an iterable of
        those, or of images, which are then one video's frames. The tracker starts anew with each
        video. With a tracker or an `fps`, a folder of images is a video too. With `join`, the
        videos are the parts of one recording.

        What can't be read raises an error; or `on_error` is given that, and the rest go on.
        """
        if not (isinstance(every, int | np.integer) and every >= 1):
            raise InputError(f"every={every}: must be a whole number from 1")
        detector = self._with(conf, iou, **settings)
        if join:
            source = find_recording([source] if isinstance(source, str | os.PathLike) else source)
        for is_video, clip in read_clips(source, self.reading(every), detector.prepare):
            with closing(clip), self._one_video() if is_video else nullcontext():
                for views in clip:
                    try:
                        if isinstance(views, InputError):
                            raise views
                        (result,) = detector.detect([views], track=is_video)
                    except InputError as error:
                        if on_error is None:
                            raise
                        on_error(error)
                        if is_video:
                            break
                    else:
                        yield result

    def reading(self, every: int) -> Reading:
        counts = bool(self.tracker and self.tracker.counters)
        return Reading(every, bool(self.tracker or self.fps), self.fps, counts)

    def prepare(self, source: Any, origin: Origin | None = None) -> Views:
        """The first half of a call: decoding and resizing, which another thread may do."""
        is_path = isinstance(source, str | os.PathLike)
        origin = origin or Origin(str(source) if is_path else None)
        # Frames that we decode have a source, and are RGB.
        image = _read(source) if is_path else as_array(source, self.bgr and not origin.source)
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
        inputs = list(map(self.resize.apply, crops, canvases))
        return Views(image, origin, windows, mirrored, inputs)

    def detect(self, batch: Sequence[Views], track: bool = True) -> list[Result]:
        """The second half of a call."""
        outputs = self.outputs([pixels for views in batch for pixels in views.inputs])
        results = []
        for views in batch:
            results.append(self._result(views, list(islice(outputs, len(views.inputs))), track))
            if self.tables:
                self.tables.add(results[-1])
        return results

    def outputs(self, inputs: list[np.ndarray]) -> Iterator[Outputs]:
        """The network's, for each input. Those of one shape run as a batch."""
        for _, group in groupby(inputs, key=np.shape):
            while alike := list(islice(group, self.backend.batch_size)):
                outputs = self.backend(np.stack(alike))
                if not np.isfinite(outputs.grid).all():
                    self._refuse_output()
                yield from map(Outputs, *outputs)

    @contextmanager
    def _one_video(self) -> Iterator[None]:
        """Tracks start anew with a video, and stays in zones end with it."""
        if self.tracker:
            self.tracker.reset()
        try:
            yield
        finally:
            if self.tracker and self.tables:
                self.tables.end_video(self.tracker.open_stays())

    def _result(self, views: Views, outputs: list[Outputs], track: bool) -> Result:
        weakest = min(self.conf, WEAKEST, *self.class_conf.values())
        decoder = Decoder(self.resize, weakest, self.iou, False, self.agnostic_nms, self.wanted)
        parts = zip(outputs, views.windows, views.mirrored, strict=True)
        each = [decoder.view(o.boxes, o.scores, window, flip) for o, window, flip in parts]
        found = decoder.photo(each, views.windows)
        found = Detections(
            found.boxes.astype(np.float32), found.labels, found.scores.astype(np.float32)
        )
        image, origin, tracker = views.image, views.origin, self.tracker if track else None
        size = image.shape[1], image.shape[0]
        tracked, polygons = None, list[np.ndarray]()
        if self.ignored:
            found, polygons = self.ignored.drop(found, size, (tracker and tracker.size) or size)
        if tracker:
            conf = self.thresholds.of(found.labels)
            tracked = tracker.update(found, conf, size, origin.time, origin.duration)
        return Result(
            found, self.thresholds, self.classes, image, outputs[0], origin, tracked, polygons
        )

    def _refuse_output(self) -> None:
        is_reduced = "float16" in str(self.backend)
        cure = f"try {flag('precision', 'float32')}" if is_reduced else "train it again"
        raise InputError(f"the network gives nan or inf on {self.backend}; {cure}", self.path)

    def _with(self, conf: Conf, iou: float | None, **settings: Any) -> Self:
        """A copy with the settings that are not None."""
        if unknown := settings.keys() - Settings.__annotations__.keys():
            raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
        settings["conf"], settings["class_conf"] = self.thresholds.changed(conf, self.classes)
        settings["iou"] = iou
        given = {key: value for key, value in settings.items() if value is not None}
        if not 0 <= given.get("iou", 0) <= 1:
            raise InputError(f"{flag('iou', iou)}: must be from 0 to 1")
        tile = given.get("tile")
        if tile and not (isinstance(tile, int | np.integer) and tile >= MIN_TILE):
            raise InputError(
                f"{flag('tile', tile)}: must be {MIN_TILE} whole pixels or more, or 0 for none"
            )
        if "classes" in given:
            given["wanted"] = labels_of(given.pop("classes"), self.classes)
        if "size" in given:
            given["resize"] = self.resize.with_size(given.pop("size"))
        detector = replace(self, **given)
        if detector.wanted is not None and isinstance(conf, Mapping):
            for label in detector.class_conf.keys() - detector.wanted:
                why = f"which {flag('classes')} leaves out"
                say(f"warning: {flag('conf')} has no effect on {self.names[label]}, {why}")
        return detector


def _read(path: PathLike) -> np.ndarray:
    try:
        return read_image(path)
    except InputError:
        if not needs_stream(path):
            raise
    raise InputError("for a video, a folder, a glob or a stream, use detector.stream(source)")
