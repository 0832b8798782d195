"""Videos that are made of pictures: an animated or multi-page image, and a folder of frames."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from utils.files import natural_order
from utils.images import read_frames, read_image
from utils.messages import InputError, count, first_few
from utils.video.frames import USUAL_RATE, Frame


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
    """A folder's images in natural order, 2.jpg before 10.jpg, at the usual rate."""

    is_live = False

    def __init__(self, folder: Path, paths: Sequence[Path], every: int = 1) -> None:
        self.name, self.rate, self._every = str(folder), USUAL_RATE / every, every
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
            yield Frame(pixels, float(number / USUAL_RATE), float(1 / self.rate), number)
        if faults:
            left_out = count(len(faults), "frame")
            raise InputError(f"{self.name}: {left_out} left out: {first_few(faults, 2)}")

    def close(self) -> None:
        pass
