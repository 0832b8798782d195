"""Reading every frame of a video with PyAV, upright and with its own time."""

from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path
from typing import NamedTuple, Protocol

import av
import numpy as np
from av.container import InputContainer

from utils.messages import InputError, count
from utils.video.names import without_password

TIMEOUT = 10  # seconds of silence from a server
USUAL_RATE = Fraction(30)
# A playlist that is named like a video must not reach the network, nor a server our files.
LOCAL = {"protocol_whitelist": "file"}
REMOTE = {"protocol_whitelist": "http,https,httpproxy,tcp,tls,rtp,udp,crypto"}
REMOTE |= {"rtsp_transport": "tcp", "analyzeduration": "1000000"}


class Frame(NamedTuple):
    """One picture of a video."""

    pixels: np.ndarray  # uint8 [H, W, 3], upright
    time: float  # seconds from the start
    duration: float


class Video(Protocol):
    """A file, a stream or a camera."""

    name: str  # for messages: it has no password
    rate: Fraction  # frames a second, on average
    length: int | None  # frames, as far as that is known

    def __iter__(self) -> Iterator[Frame]: ...

    def close(self) -> None: ...


def open_container(source: Path | str) -> InputContainer:
    """A file, or an address. Errors never hold the address, as FFmpeg's own do."""
    is_file = isinstance(source, Path)
    # An absolute path, which FFmpeg can't take for an address.
    place = str(source.absolute()) if isinstance(source, Path) else source
    try:
        container = av.open(
            place,
            container_options=LOCAL if is_file else REMOTE,
            timeout=None if is_file else TIMEOUT,
            metadata_errors="replace",
        )
    except av.FFmpegError as error:
        reason = "no answer" if isinstance(error, av.ExitError) else error.strerror
        is_damaged = is_file and not isinstance(error, PermissionError | FileNotFoundError)
        reason = "is damaged, or is no video" if is_damaged else reason
        raise InputError(f"{name_of(source)}: {reason}") from None
    if not container.streams.video or not container.streams.video[0].codec_context:
        container.close()
        raise InputError(f"{name_of(source)}: has no pictures in a known format")
    return container


def name_of(source: Path | str) -> str:
    return str(source) if isinstance(source, Path) else without_password(source)


def rate_of(container: InputContainer) -> Fraction:
    stream = container.streams.video[0]
    rate = stream.average_rate or stream.guessed_rate
    return Fraction(rate).limit_denominator(10_000) if rate and rate <= 1000 else USUAL_RATE


def upright(frame: av.VideoFrame) -> np.ndarray:
    """Phones store the pixels as the sensor saw them, and the turn beside them."""
    pixels = frame.to_ndarray(format="rgb24")
    return np.ascontiguousarray(np.rot90(pixels, round(frame.rotation / 90)))


class VideoFile:
    """A video with an end. If it is damaged, what can be read comes first, and then the error."""

    def __init__(self, source: Path | str, container: InputContainer) -> None:
        self.source, self.name, self._container = source, name_of(source), container
        self._stream = container.streams.video[0]
        self.rate, self.length = rate_of(container), self._stream.frames or None
        self.start = (container.start_time or 0) / av.time_base
        self.pixel_shape = self._stream.sample_aspect_ratio  # width over height, when upright
        self._reached = self.start  # the end of the last packet, of picture or of sound
        self._faults = 0

    def __iter__(self) -> Iterator[Frame]:
        frames, time, duration = 0, -1.0, 0.0
        for frame in self._decoded():
            if not frames and round(frame.rotation / 90) % 2 and self.pixel_shape:
                self.pixel_shape = 1 / self.pixel_shape
            stated = -1.0 if frame.pts is None else (frame.time or 0) - self.start
            time = stated if stated > time else max(0, time + duration)
            duration = float(frame.duration * (frame.time_base or 0) or 1 / self.rate)
            frames += 1
            yield Frame(upright(frame), time, duration)

        # A header's count of frames says nothing of a trimmed video, or one of varying rate.
        promised = (self._container.duration or 0) / av.time_base
        if not frames or self._reached < 0.9 * promised - 0.5:
            raise InputError(f"{self.name}: is cut short after {count(frames, 'frame')}")
        if self._faults:
            raise InputError(f"{self.name}: is damaged; {count(frames, 'frame')} could be read")

    def close(self) -> None:
        self._container.close()

    def _decoded(self) -> Iterator[av.VideoFrame]:
        try:
            for packet in self._container.demux():
                stamp = packet.dts if packet.pts is None else packet.pts
                if stamp is not None and packet.time_base:
                    end = (stamp + (packet.duration or 0)) * packet.time_base
                    self._reached = max(self._reached, float(end))
                if packet.stream.index == self._stream.index:
                    try:
                        yield from self._stream.decode(packet)
                    except av.FFmpegError:
                        self._faults += 1
        except av.FFmpegError:
            self._faults += 1
