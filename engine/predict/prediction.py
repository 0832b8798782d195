"""Predicting on files, folders, videos, streams and cameras, and saving what was found."""

import errno
import json
from collections.abc import Generator, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image

from engine.predict.detector import Detector, Views
from engine.predict.result import Result
from engine.predict.sources import Source, is_photo
from engine.visualise.explain import explain
from utils.draw_grid import save_picture
from utils.files import percent_encode, safe_name, unused_name
from utils.messages import InputError, count, progress, say
from utils.prefetch import one_ahead
from utils.video.names import without_password
from utils.window import Window

if TYPE_CHECKING:  # their imports are slow, and most runs need neither
    from engine.predict.prelabels import Prelabels
    from utils.video.reading import Frame, Video

JPEG_SIDE = 65_500  # pixels, at most


@dataclass
class Prediction:
    """One run of `predict.py`."""

    detector: Detector
    out: Path
    window: Window
    as_json: bool = False
    explains: bool = False
    prelabels: "Prelabels | None" = None

    def __post_init__(self) -> None:
        self._taken = {path.stem.casefold() for path in self.out.iterdir()}  # never overwritten
        self._failed = 0
        self._has_hinted = False

    def run(self, sources: Sequence[Source]) -> int:
        """Returns how many sources failed; the others are still done."""
        try:
            for are_photos, group in groupby(sources, is_photo):
                if are_photos:
                    self._photos([Path(str(source)) for source in group])
                else:
                    for source in group:
                        self._attempt(self._video, source)
        finally:
            if self.prelabels:
                folder = self._new_path(f"labels-{self.prelabels.format}", "")
                self.prelabels.save(folder, self._new_path("review", ".csv"))
        return self._failed

    def _attempt(self, work: Any, *arguments: Any) -> None:
        try:
            work(*arguments)
        except InputError as error:
            self._fail(str(error))
        except OSError as error:
            if error.errno in (errno.EPIPE, errno.ENOSPC):  # the next source would fare no better
                raise
            where = str(error.filename or arguments[0])
            where = without_password(where) if "://" in where else where
            self._fail(f"{where}: {error.strerror or error}")

    def _fail(self, message: str) -> None:
        say(f"error: {percent_encode(message)}")
        self._failed += 1

    def _photos(self, paths: list[Path]) -> None:
        with closing(one_ahead(map(self._prepare, paths))) as prepared:
            for path, views in zip(paths, prepared, strict=True):
                if isinstance(views, str):
                    self._fail(views)
                else:
                    self._attempt(self._photo, path, views)

    def _prepare(self, path: Path) -> Views | str:
        """A photo's inputs, or what is wrong with it."""
        try:
            return self.detector.prepare(path)
        except InputError as error:
            return str(error) if str(error).startswith(str(path)) else f"{path}: {error}"
        except MemoryError:
            return f"{path}: is too large for the memory that is free"

    def _photo(self, path: Path, views: Views) -> None:
        (result,) = self.detector.detect([views], track=False)
        picture = result.draw()
        as_png = path.suffix.lower() == ".png" or max(picture.size) > JPEG_SIDE
        saved = [self._new_path(path.stem, ".png" if as_png else ".jpg")]
        save_picture(picture, saved[0])
        if self.explains:
            picture = self._explain(result)
            saved.append(self._new_path(f"{path.stem}-explained", ".png"))
            save_picture(picture, saved[1])
        say(f"{percent_encode(str(path))}: {result} → {', '.join(map(str, saved))}")
        self._hint(result)
        self._report(result, str(path))
        if self.prelabels is not None:
            self.prelabels.add(path, result)
        self.window.show(picture, percent_encode(str(path)))

    def _explain(self, result: Result) -> Image.Image:
        classes, resize = self.detector.classes, self.detector.resize
        return explain(result.image, result.outputs, result.found, classes, resize)

    def _hint(self, result: Result) -> None:
        if not len(result) and len(result.weak.scores) and not self._has_hinted:
            self._has_hinted = True
            name, best = self.detector.classes[result.weak.labels[0] - 1], result.weak.scores[0]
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
        writer = VideoWriter(self._new_path(stem, ".mp4"), video)
        origin = str(source) if isinstance(source, int) else video.name
        if self.detector.tracker:
            self.detector.tracker.reset()
        done, is_whole = 0, False
        try:
            with closing(self._frames(video)) as frames:
                for frame, views in progress(frames, video.name, total=video.length, unit="frame"):
                    (result,) = self.detector.detect([views])
                    picture = self._explain(result) if self.explains else result.draw()
                    writer.write(frame._replace(pixels=np.asarray(picture)))
                    self._report(result, origin, frame=done, time=round(frame.time, 4))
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

    def _frames(self, video: "Video") -> "Generator[tuple[Frame, Views], None, None]":
        from utils.video.reading import VideoFile

        frames = ((frame, self.detector.prepare(frame.pixels)) for frame in video)
        # A live frame that was fetched ahead would be stale by the time it is used.
        return one_ahead(frames) if isinstance(video, VideoFile) else frames

    def _report(self, result: Result, image: str, **moment: Any) -> None:
        if self.as_json:
            print(json.dumps({"image": image} | moment | result.to_dict()), flush=True)
        if self.detector.table:
            self.detector.table.add(result, image, **moment)

    def _new_path(self, stem: str, suffix: str) -> Path:
        return self.out / (unused_name(safe_name(stem), self._taken) + suffix)
