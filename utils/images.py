"""The one place where image files are decoded. Everything after it is upright RGB."""

import io
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
from PIL import ExifTags, Image, TiffImagePlugin, UnidentifiedImageError

from utils.files import PathLike
from utils.messages import InputError, first_line

FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF", "PPM", "AVIF")
UNREAD = {".heic": "HEIC", ".heif": "HEIF", ".jxl": "JPEG XL", ".jp2": "JPEG 2000"}
UNREAD |= {".dcm": "DICOM"} | dict.fromkeys([".dng", ".cr2", ".cr3", ".nef", ".arw"], "camera raw")
# Formats we can't read count as images too, so that they are named rather than passed over.
SUFFIXES = {".jpg", ".jpeg", ".jfif", ".png", ".webp", ".bmp", ".tif", ".tiff", ".gif", ".ppm"}
SUFFIXES |= {".pgm", ".avif", *UNREAD}

MAX_PIXELS = 200_000_000

# EXIF orientation → the steps to upright: swap the axes, then mirror x, then mirror y.
TURNS = {
    1: (False, False, False), 2: (False, True, False),
    3: (False, True, True), 4: (False, False, True),
    5: (True, False, False), 6: (True, True, False),
    7: (True, True, True), 8: (True, False, True),
}  # fmt: skip


class ImageFile(NamedTuple):
    """An image's file, or the bytes of it inside a larger file such as a TFRecord."""

    path: str
    start: int = 0
    length: int = 0

    def read_bytes(self) -> bytes:
        with open(self.path, "rb") as file:
            file.seek(self.start)
            return file.read(self.length or -1)


class Header(NamedTuple):
    """What is known of an image before it is decoded."""

    size: tuple[int, int]  # upright width and height
    orientation: int
    format: str


def read_image(source: PathLike | ImageFile) -> np.ndarray:
    """uint8 [H, W, 3]. A file that can't be read raises an `InputError` that names it."""
    with _open(source) as image:
        if isinstance(image, TiffImagePlugin.TiffImageFile):
            # Given its memory, a TIFF does not ask Pillow's limit either.
            stored = image.tag_v2[ExifTags.Base.ImageWidth], image.tag_v2[ExifTags.Base.ImageLength]
            image.im = Image.new(image.mode, stored).im
        return to_array(image)


def read_header(source: PathLike | ImageFile) -> Header:
    with _open(source) as image:
        orientation = _orientation(image)
        width, height = image.size
        size = (height, width) if TURNS[orientation][0] else (width, height)
        return Header(size, orientation, image.format or "")


def to_array(image: Image.Image) -> np.ndarray:
    swap, mirror_x, mirror_y = TURNS[_orientation(image)]
    if image.mode.startswith("I"):  # 16-bit grey, which Pillow would clip rather than scale
        image = Image.fromarray((np.asarray(image).clip(0, 65535) >> 8).astype(np.uint8))
    pixels = np.asarray(image.convert("RGB"))
    pixels = pixels.swapaxes(0, 1) if swap else pixels
    return pixels[:: -1 if mirror_y else 1, :: -1 if mirror_x else 1].copy()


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
    if image.format == "TIFF":  # Pillow turns these itself
        return 1
    try:
        # The base class's method, since PNG's own would decode the whole image.
        value = Image.Image.getexif(image).get(ExifTags.Base.Orientation)
    except Exception:  # damaged EXIF does not spoil the pixels
        return 1
    return value if isinstance(value, int) and value in TURNS else 1


@contextmanager
def _open(source: PathLike | ImageFile) -> Iterator[Image.Image]:
    file = source if isinstance(source, ImageFile) else ImageFile(str(source))
    try:
        with io.BytesIO(file.read_bytes()) if file.length else open(file.path, "rb") as stream:
            image = _identify(stream)
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            yield image
    except Image.DecompressionBombError as error:
        raise InputError(f"{file.path}: is over the limit of 200 megapixels") from error
    except UnidentifiedImageError as error:
        raise InputError(f"{file.path}: {_what_it_is(file)}") from error
    except (OSError, ValueError, SyntaxError, EOFError) as error:
        reason = getattr(error, "strerror", None) or f"is damaged ({first_line(error)})"
        raise InputError(f"{file.path}: {reason}") from error


def _identify(stream: BinaryIO) -> Image.Image:
    """`Image.open` without Pillow's pixel limit, which is lower than ours and process-wide."""
    start = stream.read(16)
    for name in FORMATS:
        if name not in Image.OPEN:
            Image.init()
        opener, accepts = Image.OPEN.get(name, (None, None))
        if opener and accepts and accepts(start) is True:
            stream.seek(0)
            with suppress(SyntaxError):  # Pillow's word for "not my format after all"
                return opener(stream, "")
    raise UnidentifiedImageError


def _what_it_is(file: ImageFile) -> str:
    start = file._replace(length=12).read_bytes()
    if not start:
        return "is empty"
    is_heic = start[4:10] in (b"ftyphe", b"ftypmi")  # phones also save these as .jpg
    name = "HEIC" if is_heic else UNREAD.get(Path(file.path).suffix.lower())
    if name:
        return f"is a {name} image, which is not read; save it as JPEG or PNG"
    return f"is damaged, or is none of {', '.join(FORMATS)}"
