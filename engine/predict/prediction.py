"""Predicting on files, folders, videos, streams and cameras, and saving what was found."""

import errno
import json
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image

from engine.explain import explain
from engine.predict.detector import Detector
from engine.predict.result import Result
from engine.predict.sources import Frames, Source, is_photo, open_source
from engine.predict.writers import OutputFolder
from utils.files import percent_encode
from utils.messages import InputError, count, progress, say
from utils.video.frames import Frame
from utils.video.names import without_password
from utils.window import Window

if TYPE_CHECKING:  # its imports are slow, and most runs don't need it
    from engine.predict.prelabels import Prelabels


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

    def __post_init__(self) -> None:
        self._failed = 0
        self._has_hinted = False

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
            where = without_password(where) if "://" in where else where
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
        say(f"{percent_encode(source)}: {result} → {', '.join(map(str, saved))}")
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
            say(
                f"note: nothing there is over --conf {result.conf:.3g}, but {name} scores "
                f"{best:.3g}; a lower --conf shows more"
            )

    def _video(self, source: Source) -> None:
        from utils.video.writing import VideoWriter  # PyAV is slow to import

        with ExitStack() as ending:  # each step is taken, though an earlier one fails
            video = ending.enter_context(closing(open_source(source, self.every)))
            writer = VideoWriter(self.out.new_path(_stem(source), ".mp4"), video)
            done, is_whole = 0, False
            ending.callback(lambda: self._summarise(video.name, done, writer.path))
            ending.callback(self.window.close)
            ending.callback(lambda: writer.close(is_whole))
            results = ending.enter_context(closing(self.detector.stream(video)))
            for result in progress(results, video.name, total=video.length, unit="frame"):
                picture = self._explain(result) if self.explains else result.draw()
                writer.write(Frame(np.asarray(picture), result.time, result.duration))
                self._report(result, frame=result.frame, time=round(result.time, 4))
                if self.prelabels is not None:
                    self.prelabels.add_frame(writer.path.stem, result)
                done += 1
                self.window.show(picture, percent_encode(video.name), wait=False)
                if self.window.closed:
                    return
            is_whole = True

    def _summarise(self, name: str, frames: int, path: Path) -> None:
        if frames:
            say(f"{percent_encode(name)}: {count(frames, 'frame')} → {path}")
            for table in self.detector.tracker.tables() if self.detector.tracker else []:
                say(table)

    def _report(self, result: Result, **moment: Any) -> None:
        if self.as_json:
            print(json.dumps({"image": result.source} | moment | result.to_dict()), flush=True)


def _stem(source: Source) -> str:
    if isinstance(source, Frames):
        return source.folder.resolve().name or "frames"
    if isinstance(source, Path):
        return source.stem
    return f"camera-{source}" if isinstance(source, int) else "stream"
