"""A VOC dataset's splits: the lists in `ImageSets/Main`, or in the dataset's root."""

import os
import re
from collections.abc import Iterator, Sequence

from data.annotations import Problem
from data.formats.records import RawLabels, split_name
from data.reading.files import Files, stem
from data.reading.match_images import Index, listed_pairs, written_stem


def find_lists(files: Files, root: str, wanted: Sequence[str]) -> dict[str, str]:
    """Split name → list file. Per-class lists, such as `cat_train.txt`, only if `wanted`."""
    homes = [root]
    if os.path.basename(root).lower() == "annotations":
        homes.append(os.path.dirname(root))
    for home in homes:
        for folder in (os.path.join(home, "ImageSets", "Main"), os.path.join(home, "ImageSets")):
            stems = {stem(n): n for n in files.listing(folder).files if n.lower().endswith(".txt")}
            lists: dict[str, str] = {}
            for name in sorted(stems, key=len):
                per_class = any(name.endswith(f"_{split}") for split in stems)
                if name in wanted or not per_class:
                    split = name if split_name(name) in lists else split_name(name)
                    lists[split] = os.path.join(folder, stems[name])
            if lists:
                return lists
    paths = [os.path.join(root, n) for n in files.listing(root).files if n[-4:] in (".txt", ".csv")]
    paths = [p for p in paths if split_name(stem(p)) in ("train", "val", "trainval", "test")]
    return {split_name(stem(p)): p for p in paths if p.endswith(".txt") or listed_pairs(files, p)}


def listed_files(
    files: Files, path: str, labels: Index, images: Index, raw: RawLabels
) -> Iterator[str]:
    """The label file of each id in a list; for an id with no label, its image."""
    near = os.path.dirname(path)
    pairs = listed_pairs(files, path) if path.endswith(".csv") else []
    lines = [(n, label if label.lower().endswith(".xml") else image) for n, image, label in pairs]
    for line_number, line in lines or files.lines(path):
        found = labels.by_stem(line, near)
        if not found:
            *words, last = line.split()
            name = line
            if words and last in ("1", "0", "-1", "−1"):
                if last not in ("1", "0"):
                    continue
                name = line.removesuffix(last).rstrip()
            name = re.sub(r"\.xml$", "", name, flags=re.IGNORECASE)
            found = labels.by_stem(written_stem(name), near, name) or images.by_name(name, near)
        if len(found) == 1:
            yield found[0]
        else:
            fault = f"could be {found[0]} or {found[1]}" if found else "has no label and no image"
            raw.problems.append(Problem(path, f"line {line_number}: {line} {fault}; left out"))
