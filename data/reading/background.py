"""Folders of photos that hold none of the classes, and need no label files."""

import os
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from data.annotations import Annotations, join
from data.formats.common.files import Files, stem
from data.formats.common.records import RawLabels, Record
from data.reading.archives import unpacked
from data.reading.copies import copied_from
from data.reading.hold_out import hold_out
from data.reading.validate import validate
from utils.images import SUFFIXES
from utils.messages import InputError, flag, say

HELD_OUT = 0.2


def with_background(images: Annotations, folders: Sequence[str], part: str = "all") -> Annotations:
    """`images` and the folders' photos: "all", or those that "train", or else the held-out ones."""
    if not folders:
        return images
    photos = read_background(folders, images)
    if part != "all":
        photos = photos.take(hold_out(photos, share=HELD_OUT)[0 if "train" in part else 1])
    return join([images, photos])


def read_background(folders: Sequence[str], labelled: Annotations) -> Annotations:
    """The folders' photos, but for those that are damaged or are in `labelled` too."""
    files, records = Files(), dict[str, Record]()
    for folder in folders:
        path = os.path.abspath(os.path.expanduser(folder))
        if not os.path.exists(path):
            raise InputError(f"{flag('background', folder)}: no such folder")
        if not (found := files.below(path := unpacked(path), *SUFFIXES)):
            raise InputError(f"{flag('background', folder)}: holds no photos")
        if {*map(stem, found)} & {*map(stem, files.below(path, ".xml", ".txt", ".json"))}:
            say(f"warning: {flag('background', folder)}: its label files are not read")
        records |= {file: Record(stem(file), file, file) for file in found}
    photos = validate(RawLabels([*records.values()]), files)
    photos = photos.relabel(labelled.classes, [0] * len(photos.classes))
    is_copy = copied_from(labelled, photos)
    for record, is_labelled in zip(records.values(), is_copy, strict=True):
        if is_labelled:
            record.report("is in the dataset too, so it is left out of the background")
    problems = [p.for_printing() for record in records.values() for p in record.problems]
    photos = replace(photos, background=np.ones(len(photos), bool), serials=-1 - photos.serials)
    return photos.take(photos.readable & ~is_copy).with_problems(problems)
