"""Where a YOLO dataset keeps its images and names: `data.yaml`, `.data`, list files or folders."""

import os
import re
from dataclasses import dataclass, field
from typing import Any

import yaml

from data.annotations import Problem
from data.classes import in_id_order
from data.formats.records import SPLIT, split_name, split_of_folder
from data.reading.files import Files, stem
from data.reading.match_images import Index, find_images, is_image
from utils.files import read_yaml
from utils.images import SUFFIXES
from utils.messages import InputError

NAME_FILES = ("classes.txt", "labels.txt", "_darknet.labels")
NOT_SPLITS = ("path", "names", "nc", "download", "classes", "backup", "eval", "results", "map")


@dataclass
class Layout:
    root: str
    images: Index
    splits: dict[str, list[str]] = field(default_factory=dict)  # "" holds images of no split
    names: list[str] = field(default_factory=list)
    described: bool = False  # by a data.yaml or .data file
    listed: bool = False  # list files choose the images
    problems: list[Problem] = field(default_factory=list)


def is_label(path: str, images: Index) -> bool:
    name = os.path.basename(path).lower()
    stray = name in NAME_FILES or name.startswith("readme") or is_split_list(path, images)
    return not stray and f"{os.sep}ImageSets{os.sep}" not in path


def is_split_list(path: str, images: Index) -> bool:
    """`train2017.txt` lists a split, but `train1.txt` beside `train1.jpg` labels a photo."""
    named = path.endswith(".txt") and SPLIT.fullmatch(stem(path).lower())
    return bool(named) and not images.by_stem(stem(path), os.path.dirname(path))


def describes_dataset(files: Files, path: str) -> bool:
    if os.path.basename(path) in ("data.yaml", "obj.data"):  # even if damaged, to name the damage
        return True
    start = files.read(path, first=2**16)
    return all(re.search(rb"\b%s\s*[:=]" % key, start) for key in (b"names", b"(train|val|valid)"))


def read_names(files: Files, path: str) -> list[str]:
    return [line for _, line in files.lines(path)]


def read_layout(files: Files, path: str) -> Layout:
    """`path` is a folder, a list file, a `data.yaml` or a `.data` file."""
    is_folder = os.path.isdir(path)
    root = path if is_folder else os.path.dirname(path)
    layout = Layout(root, find_images(files, root))
    if is_folder:
        for name in files.listing(root).files:
            if is_split_list(os.path.join(root, name), layout.images):
                layout.splits[split_name(name)] = _images(files, os.path.join(root, name), layout)
    elif path.lower().endswith(".txt"):
        layout.splits[""] = _images(files, path, layout)
    else:
        _read_description(files, path, layout)

    if not layout.splits:
        texts = Index(files.below(root, ".txt"))
        inside = [image for image in layout.images.paths if image.startswith(root + os.sep)]
        outside = layout.images.paths if not inside else []
        for image in inside or [image for image in outside if texts.by_name(image, root)]:
            split = split_of_folder(os.path.dirname(image), root) or ""
            layout.splits.setdefault(split, []).append(image)
    if not layout.names:
        found = files.below(root, ".names", ".labels", ".txt")
        found = [p for p in found if p.endswith(".names") or os.path.basename(p) in NAME_FILES]
        layout.names = read_names(files, min(found, key=len)) if found else []
    return layout


def _read_description(files: Files, path: str, layout: Layout) -> None:
    layout.described = True
    content: Any
    if path.lower().endswith(".data"):
        pairs = (line.partition("=") for _, line in files.lines(path) if line[0] not in "#;")
        content = {key.strip(): value.strip() for key, _, value in pairs}
    else:
        files.note(path)
        content = read_yaml(path, yaml.BaseLoader)  # all text, so that a class `no` stays one
    if not isinstance(content, dict):
        raise InputError(f"{path}: should hold `train`, `val` and `names`")

    bases = [layout.root]
    if isinstance(content.get("path"), str):
        bases.insert(0, os.path.join(layout.root, content["path"]))
    layout.names = _names(files, path, content.get("names", []), bases)
    for key, value in content.items():
        entries = value if isinstance(value, list) else [value]
        entries = [e for e in entries if isinstance(e, str) and e not in ("", "null", "~")]
        for entry in entries if key not in NOT_SPLITS else []:
            if place := _resolve(files, entry, bases):
                if SPLIT.fullmatch(key) or "images" in entry or entry.endswith(".txt"):
                    members = layout.splits.setdefault(split_name(key), [])
                    members[:] = dict.fromkeys([*members, *_images(files, place, layout)])
            elif SPLIT.fullmatch(key):
                # Roboflow names a test folder even where it exports none.
                fatal = key == "train" and bool(layout.images.paths)
                layout.problems.append(Problem(path, f"{key}: {entry} does not exist", fatal))


def _names(files: Files, path: str, names: Any, bases: list[str]) -> list[str]:
    if isinstance(names, str):
        place = _resolve(files, names, bases)
        if not place:
            raise InputError(f"{path}: names: {names} does not exist")
        return read_names(files, place)
    if isinstance(names, dict):
        if names and "0" not in names:
            raise InputError(f"{path}: the ids under `names` must count from 0")
        names = in_id_order(names.items(), path)
    if not all(isinstance(name, str) and name.strip() for name in names):
        raise InputError(f"{path}: `names` should be a list of class names, or a map from ids")
    return names


def _resolve(files: Files, written: str, bases: list[str]) -> str:
    """The file or folder at `written`, or at the longest tail of it that exists.

    Roboflow writes `../train/images` for `train/images`, and CVAT `data/train.txt` for `train.txt`.
    """
    parts = written.replace("\\", "/").rstrip("/").split("/")
    # The tail comes first for `../`: the folder above may hold another export's `train`.
    starts = [1, 0] if parts[0] == ".." and len(parts) > 2 else [0, 1]
    for start in [*starts, *range(2, len(parts))]:
        for base in bases if start < len(parts) else []:
            path = os.path.normpath(os.path.join(base, "/".join(parts[start:])))
            if files.is_file(path) or files.is_folder(path):
                return path
    return ""


def _images(files: Files, place: str, layout: Layout) -> list[str]:
    """The images in a folder or a list file. Those of a list need not exist."""
    if not files.is_file(place):
        return files.below(place, *SUFFIXES)
    layout.listed = True
    bases = [os.path.dirname(place), layout.root]
    images: dict[str, None] = {}
    for line_number, line in files.lines(place):
        found = _resolve(files, line, bases) if is_image(line) else ""
        if not found and len(named := layout.images.by_name(line, bases[0])) == 1:
            found = named[0]
        if not found and not is_image(line):
            raise InputError(f"{place}: line {line_number}: should be the path of an image")
        images[found or os.path.normpath(os.path.join(bases[0], line))] = None
    return list(images)
