"""Reading every frame of a video with PyAV, upright and with its own time."""

import math
from collections.abc import Iterator
from contextlib import suppress
from fractions import Fraction
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import av
import numpy as np
from av.container import InputContainer
from av.video.reformatter import VideoReformatter
from PIL import Image

from utils.images import to_array
from utils.messages import InputError, count
from utils.video.frames import USUAL_RATE, Frame
from utils.video.names import without_password

TIMEOUT = 10  # seconds of silence from a server
# A playlist that is named like a video must not reach the network, nor a server our files.
LOCAL = {"protocol_whitelist": "file"}
REMOTE = {"protocol_whitelist": "http,https,httpproxy,tcp,tls,rtp,udp,crypto"}
REMOTE |= {"analyzeduration": "1000000"}
RTSP = REMOTE | {"rtsp_transport": "tcp"}
# Before version 19, PyAV refuses a file whose title is not UTF-8 unless it is told not to.
ANY_TITLE: dict[str, Any] = {"metadata_errors": "replace"} if int(av.__version__[:2]) < 19 else {}


def open_container(source: Path | str) -> InputContainer:
    """A file, or an address. Errors never hold the address, as FFmpeg's own do."""
    container = _open(source)
    if not container.streams.video or not container.streams.video[0].codec_context:
        container.close()
        raise InputError(f"{name_of(source)}: has no pictures in a known format")
    return container


def _open(source: Path | str, format: str | None = None) -> InputContainer:
    is_file = isinstance(source, Path)
    # An absolute path, which FFmpeg can't take for an address.
    place = str(source.absolute()) if isinstance(source, Path) else source
    try:
        return av.open(
            place,
            "r",
            format,
            container_options=LOCAL if is_file else RTSP if place.startswith("rtsp") else REMOTE,
            timeout=None if is_file else TIMEOUT,
            **ANY_TITLE,
        )
    except av.FFmpegError as error:
        reason = "no answer" if isinstance(error, av.ExitError) else error.strerror
        is_damaged = is_file and not isinstance(error, PermissionError | FileNotFoundError)
        reason = "is damaged, or is no video" if is_damaged else reason
        raise InputError(f"{name_of(source)}: {reason}") from None


def name_of(source: Path | str) -> str:
    return str(source) if isinstance(source, Path) else without_password(source)


def rate_of(container: InputContainer) -> Fraction:
    stream = container.streams.video[0]
    rate = stream.average_rate or stream.guessed_rate
    if not rate or rate > 1000:
        return USUAL_RATE
    return Fraction(rate.numerator, rate.denominator).limit_denominator(10_000)


class Converter:
    """A video's decoded frames → RGB pixels, as a player shows them."""

    def __init__(self, first: av.VideoFrame) -> None:
        self._reformatter = VideoReformatter()  # setting one up takes longer than using it
        a, b, c, d = _matrix(first)
        self.swaps_axes = abs(b) > abs(a)
        across, down = (c, b) if self.swaps_axes else (a, d)
        self._mirror = np.s_[:: -1 if down < 0 else 1, :: -1 if across < 0 else 1]

    def __call__(self, frame: av.VideoFrame) -> np.ndarray:
        if any(component.is_alpha for component in frame.format.components):
            rgba = self._reformatter.reformat(frame, format="rgba").to_ndarray()
            pixels = to_array(Image.fromarray(rgba))
        else:
            pixels = self._reformatter.reformat(frame, format="rgb24").to_ndarray()
        pixels = pixels.swapaxes(0, 1) if self.swaps_axes else pixels
        return np.ascontiguousarray(pixels[self._mirror])


def _matrix(frame: av.VideoFrame) -> tuple[float, ...]:
    """Phones store the pixels as the sensor saw them, and beside them how to turn or mirror them.

    (x, y) is shown at (a·x + c·y, b·x + d·y), by ISO 14496-12.
    """
    with suppress(KeyError, ValueError):  # it has none; it has side data that PyAV 15 can't name
        a, b, _, c, d, *_ = np.frombuffer(bytes(frame.side_data["DISPLAYMATRIX"]), np.int32)
        return a, b, c, d
    cos, sin = math.cos(math.radians(frame.rotation)), math.sin(math.radians(frame.rotation))
    return cos, -sin, sin, cos


class VideoFile:
    """A video with an end. If it is damaged, what can be read comes first, and then the error."""

    is_live = False

    def __init__(self, source: Path | str, container: InputContainer, every: int = 1) -> None:
        self.source, self.name, self._container = source, name_of(source), container
        self._stream, self._every = container.streams.video[0], every
        self.rate = rate_of(container) / every
        self.length = math.ceil(self._stream.frames / every) or None
        self.start = (container.start_time or 0) / av.time_base
        self.pixel_shape = self._stream.sample_aspect_ratio  # width over height, when upright
        self._reached = self.start  # the end of the last packet, of picture or of sound
        self._ends_in_a_packet = False
        self._faults = 0

    def __iter__(self) -> Iterator[Frame]:
        frames, time, duration, longest_gap = 0, -1.0, 0.0, 0.0
        for frame in self._decoded():
            if not frames:
                convert = Converter(frame)
                if convert.swaps_axes and self.pixel_shape:
                    self.pixel_shape = 1 / self.pixel_shape
            stated = -1.0 if frame.pts is None else (frame.time or 0) - self.start
            before, time = time, stated if stated > time else max(0, time + duration)
            longest_gap = max(longest_gap, time - before if frames else 0)
            duration = (frame.duration or 0) * float(frame.time_base or 0)
            duration = duration or float(1 / self.rate / self._every)
            if frames % self._every == 0:
                yield Frame(convert(frame), time, duration * self._every, frames)
            frames += 1

        if not frames or self._ends_in_a_packet or self._reached + longest_gap < self._promised():
            raise InputError(f"{self.name}: is cut short after {count(frames, 'frame')}")
        if self._faults:
            raise InputError(f"{self.name}: is damaged; {count(frames, 'frame')} could be read")

    def close(self) -> None:
        self._container.close()

    def _promised(self) -> float:
        """The seconds that a whole file reaches at least, going by its header."""
        stream, kind = self._stream, self._container.format.name
        if kind == "avi":  # FFmpeg scales its duration to the bytes that are left
            return stream.frames * float(stream.time_base or 0) - 0.1
        duration = (self._container.duration or 0) / av.time_base
        # Elsewhere it may be an estimate, and a count of frames says nothing of a trimmed video.
        return duration - 0.1 if kind.startswith("matroska") else 0.9 * duration - 0.5

    def _decoded(self) -> Iterator[av.VideoFrame]:
        try:
            for packet in self._container.demux():
                if packet.size:
                    self._ends_in_a_packet = packet.is_corrupt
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


class Download(VideoFile):
    """A temporary copy of a file whose server can only send it from start to end."""

    def __init__(self, address: str, every: int = 1) -> None:
        self._folder = TemporaryDirectory()
        copy = Path(self._folder.name, "video")
        # FFmpeg's "data" format is the plain bytes, fetched in the same way as any address.
        with _open(address, "data") as remote, copy.open("wb") as file, suppress(av.FFmpegError):
            file.writelines(map(bytes, remote.demux()))
        try:
            super().__init__(copy, open_container(copy), every)
        except InputError:
            self._folder.cleanup()
            raise InputError(f"{name_of(address)}: broke off before its end") from None
        self.name = name_of(address)

    def close(self) -> None:
        super().close()
        self._folder.cleanup()
