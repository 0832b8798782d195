"""Frames as a player shows them."""

from contextlib import closing
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest

from utils.video.live import open_video


def shown(planes, name="a.mp4", x264="", **settings):
    """The frames that come back from these grey levels, [frames, 48, 64] in video range."""
    with av.open(name, "w") as file:
        stream = file.add_stream("h264", 25, {"crf": "4", "x264-params": x264})
        for key, value in {"width": 64, "height": 48, "pix_fmt": "yuv420p", **settings}.items():
            setattr(stream.codec_context, key, value)
        for number, plane in enumerate(planes):
            yuv = np.vstack([np.broadcast_to(plane, (48, 64)), np.full((24, 64), 128)])
            frame = av.VideoFrame.from_ndarray(yuv.astype(np.uint8), "yuv420p")
            frame.pts = number
            file.mux(stream.encode(frame))
        file.mux(stream.encode(None))
    with closing(open_video(Path(name))) as video:
        return list(video)


def test_a_moving_edge_has_no_comb():
    planes = np.full((4, 48, 64), 16)
    for field in range(8):  # a bar that moves 6 pixels between fields
        planes[field // 2, field % 2 :: 2, 6 * field : 6 * field + 12] = 235
    frames = shown(planes, x264="interlaced=1")
    assert [frame.time for frame in frames] == pytest.approx([0, 0.04, 0.08, 0.12])
    for frame in frames:  # woven, a row differs from the next by 255 in 12 of its 64 pixels
        assert abs(np.diff(frame.pixels[8:-8].astype(int), axis=0)).mean() < 10


def test_wide_pixels_become_square():
    (frame,) = shown([np.repeat([16, 235], 32)], sample_aspect_ratio=Fraction(3, 2))
    assert frame.pixels.shape == (48, 96, 3) and (frame.pixels[0, :, 0] > 127).sum() == 48


def test_hdr_is_not_washed_out():
    """In HLG, an 18% grey card is at 38% and white paper at 75%, by ITU-R BT.2408.

    PQ takes the same path, and FFmpeg needs seconds to make the table for each.
    """
    levels = 16 + 219 * np.repeat([0, 0.38, 0.75, 1], 16)
    (frame,) = shown([levels], color_trc=18, color_primaries=9, colorspace=9)
    assert frame.pixels[24, 8::16, 1].tolist() == pytest.approx([0, 118, 255, 255], abs=15)


@pytest.mark.parametrize("matrix", [8, 10, 14])
def test_a_rare_colour_matrix_is_read_with_a_warning(matrix, capsys):
    (frame,) = shown([126], colorspace=matrix)
    assert frame.pixels.mean() == pytest.approx(128, abs=3)
    assert "a.mp4: FFmpeg can't convert its colour matrix" in capsys.readouterr().err


def test_an_avi_with_b_frames_keeps_its_times():
    frames = shown(range(100, 112), "a.avi", x264="bframes=2:b-adapt=0:scenecut=0")
    assert [frame.time for frame in frames] == pytest.approx(np.arange(12) / 25)


def test_a_file_is_decoded_several_frames_at_a_time():
    shown([16])
    with closing(open_video(Path("a.mp4"))) as video:
        assert video._stream.codec_context.thread_type.name == "AUTO"
