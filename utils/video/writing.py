"""Writing H.264 in an MP4, as browsers play it: each frame at its own time, with the sound."""

import errno
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
import cv2
import numpy as np
from av.container import OutputContainer

from utils.files import replace_file
from utils.messages import say
from utils.video.frames import Frame, Video
from utils.video.reading import VideoFile, open_container

TICKS = 90_000  # a second
SPARE_BYTES = 200e6  # that a live recording leaves on its disk, for the counts and all else
BT_601, LIMITED_RANGE = 6, 1  # FFmpeg's numbers for how OpenCV turns RGB into YUV
# The model needs the cores more than the encoder does. With no latency, it holds no frame back.
ENCODER = {"preset": "ultrafast", "tune": "zerolatency", "crf": "23"}
FRAGMENTS = {"movflags": "empty_moov+default_base_moof+skip_trailer", "flush_packets": "1"}


class VideoWriter:
    """Annotated frames of `source`, in a file that plays however the run ends.

    Frames go to the disk in fragments, which need no index. On closing, a video that is not live
    is rewritten as an ordinary MP4, which opens faster, and gets its sound.
    """

    def __init__(self, path: Path, source: Video) -> None:
        self.path, self.source = path, source
        self._file: OutputContainer | None = None
        self._first = self._last = self._duration = -1  # ticks
        self._whole_bytes = 0  # up to the end of the last fragment

    def write(self, frame: Frame) -> None:
        if self.source.is_live and shutil.disk_usage(self.path.parent).free < SPARE_BYTES:
            raise OSError(errno.ENOSPC, "its disk is nearly full", str(self.path))
        self._last = max(self._last + 1, round(frame.time * TICKS))
        self._duration = max(1, round(frame.duration * TICKS))
        with _naming(self.path):
            file = self._file or self._open(frame.pixels)
            picture = self._as_yuv(frame.pixels)
            picture.pts, picture.time_base = self._last - self._first, Fraction(1, TICKS)
            try:
                for packet in self._stream.encode(picture):
                    packet.duration = self._duration
                    file.mux(packet)
            except av.FFmpegError:
                self._abandon(file)
                raise
        self._whole_bytes = self.path.stat().st_size

    def close(self, is_whole: bool) -> None:
        """The sound of a whole video may go on after its last frame."""
        if self._file is None:
            return
        with _naming(self.path):
            try:
                self._file.close()
            except av.FFmpegError:
                self._abandon(self._file)
                raise
            if self._whole_bytes and not self.source.is_live:
                self._rewrite(is_whole)

    def _open(self, pixels: np.ndarray) -> OutputContainer:
        source, (height, width, _) = self.source, pixels.shape
        # In microseconds. A recording of days would open slowly with a fragment for each frame.
        options = FRAGMENTS | {"frag_duration": "500000" if source.is_live else "1"}
        self._file = av.open(str(self.path.absolute()), "w", "mp4", container_options=options)
        self._stream = self._file.add_stream("h264", source.rate, dict(ENCODER))
        codec, self._first = self._stream.codec_context, self._last
        # The colours of H.264 as browsers know it come in blocks of 2×2.
        self._size = codec.width, codec.height = width + width % 2, height + height % 2
        codec.pix_fmt = "yuv420p"
        self._stream.time_base = codec.time_base = Fraction(1, TICKS)
        codec.colorspace, codec.color_range = BT_601, LIMITED_RANGE
        return self._file

    def _as_yuv(self, pixels: np.ndarray) -> av.VideoFrame:
        height, width, _ = pixels.shape
        if height % 2 or width % 2:
            pixels = np.pad(pixels, [(0, height % 2), (0, width % 2), (0, 0)], "edge")
        if pixels.shape[:2] != self._size[::-1]:
            pixels = cv2.resize(pixels, self._size)
        planes: Any = cv2.cvtColor(pixels, cv2.COLOR_RGB2YUV_I420)
        return av.VideoFrame.from_ndarray(planes, "yuv420p")

    def _abandon(self, file: OutputContainer) -> None:
        """After a failed write, as on a full disk. One more packet would crash FFmpeg."""
        self._file = None
        with suppress(av.FFmpegError):
            file.close()
        with suppress(OSError):
            os.truncate(self.path, self._whole_bytes)

    def _rewrite(self, is_whole: bool) -> None:
        partial = self.path.with_name(f".{self.path.name}.partial").absolute()
        try:
            with (
                open_container(self.path) as old,
                av.open(
                    str(partial), "w", "mp4", container_options={"movflags": "faststart"}
                ) as new,
            ):
                stream = new.add_stream_from_template(old.streams.video[0])
                sound = Sound(self.source, new) if isinstance(self.source, VideoFile) else None
                for packet in (packet for packet in old.demux() if packet.size):
                    packet.pts = packet.dts = (packet.pts or 0) + self._first
                    end = (packet.pts + self._duration) / TICKS
                    packet.stream, packet.duration = stream, self._duration  # used for the last
                    new.mux(packet)
                    if sound:
                        sound.copy(until=end)
                if sound:
                    sound.close(is_whole)
            replace_file(partial, self.path)
        finally:
            partial.unlink(missing_ok=True)


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    try:
        yield
    except av.FFmpegError as error:
        raise OSError(error.errno, f"could not be written: {error.strerror}", str(path)) from error


class Sound:
    """A video's first sound track, carried over: as it is if it is AAC, and else made AAC."""

    def __init__(self, source: VideoFile, file: OutputContainer) -> None:
        self._name, self._start, self._file = source.name, source.start, file
        self._input = open_container(source.source)
        self._packets: Iterator[av.Packet] = iter(())
        self._reached = float("-inf")
        tracks = self._input.streams.audio
        if not tracks:
            return
        track = tracks[0]
        self._stream: Any
        if not track.codec_context:
            say(f"warning: {self._name}: its sound is in an unknown format, and is left out")
        elif track.codec_context.name == "aac" and track.codec_context.extradata:
            self._stream = file.add_stream_from_template(track)
            self._packets = (packet for packet in self._input.demux(track) if packet.size)
        else:
            layout = "mono" if track.codec_context.channels == 1 else "stereo"
            self._stream = file.add_stream("aac", 48_000, layout=layout)
            self._packets = self._encoded(track)

    def copy(self, until: float) -> None:
        try:
            while self._reached < until and (packet := next(self._packets, None)) is not None:
                if packet.pts is None or not packet.time_base:
                    continue
                packet.pts = packet.dts = packet.pts - round(self._start / packet.time_base)
                time = float(packet.pts * packet.time_base)
                if time > self._reached:
                    self._reached, packet.stream = time, self._stream
                    self._file.mux(packet)
        except (av.InvalidDataError, ValueError):
            self._packets = iter(())
            say(f"warning: {self._name}: its sound is damaged, and ends early")

    def close(self, is_whole: bool) -> None:
        with self._input:
            if is_whole:
                self.copy(until=float("inf"))

    def _encoded(self, track: av.AudioStream) -> Iterator[av.Packet]:
        for samples in self._input.decode(track):
            yield from self._stream.encode(samples)
        yield from self._stream.encode(None)
