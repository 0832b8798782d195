"""What the writers share: a name for each image, its bytes, and small text files."""

import io
import json
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from data.annotations import Annotations, unescaped
from data.formats.common.metadata import JPEG, without_metadata
from utils.files import safe_name, unused_name
from utils.images import JPEG_END, ImageFile, colour_profile, decode_image, read_header, read_image
from utils.messages import InputError, count, progress

EXTENSIONS = {"JPEG": ".jpg", "MPO": ".jpg", "PNG": ".png"}


class DatasetWriter:
    """A dataset on its way out. `splits` maps names to rows, and is empty if it has none."""

    def __init__(self, annotations: Annotations, splits: dict[str, np.ndarray]) -> None:
        self.annotations = annotations
        self.splits = {safe_name(name): rows for name, rows in splits.items()}
        taken = {"classes"}  # YOLO txt reserves it
        self.stems = [unused_name(_file_stem(name), taken) for name in annotations.ids.tolist()]
        self.bar = progress(None, "writing", total=len(annotations))
        self._turned = 0

    def each_split(self) -> Iterator[tuple[str, np.ndarray]]:
        """For formats that need a split's name: a dataset with none is `default`, as in CVAT."""
        yield from (self.splits or {"default": np.arange(len(self.stems))}).items()

    def image(self, index: int, upright: bool = False) -> tuple[str, bytes]:
        """A file name and its content, which is empty for labels that have no image.

        A JPEG or PNG keeps its coded pixels. Other tools know few formats, so any other image
        becomes a PNG, which loses nothing; as does a turned one that is wanted `upright`.
        """
        self.bar.update()
        name, file = self.stems[index], self.annotations.image(index)
        if not file.path:
            return f"{name}.jpg", b""
        if not self.annotations.readable[index]:
            suffix = ".jpg" if file.length else os.path.splitext(file.path)[1]
            return name + suffix, without_metadata(file.read_bytes())
        header = read_header(file)
        if header.format in EXTENSIONS and not (upright and header.orientation > 1):
            self._turned += header.orientation > 1
            return name + EXTENSIONS[header.format], _stripped(file, header.orientation)
        buffer, picture = io.BytesIO(), Image.fromarray(read_image(file))
        picture.save(buffer, "PNG", compress_level=1, icc_profile=colour_profile(file))
        return f"{name}.png", buffer.getvalue()

    def save_image(self, index: int, folder: Path) -> str:
        name, content = self.image(index)
        if self.annotations.image_files[index]:
            folder.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content)
        return name

    def notes(self) -> list[str]:
        turned = f"EXIF rotation on {count(self._turned, 'photo')}"
        return [f"{turned}: the boxes fit once it is applied, which not every program does"][
            : self._turned
        ]


def _stripped(file: ImageFile, orientation: int) -> bytes:
    """Other tools refuse a JPEG that lacks its last few bytes, unless it has an end marker."""
    content = without_metadata(file.read_bytes(), orientation)
    if content.startswith(JPEG) and not content.endswith(JPEG_END):
        with suppress(InputError):
            _, fault = decode_image(file)
            return content + JPEG_END if fault else content
    return content


def _file_stem(name: str) -> str:
    """Nothing decodes these names, so a photo's own `%20` stays as it is."""
    name = unescaped(name).lstrip(". ").strip()  # readers skip hidden files, and strip lists' lines
    return safe_name(name).replace("%25", "%") or "image"


def decimal(value: float, places: int = 4) -> str:
    """Without trailing zeros, since many VOC readers call `int` on whole numbers."""
    return f"{value:.{places}f}".rstrip("0").removesuffix(".")


def write_lines(path: Path, lines: Iterable[str]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes("".join(f"{line}\n" for line in lines).encode())


def write_json(path: Path, content: Any) -> None:
    # Escaped to ASCII, since pycocotools opens files in the system's encoding.
    write_lines(path, [json.dumps(content)])
