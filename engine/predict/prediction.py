"""Predicting on files, folders, videos, streams and cameras, and saving or explaining it."""

import errno
import json
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image, ImageDraw

from data.resize import Resize
from engine.predict.detector import Detector
from engine.predict.report import Report, report_sum
from engine.predict.result import Result
from engine.predict.sources import Frames, Recording, Source, is_photo, open_source
from engine.predict.writers import OutputFolder
from engine.track.summary import Summary
from models.io.find import BEST, LAST
from utils.detections import Detections
from utils.draw_box import draw_objs, drawable, font_for
from utils.draw_grid import draw_cells, side_by_side
from utils.files import percent_encode
from utils.messages import InputError, count, progress, say
from utils.video.frames import Frame
from utils.window import Window

if TYPE_CHECKING:  # its imports are slow, and most runs don't need it
    from engine.predict.prelabels import Prelabels
    from utils.video.writing import VideoWriter

# For --explain, in pixels.
PANEL = 448  # a smaller input is enlarged to this or more
NAMED = 32  # a smaller cell has no room for a name, so each class is named once


class Findings:
    """What was found in several photos, or in a video's frames, by class."""

    def __init__(self) -> None:
        self.images = self._empty = 0
        self._total, self._most, self._seen_in = Counter[str](), Counter[str](), Counter[str]()

    def add(self, result: Result) -> None:
        own = Counter(result.names)
        self.images, self._empty = self.images + 1, self._empty + (not own)
        self._total += own
        self._most |= own
        self._seen_in.update(own.keys())

    def of_photos(self) -> str:
        found = ", ".join(f"{n:,} {name}" for name, n in self._total.most_common())
        empty = f"; nothing in {self._empty:,} of them" * bool(self._empty)
        return f"{count(self.images, 'photo')}: {found + empty if found else 'nothing'}"

    def of_frames(self) -> str:
        """An object is in many frames, so the number of boxes would mislead."""
        found = ", ".join(
            f"{name} in {n:,}" + f" (up to {self._most[name]} at once)" * (self._most[name] > 1)
            for name, n in self._seen_in.most_common()
        )
        return f"{count(self.images, 'frame')}, with {found or 'nothing'}"


@dataclass
class Prediction:
    """One run of `predict.py`."""

    detector: Detector
    out: OutputFolder
    window: Window
    as_json: bool = False
    explains: bool = False
    prelabels: "Prelabels | None" = None
    every: int = 1
    records: bool = False  # live sources too, which have no end
    shows: bool = False
    write_page: Callable[[Result, Path], None] | None = None

    def __post_init__(self) -> None:
        self._failed, self._in_photos = 0, Findings()
        self._counted: list[Summary] = []  # each video's
        self._has_hinted = self._has_recorded = False

    def run(self, sources: Sequence[Source]) -> int:
        """Returns how many sources failed; the others are still done."""
        try:
            for are_photos, group in groupby(sources, is_photo):
                if are_photos:
                    for result in self.detector.stream(list(group), on_error=self._fail):
                        self._attempt(self._photo, result.source, result)
                else:
                    for source in group:
                        self._attempt(self._video, source)
        finally:
            if self.prelabels:
                folder = self.out.new_path(f"labels-{self.prelabels.format}")
                self.prelabels.save(folder, self.out.new_path("review", ".csv"))
            if self._in_photos.images > 1:
                say(self._in_photos.of_photos())
            if len(self._counted) > 1:
                report_sum(self._counted, self.out)
        if self.records and not (self._has_recorded or self._failed):
            say("warning: --record had no effect, as no source was a stream or a camera")
        return self._failed

    def _attempt(self, work: Any, *arguments: Any) -> None:
        try:
            work(*arguments)
        except InputError as error:
            self._fail(error)
        except OSError as error:
            if error.errno in (errno.EPIPE, errno.ENOSPC):  # the next source would fare no better
                raise
            where = str(error.filename or arguments[0])
            self._fail(InputError(str(error.strerror or error), where))

    def _fail(self, error: InputError) -> None:
        say(f"error: {percent_encode(str(error))}")
        self._failed += 1

    def _photo(self, source: str, result: Result) -> None:
        path, picture = Path(source), result.draw()
        saved = [self.out.save(picture, path.stem, as_png=path.suffix.lower() == ".png")]
        if self.explains:
            picture = self._explain(result)
            saved.append(self.out.save(picture, f"{path.stem}-explained", as_png=True))
            if self.write_page:
                saved.append(saved[-1].with_suffix(".html"))  # `out` has reserved the whole stem
                self.write_page(result, saved[-1])
        say(f"{percent_encode(source)}: {result} → {', '.join(map(str, saved))}")
        self._in_photos.add(result)
        self._hint(result)
        self._report(result)
        if self.prelabels is not None:
            self.prelabels.add(path, result)
        self.window.show(picture, percent_encode(source))

    def _explain(self, result: Result) -> Image.Image:
        classes, resize = self.detector.classes, self.detector.resize
        return explain(result.image, result.outputs, result.found, classes, resize)

    def _hint(self, result: Result) -> None:
        if not len(result) and len(result.weak.scores) and not self._has_hinted:
            self._has_hinted = True
            name, best = self.detector.names[result.weak.labels[0]], result.weak.scores[0]
            conf = result.thresholds.text(self.detector.classes)
            say(
                f"note: nothing there is over --conf {conf}, but {name} scores "
                f"{best:.3g}; a lower --conf shows more"
            )

    def _video(self, source: Source) -> None:
        from utils.video.writing import VideoWriter  # PyAV is slow to import

        with ExitStack() as ending:  # each step is taken, though an earlier one fails
            video = ending.enter_context(
                closing(open_source(source, self.detector.reading(self.every)))
            )
            path = self.out.new_path(_stem(source), ".mp4")
            writer, findings, is_whole = VideoWriter(path, video), Findings(), False
            saves = self.records or not video.is_live
            self._has_recorded |= saves and video.is_live
            if self.explains and not (saves or self.shows):
                say("warning: --explain has no effect on a live source without --record or --show")
            report = None
            if tracker := self.detector.tracker:
                report = Report(tracker, video, self.out, path.stem, self._settings())
                ending.callback(self._close_report, report)
            ending.callback(self._summarise, video.name, findings, path)
            ending.callback(self.window.close)
            ending.callback(lambda: writer.close(is_whole))
            results = ending.enter_context(closing(self.detector.stream(video)))
            for result in progress(results, video.name, total=video.length, unit="frame"):
                if report:
                    report.add(result)
                if saves or self.shows:
                    picture = self._explain(result) if self.explains else result.draw()
                    frame = Frame(np.asarray(picture), result.time, result.duration)
                    saves = saves and self._save_frame(writer, frame)
                    self.window.show(picture, percent_encode(video.name), wait=False)
                self._report(result, frame=result.frame, time=round(result.time, 4))
                if self.prelabels is not None:
                    self.prelabels.add_frame(path.stem, result)
                findings.add(result)
                if self.window.closed:
                    return
            is_whole = True

    def _save_frame(self, writer: "VideoWriter", frame: Frame) -> bool:
        """False if it could not, which ends the recording and not the count."""
        try:
            writer.write(frame)
        except OSError as error:
            self._fail(InputError(f"{error.strerror}; going on without it", writer.path))
            return False
        return True

    def _close_report(self, report: Report) -> None:
        if report.frames and report.summary.counters:
            self._counted.append(report.summary)
        report.close()

    def _summarise(self, name: str, findings: Findings, path: Path) -> None:
        if findings.images:
            saved = f" → {path}" if path.exists() else ""
            say(f"{percent_encode(name)}: {findings.of_frames()}{saved}")

    def _settings(self) -> str:
        path, conf = self.detector.path, self.detector.thresholds.text(self.detector.classes)
        weights = f"{path.parent.name}/" * (path.name in (BEST, LAST)) + path.name
        return f"Weights: {percent_encode(weights)}. Threshold: {conf}."

    def _report(self, result: Result, **moment: Any) -> None:
        if self.as_json:
            print(json.dumps({"image": result.source} | moment | result.to_dict()), flush=True)


def _stem(source: Source) -> str:
    if isinstance(source, Recording):
        return f"{_stem(source.parts[0])}-joined"
    if isinstance(source, Frames):
        return source.folder.resolve().name or "frames"
    if isinstance(source, Path):
        return source.stem
    return f"camera-{source}" if isinstance(source, int) else "stream"


def explain(
    image: np.ndarray,
    outputs: Sequence[np.ndarray],
    found: Detections,
    classes: list[str],
    resize: Resize,
) -> Image.Image:
    """`outputs` are the network's boxes, scores and grid, and `found` is what was kept of them."""
    (boxes, _, grid), size = outputs, np.array(image.shape[1::-1])
    num_boxes = (grid.shape[-1] - len(classes)) // 5
    zoom = -(-PANEL // resize.size)
    cell = resize.stride * zoom
    canvas = resize.canvas(size)
    picture = Image.fromarray(resize.apply(image, canvas))
    picture = picture.resize((canvas * zoom).tolist())
    rows, cols, _ = grid.shape

    boxes = boxes * np.tile(picture.size, 2)
    confidence = grid[..., 4 : 5 * num_boxes : 5].clip(0, 1)
    every_box = Image.blend(picture, Image.new("RGB", picture.size, "white"), 0.45)
    draw = ImageDraw.Draw(every_box, "RGBA")
    faintest, thickest = (70, 7) if cell >= NAMED else (4, 2)  # a fine grid has many more boxes
    for box, value in zip(boxes.tolist(), confidence.flatten().tolist(), strict=True):
        opacity = int(faintest + (255 - faintest) * value)
        draw.rectangle(box, outline=(0, 0, 0, opacity), width=1 + round(thickest * value))

    labels = grid[..., 5 * num_boxes :].argmax(-1) + 1
    class_map = draw_cells(picture, labels, opacity=0.25 + 0.55 * confidence.max(-1))
    _name_cells(class_map, labels, confidence.max(-1), classes, cell)

    window = resize.window(size, canvas) * zoom
    scale = (window[2:] - window[:2]) / size
    kept = found.boxes * np.tile(scale, 2) + np.tile(window[:2], 2)
    names = dict(enumerate(classes, 1))
    panels = {
        f"{rows}×{cols} grid on the input": draw_cells(picture, 0 * labels, opacity=0),
        f"all {len(boxes)} boxes, thicker with confidence": every_box,
        "each cell's likeliest class": class_map,
        "after the threshold and NMS": draw_objs(
            picture, kept, found.labels, found.scores, names, box_thresh=0, font_size=14
        ),
    }
    return side_by_side(list(panels.values()), list(panels), columns=2)


def _name_cells(
    picture: Image.Image, labels: np.ndarray, confidence: np.ndarray, classes: list[str], cell: int
) -> None:
    draw = ImageDraw.Draw(picture)
    for (row, col), label in np.ndenumerate(labels):
        is_surest = confidence[row, col] == confidence[labels == label].max()
        if cell >= NAMED or (is_surest and confidence[row, col] > confidence.max() / 4):
            font = font_for(classes[label - 1], size=10)
            name = drawable(classes[label - 1], label, font)[: cell // 6 if cell >= NAMED else None]
            corner = col * cell + 3, row * cell + 2
            draw.text(corner, name, "white", font, stroke_width=1, stroke_fill="black")
