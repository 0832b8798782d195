"""Predicting on files, folders, videos and cameras, and saving what was found."""

import glob
import json
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from data.formats.recognise import FORMATS
from data.formats.records import RawLabels, Record
from data.formats.writing import DatasetWriter
from data.reading.files import Files
from data.reading.validate import validate
from engine.predict.detector import Detector
from engine.predict.result import Result
from engine.visualise.explain import explain
from utils import images, video
from utils.draw_grid import save_picture
from utils.files import shown, unused_name
from utils.messages import InputError, count, progress, say
from utils.window import Window


def find_sources(names: Sequence[str]) -> list[Path | int]:
    """Files, the images and videos under folders, what globs match, and cameras by number."""
    known = {*images.SUFFIXES, *video.SUFFIXES}
    sources: list[Path | int] = []
    for name in names:
        if os.path.isdir(name):
            found = [shown(path) for path in Files().below(os.path.abspath(name), *known)]
        elif os.path.exists(name) or name.isdecimal():
            found = [name]
        else:  # Windows' shells leave globs to the program
            matches = glob.glob(os.path.expanduser(name), recursive=True)
            found = sorted(path for path in matches if Path(path).suffix.lower() in known)
        if not found and len(names) == 1:
            fault = "holds no images or videos" if os.path.isdir(name) else "no such file or folder"
            raise InputError(f"{name}: {fault}")
        is_camera = name.isdecimal() and not os.path.exists(name)
        sources += [int(name)] if is_camera else map(Path, found or [name])
    return list(dict.fromkeys(sources))


@dataclass
class Prediction:
    detector: Detector
    out: Path
    window: Window
    as_json: bool = False
    explains: bool = False
    _raw: RawLabels = field(default_factory=RawLabels)

    def __post_init__(self) -> None:
        self._taken = {path.stem.casefold() for path in self.out.iterdir()}  # never overwritten

    def run(self, sources: Sequence[Path | int]) -> int:
        """Returns how many sources failed; the others are still done."""
        failed = 0
        for source in sources:
            try:
                if isinstance(source, Path) and source.suffix.lower() not in video.SUFFIXES:
                    self._image(source)
                else:
                    self._video(source)
            except InputError as error:
                say(f"error: {error}")
                failed += 1
        return failed

    def save_labels(self, format: str) -> None:
        """The images with their detections, as a dataset that a labelling tool can open."""
        if not self._raw.records:
            say("warning: labels are saved for images only, and there were none")
            return
        self._raw.classes = self.detector.classes
        folder = self._new_path(f"labels-{format}", "")
        folder.mkdir()
        annotations = validate(self._raw, Files(), scale_boxes=False)
        FORMATS[format].write(DatasetWriter(annotations, {}), folder)
        say(f"{count(len(annotations), 'model-labelled image')} → {folder}")

    def _image(self, path: Path) -> None:
        result = self.detector(path)
        saved = self._new_path(path.stem, ".png" if path.suffix.lower() == ".png" else ".jpg")
        save_picture(picture := result.draw(), saved)
        if self.explains:
            picture = explain(self.detector, result)
            save_picture(picture, explained := self._new_path(f"{saved.stem}-explained", ".png"))
        say(f"{path}: {result} → {saved}{f', {explained}' if self.explains else ''}")
        self._print(result, image=str(path))

        record = Record(path.stem, str(path), os.path.abspath(path))
        for (x1, y1, x2, y2), name in zip(result.boxes.tolist(), result.names, strict=True):
            record.add((x1, y1, x2, y2), name)
        self._raw.add(record, None)
        self.window.show(picture, str(path))

    def _video(self, source: Path | int) -> None:
        if isinstance(source, Path) and not source.is_file():
            raise InputError(f"{source}: no such file")
        name = source.stem if isinstance(source, Path) else f"camera-{source}"
        frames = 0
        with video.Video(source, self._new_path(name, ".mp4")) as clip:
            try:
                for frame in progress(clip, clip.name, total=clip.length, unit="frame"):
                    result = self.detector(frame)
                    picture = explain(self.detector, result) if self.explains else result.draw()
                    clip.write(np.asarray(picture))
                    self._print(result, image=str(source), frame=frames)
                    frames += 1
                    self.window.show(picture, clip.name, wait=False)
                    if self.window.closed:
                        break
                else:
                    # The count in a file's header is an estimate, so a few may be missing.
                    if not frames or frames < 0.9 * (clip.length or 0) - 2:
                        raise InputError(f"{clip.name}: is damaged after {count(frames, 'frame')}")
            finally:
                self.window.close()
                if frames:
                    say(f"{clip.name}: {count(frames, 'frame')} → {clip.out}")

    def _print(self, result: Result, **origin: str | int) -> None:
        if self.as_json:
            print(json.dumps(origin | result.to_dict()), flush=True)

    def _new_path(self, stem: str, suffix: str) -> Path:
        return self.out / (unused_name(stem, self._taken) + suffix)
