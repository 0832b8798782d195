"""Decoding every image once: which are damaged, and which are in two splits."""

import hashlib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import cv2
import numpy as np

from data.annotations import Annotations, Problem, printable
from data.reading.splits import leak
from utils.files import shown
from utils.images import ImageFile, decode_image
from utils.memory import cores
from utils.messages import InputError, progress

SAME_PICTURE = 3  # the mean difference of two thumbnails, of 255


class Fingerprint(NamedTuple):
    """What a picture is recognised by."""

    digest: bytes  # of the pixels, so a copy under another name or format has the same
    thumbnail: np.ndarray


Fingerprints = dict[ImageFile, Fingerprint]


def decode_all(images: Annotations) -> tuple[Fingerprints, list[Problem]]:
    files = list(dict.fromkeys(map(images.image, np.flatnonzero(images.readable).tolist())))
    prints, problems = {}, []
    pool = ThreadPoolExecutor(min(16, cores()))
    try:
        results = pool.map(_fingerprint, files)
        for file, (found, fault) in zip(progress(files, "decoding images"), results, strict=True):
            if found:
                prints[file] = found
            if fault:
                problems.append(Problem(printable(shown(file.path)), fault))
    finally:
        pool.shutdown(cancel_futures=True)
    return prints, problems


def find_leaks(splits: dict[str, Annotations], prints: Fingerprints) -> list[Problem]:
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
        for row, twin in _twins(first, second, prints):
            same_file = first.image(twin) == second.image(row)
            where = earlier if same_file else f"{earlier}, as {shown(first.image_files[twin])}"
            problems.append(leak(second, row, where, later))
    return problems


def _twins(
    first: Annotations, second: Annotations, prints: Fingerprints
) -> Iterator[tuple[int, int]]:
    """Rows of `second` and `first` with the same pixels, or with one name on a resized copy."""
    by_content, by_name = {}, {}
    for row in range(len(first)):
        by_name[first.ids[row]] = row
        if first.image(row) in prints:
            by_content[prints[first.image(row)].digest] = row

    for row in range(len(second)):
        own = prints.get(second.image(row))
        if own and own.digest in by_content:
            yield row, by_content[own.digest]
        elif (namesake := by_name.get(second.ids[row])) is not None:
            other = prints.get(first.image(namesake))
            if not (own and other) or cv2.absdiff(own[1], other[1]).mean() < SAME_PICTURE:
                yield row, namesake


def _fingerprint(file: ImageFile) -> tuple[Fingerprint | None, str]:
    """None if the image can't be read; and what is wrong with it, if anything."""
    try:
        pixels, flaw = decode_image(file)
    except InputError as error:
        return None, error.reason
    thumbnail = cv2.resize(pixels, (16, 16), interpolation=cv2.INTER_AREA)
    return Fingerprint(hashlib.sha256(pixels.data).digest(), thumbnail), flaw
