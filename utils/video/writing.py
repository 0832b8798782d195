"""Writing H.264 in an MP4, as browsers play it: each frame at its own time, with the sound."""

from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
import numpy as np
from av.container import OutputContainer

from utils.messages import InputError, say
from utils.video.reading import Frame, Video, VideoFile, open_container

TICKS = 90_000  # a second
BT_601, LIMITED_RANGE = 6, 1  # FFmpeg's numbers for how it turns RGB into YUV by default
# The model needs the cores more than the encoder does. Without B-frames, frames stay in order.
ENCODER = {"preset": "superfast", "crf": "22", "bf": "0"}


class VideoWriter:
    """Annotated frames of `source`. The file is made at the first one, and plays once closed."""

    def __init__(self, path: Path, source: Video) -> None:
        self.path, self.source = path, source
        self._file: OutputContainer | None = None
        self._sound: Sound | None = None
        self._durations: dict[int, int] = {}  # of the frames that the encoder still holds
        self._last = -1

    def write(self, frame: Frame) -> None:
        # The colours of H.264 as browsers know it come in blocks of 2×2.
        height, width, _ = frame.pixels.shape
        pixels = np.pad(frame.pixels, [(0, height % 2), (0, width % 2), (0, 0)], "edge")
        picture = av.VideoFrame.from_ndarray(pixels, "rgb24")
        self._last = max(self._last + 1, round(frame.time * TICKS))
        picture.pts, picture.time_base = self._last, Fraction(1, TICKS)
        self._durations[self._last] = max(1, round(frame.duration * TICKS))
        try:
            if self._file is None:
                self._open(picture.width, picture.height)
            self._encode(picture)
            if self._sound:
                self._sound.copy(until=frame.time + frame.duration)
        except av.FFmpegError as error:
            raise InputError(f"{self.path}: could not be written: {error.strerror}") from error

    def close(self, is_whole: bool) -> None:
        """The sound of a whole video may go on after its last frame."""
        if self._file is None:
            return
        try:
            with self._file:  # closing writes the index, without which an MP4 does not play
                self._encode(None)
                if self._sound:
                    self._sound.close(is_whole)
        except av.FFmpegError as error:
            raise InputError(f"{self.path}: could not be written: {error.strerror}") from error

    def _open(self, width: int, height: int) -> None:
        source = self.source
        # A live recording is written in fragments, so that it survives a power cut.
        flags = "faststart" if isinstance(source, VideoFile) else "frag_keyframe+empty_moov"
        self._file = av.open(str(self.path.absolute()), "w", "mp4", options={"movflags": flags})
        self._stream = self._file.add_stream("h264", source.rate, dict(ENCODER))
        self._stream.width, self._stream.height, self._stream.pix_fmt = width, height, "yuv420p"
        codec = self._stream.codec_context
        self._stream.time_base = codec.time_base = Fraction(1, TICKS)
        codec.colorspace, codec.color_range = BT_601, LIMITED_RANGE
        if isinstance(source, VideoFile):
            if source.pixel_shape:
                codec.sample_aspect_ratio = source.pixel_shape
            self._sound = Sound(source, self._file)

    def _encode(self, picture: av.VideoFrame | None) -> None:
        assert self._file
        for packet in self._stream.encode(picture):
            packet.duration = self._durations.pop(packet.pts or 0, 1)
            self._file.mux(packet)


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
