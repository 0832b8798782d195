"""Parsed labels, kept in the user's cache folder until anything they were made from changes."""

import importlib.util
import io
import json
import time
from collections import Counter
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from data.annotations import PER_IMAGE, PER_OBJECT, TEXT, TEXTS, Annotations, Problem
from data.formats.common.files import Files, digest, stamp
from data.reading.parsed_dataset import ParsedDataset
from utils.disk_cache import DiskCache

LIMIT = 1e9  # bytes, for all datasets together
NUMBERS = [name for name in (*PER_IMAGE, *PER_OBJECT, "offsets") if name not in TEXTS]


def cache_file(*request: Any) -> Path:
    return DiskCache("labels", LIMIT).file(json.dumps(request).encode())


def load(path: Path) -> ParsedDataset | None:
    """None if there is no cache, or it is damaged or out of date."""
    if not (content := DiskCache("labels", LIMIT).read(path)):
        return None
    with np.load(io.BytesIO(content)) as arrays:
        saved = json.loads(arrays["json"].tobytes())
        if saved["code"] != _code() or any(digest(f) != d for f, d in saved["folders"].items()):
            return None
        stamps = list(chain.from_iterable(map(stamp, saved["files"])))
        if stamps != arrays["stamps"].ravel().tolist():
            return None
        parts = {name: arrays[name] for name in NUMBERS}
    parts |= {name: np.array(saved[name], dtype=TEXT) for name in TEXTS}
    return ParsedDataset(
        annotations=Annotations(tuple(saved["classes"]), **parts),
        splits={name: np.array(rows, dtype=np.int64) for name, rows in saved["splits"].items()},
        problems=[(row, Problem(*problem)) for row, problem in saved["problems"]],
        left_out=Counter({(name, reason): boxes for (name, reason), boxes in saved["left_out"]}),
        **saved["plain"],
    )


def save(path: Path, source: ParsedDataset, files: Files, started_ns: int) -> None:
    stamps = np.array(list(files.stamps.values()), dtype=np.int64).reshape(-1, 3)
    # A second edit within one tick of the file system's clock would leave the same stamp.
    changed = stamps[:, 1:]
    tick = np.where(changed % 10**7 == 0, 2 * 10**9, 2 * 10**7)
    if ((changed > started_ns - tick) & (changed < time.time_ns() + tick)).any():
        return
    annotations = source.annotations
    saved = {
        "code": _code(),
        "folders": files.digests,
        "files": list(files.stamps),
        "classes": annotations.classes,
        "splits": {name: rows.tolist() for name, rows in source.splits.items()},
        "problems": source.problems,
        "left_out": list(source.left_out.items()),
        "plain": {name: getattr(source, name) for name in ParsedDataset.PLAIN},
        **{name: getattr(annotations, name).tolist() for name in TEXTS},
    }
    buffer = io.BytesIO()
    arrays = {name: getattr(annotations, name) for name in NUMBERS}
    np.savez(
        buffer, json=np.frombuffer(json.dumps(saved).encode(), np.uint8), stamps=stamps, **arrays
    )
    DiskCache("labels", LIMIT).write(path, buffer.getvalue())


def _code() -> list[list[int]]:
    """The readers are part of what a cache is made from, so an upgrade starts afresh."""
    data = Path(__file__).parents[1]
    patterns = ("*.py", "formats/**/*.py", "reading/*.py", "../utils/images.py")
    modules = [module for pattern in patterns for module in data.glob(pattern)]
    heic = importlib.util.find_spec("pillow_heif")  # without it, such photos count as damaged
    return [list(stamp(str(module))) for module in [*sorted(modules), heic and heic.origin]]
