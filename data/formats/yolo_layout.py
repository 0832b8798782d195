"""Where a YOLO dataset keeps its images and names: `data.yaml`, `.data`, list files or folders."""

import os
import re
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import platformdirs
import yaml

from data.annotations import Problem
from data.classes import in_id_order
from data.formats.common.files import Files, stem
from data.formats.common.match_images import (
    Index,
    find_images,
    is_image,
    listed_pairs,
    written_folder,
)
from data.formats.common.records import SPLIT, number, split_name, split_of_folder
from data.formats.common.text_files import (
    MAX_UNNAMED,
    Names,
    find_names,
    is_split_list,
    label_studio_names,
    read_names,
)
from data.formats.read_only.box_lists import is_box_list
from data.formats.read_only.label_studio import refuse_without_photos
from utils.files import read_yaml
from utils.images import SUFFIXES
from utils.messages import InputError, count

NOT_SPLITS = ("path", "names", "nc", "download", "classes", "backup", "eval", "results", "map")


@dataclass
class Layout:
    """What is known of a YOLO dataset before its labels are read."""

    root: str
    images: Index
    splits: dict[str, list[str]] = field(default_factory=dict)  # "" holds images of no split
    labels: dict[str, str] = field(default_factory=dict)  # image → the label that a CSV gives it
    box_lists: dict[str, str | None] = field(default_factory=dict)  # file → split
    names: Names = field(default_factory=dict)
    num_classes: int = 0  # as `nc` states it
    keypoint_values: int = 0  # in each row of a pose dataset
    described: bool = False  # by a data.yaml or .data file
    listed: bool = False  # list files choose the images
    by_folder: bool = False  # nothing but the folders' names gives the splits
    problems: list[Problem] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def describes_dataset(files: Files, path: str) -> bool:
    if os.path.basename(path) in ("data.yaml", "obj.data"):  # even if damaged, to name the damage
        return True
    start = files.read(path, first=2**16)
    return all(re.search(rb"\b%s\s*[:=]" % key, start) for key in (b"names", b"(train|val|valid)"))


def read_layout(files: Files, path: str) -> Layout:
    """`path` is a folder, a list file, a `data.yaml` or a `.data` file."""
    is_folder = os.path.isdir(path)
    root = path if is_folder else os.path.dirname(path)
    layout = Layout(root, find_images(files, root))
    if is_folder:
        for file in (os.path.join(root, name) for name in files.listing(root).files):
            is_csv = file.endswith(".csv") and SPLIT.fullmatch(stem(file).lower())
            if is_split_list(file, layout.images) or (is_csv and listed_pairs(files, file)):
                layout.splits[split_name(stem(file))] = _images(files, file, layout)
    elif path.lower().endswith((".txt", ".csv")):
        layout.splits[""] = _images(files, path, layout)
    else:
        _read_description(files, path, layout)

    if not layout.splits:
        layout.by_folder = True
        texts = Index(files.below(root, ".txt"))
        inside = [image for image in layout.images.paths if image.startswith(root + os.sep)]
        outside = layout.images.paths if not inside else []
        for image in inside or [image for image in outside if texts.by_name(image, root)]:
            split = split_of_folder(os.path.dirname(image), root) or ""
            layout.splits.setdefault(split, []).append(image)
    if not layout.names and (names := label_studio_names(files, root)):
        layout.names, layout.described = names, True
        refuse_without_photos(layout.images, root)
    layout.names = layout.names or find_names(files, root)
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

    if unindented := [key for key in content if key.isdecimal() and not content.get("names")]:
        content["names"] = {key: content.pop(key) for key in unindented}
        message = "the lines under `names:` are not indented; they were read as if they were"
        layout.problems.append(Problem(path, message))

    bases = _bases(files, content.get("path"), layout)
    layout.names = _names(files, path, content.get("names") or [], bases)
    _read_counts(path, content, layout)
    for key, value in _without_stand_ins(content).items():
        entries = value if isinstance(value, list) else [value]
        entries = [e for e in entries if isinstance(e, str) and e not in ("", "null", "~")]
        for entry in entries if key not in NOT_SPLITS else []:
            if place := _resolve(files, entry, bases):
                if files.is_file(place) and is_box_list(files, place):
                    layout.box_lists.setdefault(place, split_name(key))
                elif SPLIT.fullmatch(key) or "images" in entry or entry.endswith(".txt"):
                    members = layout.splits.setdefault(split_name(key), [])
                    members[:] = dict.fromkeys([*members, *_images(files, place, layout)])
            elif SPLIT.fullmatch(key):
                # Roboflow names a test folder even where it exports none.
                fatal = key == "train" and bool(layout.images.paths)
                layout.problems.append(Problem(path, f"{key}: {entry} does not exist", fatal))


def _bases(files: Files, written: Any, layout: Layout) -> list[str]:
    """Where the splits may lie: under `path`, wherever it may start from, or beside the YAML."""
    project, folder = os.path.split(layout.root)  # YOLOv5's paths start above `project/data/`
    if not isinstance(written, str) or written in ("", "null", "~"):
        return [layout.root, project] if folder == "data" else [layout.root]
    # ultralytics starts from the working folder, then from its datasets folder.
    starts = [layout.root, project, os.getcwd(), *_datasets_folders(files)]
    relative = os.path.expanduser(written.replace("\\", "/"))
    bases = [os.path.normpath(os.path.join(start, relative)) for start in starts]
    bases = [base for base in dict.fromkeys(bases) if files.is_folder(base)]
    if not bases:
        layout.notes.append(f"its `path`, {written}, is not here; used the YAML's own folder")
    return [*bases, layout.root]


def _datasets_folders(files: Files) -> list[str]:
    """The one in ultralytics' settings, then its usual ones."""
    folders = [os.path.abspath("datasets"), os.path.abspath("../datasets")]
    home = os.environ.get("YOLO_CONFIG_DIR") or platformdirs.user_config_dir(roaming=True)
    with suppress(InputError, KeyError, TypeError):
        settings = files.json(os.path.join(home, "Ultralytics", "settings.json"))
        folders.insert(0, str(settings["datasets_dir"]))
    return folders


def _read_counts(path: str, content: dict[str, Any], layout: Layout) -> None:
    stated, names = content.get("nc") or 0, list(layout.names.values())
    if not (number(stated).is_integer() and 0 <= number(stated) <= max(MAX_UNNAMED, len(names))):
        raise InputError(f"{path}: `nc` should be the number of classes")
    layout.num_classes = int(number(stated))
    if names and layout.num_classes not in (0, len(names)):
        spaced = [name for name in names if " " in name and layout.num_classes > len(names)]
        cause = f"is a comma missing in {spaced[0]!r}?" if spaced else "fix the one that is wrong"
        raise InputError(
            f"{path}: `nc` is {stated} but it has {count(len(names), 'name')}; {cause}"
        )
    if shape := content.get("kpt_shape"):
        if not (isinstance(shape, list) and len(shape) == 2 and all(map(_is_count, shape))):
            raise InputError(f"{path}: `kpt_shape` should be two numbers, such as [17, 3]")
        layout.keypoint_values = int(shape[0]) * int(shape[1])


def _is_count(value: Any) -> bool:
    return isinstance(value, str) and value.isdecimal() and len(value) < 6


def _without_stand_ins(content: dict[str, Any]) -> dict[str, Any]:
    """`convert` repeats a split under a key that other trainers insist on, and says so."""
    stand_ins = content.get("stand_ins") or []
    real = [value for key, value in content.items() if key not in stand_ins]
    return {
        key: value for key, value in content.items() if key not in stand_ins or value not in real
    }


def _names(files: Files, path: str, names: Any, bases: list[str]) -> Names:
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
    return dict(enumerate(names))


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
    pairs = listed_pairs(files, place) if place.lower().endswith(".csv") else []
    labels = {line_number: label for line_number, _, label in pairs}
    texts = Index(files.below(layout.root, ".txt") if pairs else [])
    for line_number, line in [(n, image) for n, image, _ in pairs] or files.lines(place):
        found = _resolve(files, line, bases) if is_image(line) else ""
        if not found and len(named := layout.images.by_name(line, bases[0])) == 1:
            # A photo that is missing from a folder of photos has only a namesake elsewhere.
            folder = written_folder(line) and _resolve(files, written_folder(line), bases)
            others = folder and any(map(is_image, files.listing(folder).files))
            found = "" if others and os.path.dirname(named[0]) != folder else named[0]
        if not found and not is_image(line):
            raise InputError(f"{place}: line {line_number}: should be the path of an image")
        image = found or os.path.normpath(os.path.join(bases[0], line))
        images[image] = None
        label = labels.get(line_number, "")
        if len(own := texts.by_name(label.rpartition(".")[0], os.path.dirname(image))) == 1:
            layout.labels[image] = own[0]
    return list(images)
