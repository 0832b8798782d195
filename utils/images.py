"""The one place where image files are decoded. Everything after it is upright RGB."""

import io
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import cv2
import numpy as np
from PIL import ExifTags, Image, ImageSequence, TiffImagePlugin, UnidentifiedImageError
from PIL.ImageFile import ImageFile as Opened

from utils.files import PathLike
from utils.messages import InputError, first_line, import_extra, say

FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF", "PPM", "AVIF", "HEIF")
UNREAD = {".jxl": "JPEG XL", ".jp2": "JPEG 2000"}
UNREAD |= {".dcm": "DICOM"} | dict.fromkeys([".dng", ".cr2", ".cr3", ".nef", ".arw"], "camera raw")
# Formats we can't read count as images too, so that they are named rather than passed over.
SUFFIXES = {".jpg", ".jpeg", ".jfif", ".png", ".webp", ".bmp", ".tif", ".tiff", ".gif", ".ppm"}
SUFFIXES |= {".pgm", ".avif", ".mpo", ".heic", ".heif", ".hif", *UNREAD}

MAX_PIXELS = 200_000_000
HEIC = re.compile(rb"(?s)....ftyp(he[iv][cxms]|mif1|msf1)")  # how such a file starts
JPEG_END = b"\xff\xd9"
# Arbitrary coded data, with each restart marker in case the decoder is waiting for one.
JPEG_FILLER = b"".join(b"\x5a" * 64 + bytes([0xFF, 0xD0 + n % 8]) for n in range(9))

# EXIF orientation → the steps to upright: swap the axes, then mirror x, then mirror y.
TURNS = {
    1: (False, False, False), 2: (False, True, False),
    3: (False, True, True), 4: (False, False, True),
    5: (True, False, False), 6: (True, True, False),
    7: (True, True, True), 8: (True, False, True),
}  # fmt: skip

_say_once = cache(say)


class ImageFile(NamedTuple):
    """An image's file, or the bytes of it inside a larger file such as a TFRecord."""

    path: str
    start: int = 0
    length: int = 0
    content: bytes | None = None  # of an image in memory, whose `path` only names it in messages

    def open(self) -> BinaryIO:
        return open(self.path, "rb") if self.content is None else io.BytesIO(self.content)

    def read_bytes(self) -> bytes:
        with self.open() as file:
            file.seek(self.start)
            return file.read(self.length or -1)


class Header(NamedTuple):
    """What is known of an image before it is decoded."""

    size: tuple[int, int]  # upright width and height
    orientation: int
    format: str


def read_image(source: PathLike | ImageFile | bytes | BinaryIO) -> np.ndarray:
    """uint8 [H, W, 3], from a file, its bytes, or an open file, which is read to its end.

    What can't be read raises an `InputError` that names it.
    """
    file = _as_file(source)
    pixels, flaw = decode_image(file)
    if flaw:
        _say_once(f"note: {file.path}: {flaw}")
    return pixels


def decode_image(file: ImageFile) -> tuple[np.ndarray, str]:
    """The pixels, and what is wrong with the file if they could be read all the same."""
    with _open(file) as image:
        if isinstance(image, TiffImagePlugin.TiffImageFile):
            # Given its memory, a TIFF does not ask Pillow's limit either.
            image.im = Image.new(image.mode, _stored_size(image)).im
        try:
            pixels = to_array(_with_deep_colour(image, file))
        except OSError:
            if image.format not in ("JPEG", "MPO") or not (ended := _ended(file.read_bytes())):
                raise
            return to_array(ended), "lacks its last few bytes, and was read without them"
        return pixels, "has several frames, and only the first is used" * _has_frames(image)


def read_thumbnail(file: ImageFile, side: int) -> np.ndarray:
    """uint8 [side, side]: upright, grey and stretched. A JPEG is decoded at a smaller size."""
    with suppress(InputError), _open(file) as image:
        if image.format in ("JPEG", "MPO"):
            # A reduced JPEG is rounded up to whole pixels, and the box says where it really ends.
            _, box = image.draft("L", (4 * side, 4 * side)) or (None, None)
            small = image.convert("L").resize((side, side), Image.Resampling.BICUBIC, box)
            return turned(np.asarray(small), *TURNS[_orientation(image)])
    whole = Image.fromarray(decode_image(file)[0]).convert("L")
    return np.asarray(whole.resize((side, side), Image.Resampling.BICUBIC))


def is_animated(path: PathLike) -> bool:
    """Whether it is an image file with several frames. False for a video, or a damaged image."""
    with suppress(InputError), _open(_as_file(path)) as image:
        return _has_frames(image)
    return False


def read_frames(path: PathLike) -> Iterator[tuple[np.ndarray, float]]:
    """Each frame of such a file, and the seconds for which it shows: 0.1 where none are stated."""
    with _open(_as_file(path)) as image:
        for frame in ImageSequence.Iterator(image):
            if frame.width * frame.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            yield to_array(frame), (frame.info.get("duration") or 100) / 1000


def read_header(source: PathLike | ImageFile) -> Header:
    with _open(_as_file(source)) as image:
        orientation = _orientation(image)
        width, height = _stored_size(image)
        size = (height, width) if TURNS[orientation][0] else (width, height)
        return Header(size, orientation, image.format or "")


def colour_profile(file: ImageFile) -> bytes | None:
    """Its ICC profile, if that still describes the pixels once they are RGB."""
    with _open(file) as image:
        return image.info.get("icc_profile") if image.mode.startswith("RGB") else None


def to_array(image: Image.Image) -> np.ndarray:
    # Pillow turns a TIFF itself, as it decodes it.
    turn = TURNS[1 if image.format == "TIFF" else _orientation(image)]
    if image.mode[0] in "IF":  # deep grey, which Pillow would clip rather than scale
        values, clear = np.asarray(image), image.info.get("transparency", np.nan)
        image = Image.fromarray(np.where(values == clear, np.uint8(255), to_8_bits(values)))
    elif image.has_transparency_data:  # flattened on white, so that hidden pixels stay hidden
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return turned(np.array(image.convert("RGB")), *turn)


def turned(pixels: np.ndarray, swap: bool, mirror_x: bool, mirror_y: bool) -> np.ndarray:
    """After the steps of a row of `TURNS`. OpenCV takes them several times faster than NumPy."""
    pixels = cv2.transpose(pixels) if swap else pixels
    if mirror_x or mirror_y:
        return cv2.flip(pixels, -1 if mirror_x and mirror_y else int(mirror_x))
    return np.ascontiguousarray(pixels)


def to_8_bits(values: np.ndarray) -> np.ndarray:
    """16-bit values that span a quarter of their range keep their top 8 bits.

    Any other deep image (float, thermal, 12 or 14 bits) is stretched from darkest to brightest.
    """
    is_float = values.dtype.kind == "f"
    known = values[np.isfinite(values)] if is_float else values
    low, high = (float(known.min()), float(known.max())) if known.size else (0.0, 0.0)
    if not is_float and low >= 0 and high < 2**16 and (high - low >= 2**14 or high == low):
        return (values >> 8).astype(np.uint8)
    if high == low:
        low, high = 0.0, 1.0
    stretched = (np.nan_to_num(values, nan=low).clip(low, high) - low) / (high - low)
    return (stretched * 255).round().astype(np.uint8)


def turn_boxes(boxes: np.ndarray, header: Header) -> np.ndarray:
    """Boxes [N, 4] drawn on the stored pixels → the same boxes on the upright image."""
    swap, mirror_x, mirror_y = TURNS[header.orientation]
    boxes = boxes[:, [1, 0, 3, 2]] if swap else boxes.copy()
    if mirror_x:
        boxes[:, [0, 2]] = header.size[0] - boxes[:, [2, 0]]
    if mirror_y:
        boxes[:, [1, 3]] = header.size[1] - boxes[:, [3, 1]]
    return boxes


def _orientation(image: Image.Image) -> int:
    """From EXIF, or else from XMP."""
    try:
        # The base class's method, since PNG's own would decode the whole image.
        value = Image.Image.getexif(image).get(ExifTags.Base.Orientation)
    except Exception:  # damaged EXIF does not spoil the pixels
        return 1
    return value if isinstance(value, int) and value in TURNS else 1


def _has_frames(image: Opened) -> bool:
    """A phone's JPEG with a preview or depth map, or a TIFF with a thumbnail, is one picture."""
    if image.format in ("MPO", "HEIF"):
        return False
    try:
        size = image.size
        image.seek(1)
    except Exception:  # there is no second frame, or a damaged one, which spoils no other
        return False
    return image.size == size


def _stored_size(image: Image.Image) -> tuple[int, int]:
    if isinstance(image, TiffImagePlugin.TiffImageFile):  # whose `size` is upright only for EXIF
        return image.tag_v2[ExifTags.Base.ImageWidth], image.tag_v2[ExifTags.Base.ImageLength]
    return image.size


def _with_deep_colour(image: Opened, file: ImageFile) -> Image.Image:
    """Pillow keeps only the top 8 bits of 16-bit colour, so OpenCV decodes that."""
    is_deep = image.mode in ("RGB", "RGBA") and any(";16" in str(t.args) for t in image.tile[:1])
    if not is_deep or image.format not in ("PNG", "TIFF") or _orientation(image) > 1:
        return image
    flags = cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH | cv2.IMREAD_IGNORE_ORIENTATION
    deep = cv2.imdecode(np.frombuffer(file.read_bytes(), np.uint8), flags)
    if deep is None:
        return image
    colour = Image.fromarray(to_8_bits(deep[..., ::-1]))
    if image.mode == "RGBA":
        colour.putalpha(image.getchannel("A"))
    return colour


def _ended(jpeg: bytes) -> Image.Image | None:
    """A JPEG that stops short, if it does so within its last row of blocks.

    It is decoded with two different endings, which agree up to the place where it stops.
    """
    plain, filled = (_identify(io.BytesIO(jpeg + end + JPEG_END)) for end in (b"", JPEG_FILLER))
    last_row = (plain.height - 1) // 16 * 16
    above = slice(max(last_row - 1, 0))  # colour is blended across a block's edge
    return plain if np.array_equal(np.asarray(plain)[above], np.asarray(filled)[above]) else None


def _as_file(source: Any) -> ImageFile:
    if isinstance(source, ImageFile):
        return source
    if isinstance(source, str | os.PathLike):
        return ImageFile(os.fspath(source))
    if isinstance(source, io.TextIOBase):
        raise InputError('an image\'s file must be opened with "rb"')
    content = bytes(source.read() if hasattr(source, "read") else source)
    name = getattr(source, "name", None)
    return ImageFile(name if isinstance(name, str) else "the image", content=content)


@contextmanager
def _open(file: ImageFile) -> Iterator[Opened]:
    try:
        with io.BytesIO(file.read_bytes()) if file.length else file.open() as stream:
            image = _identify(stream)
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            yield image
    except Image.DecompressionBombError as error:
        raise InputError("is over the limit of 200 megapixels", file.path) from error
    except UnidentifiedImageError as error:
        raise InputError(_what_it_is(file), file.path) from error
    except InputError as error:
        raise InputError(error.reason, file.path) from error
    except (OSError, ValueError, SyntaxError, EOFError, RuntimeError) as error:
        reason = getattr(error, "strerror", None) or f"is damaged ({first_line(error)})"
        raise InputError(reason, file.path) from error


def _identify(stream: BinaryIO) -> Opened:
    """`Image.open` without Pillow's pixel limit, which is lower than ours and process-wide."""
    start = stream.read(16)
    for name in FORMATS:
        if name == "HEIF" and HEIC.match(start):
            import_extra("pillow_heif", "is a HEIC image, and reading it").register_heif_opener()
        elif name not in Image.OPEN:
            Image.init()
        opener, accepts = Image.OPEN.get(name, (None, None))
        if opener and accepts and accepts(start) is True:
            stream.seek(0)
            with suppress(SyntaxError):  # Pillow's word for "not my format after all"
                return opener(stream, "")
    raise UnidentifiedImageError


def _what_it_is(file: ImageFile) -> str:
    if not file._replace(length=1).read_bytes():
        return "is empty"
    if name := UNREAD.get(Path(file.path).suffix.lower()):
        return f"is a {name} image, which is not read; save it as JPEG or PNG"
    return f"is damaged, or is none of {', '.join(FORMATS)}"
