"""The same photo twice: in one split, in two, or with and without its labels."""

import base64
import hashlib
import os
from bisect import bisect_left
from collections.abc import Callable, Hashable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from data.annotations import Annotations, Problem, printable
from data.formats.common.metadata import without_metadata
from data.formats.common.records import RawLabels, Record
from data.reading.perceptual_hash import hashes_of, thumbnails_of
from utils.files import shown
from utils.images import ImageFile, decode_image, read_header
from utils.memory import cores
from utils.messages import InputError, progress

LETTERS = 8  # of a digest: 48 bits, so two sets of 100,000 images hardly ever share one
SAME_SCENE = 0.93  # the likeness of two hashes
CANDIDATES = 8  # of the photos of one scene, only the likest are compared
# The most by which any pixel of two thumbnails differs, of 255. Resizing moves edges a little.
SAME_PICTURE, SAVED_ANEW = 2, 16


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
    with ThreadPoolExecutor(min(8, cores())) as pool:  # reading and hashing release the GIL
        return [base64.b64encode(each).decode()[:LETTERS] for each in pool.map(digest, files)]


def listed(record: dict[str, Any] | None, part: str) -> list[str]:
    """The digests of the "train" or "val" images in the provenance of weights."""
    text = str((record or {}).get(part, ""))
    return [text[start : start + LETTERS] for start in range(0, len(text), LETTERS)]


def twins(files: Sequence[ImageFile], others: Sequence[ImageFile]) -> list[tuple[int, int]]:
    """The rows of `files` and of `others` that hold one photo, also at another size or quality."""
    every, start = [*files, *others], len(files)
    if not files or not others:
        return []
    pairs = [
        (row, rows[first] - start)
        for rows in identical(every)
        if (first := bisect_left(rows, start)) < len(rows)
        for row in rows[:first]
    ]
    thumbnails = thumbnails_of(every)
    hashes = hashes_of(thumbnails)
    for block in range(0, start, 256):
        likeness = hashes[block : min(block + 256, start)] @ hashes[start:].T
        for row, own in enumerate(likeness, block):
            alike = np.flatnonzero(own > SAME_SCENE)
            for other in alike[np.argsort(-own[alike])[:CANDIDATES]].tolist():
                most = np.ptp(thumbnails[[row, start + other]], axis=0).max()
                if most <= SAME_PICTURE or (
                    most <= SAVED_ANEW and _saved_anew(files[row], others[other])
                ):
                    pairs.append((row, other))
    return pairs


def _saved_anew(a: ImageFile, b: ImageFile) -> bool:
    """A camera that stands still writes files of one shape, and of nearly one length."""
    shorter, longer = sorted(map(byte_size, (a, b)))
    return longer > 1.15 * shorter or read_header(a).size != read_header(b).size


def copied_from(first: Annotations, second: Annotations) -> np.ndarray:
    """A mask of the images of `second` that are also in `first`."""
    return np.isin(np.arange(len(second)), [row for row, _ in twins(second.files(), first.files())])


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
        if is_bare and original and twins([record.image], [original.image]):
            _leave_out(record, original)


def _leave_out(copy: Record, original: Record) -> None:
    if not any(problem.fatal for problem in copy.problems):
        message = f"is a copy of {_name(original)} without its objects; left out"
        copy.problems = [Problem(copy.image_file, message)]
        copy.label_file = copy.image_file = ""


def _name(record: Record) -> str:
    return record.id if record.span[1] else shown(record.image_file)


def decode_all(images: Annotations) -> tuple[set[ImageFile], list[Problem]]:
    """The images that can be decoded, and what is wrong with any."""
    files = list(dict.fromkeys(images.take(images.readable).files()))
    decoded, problems = set(), []
    pool = ThreadPoolExecutor(min(16, cores()))
    try:
        results = pool.map(_decode, files)
        for file, (is_read, fault) in zip(progress(files, "decoding images"), results, strict=True):
            if is_read:
                decoded.add(file)
            if fault:
                problems.append(Problem(printable(shown(file.path)), fault))
    finally:
        pool.shutdown(cancel_futures=True)
    return decoded, problems


def _decode(file: ImageFile) -> tuple[bool, str]:
    try:
        return True, decode_image(file)[1]
    except InputError as error:
        return False, error.reason


def find_leaks(splits: dict[str, Annotations], decoded: set[ImageFile]) -> list[Problem]:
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
        files, others = second.files(), first.files()
        found = dict(reversed(twins(files, others)))
        namesakes = {name: row for row, name in enumerate(first.ids.tolist())}
        for row, name in enumerate(second.ids.tolist()):  # without pixels, the name must do
            if name in namesakes and not {files[row], others[namesakes[name]]} <= decoded:
                found.setdefault(row, namesakes[name])
        for row, twin in sorted(found.items()):
            same_file = others[twin] == files[row]
            where = earlier if same_file else f"{earlier}, as {shown(first.image_files[twin])}"
            problems.append(leak(second, row, where, later))
    return problems


def leak(val: Annotations, row: int, where: str, split: str = "val") -> Problem:
    file = shown(val.image_files[row] or val.label_files[row])
    return Problem(file, f"{val.ids[row]} is in {split} and also in {where}: a leak")


def byte_sizes(images: Annotations) -> list[int]:
    return [byte_size(file) for file in images.files()]
