"""Streams and cameras. A thread keeps only the newest frame, so a slow reader never lags."""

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

from utils.messages import InputError, say
from utils.video.names import without_password
from utils.video.reading import (
    USUAL_RATE,
    Frame,
    Video,
    VideoFile,
    open_container,
    rate_of,
    upright,
)

PATIENCE = 300.0  # seconds for which a lost stream is tried again; a camera may be restarting
PAUSE = 1.0  # between tries

Picture = Callable[[], np.ndarray]  # a frame that is skipped is never converted to RGB


def open_video(source: Path | str | int) -> Video:
    """A file, an address or a camera's number. A file on a web server is read as a file."""
    if isinstance(source, int):
        return Camera(source)
    container = open_container(source)
    if isinstance(source, Path) or (container.duration and source.startswith("http")):
        return VideoFile(source, container)
    return Stream(source, container)


class Live(ABC):
    """Frames as they come. A frame's time is when it arrived."""

    length: int | None = None

    def __init__(self, name: str, rate: Fraction) -> None:
        self.name, self.rate = name, rate
        self._newest: tuple[Picture, float] | None = None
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
            picture, arrived = newest
            start = arrived if start is None else start
            yield Frame(picture(), arrived - start, float(1 / self.rate))

    def close(self) -> None:
        self._stopped.set()
        self._thread.join(timeout=2)

    def _receive(self) -> None:
        try:
            for picture in self.pictures():
                with self._changed:
                    self._newest = picture, time.monotonic()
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

    def __init__(self, address: str, container: InputContainer) -> None:
        self._address, self._container = address, container
        super().__init__(without_password(address), rate_of(container))

    def pictures(self) -> Iterator[Picture]:
        container: InputContainer | None = self._container
        last_heard, is_lost = time.monotonic(), False
        while True:
            for frame in _until_it_breaks(container) if container else ():
                if is_lost:
                    say(f"{self.name}: is back")
                last_heard, is_lost = time.monotonic(), False
                yield partial(upright, frame)
            if not is_lost:
                say(f"{self.name}: broke off; connecting again")
            container, is_lost = None, True
            if self._stopped.wait(PAUSE) or time.monotonic() - last_heard > PATIENCE:
                return
            with suppress(InputError):
                container = open_container(self._address)


def _until_it_breaks(container: InputContainer) -> Iterator[av.VideoFrame]:
    stream = container.streams.video[0]
    with container, suppress(av.FFmpegError):
        for packet in container.demux(stream):
            with suppress(av.InvalidDataError):  # the next key frame mends it
                yield from stream.decode(packet)


class Camera(Live):
    """Through OpenCV, which numbers cameras in the same way on every system."""

    def __init__(self, number: int) -> None:
        cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)
        self._capture = cv2.VideoCapture(number) if number < 100 else None  # more picks a driver
        if not (self._capture and self._capture.isOpened()):
            raise InputError(f"camera {number}: was not found")
        rate = self._capture.get(cv2.CAP_PROP_FPS)
        super().__init__(f"camera {number}", Fraction(round(rate)) if rate >= 1 else USUAL_RATE)

    def pictures(self) -> Iterator[Picture]:
        assert self._capture
        try:
            while (pixels := self._capture.read()[1]) is not None:
                yield partial(cv2.cvtColor, pixels, cv2.COLOR_BGR2RGB)
        finally:
            self._capture.release()
