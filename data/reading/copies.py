"""The same photo twice: in one split, in two, or with and without its labels."""

import base64
import hashlib
import os
from bisect import bisect_left
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

import numpy as np

from data.annotations import Annotations, Problem
from data.formats.common.files import in_threads
from data.formats.common.metadata import without_metadata
from data.formats.common.records import RawLabels, Record
from data.reading.neighbours import LARGEST, SAME_SCENE, Pairs, changes, compare
from data.reading.perceptual_hash import thumbnails_of
from utils.files import shown
from utils.images import ImageFile, read_header
from utils.messages import InputError

LETTERS = 8  # of a digest: 48 bits, so two sets of 100,000 images hardly ever share one
# The most by which any pixel of two thumbnails differs, of 255. Resizing moves edges a little.
SAME_PICTURE, SAVED_ANEW = 2, 16
UNCHANGED = 0.5  # the most by which an object changes when its photo is saved anew


def byte_size(file: ImageFile) -> int:
    try:
        return file.length or os.path.getsize(file.path)
    except OSError:
        return 0


def file_digest(file: ImageFile) -> bytes:
    """SHA-256, or nothing if the file can't be read."""
    try:
        return hashlib.sha256(file.read_bytes()).digest()
    except OSError:
        return b""


def converted_digest(file: ImageFile) -> bytes:
    """That of the file as `convert` writes it, if its pixels are then not encoded again."""
    try:
        content = without_metadata(file.read_bytes(), read_header(file).orientation)
    except (OSError, InputError):
        content = b""
    return content and hashlib.sha256(content).digest()


def digests_of(
    files: Iterable[ImageFile], digest: Callable[[ImageFile], bytes] = file_digest
) -> list[str]:
    """A short digest of each image's bytes, or "" where there are none to read."""
    digests = in_threads(digest, [*files], "hashing images")
    return [base64.b64encode(each).decode()[:LETTERS] for each in digests]


def listed(record: dict[str, Any] | None, part: str) -> list[str]:
    """The digests of the "train" or "val" images in the provenance of weights."""
    text = str((record or {}).get(part, ""))
    return [text[start : start + LETTERS] for start in range(0, len(text), LETTERS)]


def twins(images: Annotations, others: Annotations) -> list[tuple[int, int]]:
    """Each row of `images` whose photo `others` hold too, at any size or quality, and that row."""
    if not len(images) or not len(others):
        return []
    start = len(images)
    found = {
        row: rows[first] - start
        for rows in identical([*images.files(), *others.files()])
        if (first := bisect_left(rows, start)) < len(rows)
        for row in rows[:first]
    }
    pairs = compare(images, others)
    is_alike, saved_anew = same_pictures(pairs, images, others)
    for pair in np.flatnonzero(is_alike & (pairs.flips == 0) & (pairs.same_labels | saved_anew)):
        row, other = int(pairs.rows[pair]), int(pairs.others[pair])
        if row not in found and (
            pairs.same_labels[pair] or _same_up_close(images, row, others, other)
        ):
            found[row] = other
    return sorted(found.items())


def same_pictures(
    pairs: Pairs, images: Annotations, others: Annotations
) -> tuple[np.ndarray, np.ndarray]:
    """Masks of the pairs whose thumbnails agree, and of those that are no still camera's.

    Such a camera writes files of one shape and of nearly one length, which differ a little.
    """
    a, b = np.array(byte_sizes(images))[pairs.rows], np.array(byte_sizes(others))[pairs.others]
    saved_anew = (images.sizes[pairs.rows] != others.sizes[pairs.others]).any(axis=1)
    saved_anew |= (np.maximum(a, b) > 1.15 * np.minimum(a, b)) | (pairs.flips > 0)
    agree = pairs.difference <= np.where(saved_anew, SAVED_ANEW, SAME_PICTURE)
    return agree & (pairs.likeness > SAME_SCENE), saved_anew | (pairs.difference == 0)


def _same_up_close(images: Annotations, row: int, others: Annotations, other: int) -> bool:
    """Whether two photos agree in the small objects of either, which no thumbnail shows."""
    sides = (images, row), (others, other)
    boxes = np.vstack([each.objects(n)[0] / np.tile(each.sizes[n], 2) for each, n in sides])
    small = boxes[(boxes[:, 2:] - boxes[:, :2]).min(axis=1) < 1 / 8][: 4 * LARGEST]
    return (
        not len(small) or changes(images.image(row), others.image(other), small).max() < UNCHANGED
    )


def copied_from(first: Annotations, second: Annotations) -> np.ndarray:
    """A mask of the images of `second` that are also in `first`."""
    return np.isin(np.arange(len(second)), [row for row, _ in twins(second, first)])


def identical(files: Sequence[ImageFile]) -> list[list[int]]:
    """Groups of rows with the same bytes. Sizes and samples spare most files from being read."""

    def sample(file: ImageFile) -> bytes:
        half = byte_size(file) // 2
        return file_digest(ImageFile(file.path, file.start + half, min(half, 1024)))

    groups = [list(range(len(files)))]
    for key in (byte_size, sample, file_digest):
        groups = [part for rows in groups for part in _alike(rows, files, key)]
    return groups


def _alike(
    rows: Iterable[int], files: Sequence[ImageFile], key: Callable[[ImageFile], Hashable]
) -> list[list[int]]:
    groups: dict[Hashable, list[int]] = {}
    for row in rows:
        groups.setdefault(key(files[row]), []).append(row)
    return [group for value, group in groups.items() if value and len(group) > 1]


def report_copies(raw: RawLabels) -> None:
    """Name the copies within a split, and leave out those that would teach objects as absent."""
    records = raw.records
    splits = [set(rows) for rows in raw.splits.values()] or [set(range(len(records)))]
    for rows in identical([record.image for record in records]):
        rows.sort(key=lambda row: not records[row].boxes)
        for place, row in enumerate(rows[1:], 1):
            if records[rows[0]].boxes and not records[row].boxes:
                _leave_out(records[row], records[rows[0]])
                continue
            for twin in rows[:place]:
                if any(twin in split and row in split for split in splits):
                    records[row].report_image(f"its image is a copy of {_name(records[twin])}")
                    break

    # A copy that was resized or saved anew is known by its name and its looks.
    namesakes = {record.id: record for record in records if record.boxes and record.image_file}
    for record in records:
        is_bare = record.image_file and not (record.label_file or record.boxes)
        original = namesakes.get(record.id)
        if is_bare and original:
            thumbnails = thumbnails_of([record.image, original.image])
            if np.ptp(thumbnails, axis=0).max() <= SAVED_ANEW:
                _leave_out(record, original)


def _leave_out(copy: Record, original: Record) -> None:
    if not any(problem.fatal for problem in copy.problems):
        message = f"is a copy of {_name(original)} without its objects; left out"
        copy.problems = [Problem(copy.image_file, message)]
        copy.label_file = copy.image_file = ""


def _name(record: Record) -> str:
    return record.id if record.span[1] else shown(record.image_file)


def leak(val: Annotations, row: int, where: str, split: str = "val") -> Problem:
    file = shown(val.image_files[row] or val.label_files[row])
    return Problem(file, f"{val.ids[row]} is in {split} and also in {where}: a leak")


def byte_sizes(images: Annotations) -> list[int]:
    return [byte_size(file) for file in images.files()]
