import io
import struct
import sys
import zlib
from pathlib import Path

import cv2
import numpy as np
import pillow_heif
import pytest
from PIL import Image, ImageFile, ImageOps, PngImagePlugin

from tests.helpers import photo, problems, read, voc_xml, write
from utils.images import is_animated, read_frames, read_header, read_image
from utils.messages import InputError

BOX = [10, 20, 40, 30]


def stored():
    picture = Image.new("RGB", (100, 60))
    picture.paste("white", BOX)
    return picture


def with_orientation(path, value):
    exif = Image.Exif()
    exif[0x0112] = value
    stored().save(write(path), exif=exif)
    return path


def white_extent(pixels):
    ys, xs = np.nonzero(pixels[..., 0] > 128)
    return [xs.min(), ys.min(), xs.max() + 1, ys.max() + 1]


@pytest.mark.parametrize(
    ("mode", "name"),
    [
        ("L", "a.png"),
        ("P", "a.gif"),
        ("RGBA", "a.png"),
        ("LA", "a.png"),
        ("CMYK", "a.tif"),
        ("1", "a.bmp"),
    ],
)
def test_every_mode_gives_the_same_rgb(mode, name):
    stored().convert(mode).save(name)
    np.testing.assert_array_equal(read_image(name), stored())


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
def test_16_bits_are_scaled_not_clipped(name):
    Image.fromarray(np.array([[0, 100 * 257, 65535]], dtype=np.uint16)).save(name)
    assert read_image(name).tolist() == [[[0] * 3, [100] * 3, [255] * 3]]


def test_a_png_named_jpg_in_any_script():
    stored().save(write("мои 照片/a b.jpg"), "PNG")
    np.testing.assert_array_equal(read_image("мои 照片/a b.jpg"), stored())


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif"])
@pytest.mark.parametrize("value", range(1, 9))
def test_exif_rotation_agrees_with_pillow(value, suffix):
    path = with_orientation(f"a.{suffix}", value)
    with Image.open(path) as picture:
        upright = ImageOps.exif_transpose(picture)
    np.testing.assert_array_equal(read_image(path), upright)
    assert read_header(path).size == upright.size == ((60, 100) if value > 4 else (100, 60))


@pytest.mark.parametrize("value", [0, 9, 65535])
def test_an_invalid_orientation_is_upright(value):
    assert white_extent(read_image(with_orientation("a.jpg", value))) == BOX


@pytest.mark.parametrize("value", range(1, 9))
def test_boxes_land_on_the_object_in_either_frame(value):
    pixels = read_image(with_orientation("set/upright.png", value))
    write("set/upright.xml", voc_xml(("dog", white_extent(pixels)), size=pixels.shape[1::-1]))
    if value > 4:  # only then does <size> show that the labels were drawn on the stored pixels
        write("set/stored.png", Path("set/upright.png").read_bytes() + b"not a copy")
        write("set/stored.xml", voc_xml(("dog", BOX), size=(100, 60)))
    images = read()
    assert images.boxes.tolist() == [white_extent(pixels)] * len(images) and not problems(images)


def png_claiming(side):
    header = b"IHDR" + struct.pack(">2I5B", side, side, 8, 2, 0, 0, 0)
    checksum = struct.pack(">I", zlib.crc32(header))
    return b"\x89PNG\r\n\x1a\n\0\0\0\x0d" + header + checksum + b"\0\0\0\0IDAT"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (lambda: b"", "is empty"),
        (lambda: b"<html>", "is damaged"),
        (lambda: photo("whole.jpg").read_bytes()[:-200], "is damaged .*truncated"),
        (lambda: b"\0\0\0\x18ftypheic\0\0\0\0mif1heic", "is damaged"),
        (lambda: png_claiming(15_000), "is over the limit of 200 megapixels"),
        (lambda: png_claiming(60_000), "is over the limit of 200 megapixels"),
    ],
)
def test_what_cannot_be_read_is_named(content, message):
    with pytest.raises(InputError, match=rf"a\.jpg: {message}"):
        read_image(write("a.jpg", content()))


def test_pillows_own_limit_is_left_alone_and_190_megapixels_open():
    assert Image.MAX_IMAGE_PIXELS == 2**30 // 4 // 3  # its default
    assert read_header(write("a.png", png_claiming(13_800))).size == (13_800, 13_800)


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "bmp"])
def test_pillows_limit_does_not_stop_decoding(suffix, monkeypatch):
    stored().save(f"a.{suffix}")
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10)
    assert white_extent(read_image(f"a.{suffix}")) == BOX


@pytest.mark.parametrize(
    ("name", "values", "kind"),
    [
        ("a.tif", [0.1, 0.9, 0.3], np.float32),
        ("a.tif", [np.nan, 40, 10, 0], np.float32),
        ("a.tif", [7000, 7160, 7040], np.uint16),
        ("a.png", [29500, 30500, 29750], np.uint16),
        ("a.tif", [-100_000, 100_000, -50_000], np.int32),
    ],
)
def test_other_deep_images_are_stretched(name, values, kind):
    Image.fromarray(np.array([values], dtype=kind)).save(name)
    assert read_image(name)[0, :3, 0].tolist() == [0, 255, 64]


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
def test_12_bits_of_colour_in_a_16_bit_file(name):
    cv2.imwrite(name, np.array([[[0, 1028, 4095]]], dtype=np.uint16))  # blue, green, red
    assert read_image(name).tolist() == [[[255, 64, 0]]]


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif"])
def test_orientation_in_xmp_alone_turns_size_and_pixels(suffix):
    xmp, text = '<rdf:Description tiff:Orientation="6"/>', PngImagePlugin.PngInfo()
    text.add_itxt("XML:com.adobe.xmp", xmp)
    stored().save(f"a.{suffix}", xmp=xmp.encode(), pnginfo=text, tiffinfo={700: xmp.encode()})
    assert read_header(f"a.{suffix}").size == (60, 100)
    assert white_extent(read_image(f"a.{suffix}")) == [30, 10, 40, 40]


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"restart_marker_rows": 1}])
def test_a_jpeg_may_lack_its_last_few_bytes_but_no_more(options, capsys):
    whole = photo("whole.jpg", (200, 160), **options).read_bytes()
    for missing in (2, 9):
        pixels = read_image(write(name := f"{missing}{list(options)}.jpg", whole[:-missing]))
        np.testing.assert_array_equal(pixels[:143], read_image("whole.jpg")[:143])
        assert f"{name}: lacks its last few bytes" in capsys.readouterr().err
    for length in (len(whole) // 2, max(whole.rfind(b"\xff\xd3"), 700)):
        with pytest.raises(InputError, match="is damaged"):
            read_image(write("half.jpg", whole[:length]))
    assert not ImageFile.LOAD_TRUNCATED_IMAGES


def test_a_stereo_photo_is_its_first_picture():
    stored().save(write("set/a.mpo"), save_all=True, append_images=[Image.new("RGB", (100, 60))])
    write("set/a.xml", voc_xml(("dog", BOX), size=(100, 60)))
    assert white_extent(read_image(read().image(0))) == BOX


@pytest.mark.parametrize("kind", ["RGBA", "LA", "P", "colour key", "16 bits", "16-bit grey"])
def test_transparent_pixels_are_white(kind):
    """Three black pixels: opaque, clear, and a fifth opaque where the format can say so."""
    alpha = np.array([[255, 0, 51]], np.uint8)
    rgba, expected = np.dstack([0 * alpha] * 3 + [alpha]), [0, 255, 204]
    if kind == "16 bits":
        cv2.imwrite("a.png", rgba.astype(np.uint16) * 257)
    elif kind in ("colour key", "16-bit grey"):
        keyed = np.array([[0, 9, 0]], np.uint8 if kind == "colour key" else np.uint16)
        Image.fromarray(keyed).save("a.png", transparency=9)
        expected = [0, 255, 0]
    else:
        Image.fromarray(rgba).convert(kind).save("a.png")
    assert read_image("a.png").tolist() == [[[value] * 3 for value in expected]]


@pytest.mark.parametrize("suffix", ["gif", "png", "webp", "tif"])
def test_a_file_of_several_frames(suffix, capsys):
    first, *others = (Image.new("RGB", (8, 6), (grey,) * 3) for grey in (0, 100, 200))
    first.save(f"still.{suffix}")
    first.save(path := f"a.{suffix}", save_all=True, append_images=others, duration=40, lossless=1)
    assert is_animated(path) and not is_animated(f"still.{suffix}")
    assert read_image(path).max() == 0 and "only the first is used" in capsys.readouterr().err
    frames = [(pixels.mean(), seconds) for pixels, seconds in read_frames(path)]
    assert frames == [(grey, 0.1 if suffix == "tif" else 0.04) for grey in (0, 100, 200)]


def test_a_preview_or_thumbnail_makes_no_animation(capsys):
    picture = Image.new("RGB", (8, 6))
    picture.save("phone.jpg", "MPO", save_all=True, append_images=[picture])
    picture.save("scan.tif", save_all=True, append_images=[picture.resize((4, 3))])
    for path in ("phone.jpg", "scan.tif"):
        assert not is_animated(path) and read_image(path).shape == (6, 8, 3)
    assert not capsys.readouterr().err and not is_animated(write("clip.mp4", "no image"))


def test_a_phones_heic_is_read_upright():
    """The encoder stores the turn as phones do: in the container, and again in EXIF."""
    picture = Image.new("RGB", (96, 64))
    picture.paste("white", (0, 0, 48, 32))
    exif = Image.Exif()
    exif[0x0112] = 6
    heif = pillow_heif.from_bytes("RGB", picture.size, picture.tobytes())
    heif.save("a.HEIC", exif=exif.tobytes())
    pixels = read_image("a.HEIC")
    assert read_header("a.HEIC").size == (64, 96) == pixels.shape[1::-1]
    assert (pixels[24::48, 16::32, 0] > 127).tolist() == [[False, True], [False, False]]


def test_heic_without_its_package_names_the_cure_and_other_files_do_not(monkeypatch):
    pillow_heif.from_bytes("RGB", (8, 8), bytes(192)).save("a.jpg")
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    with pytest.raises(InputError, match=r"^a\.jpg: is a HEIC image.*pip install pillow.heif$"):
        read_image("a.jpg")
    with pytest.raises(InputError, match="is damaged"):
        read_image(write("b.jpg", b"\0\0\0\x18ftypmp42\0\0\0\0"))


def test_bytes_and_open_files_are_read_as_their_file_is():
    exif = Image.Exif()
    exif[0x0112] = 6
    path = photo("a.jpg", exif=exif)
    content, expected = path.read_bytes(), read_image(path)
    assert expected.shape == (100, 80, 3)
    with open(path, "rb") as file:
        for source in (content, bytearray(content), memoryview(content), io.BytesIO(content), file):
            np.testing.assert_array_equal(read_image(source), expected)
        with pytest.raises(InputError, match=r"^a\.jpg: is empty"):
            read_image(file)
    with pytest.raises(InputError, match=r"^the image: is damaged"):
        read_image(b"<html>")
    with open(path) as text, pytest.raises(InputError, match='"rb"'):
        read_image(text)
