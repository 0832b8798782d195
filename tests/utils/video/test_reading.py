from contextlib import closing
from pathlib import Path

import av
import numpy as np
import pytest
from PIL import Image

from utils.messages import InputError
from utils.video.live import open_video
from utils.video.names import SUFFIXES
from utils.video.pictures import FrameFolder

NOISE = np.random.default_rng(0).integers(0, 256, (50, 48, 64, 3), dtype=np.uint8)


def encode(name, codec, frames=NOISE, layout="rgb24", pix_fmt="yuv420p", title="a clip"):
    with av.open(name, "w") as file:
        file.metadata["title"] = title
        height, width, _ = frames[0].shape
        stream = file.add_stream(codec, 25)
        context = stream.codec_context
        context.width, context.height, context.pix_fmt = width, height, pix_fmt
        for number, pixels in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(pixels, layout)
            frame.pts = number
            file.mux(stream.encode(frame))
        file.mux(stream.encode(None))
    return Path(name)


def frames_of(path, every=1):
    with closing(open_video(Path(path), every)) as video:
        return list(video)


@pytest.mark.parametrize(
    ("name", "codec"),
    [("a.asf", "wmv2"), ("a.h264", "h264"), ("a.avi", "mpeg4"), ("a.mkv", "h264")],
)
def test_a_whole_file_gives_each_frame_at_its_time(name, codec):
    times = [frame.time for frame in frames_of(encode(name, codec, NOISE[:10]))]
    assert Path(name).suffix in SUFFIXES and times == pytest.approx(np.arange(10) / 25)


@pytest.mark.parametrize(("name", "share"), [("a.avi", 0.5), ("a.avi", 0.88), ("a.mkv", 0.88)])
def test_a_cut_file_gives_its_frames_and_then_an_error(name, share):
    content = encode(name, "mjpeg", pix_fmt="yuvj420p").read_bytes()
    # At the start of a JPEG's chunk, so that no packet is left half.
    Path(name).write_bytes(content[: content.rindex(b"\xff\xd8", 0, int(share * len(content))) - 8])
    frames = []
    with closing(open_video(Path(name))) as video, pytest.raises(InputError, match="cut short"):
        frames.extend(video)
    assert len(frames) == Path(name).read_bytes().count(b"\xff\xd9") > 10


def test_a_title_that_is_not_utf_8_does_no_harm():
    path = encode("a.avi", "mpeg4", NOISE[:2], title="Malmoe")
    path.write_bytes(path.read_bytes().replace(b"Malmoe", b"Malm\xf6!"))
    assert len(frames_of(path)) == 2


@pytest.mark.parametrize(
    ("matrix", "as_shown"),
    [
        ((-1, 0, 0, 1), np.fliplr),
        ((1, 0, 0, -1), np.flipud),
        ((-1, 0, 0, -1), lambda pixels: np.rot90(pixels, 2)),
        ((0, 1, -1, 0), lambda pixels: np.rot90(pixels, -1)),
        ((0, -1, 1, 0), np.rot90),
        ((0, 1, 1, 0), lambda pixels: pixels.swapaxes(0, 1)),
        ((0, -1, -1, 0), lambda pixels: np.rot90(pixels, 2).swapaxes(0, 1)),
    ],
)
def test_a_matrix_turns_and_mirrors(matrix, as_shown):
    """ISO 14496-12 keeps a, b, u, c, d 44 bytes after `tkhd`; (x, y) goes to (ax+cy, bx+dy)."""
    content = bytearray(encode("a.mov", "png", NOISE[:1], pix_fmt="rgb24").read_bytes())
    at = content.index(b"tkhd") + 44
    content[at : at + 20] = (np.insert(matrix, 2, 0) << 16).astype(">i4").tobytes()
    Path("a.mov").write_bytes(content)
    np.testing.assert_array_equal(frames_of("a.mov")[0].pixels, as_shown(NOISE[0]))


def test_every_third_frame_keeps_its_number_and_time():
    frames = frames_of(encode("a.mkv", "h264", NOISE[:7]), every=3)
    expected = [(0, 0.12, 0), (0.12, 0.12, 3), (0.24, 0.12, 6)]
    np.testing.assert_allclose([frame[1:] for frame in frames], expected)


def animate(name, colours, **options):
    first, *rest = (Image.new("RGBA", (16, 12), colour) for colour in colours)
    first.save(name, save_all=True, append_images=rest, **options)
    return Path(name)


@pytest.mark.parametrize("name", ["a.gif", "a.webp", "a.png", "a.tif"])
def test_an_image_with_several_frames_is_a_video(name):
    frames = frames_of(
        animate(name, ["red", "lime", "blue"], duration=[100, 300, 50], lossless=True)
    )
    assert [frame.pixels[0, 0].tolist() for frame in frames] == (255 * np.eye(3)).tolist()
    times = [0, 0.1, 0.2] if name == "a.tif" else [0, 0.1, 0.4]
    assert [frame.time for frame in frames] == pytest.approx(times)


def test_a_videos_transparent_pixels_are_white():
    clear = np.full((1, 8, 8, 4), (200, 0, 0, 0), np.uint8)
    assert (frames_of(encode("a.mov", "png", clear, "rgba", "rgba"))[0].pixels == 255).all()


def test_a_folders_frames_come_in_natural_order_and_a_damaged_one_is_named():
    for number in 10, 9, 100, 1:
        Image.new("L", (8, 8), number).save(f"f{number}.png")
    Path("f50.png").write_bytes(b"")
    frames = []
    with pytest.raises(InputError, match=r"1 frame left out: f50\.png: is empty"):
        frames.extend(FrameFolder(Path(), list(Path().iterdir()), 30))
    assert [(f.number, f.pixels[0, 0, 0]) for f in frames] == [(0, 1), (1, 9), (2, 10), (4, 100)]
