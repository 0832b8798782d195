"""Against figures that others published. docs/development.md says where the data comes from."""

import json

import pytest

from tests.helpers import command, read

VOC = "voc-annotations.tar.xz"
OBJECTS = {2007: 15662 + 14976, 2012: 15774 + 15787}


@pytest.mark.parametrize(
    ("year", "split", "counts", "lost"),
    [
        (2007, "trainval", [5011, 15662, 3054], 920),
        (2007, "test", [4952, 14976, 2944], 825),
        (2012, "train", [5717, 15774, 2165], 993),
        (2012, "val", [5823, 15787, 1946], 1016),
    ],
)
def test_vocs_counts(capsys, published, year, split, counts, lost):
    data = published(VOC) / f"VOCdevkit/VOC{year}"
    flags = "--data", data, "--split", split, "--config", "voc-paper"  # the paper's centre cell
    report = json.loads(command(capsys, "check", *flags, "--json").out)
    doubled = int(split == "trainval")  # two boxes of a person in 003261 are read as one
    assert [report["images"], report["objects"] + doubled, report["difficult"]] == counts
    rows = [row for own in report["ledger"].values() for row in own.items()]
    assert sum(boxes for name, boxes in rows if name != "in no split") == OBJECTS[year]
    assert report["lost_to_grid"] == pytest.approx(lost, abs=10)


def test_a_yolov2s_19_aps(capsys, published):
    data = published(VOC) / "VOCdevkit/VOC2007"
    results = published("yolov2-voc07-results.tar.xz") / "yolov2-voc07-results"
    _, out, err = command(capsys, "evaluate", "--data", data, "--detections", results, "--json")
    expected = json.loads((results / "expected_ap_voc07.json").read_bytes())
    assert json.loads(out)["ap"] == pytest.approx(expected | {"person": 0}, abs=5e-4)
    assert any("warning" in line and "person" in line for line in err.splitlines())


def test_the_raccoons(published):
    train, val = (read(published("raccoon.tar") / "raccoon", split) for split in ("train", "val"))
    assert (len(train), len(val), len(train.labels) + len(val.labels)) == (160, 40, 217)
