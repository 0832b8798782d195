"""Reading every frame of a video with PyAV, upright and with its own time."""

import math
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from fractions import Fraction
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import av
from av.container import InputContainer

from utils.messages import InputError, count
from utils.video.filters import Converter, deinterlaced
from utils.video.frames import USUAL_RATE, Frame
from utils.video.names import Address

TIMEOUT = 10  # seconds of silence from a server
# A playlist that is named like a video must not reach the network, nor a server our files.
LOCAL = {"protocol_whitelist": "file"}
REMOTE = {"protocol_whitelist": "http,https,httpproxy,tcp,tls,rtp,udp,crypto"}
REMOTE |= {"analyzeduration": "1000000"}
RTSP = REMOTE | {"rtsp_flags": "prefer_tcp"}  # and UDP from a camera that has nothing else
# Before version 19, PyAV refuses a file whose title is not UTF-8 unless it is told not to.
ANY_TITLE: dict[str, Any] = {"metadata_errors": "replace"} if int(av.__version__[:2]) < 19 else {}


def open_container(source: Path | Address) -> InputContainer:
    """A file, or an address. Errors never hold the address, as FFmpeg's own do."""
    container = _open(source)
    if not container.streams.video or not container.streams.video[0].codec_context:
        container.close()
        raise InputError(f"{source}: has no pictures in a known format")
    return container


def _open(source: Path | Address, format: str | None = None) -> InputContainer:
    is_file = isinstance(source, Path)
    # An absolute path, which FFmpeg can't take for an address.
    place = str(source.absolute()) if isinstance(source, Path) else source.url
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
        raise InputError(f"{source}: {reason}") from None


def rate_of(container: InputContainer) -> Fraction:
    stream = container.streams.video[0]
    rate = stream.average_rate or stream.guessed_rate
    if not rate or rate > 1000:
        return USUAL_RATE
    return Fraction(rate.numerator, rate.denominator).limit_denominator(10_000)


class VideoFile:
    """A video with an end. If it is damaged, what can be read comes first, and then the error."""

    is_live = False

    def __init__(self, source: Path | Address, container: InputContainer, every: int = 1) -> None:
        self.source, self.name, self._container = source, str(source), container
        self._stream, self._every = container.streams.video[0], every
        self.rate = rate_of(container) / every
        self.length = math.ceil(self._stream.frames / every) or None
        self.start = (container.start_time or 0) / av.time_base
        # Several frames at once, with which a live source would lag.
        self._stream.codec_context.thread_type = "AUTO"
        self._reached = self.start  # the end of the last packet, of picture or of sound
        self._ends_in_a_packet = False
        self._faults = 0

    def __iter__(self) -> Iterator[Frame]:
        frames, time, duration, longest_gap = 0, -1.0, 0.0, 0.0
        for frame in deinterlaced(self._decoded()):
            if not frames:
                convert = Converter(frame, self._stream, self.name)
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
        # An AVI has only its packets' times, in the order of decoding, and B-frames are shown
        # in another.
        stamps = deque[int | None]()
        for packet in self._packets():
            if packet and packet.size and self._container.format.name == "avi":
                stamps.append(packet.dts)
            try:
                for frame in self._stream.decode(packet):
                    frame.time_base = self._stream.time_base or Fraction(1)
                    if stamps:
                        frame.pts = stamps.popleft()
                    yield frame
            except av.FFmpegError:
                self._faults += 1
                if stamps:
                    stamps.pop()

    def _packets(self) -> Iterator[av.Packet | None]:
        """The picture's. The last is empty or None, which drains the decoder."""
        try:
            for packet in self._container.demux():
                if packet.size:
                    self._ends_in_a_packet = packet.is_corrupt
                stamp = packet.dts if packet.pts is None else packet.pts
                if stamp is not None and packet.time_base:
                    end = (stamp + (packet.duration or 0)) * packet.time_base
                    self._reached = max(self._reached, float(end))
                if packet.stream.index == self._stream.index:
                    yield packet
        except av.FFmpegError:
            self._faults += 1
            yield None


class Download(VideoFile):
    """A temporary copy of a file whose server can only send it from start to end."""

    def __init__(self, address: Address, every: int = 1) -> None:
        self._folder = TemporaryDirectory()
        copy = Path(self._folder.name, "video")
        # FFmpeg's "data" format is the plain bytes, fetched in the same way as any address.
        with _open(address, "data") as remote, copy.open("wb") as file, suppress(av.FFmpegError):
            file.writelines(map(bytes, remote.demux()))
        try:
            super().__init__(copy, open_container(copy), every)
        except InputError:
            self._folder.cleanup()
            raise InputError(f"{address}: broke off before its end") from None
        self.name = address.name

    def close(self) -> None:
        super().close()
        self._folder.cleanup()
