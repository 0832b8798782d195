"""Which image a label belongs to."""

import os
import posixpath
import re
import unicodedata
from collections.abc import Iterable, Sequence
from functools import cached_property, lru_cache
from urllib.parse import unquote

from data.formats.common.files import Files, stem
from utils.images import SUFFIXES

IMAGE_FOLDER = re.compile(r"(jpeg)?images?|imgs?|photos|(train|val|valid|test)\d*", re.IGNORECASE)
UPLOAD_PREFIX = re.compile(r"(?!20\d\d[01]\d[0-3]\d)[0-9a-f]{8}(?:-|__)(.+)")  # not a date


class Index:
    """Files by stem, whatever its case and however its accents are composed."""

    def __init__(self, paths: Iterable[str]) -> None:
        self.paths = list(paths)
        self._by_stem: dict[str, list[str]] = {}
        for path in self.paths:
            self._by_stem.setdefault(_fold(stem(path)), []).append(path)

    @cached_property
    def _by_upload(self) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        for path in self.paths:
            found.setdefault(_upload_key(stem(path)), []).append(path)
        return found

    def by_stem(self, name: str, near: str, written: str = "") -> list[str]:
        """The best files whose stem is `name`: several if they can't be told apart.

        `near` is the label's folder, and `written` the image's path as the label gives it.
        """
        found = self._by_stem.get(_fold(name), [])
        if not found and as_uploaded(name) != name:
            found = self._by_upload.get(_upload_key(as_uploaded(name)), [])
        if len(found) < 2:
            return found
        ranks = [
            (
                folder_match(written_folder(written), os.path.dirname(path)),
                stem(path) == name,
                closeness(near, os.path.dirname(path)),
                _fold(os.path.basename(path)) == _fold(_parts(written)[-1]),
            )
            for path in found
        ]
        best = max(ranks)
        return [path for path, rank in zip(found, ranks, strict=True) if rank == best]

    def by_name(self, written: str, near: str) -> list[str]:
        """The best files for a path as another machine wrote it, with or without an extension."""
        return self.by_stem(written_stem(written), near, written)


def find_images(files: Files, root: str) -> Index:
    """The images under `root`; if it holds only labels, those in image folders close above it."""
    images = files.below(root, *SUFFIXES)
    parent = root
    for _ in range(2):
        if images:
            break
        parent = os.path.dirname(parent)
        for name in filter(IMAGE_FOLDER.fullmatch, files.listing(parent).folders):
            images += files.below(os.path.join(parent, name), *SUFFIXES)
    return Index(images)


def listed_pairs(files: Files, path: str) -> list[tuple[int, str, str]]:
    """The line number, image and label file of each row of a CSV that lists them, else nothing."""
    row = re.search(r"""\.\w+[" ]*([,;\t]).*\.(txt|xml)\b""", files.peek(path), re.IGNORECASE)
    rows = files.table(path, row[1]) if row else ()
    return [(n, cells[0], cells[1]) for n, cells in rows if len(cells) > 1 and is_image(cells[0])]


def written_stem(written: str) -> str:
    """The stem of a path from any system. Only an image's extension is cut: `a.b` stays."""
    name = _parts(written)[-1]
    return stem(name) if is_image(name) else name


def written_folder(written: str) -> str:
    return posixpath.normpath(written.replace("\\", "/")).rpartition("/")[0]


def as_uploaded(name: str) -> str:
    """The name that a photo had before Label Studio put 8 hex digits in front of it."""
    return unquote(match[1]) if (match := UPLOAD_PREFIX.fullmatch(name)) else name


def is_image(path: str) -> bool:
    return path[path.rfind(".") :].lower() in SUFFIXES


@lru_cache(maxsize=4096)
def closeness(label_folder: str, image_folder: str) -> tuple[int, int, int]:
    """Ranks `a/train/images` above `a/val/images`, and `images/train` above `images/val`."""
    a, b = _parts(label_folder), _parts(image_folder)
    return _shared(a, b), len(set(a) & set(b)), -abs(len(a) - len(b))


@lru_cache(maxsize=4096)
def folder_match(written: str, folder: str) -> int:
    """How many names the two folders have in common at their ends."""
    return _shared(_parts(_fold(written))[::-1], _parts(_fold(folder))[::-1])


def _upload_key(name: str) -> str:
    """Label Studio stores `IMG 2 (1)` as `IMG_2_1`."""
    return re.sub(r"[^-\w.]", "", _fold(name).strip().replace(" ", "_"))


def _parts(path: str) -> list[str]:
    return path.replace("\\", "/").split("/")


def _shared(a: Sequence[str], b: Sequence[str]) -> int:
    pairs = enumerate(zip(a, b, strict=False))
    return next((n for n, (x, y) in pairs if x != y), min(len(a), len(b)))


def _fold(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()
