import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from configs.recipes import load_recipe
from data.reading.ledger import by_class
from data.reading.splits import training_splits
from tests.helpers import DOG, command, voc_object, voc_set, voc_xml, write
from utils.messages import InputError

CAT, FLAT = ("cat", [60, 10, 90, 40]), ("Dog ", [5, 5, 5, 9])
HARD = voc_object("cat", [60, 50, 90, 70], "<difficult>1</difficult>")


@pytest.fixture(autouse=True)
def no_chart(monkeypatch):
    monkeypatch.setattr("tools.check.dataset_overview", lambda *_: b"")


@pytest.fixture
def faulty():
    """7 dogs and 4 cats."""
    splits = {"train": "a\nb\ngone\nbroken", "val": "c\ncopy", "test": "d"}
    labels = dict.fromkeys(["gone", "broken", "copy", "d"], voc_xml(DOG))
    voc_set(
        "set",
        splits,
        a=voc_xml(DOG, CAT, HARD),
        b=voc_xml(DOG, FLAT, CAT),
        c=voc_xml(CAT),
        **labels,
    )
    Path("set/JPEGImages/gone.jpg").unlink()
    write("set/JPEGImages/broken.jpg", "text")
    shutil.copy("set/JPEGImages/b.jpg", "set/JPEGImages/copy.jpg")


def ledger(**keys):
    return training_splits(load_recipe(changes={"data": "set", **keys})).ledger


def test_each_box_has_its_row_in_training_and_in_check(faulty, capsys):
    faults = dict.fromkeys(["also in training", "damaged image", "no area", "no image"], 1)
    expected = {
        "cat": {"trained on": 2, "validated on": 1, "ignored": 1},
        "dog": {"trained on": 2, "test": 1, **faults},
    }
    assert by_class(ledger()) == expected
    assert "left out 4 of 11 boxes: " in capsys.readouterr().err
    status, out, err = command(capsys, "check", "--data", "set", "--json")
    assert status == 0 and json.loads(out)["ledger"] == expected
    assert "dog 7 2 0 1 0 4 also in training (1), damaged" in " ".join(err.split())


def test_the_rows_follow_the_recipe(faulty):
    assert by_class(ledger(keep_classes="cat"))["dog"] == {"not in keep_classes": 7}
    assert by_class(ledger(class_map={"dog": "cat"})).keys() == {"cat"}
    assert ledger(single_class=True)["object", "no area"] == 1
    assert ledger(val_split="test")["cat", "in an unused split"] == 1


def test_no_recipe_changes_the_sum(faulty):
    random = np.random.default_rng(0)
    choices = {
        "train_split": ["train", "trainval", "all"],
        "val_split": ["val", "test"],
        "limit": [None, 1],
        "hold_out": [True, False],
        "keep_classes": [[], ["cat"]],
        "single_class": [True, False],
        "val_data": [[], ["set"]],
    }
    for _ in range(12):
        keys = {key: values[random.integers(len(values))] for key, values in choices.items()}
        assert ledger(**keys).total() == 11, keys


def test_a_class_that_loses_most_of_its_boxes_stops_a_new_run(capsys):
    voc_set(**dict.fromkeys("abcde", voc_xml(CAT, FLAT)), f=voc_xml(DOG))
    cause = "the class 'dog' loses 5 of its 6 boxes: no area (5)"
    with pytest.raises(InputError) as stop:
        ledger()
    status, _, err = command(capsys, "check", "--data", "set")
    assert cause in str(stop.value) and cause in err and status == 2
    assert ledger(keep_classes="cat")["dog", "not in keep_classes"] == 6
    assert len(training_splits(load_recipe(changes={"data": "set"}), {"train": ""}).train) == 5


def test_a_split_whose_photos_were_not_fetched_stops_nothing():
    splits = {"train": "a", "val": "b", "test": "c\nd\ne\nf\ng"}
    voc_set("set", splits, **dict.fromkeys("abcdefg", voc_xml(DOG)))
    for name in "cdefg":
        Path(f"set/JPEGImages/{name}.jpg").unlink()
    rows = {"trained on": 1, "validated on": 1, "in a split without photos": 5}
    assert by_class(ledger()) == {"dog": rows}
