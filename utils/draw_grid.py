"""Pictures of the grid, and several pictures as one."""

import io
import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from utils.draw_box import colour_of, font_for
from utils.files import write_whole


def draw_cells(
    picture: Image.Image, labels: np.ndarray, opacity: float | np.ndarray
) -> Image.Image:
    """Draw the grid's lines, and tint each cell of `labels` [rows, cols] that is not 0."""
    picture = picture.convert("RGB")
    draw = ImageDraw.Draw(picture, "RGBA")
    height, width = picture.height / labels.shape[0], picture.width / labels.shape[1]
    alphas = np.broadcast_to(255 * opacity, labels.shape).astype(int)
    for (row, col), label in np.ndenumerate(labels):
        cell = (col * width, row * height, (col + 1) * width, (row + 1) * height)
        if label:
            draw.rectangle(cell, fill=(*colour_of(label), int(alphas[row, col])))
        draw.rectangle(cell, outline=(255, 255, 255, 70 if width > 12 else 16))
    return picture


def side_by_side(
    pictures: Sequence[Image.Image], titles: Sequence[str] = (), columns: int | None = None
) -> Image.Image:
    """Pictures side by side, or in rows of `columns`, each under its title."""
    gap, bar = 6, 24 if titles else 0
    fonts = [font_for(title, size=14) for title in titles]
    columns = columns or len(pictures)
    widths = [max(picture.width for picture in pictures[c::columns]) for c in range(columns)]
    for i, title in enumerate(titles):
        widths[i % columns] = max(widths[i % columns], math.ceil(fonts[i].getlength(title)) + 4)
    height = max(picture.height for picture in pictures) + bar + gap
    width, rows = sum(widths) + gap * (columns - 1), math.ceil(len(pictures) / columns)
    page = Image.new("RGB", (width, height * rows - gap), "white")
    for i, picture in enumerate(pictures):
        row, column = divmod(i, columns)
        x = sum(widths[:column]) + gap * column
        page.paste(picture, (x, row * height + bar))
        if titles:
            ImageDraw.Draw(page).text((x + 2, row * height + 4), titles[i], "black", fonts[i])
    return page


def save_picture(picture: Image.Image, path: Path) -> None:
    buffer = io.BytesIO()
    picture.save(buffer, Image.registered_extensions()[path.suffix], quality=92)
    write_whole(path, buffer.getbuffer())
