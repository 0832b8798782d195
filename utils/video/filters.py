"""From a decoder's frames to the pixels that a player shows, through FFmpeg's own filters."""

import math
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from fractions import Fraction
from itertools import groupby

import av
import numpy as np
from av.filter import Graph
from av.video.reformatter import VideoReformatter
from PIL import Image

from utils.images import to_array, turned
from utils.messages import say

# FFmpeg's numbers, which are those of ITU-T H.273.
HDR = (16, 18)  # transfers: PQ and HLG
MATRICES = (0, 1, 2, 4, 5, 6, 7, 9)  # those that its scaler converts
NEAREST_MATRIX = {10: 9, 14: 9}  # BT.2020's constant luminance, and ICtCp
UNSPECIFIED = 2
# Paper white becomes white, as in a photo. The perceptual intent would leave it at two thirds.
TONE_MAP = "out_transfer=bt709:out_primaries=bt709:intent=relative_colorimetric"


def deinterlaced(frames: Iterable[av.VideoFrame]) -> Iterator[av.VideoFrame]:
    """A whole picture for each frame, at that frame's time."""
    for (is_interlaced, _), run in groupby(frames, lambda f: (f.interlaced_frame, _layout(f))):
        steps = _through_bwdif if is_interlaced else iter
        yield from steps(run)


def _through_bwdif(frames: Iterable[av.VideoFrame]) -> Iterator[av.VideoFrame]:
    """It looks one frame ahead, and rescales the times."""
    graph, waiting = None, deque[av.VideoFrame]()

    def step(graph: Graph, frame: av.VideoFrame | None) -> Iterator[av.VideoFrame]:
        graph.vpush(frame)
        with suppress(av.BlockingIOError, av.EOFError):
            whole, source = graph.vpull(), waiting.popleft()
            whole.pts, whole.duration = source.pts, source.duration
            whole.time_base = source.time_base or Fraction(1)
            yield whole

    for frame in frames:
        graph = graph or _graph(frame, ("bwdif", "mode=send_frame"))
        waiting.append(frame)
        yield from step(graph, frame)
    if graph:
        yield from step(graph, None)


class Converter:
    """A video's frames → upright RGB, with square pixels and an ordinary screen's colours."""

    def __init__(self, first: av.VideoFrame, stream: av.VideoStream, name: str) -> None:
        self._reformatter = VideoReformatter()  # setting one up takes longer than using it
        self._tone_maps: dict[tuple[int, int, str], Graph] = {}
        a, b, c, d = _matrix(first)
        across, down = (c, b) if abs(b) > abs(a) else (a, d)
        self._turn = abs(b) > abs(a), across < 0, down < 0
        self._pixel_width = stream.sample_aspect_ratio or 1
        if first.colorspace not in MATRICES:
            say(f"warning: {name}: FFmpeg can't convert its colour matrix, so colours may be off")

    def __call__(self, frame: av.VideoFrame) -> np.ndarray:
        if frame.colorspace not in MATRICES:
            frame.colorspace = NEAREST_MATRIX.get(frame.colorspace, UNSPECIFIED)
        if frame.color_trc in HDR:
            frame = self._tone_mapped(frame)
        width = max(1, round(frame.width * self._pixel_width))
        if any(component.is_alpha for component in frame.format.components):
            rgba = self._reformatter.reformat(frame, width, format="rgba").to_ndarray()
            pixels = to_array(Image.fromarray(rgba))
        else:
            pixels = self._reformatter.reformat(frame, width, format="rgb24").to_ndarray()
        return turned(pixels, *self._turn)

    def _tone_mapped(self, frame: av.VideoFrame) -> av.VideoFrame:
        if (layout := _layout(frame)) not in self._tone_maps:
            self._tone_maps[layout] = _graph(frame, ("scale", TONE_MAP), ("format", "rgb24"))
        self._tone_maps[layout].vpush(frame)
        return self._tone_maps[layout].vpull()


def _layout(frame: av.VideoFrame) -> tuple[int, int, str]:
    """What a filter graph is built for. A stream may change it."""
    return frame.width, frame.height, frame.format.name


def _graph(frame: av.VideoFrame, *filters: tuple[str, str]) -> Graph:
    graph = Graph()
    source = (
        f"video_size={frame.width}x{frame.height}:pix_fmt={frame.format.name}:time_base=1/1000:"
        f"colorspace={frame.colorspace}:range={frame.color_range}"
    )
    nodes = [graph.add(name, options) for name, options in [("buffer", source), *filters]]
    graph.link_nodes(*nodes, graph.add("buffersink")).configure()
    return graph


def _matrix(frame: av.VideoFrame) -> tuple[float, ...]:
    """Phones store the pixels as the sensor saw them, and beside them how to turn or mirror them.

    (x, y) is shown at (a·x + c·y, b·x + d·y), by ISO 14496-12.
    """
    with suppress(KeyError, ValueError):  # it has none, or side data that PyAV can't name
        a, b, _, c, d, *_ = np.frombuffer(bytes(frame.side_data["DISPLAYMATRIX"]), np.int32)
        return a, b, c, d
    cos, sin = math.cos(math.radians(frame.rotation)), math.sin(math.radians(frame.rotation))
    return cos, -sin, sin, cos
