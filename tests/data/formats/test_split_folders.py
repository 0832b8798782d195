"""Which folders and columns are splits."""

import os
from pathlib import Path

import pytest

from configs.recipes import load_recipe
from data.reading.labels import open_sources
from tests.helpers import DOG, photo, problems, read, voc_xml, write

HEADER = "filename,class,xmin,ymin,xmax,ymax"


def splits_of(root="set"):
    (source,) = open_sources([root], load_recipe())
    splits = source.splits or {"": source.rows("all")}
    return {name: "".join(sorted(source.subset(rows).ids)) for name, rows in splits.items()}


@pytest.mark.parametrize("format", ["voc", "yolo", "csv"])
@pytest.mark.parametrize(
    ("paths", "expected"),
    [
        ("bus/a car/b train/c", {"": "abc"}),
        ("all/bus/a all/test/b", {"": "ab"}),
        ("a b test/c", {"train": "ab", "test": "c"}),
        ("images/a test/images/b", {"train": "a", "test": "b"}),
        ("a train/b val/c", {"train": "ab", "val": "c"}),
        ("a b train/a test/b", {"train": "a", "test": "b"}),  # the originals were left beside
        ("train/a test/b more/c", {"train": "ac", "test": "b"}),
        ("train/bus/a test/train/b", {"train": "a", "test": "b"}),
    ],
)
def test_folders(format, paths, expected):
    for path in paths.split():
        photo(f"set/{path}.jpg")
        if format != "csv":
            suffix, text = (".xml", voc_xml(DOG)) if format == "voc" else (".txt", "0 .5 .5 1 1")
            write(Path("set", path + suffix), text)
    if format == "csv":
        rows = [f"{path}.jpg,dog,10,20,50,60" for path in paths.split()]
        write("set/boxes.csv", "\n".join([HEADER, *rows]))
    assert splits_of() == expected


@pytest.mark.parametrize("data", ["set", "set/boxes.csv"])
@pytest.mark.parametrize(
    ("heading", "cells", "expected"),
    [
        ("split", "train validation test", {"train": "a", "val": "b", "test": "c"}),
        ("Subset", "TRAINING Train dev", {"train": "ab", "val": "c"}),
        ("dataset", "flickr flickr mine", {"": "abc"}),
    ],
)
def test_a_column(data, heading, cells, expected):
    rows = [f"{HEADER},{heading}"]
    for name, cell in zip("abc", cells.split(), strict=True):
        photo(f"set/{name}.jpg")
        rows.append(f"{name}.jpg,dog,10,20,50,60,{cell}")
    write("set/boxes.csv", "\n".join(rows))
    assert splits_of(data) == expected


@pytest.mark.parametrize(
    ("rows", "expected", "problem"),
    [
        (
            "a:train b:tarin c:val",
            {"train": "a", "val": "c"},
            "b.jpg: line 3 has the split 'tarin' (did you mean 'train'?)",
        ),
        ("a:train b: c:val", {"train": "a", "val": "c"}, "b.jpg: line 3 has no split"),
        ("a: a:train a:trian c:val", {"train": "a", "val": "c"}, ""),
        ("a: b: c:test", {"train": "ab", "test": "c"}, ""),
        ("a:train b:test_hard", {"train": "a", "test_hard": "b"}, ""),
    ],
)
def test_a_cell_that_is_blank_or_misspelt(rows, expected, problem):
    lines = [f"{HEADER},split"]
    for n, (name, cell) in enumerate(row.split(":") for row in rows.split()):
        photo(f"set/{name}.jpg")
        lines.append(f"{name}.jpg,dog,{10 * n},20,50,60,{cell}")
    write("set/boxes.csv", "\n".join(lines))
    assert splits_of() == expected
    assert problems(read()) == (problem and f"set/boxes.csv: {problem}; left out")
    assert len(read().boxes) == len(rows.split()) - bool(problem)


def test_labels_at_any_depth_and_links_that_loop():
    deep = Path("set", *"123456789")
    photo(deep / "a.jpg"), write(deep / "a.xml", voc_xml(DOG))
    if os.name != "nt":
        (deep / "up").symlink_to(Path("set").absolute())
    assert splits_of() == {"": "a"}
