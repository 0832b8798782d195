"""Videos that are made of pictures: an animated or multi-page image, and a folder of frames."""

import os
import re
from collections.abc import Iterator, Sequence
from fractions import Fraction
from pathlib import Path

from utils.files import natural_order, read_text, shown
from utils.images import read_frames, read_image
from utils.messages import InputError, count, first_few, flag
from utils.video.frames import RATES, USUAL_RATE, Frame, is_rate


class Animation:
    """A GIF, WebP, APNG or AVIF with each frame's own duration, or the pages of a TIFF."""

    is_live = False
    length: int | None = None

    def __init__(self, path: Path, every: int = 1) -> None:
        self.name, self.rate, self._every = str(path), USUAL_RATE / every, every

    def __iter__(self) -> Iterator[Frame]:
        time = 0.0
        for number, (pixels, duration) in enumerate(read_frames(self.name)):
            if number % self._every == 0:
                yield Frame(pixels, time, duration * self._every, number)
            time += duration

    def close(self) -> None:
        pass


class FrameFolder:
    """A folder's images in natural order, 2.jpg before 10.jpg, at `fps` frames a second."""

    is_live = False

    def __init__(self, folder: Path, paths: Sequence[Path], fps: float, every: int = 1) -> None:
        self.name, self._every = str(folder), every
        self.rate = Fraction(float(fps)).limit_denominator(10_000) / every
        self.paths = sorted(paths, key=lambda path: natural_order(path.name))
        self.length: int | None = len(self.paths[::every])

    def __iter__(self) -> Iterator[Frame]:
        faults = []
        for number in range(0, len(self.paths), self._every):
            try:
                pixels = read_image(self.paths[number])
            except InputError as error:
                faults.append(str(error))
                continue
            yield Frame(
                pixels, float(number / self._every / self.rate), float(1 / self.rate), number
            )
        if faults:
            left_out = count(len(faults), "frame")
            raise InputError(f"{self.name}: {left_out} left out: {first_few(faults, 2)}")

    def close(self) -> None:
        pass


def stated_rate(folder: Path) -> float | None:
    """From MOTChallenge's seqinfo.ini, which lies beside the folder that it names, or in it."""
    folder = Path(os.path.abspath(folder))
    for path in filter(Path.is_file, (folder / "seqinfo.ini", folder.parent / "seqinfo.ini")):
        pairs = re.findall(r"^\s*(\w+)[ \t]*=[ \t]*(\S*)", read_text(path), re.MULTILINE)
        keys = {key.lower(): value for key, value in pairs}
        if path.parent == folder or keys.get("imdir", folder.name) == folder.name:
            rate = keys.get("framerate", "")
            if not (re.fullmatch(r"\d+(\.\d*)?", rate) and is_rate(float(rate))):
                raise InputError(f"frameRate must be {RATES}; or give {flag('fps')}", shown(path))
            return float(rate)
    return None
