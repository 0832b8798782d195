"""Streams and cameras. A thread keeps only the newest frame, so a slow reader never lags."""

import re
import sys
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import suppress
from fractions import Fraction
from functools import partial
from pathlib import Path

import av
import cv2
import numpy as np
from av.container import InputContainer

from utils.images import is_animated
from utils.messages import InputError, say
from utils.video.filters import Converter, deinterlaced
from utils.video.frames import USUAL_RATE, Frame, Video
from utils.video.names import Address, Addresses
from utils.video.pictures import Animation
from utils.video.reading import (
    Download,
    VideoFile,
    open_container,
    rate_of,
)

PATIENCE = 300.0  # seconds for which a lost stream is tried again; a camera may be restarting
PAUSE = 1.0  # between tries
MACOS_PERMISSION = (
    ", or macOS has not given permission yet; allow your terminal in System Settings > "
    "Privacy & Security > Camera, and run this again"
)

Picture = Callable[[], np.ndarray]  # a frame that is skipped is never converted to RGB


def open_video(source: Path | Address | str | int, every: int = 1) -> Video:
    """A file, an address or a camera's number; it gives each `every`th frame."""
    if isinstance(source, int):
        return Camera(source, every)
    if isinstance(source, str):
        source = Addresses()[source]
    if isinstance(source, Path) and is_animated(source):
        return Animation(source, every)
    container = open_container(source)
    if isinstance(source, Path):
        return VideoFile(source, container, every)
    if not source.url.startswith("http") or not _has_an_end(container):
        return Stream(source, container, every)
    if "mp4" in container.format.name:
        # Its index may follow its frames, and not every server can go back to them.
        with container, suppress(av.FFmpegError):
            if next(container.demux(video=0)).size:
                return VideoFile(source, open_container(source), every)
        return Download(source, every)
    return VideoFile(source, container, every)


def _has_an_end(container: InputContainer) -> bool:
    # A live playlist and a camera's snapshot have a size too, but are new each time.
    is_renewed = re.search("hls|dash|jpeg|image2|_pipe", container.format.name)
    return bool(container.duration or ((container.size or 0) > 0 and not is_renewed))


class Live(ABC):
    """Frames as they come. A frame's time is when it arrived."""

    is_live = True
    length: int | None = None

    def __init__(self, name: str, rate: Fraction, every: int) -> None:
        self.name, self.rate, self._every = name, rate / every, every
        self._newest: tuple[Picture, float, int] | None = None
        self._error: Exception | None = None
        self._changed, self._stopped = threading.Condition(), threading.Event()
        self._thread = threading.Thread(target=self._receive, daemon=True)
        self._thread.start()

    @abstractmethod
    def pictures(self) -> Iterator[Picture]:
        """Every frame, until the source is gone for good."""

    def __iter__(self) -> Iterator[Frame]:
        start = None
        while True:
            with self._changed:
                while not (self._newest or self._error):
                    self._changed.wait(0.5)  # on Windows, Ctrl-C can't end an endless wait
                newest, self._newest = self._newest, None
            if newest is None:
                assert self._error
                raise self._error
            picture, arrived, number = newest
            start = arrived if start is None else start
            yield Frame(picture(), arrived - start, float(1 / self.rate), number)

    def close(self) -> None:
        self._stopped.set()
        self._thread.join(timeout=2)

    def _receive(self) -> None:
        try:
            for number, picture in enumerate(self.pictures()):
                if number % self._every == 0:
                    with self._changed:
                        self._newest = picture, time.monotonic(), number
                        self._changed.notify()
                if self._stopped.is_set():
                    return
            raise InputError(f"{self.name}: gives no more frames")
        except Exception as error:  # for the reader's thread to raise
            with self._changed:
                self._error = error
                self._changed.notify()


class Stream(Live):
    """RTSP or HTTP, which is opened again when it breaks off."""

    def __init__(self, address: Address, container: InputContainer, every: int) -> None:
        self._address, self._container = address, container
        super().__init__(address.name, rate_of(container), every)

    def pictures(self) -> Iterator[Picture]:
        container: InputContainer | None = self._container
        last_heard, is_lost = time.monotonic(), False
        while True:
            for picture in _pictures(container, self.name) if container else ():
                if is_lost:
                    say(f"{self.name}: is back")
                last_heard, is_lost = time.monotonic(), False
                yield picture
            if not is_lost:
                say(f"{self.name}: broke off; connecting again")
            container, is_lost = None, True
            if self._stopped.wait(PAUSE) or time.monotonic() - last_heard > PATIENCE:
                return
            with suppress(InputError):
                container = open_container(self._address)


def _pictures(container: InputContainer, name: str) -> Iterator[Picture]:
    with container:
        convert = None
        for frame in deinterlaced(_until_it_breaks(container)):
            convert = convert or Converter(frame, container.streams.video[0], name)
            yield partial(convert, frame)


def _until_it_breaks(container: InputContainer) -> Iterator[av.VideoFrame]:
    stream = container.streams.video[0]
    with suppress(av.FFmpegError):
        for packet in container.demux(stream):
            with suppress(av.InvalidDataError):  # the next key frame mends it
                yield from stream.decode(packet)


class Camera(Live):
    """Through OpenCV, which numbers cameras in the same way on every system."""

    def __init__(self, number: int, every: int) -> None:
        getattr(cv2.utils, "logging", cv2).setLogLevel(0)  # silent; 4.10 has it at the top
        self._capture = cv2.VideoCapture(number) if number < 100 else None  # more picks a driver
        if not (self._capture and self._capture.isOpened()):
            # There, OpenCV asks for permission and gives up without waiting for the answer.
            hint = MACOS_PERMISSION if sys.platform == "darwin" else ""
            raise InputError(f"camera {number}: was not found{hint}")
        stated = self._capture.get(cv2.CAP_PROP_FPS)
        rate = Fraction(round(stated)) if stated >= 1 else USUAL_RATE
        super().__init__(f"camera {number}", rate, every)

    def pictures(self) -> Iterator[Picture]:
        assert self._capture
        try:
            while (pixels := self._capture.read()[1]) is not None:
                yield partial(cv2.cvtColor, pixels, cv2.COLOR_BGR2RGB)
        finally:
            self._capture.release()
