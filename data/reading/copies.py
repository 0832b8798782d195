"""The same photo twice: in one split, in two, or with and without its labels."""

import hashlib
import os
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import cv2
import numpy as np

from data.annotations import Annotations, Problem, printable
from data.formats.common.records import RawLabels, Record
from utils.files import shown
from utils.images import ImageFile, decode_image
from utils.memory import cores
from utils.messages import InputError, progress

SAME_PICTURE = 3  # the mean difference of two thumbnails, of 255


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
        if is_bare and (original := namesakes.get(record.id)):
            pictures = _fingerprint(record.image)[0], _fingerprint(original.image)[0]
            if pictures[0] and pictures[1] and _look_alike(pictures[0], pictures[1]):
                _leave_out(record, original)


def _leave_out(copy: Record, original: Record) -> None:
    if not any(problem.fatal for problem in copy.problems):
        message = f"is a copy of {_name(original)} without its objects; left out"
        copy.problems = [Problem(copy.image_file, message)]
        copy.label_file = copy.image_file = ""


def _name(record: Record) -> str:
    return record.id if record.span[1] else shown(record.image_file)


class Fingerprint(NamedTuple):
    """What a picture is recognised by."""

    digest: bytes  # of the pixels, so a copy under another name or format has the same
    thumbnail: np.ndarray


Fingerprints = dict[ImageFile, Fingerprint]


def decode_all(images: Annotations) -> tuple[Fingerprints, list[Problem]]:
    files = list(dict.fromkeys(map(images.image, np.flatnonzero(images.readable).tolist())))
    fingerprints, problems = {}, []
    pool = ThreadPoolExecutor(min(16, cores()))
    try:
        results = pool.map(_fingerprint, files)
        for file, (found, fault) in zip(progress(files, "decoding images"), results, strict=True):
            if found:
                fingerprints[file] = found
            if fault:
                problems.append(Problem(printable(shown(file.path)), fault))
    finally:
        pool.shutdown(cancel_futures=True)
    return fingerprints, problems


def find_leaks(splits: dict[str, Annotations], fingerprints: Fingerprints) -> list[Problem]:
    """Images of val or test that train too, and images of test that choose the best weights."""
    training = [name for name in ("train", "trainval") if name in splits][:1]
    tests = [name for name in splits if "test" in name.lower()]
    pairs = [("train", "val")] if {"train", "val"} <= splits.keys() else []
    pairs += [
        (earlier, test) for test in tests for earlier in [*training, "val"] if earlier in splits
    ]
    problems = []
    for earlier, later in pairs:
        first, second = splits[earlier], splits[later]
        for row, twin in _twins(first, second, fingerprints):
            same_file = first.image(twin) == second.image(row)
            where = earlier if same_file else f"{earlier}, as {shown(first.image_files[twin])}"
            problems.append(leak(second, row, where, later))
    return problems


def _twins(
    first: Annotations, second: Annotations, fingerprints: Fingerprints
) -> Iterator[tuple[int, int]]:
    """Rows of `second` and `first` with the same pixels, or with one name on a resized copy."""
    by_content, by_name = {}, {}
    for row in range(len(first)):
        by_name[first.ids[row]] = row
        if first.image(row) in fingerprints:
            by_content[fingerprints[first.image(row)].digest] = row

    for row in range(len(second)):
        own = fingerprints.get(second.image(row))
        if own and own.digest in by_content:
            yield row, by_content[own.digest]
        elif (namesake := by_name.get(second.ids[row])) is not None:
            other = fingerprints.get(first.image(namesake))
            if not (own and other) or _look_alike(own, other):
                yield row, namesake


def _fingerprint(file: ImageFile) -> tuple[Fingerprint | None, str]:
    """None if the image can't be read; and what is wrong with it, if anything."""
    try:
        pixels, flaw = decode_image(file)
    except InputError as error:
        return None, error.reason
    thumbnail = cv2.resize(pixels, (16, 16), interpolation=cv2.INTER_AREA)
    return Fingerprint(hashlib.sha256(pixels.data).digest(), thumbnail), flaw


def _look_alike(a: Fingerprint, b: Fingerprint) -> bool:
    return cv2.absdiff(a.thumbnail, b.thumbnail).mean() < SAME_PICTURE


def leak(val: Annotations, row: int, where: str, split: str = "val") -> Problem:
    file = shown(val.image_files[row] or val.label_files[row])
    return Problem(file, f"{val.ids[row]} is in {split} and also in {where}: a leak")


def copied_from(first: Annotations, second: Annotations) -> np.ndarray:
    """A mask of the images of `second` whose bytes are those of one in `first`."""
    files = [images.image(row) for images in (first, second) for row in range(len(images))]
    copies = [row for rows in identical(files) if rows[0] < len(first) for row in rows]
    return np.isin(len(first) + np.arange(len(second)), copies)


def byte_sizes(images: Annotations) -> list[int]:
    return [byte_size(images.image(row)) for row in range(len(images))]
