import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from configs.recipes import load_recipe
from data.reading.copies import identical
from data.reading.splits import training_splits
from tests.helpers import DOG, contents, photo, problems, read, voc_set, voc_xml, write
from utils.images import ImageFile


def yolo_set():
    for name in "ab":
        photo(f"set/images/{name}.jpg")
        write(f"set/labels/{name}.txt", "0 0.3 0.5 0.4 0.5")
    write("set/classes.txt", "dog")


@pytest.mark.parametrize("kind", ["same name", "renamed", "resized", "empty label"])
def test_an_unlabelled_copy_is_never_background(kind):
    yolo_set()
    photo("set/images/lawn.jpg")
    copy = write("set/spare/a.jpg" if kind in ("same name", "resized") else "set/spare/z.jpg")
    shutil.copy("set/images/a.jpg", copy)
    if kind == "resized":
        Image.open("set/images/a.jpg").resize((50, 40)).save(copy)
    if kind == "empty label":
        write("set/spare/z.txt")
    images = read(unlabelled_as_background=True)
    assert len(images) == 3 and contents(images) == {"a": [DOG], "b": [DOG], "lawn": []}
    assert f"{copy.name}: is a copy of set/images/a.jpg without its objects" in problems(images)
    assert len(images.problems) == 1


def test_nor_is_it_when_unlabelled_images_are_asked_for_as_background():
    voc_set(a=voc_xml(DOG))
    shutil.copy("set/JPEGImages/a.jpg", "set/JPEGImages/a - Copy.jpg")
    assert contents(read(unlabelled_as_background=True)) == {"a": [DOG]}


def test_a_namesake_that_looks_different_is_background():
    yolo_set()
    photo("set/spare/a.jpg")
    assert len(read(unlabelled_as_background=True)) == 3


def test_a_set_that_holds_itself_twice_is_named_and_leaks_nothing_into_the_hold_out():
    voc_set(**{f"p{n}": voc_xml(DOG) for n in range(10)})
    for path in list(Path("set").glob("*/*")):
        shutil.copy(path, path.with_stem(f"{path.stem} (2)"))
    assert problems(read()).count("its image is a copy of set/JPEGImages/p") == 10
    train, val, *_ = training_splits(load_recipe(changes={"data": "set"}))
    trained, held_out = ({name[:2] for name in images.ids} for images in (train, val))
    assert len(val) == 2 and not trained & held_out and len(trained | held_out) == 10


def test_files_are_grouped_by_all_their_bytes():
    random = np.random.default_rng(0)
    changed = random.choice([0, 2000, 3999], 30).tolist()  # before, in and after the sample
    for n, place in enumerate(changed):
        write(str(n), bytes(place) + b"x" + bytes(3999 - place))
    files = [ImageFile(name) for name in [*map(str, range(30)), "gone", "gone", "", ""]]
    expected = [[n for n in range(30) if changed[n] == place] for place in set(changed)]
    assert sorted(identical(files)) == sorted(expected)
