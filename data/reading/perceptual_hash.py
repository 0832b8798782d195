"""What a photo looks like, whatever its size, format and quality.

As in pHash, the hash is the low frequencies of a grey 32×32 thumbnail. It finds the photos of one
scene, but can't see one chess piece move; the thumbnails themselves then can.
"""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress

import numpy as np

from data.formats.common.files import in_threads, stamp
from utils.files import cache_folder
from utils.images import ImageFile, read_thumbnail
from utils.messages import InputError

SIDE, FREQUENCIES = 32, 16
# A photo's spectrum falls as 1 / frequency. This gives detail an equal say, and brightness none.
WEIGHTS = np.hypot(*np.mgrid[:FREQUENCIES, :FREQUENCIES], dtype=np.float32)
COSINES = np.cos(np.outer(np.arange(FREQUENCIES), np.arange(SIDE) + 0.5) * np.pi / SIDE)
DCT = (COSINES / np.linalg.norm(COSINES, axis=1, keepdims=True)).astype(np.float32)
# A flip only changes the sign of the odd frequencies along its axis. So a hash has four parts,
# and these are their signs as it is, mirrored, upside down, and both.
FLIPS = np.array([[1, 1, 1, 1], [1, -1, 1, -1], [1, 1, -1, -1], [1, -1, -1, 1]], np.float32)
CANDIDATES = 8  # of the photos of one scene, only the likest are compared
TREES, LEAF = 8, 256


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
        known.update(zip(new, in_threads(_thumbnail, new, "looking for copies"), strict=True))
        # Without a cache, the next start is only slower.
        with suppress(OSError, sqlite3.Error), closing(_cache()) as cache, cache:
            rows = ((keys[file], known[file]) for file in new if any(known[file]))
            cache.executemany("REPLACE INTO thumbnails VALUES (?, ?)", rows)
    return np.frombuffer(b"".join(known[file] for file in files), np.uint8).reshape(-1, SIDE, SIDE)


def hashes_of(thumbnails: np.ndarray) -> np.ndarray:
    """[n, 4, 64] of length 1, so that a dot product is a likeness: 1 for a copy, 0 by chance.

    A blank picture's is 0, and is like no other.
    """
    spectra = DCT @ thumbnails.astype(np.float32) @ DCT.T * WEIGHTS
    spectra /= np.linalg.norm(spectra, axis=(1, 2), keepdims=True).clip(1)
    parts = np.stack([spectra[:, y::2, x::2] for y in (0, 1) for x in (0, 1)], axis=1)
    return parts.reshape(len(parts), 4, FREQUENCIES**2 // 4)


def likeness_of(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """[n], of two arrays of hashes, row by row."""
    return np.einsum("nij,nij->n", a, b)


def alike(hashes: np.ndarray, others: np.ndarray, least: float) -> tuple[np.ndarray, ...]:
    """For each hash, the few likest `others` whose likeness is over `least` under some flip.

    Returns each pair's row, other row, row of `FLIPS` and likeness, with the likest pairs first.
    """
    found = [np.zeros((3, 0))]
    for rows, columns in _blocks(hashes, others):
        even, x, y, xy = hashes[rows].swapaxes(0, 1) @ others[columns].transpose(1, 2, 0)
        likeness = np.maximum(even + x + abs(y + xy), even - x + abs(y - xy))
        is_over = likeness > least
        if (crowded := is_over.sum(axis=1) > CANDIDATES).any():
            rest = np.argpartition(likeness[crowded], -CANDIDATES)[:, :-CANDIDATES]
            is_over[np.flatnonzero(crowded)[:, None], rest] = False
        a, b = np.nonzero(is_over)
        flipped = FLIPS @ np.stack([part[a, b] for part in (even, x, y, xy)])
        flipped[0] += 0.01  # a symmetric picture is not taken for a flipped one
        pair = rows[a] * len(others) + columns[b]
        found.append(np.stack([pair, flipped.argmax(axis=0), likeness[a, b]]))
    pairs = np.concatenate(found, axis=1)
    pair, flips, likeness = pairs[:, np.unique(pairs[0], return_index=True)[1]]
    rows, columns = np.divmod(pair.astype(np.int64), max(1, len(others)))
    order = np.lexsort([-likeness, rows])
    order = order[np.arange(len(rows)) - np.searchsorted(rows, rows) < CANDIDATES]
    order = order[np.argsort(-likeness[order], kind="stable")]
    return rows[order], columns[order], flips[order].astype(np.int64), likeness[order]


def _blocks(a: np.ndarray, b: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Rows of `a` and of `b` to compare: all, or for many, the leaves of random projection trees.

    A tree halves the points again and again, so near ones mostly end in one leaf. It sees only
    the part of a hash that no flip changes.
    """
    if len(a) * len(b) <= TREES * LEAF * (len(a) + len(b)) / 2:  # no more work than the trees
        step = max(1, LEAF**2 // max(1, len(b)))
        for start in range(0, len(a), step):
            yield np.arange(start, min(start + step, len(a))), np.arange(len(b))
        return
    points = a[:, 0] if a is b else np.concatenate([a[:, 0], b[:, 0]])
    nodes, random = [np.arange(len(points))] * TREES, np.random.default_rng(0)
    while nodes:
        rows = nodes.pop()
        if len(rows) <= LEAF:
            first = len(points) - len(b)
            yield rows[rows < len(a)], rows[rows >= first] - first
        else:
            own = points[rows]
            one, other = own[random.integers(len(own), size=2)]
            nodes += np.array_split(rows[np.argsort(own @ (one - other), kind="stable")], 2)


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
