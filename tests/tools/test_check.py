import json
import shutil
from pathlib import Path

import pytest

from tests.helpers import DOG, command, voc_object, voc_set, voc_xml, write


@pytest.fixture(autouse=True)
def no_chart(request, monkeypatch):
    """It takes longer than all the rest, so only the tests that look at it draw it."""
    if "by_hand" not in request.node.name:
        monkeypatch.setattr("tools.check.dataset_overview", lambda *_: b"")


def test_counts_and_problems_by_hand(capsys):
    hard = voc_object("cat", [60, 10, 90, 40], "<difficult>1</difficult>")
    near = ("cat", [16, 20, 52, 60])  # its centre is 4 pixels from the dog's: 2.1 and 2.38 cells
    data = voc_set(
        splits={"train": "a\nb", "val": "c"},
        a=voc_xml(DOG, near, hard),
        b=voc_xml(("dog", [5, 5, 5, 9])),
        c=voc_xml(DOG),
    )
    shutil.copy("set/JPEGImages/a.jpg", "set/JPEGImages/c.jpg")
    status, out, _ = command(capsys, "check", "--data", data, "--json", "--config", "paper")
    report = json.loads(out)
    assert status == 0 and Path("runs/check-1/labels.png").exists()
    assert [report[k] for k in ("images", "objects", "difficult", "lost_to_grid")] == [3, 4, 1, 1]
    assert (report["classes"]["dog"], report["classes"]["cat"]) == (2, 2)
    assert [Path(problem["file"]).name for problem in report["problems"]] == ["b.xml", "c.jpg"]


def test_a_set_that_cannot_be_trained_on_lists_every_fault(capsys):
    data = voc_set(a=voc_xml(("dgo", DOG[1])), b=voc_xml(("cta", DOG[1])))
    classes = write("classes.json", ["cat", "dog"])
    status, _, err = command(capsys, "check", "--data", data, "--classes", classes)
    assert status == 2 and "a.xml" in err and "b.xml" in err


@pytest.mark.parametrize(
    ("flags", "grid", "lost"),
    [
        ("--config paper", "7×7 cells on 448", 2),
        ("--config voc-fast", "7×7 cells on 448", 1),  # the large one has other cells
        ("--set image_size=448", "56×56 cells on 448", 0),
    ],
)
def test_it_counts_what_the_models_own_assignment_loses(capsys, flags, grid, lost):
    """All three have their centre in one cell of 7×7, which is 14 × 11 pixels."""
    specks = ("ant", [29, 35, 33, 39]), ("ant", [37, 40, 41, 44])
    data = voc_set(a=voc_xml(("dog", [15, 20, 55, 60]), *specks))
    _, out, err = command(capsys, "check", "--data", data, "--json", *flags.split())
    assert json.loads(out)["lost_to_grid"] == lost and grid in err


def test_leaks_into_test_and_a_jpeg_without_its_end(capsys):
    names = {f"p{n}": voc_xml(DOG) for n in range(6)}
    data = voc_set(splits={"train": "p0\np1\np2\np3", "val": "p4", "test": "p0\np4\np5"}, **names)
    write("set/JPEGImages/p5.jpg", Path("set/JPEGImages/p1.jpg").read_bytes()[:-2])
    status, out, _ = command(capsys, "check", "--data", data, "--json")
    assert status == 0
    assert [problem["message"].split(", as ")[0] for problem in json.loads(out)["problems"]] == [
        "lacks its last few bytes, and was read without them",
        "p0 is in test and also in train: a leak",
        "p5 is in test and also in train",
        "p4 is in test and also in val: a leak",
    ]


def test_a_key_without_effect_gets_a_warning(capsys):
    status, _, err = command(capsys, "check", "--data", voc_set(a=voc_xml(DOG)), "--set", "lr=1")
    assert status == 0 and "warning: lr has no effect" in err
