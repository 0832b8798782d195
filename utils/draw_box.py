"""Boxes and their names, drawn on a picture."""

import colorsys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from PIL import Image, ImageDraw, ImageFont


def draw_objs(
    image: Image.Image,
    boxes: Any,
    classes: Any,
    scores: Any = None,
    category_index: Mapping[Any, str] | None = None,
    box_thresh: float = 0.5,
    line_thickness: int = 3,
    font: str = "arial.ttf",
    font_size: int = 20,
    *,
    tracks: Sequence[int | None] | None = None,
    captions: bool = True,
    smallest_font: int | None = None,
) -> Image.Image:
    """A copy of `image` with the boxes [N, 4] (in pixels) that score at least `box_thresh`.

    `category_index` maps class ids, as int or str, to names. Without `scores`, all are drawn.
    `tracks` are numbers to put before the names. With `smallest_font`, a caption that is wider
    than its box shrinks as far as that size, and then drops its score, and a track its name.
    """
    image = image.convert("RGB")
    draw = ImageDraw.Draw(image)
    names = {int(key): name for key, name in (category_index or {}).items()}
    blank = [None] * len(boxes)
    scores = blank if scores is None else scores
    objects = list(zip(boxes, map(int, classes), scores, tracks or blank, strict=True))
    texts = []
    for box, label, score, track in reversed(objects):  # the first is drawn on top
        if score is not None and not score >= box_thresh:
            continue
        x1, y1, x2, y2 = map(float, box)
        x1, x2 = sorted((x1, x2))
        y1, y2 = sorted((y1, y2))
        draw.rectangle((x1, y1, x2, y2), outline=colour_of(label), width=line_thickness)
        if captions:
            name = names.get(label, str(label))
            face = font_for(name, font, font_size)
            forms = _caption_forms(drawable(name, label, face), score, track)
            text, size = forms[0], font_size
            if smallest_font:
                text, size = _fitted(forms, face, x2 - x1 - 4, smallest_font)
            texts.append((x1, y1, colour_of(label), text, font_for(name, font, size)))

    for x, y, colour, text, face in texts:
        width, height = face.getlength(text) + 4, sum(face.getmetrics())
        x = max(0, min(x, image.width - width))
        y = y - height if y >= height else max(0, y)
        draw.rectangle((x, y, x + width, y + height), fill=colour)
        draw.text((x + 2, y), text, fill="black", font=face)
    return image


def _caption_forms(name: str, score: float | None, track: int | None) -> list[str]:
    """From the longest to the shortest."""
    forms = [name] if track is None else [f"{track}: {name}", str(track)]
    return forms if score is None else [f"{forms[0]} {score:.2f}", *forms]


def _fitted(
    forms: list[str], face: ImageFont.FreeTypeFont, width: float, smallest: int
) -> tuple[str, int]:
    """The longest form that fits `width` at a legible size, and that size."""
    for text in forms:
        size = int(face.size * min(1, width / max(1, face.getlength(text))))
        if size >= smallest:
            break
    return text, max(size, smallest)


def colour_of(label: int) -> tuple[int, int, int]:
    """Steps of the golden ratio round the colour wheel keep neighbouring ids apart."""
    red, green, blue = colorsys.hsv_to_rgb((0.7 + label * 0.618034) % 1, 0.7, 255)
    return int(red), int(green), int(blue)


@lru_cache(maxsize=256)
def load_font(name: str | None = None, size: int = 20) -> ImageFont.FreeTypeFont:
    try:
        return ImageFont.truetype(name or "", size)
    except OSError:  # matplotlib's DejaVu Sans, found without the second it takes to import it
        package: Any = find_spec("matplotlib")
        path = Path(package.origin).parent / "mpl-data" / "fonts" / "ttf" / "DejaVuSans.ttf"
        return ImageFont.truetype(path, size)


@lru_cache(maxsize=1024)
def font_for(text: str, name: str | None = None, size: int = 20) -> ImageFont.FreeTypeFont:
    """The font called `name`; or if that lacks letters of `text`, an installed one with all."""
    font = load_font(name, size)
    missing = {letter for letter in text if not _has_glyph(font, letter)}
    path = _installed_font(text) if missing else None
    return load_font(path, size) if path else font


@lru_cache(maxsize=1024)
def _installed_font(text: str) -> str | None:
    from matplotlib import font_manager, ft2font

    # Last Resort has a placeholder for every letter.
    fonts = [font for font in font_manager.fontManager.ttflist if "Last Resort" not in font.name]
    fonts.sort(key=lambda font: (font.style != "normal", font.weight != 400, font.fname))
    for font in fonts:
        with suppress(OSError, RuntimeError):  # removed since matplotlib listed it
            face = ft2font.FT2Font(font.fname)
            if all(face.get_char_index(ord(letter)) for letter in text):
                return font.fname
    return None


def drawable(name: str, label: int, font: ImageFont.FreeTypeFont | None = None) -> str:
    """`name`; or if the font lacks some of its letters, the others and the class id."""
    letters = "".join(letter for letter in name if _has_glyph(font or load_font(), letter))
    return name if letters == name else f"{letters.strip()} #{label}".strip()


@lru_cache(maxsize=4096)
def _has_glyph(font: ImageFont.FreeTypeFont, letter: str) -> bool:
    missing = font.getmask("\U0010ffff")  # in no font
    return letter == " " or bytes(font.getmask(letter)) != bytes(missing)
