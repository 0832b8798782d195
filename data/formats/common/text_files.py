"""Formats with rows of text: which files are labels, and the class names behind their ids."""

import os

from data.formats.common.files import Files, stem
from data.formats.common.match_images import Index
from data.formats.common.records import SPLIT, number
from utils.messages import InputError

NAME_FILES = ("classes.txt", "labels.txt", "_darknet.labels")
MAX_UNNAMED = 10_000
Names = dict[int, str]  # by the ids in the rows


def is_label(path: str, images: Index) -> bool:
    name = os.path.basename(path).lower()
    stray = name in NAME_FILES or name.startswith("readme") or is_split_list(path, images)
    return not stray and f"{os.sep}ImageSets{os.sep}" not in path


def is_split_list(path: str, images: Index) -> bool:
    """`train2017.txt` lists a split, but `train1.txt` beside `train1.jpg` labels a photo."""
    named = path.endswith(".txt") and SPLIT.fullmatch(stem(path).lower())
    return bool(named) and not images.by_stem(stem(path), os.path.dirname(path))


def read_names(files: Files, path: str) -> Names:
    return dict(enumerate(line for _, line in files.lines(path)))


def find_names(files: Files, root: str) -> Names:
    """From the names file nearest to `root`, if there is one."""
    found = files.below(root, ".names", ".labels", ".txt")
    found = [
        p
        for p in found
        if p.lower().endswith((".names", "_classes.txt"))
        or os.path.basename(p).lower() in NAME_FILES
    ]
    return read_names(files, min(found, key=len)) if found else {}


def class_of(word: str, names: Names) -> str:
    """The name for a row's class id; with no `names`, the id itself."""
    label = number(word)
    if not label.is_integer() or label < 0:
        raise ValueError(f"has {word[:40]!r} in place of a class id counted from 0")
    if int(label) not in (names or range(MAX_UNNAMED)):
        known = f"the {len(names)} names (ids count from 0)" if names else f"{MAX_UNNAMED:,}"
        raise ValueError(f"class id {word[:40]} is past {known}")
    return names.get(int(label), str(int(label)))


def label_studio_names(files: Files, root: str) -> Names:
    """Its `classes.txt` is in another order than the ids, which only `notes.json` has."""
    for path in sorted(files.below(root, ".json"), key=len):
        if os.path.basename(path) == "notes.json" and "categories" in files.json_keys(path):
            try:
                categories = files.json(path)["categories"]
                return dict(sorted((int(each["id"]), str(each["name"])) for each in categories))
            except (KeyError, TypeError, ValueError, OverflowError) as error:
                raise InputError(f"{path}: each category needs an id and a name") from error
    return {}
