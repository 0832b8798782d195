"""Predicting on files, folders, videos, streams and cameras, and saving what was found."""

import errno
import json
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image

from engine.predict.detector import Detector
from engine.predict.result import Result
from engine.predict.sources import Source, is_photo
from engine.predict.writers import OutputFolder
from engine.visualise.explain import explain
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
        from utils.video.live import open_video
        from utils.video.writing import VideoWriter

        video = open_video(source)
        stem = f"camera-{source}" if isinstance(source, int) else "stream"
        stem = source.stem if isinstance(source, Path) else stem
        writer = VideoWriter(self.out.new_path(stem, ".mp4"), video)
        done, is_whole = 0, False
        try:
            with closing(self.detector.stream(video)) as results:
                for result in progress(results, video.name, total=video.length, unit="frame"):
                    picture = self._explain(result) if self.explains else result.draw()
                    writer.write(Frame(np.asarray(picture), result.time, result.duration))
                    self._report(result, frame=result.frame, time=round(result.time, 4))
                    done += 1
                    self.window.show(picture, percent_encode(video.name), wait=False)
                    if self.window.closed:
                        return
            is_whole = True
        finally:
            writer.close(is_whole)
            video.close()
            self.window.close()
            if done:
                say(f"{percent_encode(video.name)}: {count(done, 'frame')} → {writer.path}")
            if done and self.detector.tracker and self.detector.tracker.counter:
                say(self.detector.tracker.counter.table())

    def _report(self, result: Result, **moment: Any) -> None:
        if self.as_json:
            print(json.dumps({"image": result.source} | moment | result.to_dict()), flush=True)
