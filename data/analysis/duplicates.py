"""Decoding every image once: which are damaged, and which validation images are training ones."""

import hashlib
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import cv2
import numpy as np

from data.annotations import Annotations, Problem
from data.reading.splits import leak
from utils.files import shown
from utils.images import ImageFile, read_image
from utils.memory import cores
from utils.messages import InputError, progress

SAME_PICTURE = 3  # the mean difference of two thumbnails, of 255


class Fingerprint(NamedTuple):
    digest: bytes  # of the pixels, so a copy under another name or format has the same
    thumbnail: np.ndarray


Fingerprints = dict[ImageFile, Fingerprint]


def decode_all(images: Annotations) -> tuple[Fingerprints, list[Problem]]:
    files = list(dict.fromkeys(map(images.image, np.flatnonzero(images.readable).tolist())))
    prints, problems = {}, []
    pool = ThreadPoolExecutor(min(16, cores()))
    try:
        results = pool.map(_fingerprint, files)
        for file, result in zip(progress(files, "decoding images"), results, strict=True):
            if isinstance(result, Problem):
                problems.append(result)
            else:
                prints[file] = result
    finally:
        pool.shutdown(cancel_futures=True)
    return prints, problems


def find_leaks(train: Annotations, val: Annotations, prints: Fingerprints) -> list[Problem]:
    """The same pixels under any name, or the same name on a copy that was resized or saved anew."""
    by_content, by_name = {}, {}
    for row in range(len(train)):
        by_name[train.ids[row]] = row
        if train.image(row) in prints:
            by_content[prints[train.image(row)].digest] = row

    problems = []
    for row in range(len(val)):
        own = prints.get(val.image(row))
        twin = by_content.get(own.digest) if own else None
        if twin is None and (namesake := by_name.get(val.ids[row])) is not None:
            other = prints.get(train.image(namesake))
            if not (own and other) or cv2.absdiff(own[1], other[1]).mean() < SAME_PICTURE:
                twin = namesake
        if twin is not None:
            same_file = train.image(twin) == val.image(row)
            where = "train" if same_file else f"train, as {shown(train.image_files[twin])}"
            problems.append(leak(val, row, where))
    return problems


def _fingerprint(file: ImageFile) -> Fingerprint | Problem:
    try:
        pixels = read_image(file)
    except InputError as error:
        return Problem(shown(file.path), str(error).removeprefix(f"{file.path}: "))
    thumbnail = cv2.resize(pixels, (16, 16), interpolation=cv2.INTER_AREA)
    return Fingerprint(hashlib.sha256(pixels.data).digest(), thumbnail)
