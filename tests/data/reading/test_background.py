import json
import shutil

import pytest

from configs.recipes import load_recipe
from data.reading.labels import read_split
from data.reading.splits import training_splits
from tests.helpers import DOG, command, photo, problems, voc_set, voc_xml, write
from utils.messages import InputError


@pytest.fixture
def keys():
    voc_set(splits={"train": "a\nb\nc", "val": "d\ne"}, **dict.fromkeys("abcde", voc_xml(DOG)))
    for name in "qrstuvwxyz":
        photo(f"empty/{name}.jpg")
    return {"data": "set", "background": "empty"}


def counts(images):
    return (~images.background).sum(), images.background.sum()


def test_a_stable_fifth_is_held_out_and_a_limit_counts_none(keys):
    recipe = load_recipe(changes=keys)
    train, val, *_ = training_splits(recipe)
    assert (counts(train), counts(val), len(train.labels)) == ((3, 8), (2, 2), 3)
    assert train.known.all() and not set(train.ids) & set(val.ids)
    assert read_split(["set"], "val", recipe).files() == val.files()
    assert read_split(["set"], "train", recipe).files() == train.files()
    train, val, *_ = training_splits(load_recipe(changes=keys | {"limit": 1}))
    assert (counts(train), counts(val)) == ((1, 8), (1, 2))
    assert counts(training_splits(load_recipe(changes=keys | {"hold_out": False})).train) == (3, 10)


def test_a_labelled_or_damaged_photo_is_no_background(keys, capsys):
    write("empty/q.xml", voc_xml(DOG))
    shutil.copy("set/JPEGImages/d.jpg", "empty/copy.jpg")
    write("empty/broken.jpg", "text")
    train, val, *_ = training_splits(load_recipe(changes=keys))
    assert train.background.sum() + val.background.sum() == 10
    assert "copy.jpg: is in the dataset too" in problems(train)
    assert "broken.jpg: " in problems(train)
    assert "empty: its label files are not read" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("folder", "fault"), [("gone", "no such"), ("set/Annotations", "holds no")]
)
def test_a_folder_without_photos_is_refused(keys, folder, fault):
    with pytest.raises(InputError, match=f"{folder}: {fault}"):
        training_splits(load_recipe(changes=keys | {"background": folder}))


def test_check_counts_them(keys, capsys, monkeypatch):
    monkeypatch.setattr("tools.check.dataset_overview", lambda *_: b"")
    status, out, _ = command(capsys, "check", "--data", "set", "--background", "empty", "--json")
    report = json.loads(out)
    assert (status, report["images"], report["objects"], report["background"]) == (0, 15, 5, 10)
