"""What a photo looks like, whatever its size, format and quality.

As in pHash, the hash is the low frequencies of a grey 32×32 thumbnail. It finds the photos of one
scene, but can't see one chess piece move; the thumbnails themselves then can.
"""

import sqlite3
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import cv2
import numpy as np

from data.formats.common.files import stamp
from utils.files import cache_folder
from utils.images import ImageFile, read_thumbnail
from utils.memory import cores
from utils.messages import InputError, progress

SIDE, FREQUENCIES = 32, 16
# A photo's spectrum falls as 1 / frequency. This gives detail an equal say, and brightness none.
WEIGHTS = np.hypot(*np.mgrid[:FREQUENCIES, :FREQUENCIES], dtype=np.float32)


def thumbnails_of(files: Sequence[ImageFile]) -> np.ndarray:
    """uint8 [n, 32, 32], black for a file that can't be read. They are kept in the cache."""
    keys = {file: ascii((*file, *stamp(file.path))) for file in files}
    known: dict[ImageFile, bytes] = {}
    with suppress(OSError, sqlite3.Error), closing(_cache()) as cache:
        for file, key in keys.items():
            if row := cache.execute(
                "SELECT pixels FROM thumbnails WHERE key = ?", [key]
            ).fetchone():
                known[file] = row[0]
    if new := [file for file in keys if file not in known]:
        pool = ThreadPoolExecutor(min(16, cores()))
        try:
            made = pool.map(_thumbnail, new)
            known.update(zip(progress(new, "looking for copies"), made, strict=True))
        finally:
            pool.shutdown(cancel_futures=True)
        # Without a cache, the next start is only slower.
        with suppress(OSError, sqlite3.Error), closing(_cache()) as cache, cache:
            rows = ((keys[file], known[file]) for file in new if any(known[file]))
            cache.executemany("REPLACE INTO thumbnails VALUES (?, ?)", rows)
    return np.frombuffer(b"".join(known[file] for file in files), np.uint8).reshape(-1, SIDE, SIDE)


def hashes_of(thumbnails: np.ndarray) -> np.ndarray:
    """[n, 256] of length 1, so that a dot product is a likeness: 1 for a copy, 0 by chance.

    A blank picture's is 0, and is like no other.
    """
    hashes = np.zeros((len(thumbnails), FREQUENCIES**2), np.float32)
    for row, thumbnail in enumerate(thumbnails):
        spectrum = cv2.dct(thumbnail.astype(np.float32))[:FREQUENCIES, :FREQUENCIES]
        hashes[row] = (spectrum * WEIGHTS).ravel()
    return hashes / np.linalg.norm(hashes, axis=1, keepdims=True).clip(1)


def _thumbnail(file: ImageFile) -> bytes:
    try:
        return read_thumbnail(file, SIDE).tobytes()
    except InputError:
        return bytes(SIDE**2)


def _cache() -> sqlite3.Connection:
    cache_folder().mkdir(parents=True, exist_ok=True)
    cache = sqlite3.connect(cache_folder() / "thumbnails.sqlite")
    cache.execute("CREATE TABLE IF NOT EXISTS thumbnails (key TEXT PRIMARY KEY, pixels BLOB)")
    return cache
