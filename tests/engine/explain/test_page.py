"""What goes into the page, which needs no browser to check."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from lxml import html

from data.resize import Resize
from engine.explain.page import PageWriter, frame_of, thinned, why_no_loss
from models.io.description import Description
from tests.helpers import DOG, command, photo, voc_object, voc_set, voc_xml, write
from yolov1 import Detector

LINEAR = {"activation": "linear"}


def data_of(path):
    return json.loads(html.parse(path).getroot().get_element_by_id("data").text)


def test_data_gives_a_photo_its_labels_and_says_when_it_cannot(capsys, paper_weights):
    hard = voc_object("cat", [1, 2, 30, 40], "<difficult>1</difficult>")
    data = voc_set(a=voc_xml(DOG, ("zebra", [5, 5, 20, 20]), hard))
    copy, namesake = shutil.copy(data / "JPEGImages/a.jpg", "a.jpg"), photo("other/a.jpg")
    flags = "--weights", paper_weights, "--explain", "--data", data, "--out", "out"
    mine = write("out/a-explained.html", "mine")
    status, _, err = command(capsys, "predict", copy, namesake, *flags)

    assert status == 0 and mine.read_text() == "mine"
    assert data_of("out/a-explained-2.html")["truths"] == [
        {"box": DOG[1], "label": 12, "difficult": False},
        {"box": [1, 2, 30, 40], "label": 8, "difficult": True},
    ]
    assert "warning: a.jpg: the weights know no 'zebra'" in err
    assert data_of("out/a-explained-3.html")["truths"] == []
    assert f"warning: {namesake}: is not a labelled photo of --data" in err


def test_data_is_never_ignored_in_silence(capsys, paper_weights):
    arguments = "predict", photo("a.jpg"), "--weights", paper_weights, "--data", "nowhere"
    status, _, err = command(capsys, *arguments)
    assert status == 0 and "warning: --data has no effect" in err
    status, _, err = command(capsys, *arguments, "--explain")
    assert status == 2 and "--data nowhere: no such file" in err


def test_the_page_says_that_ignored_areas_change_the_result(paper_weights):
    detector = Detector.load(paper_weights, ignore="0,0,50%,50%")
    PageWriter(detector)(detector(photo("a.jpg")), Path("a.html"))
    assert "--ignore" in data_of("a.html")["whyDiffers"]


def test_a_large_photo_of_noise_is_under_a_megabyte_at_7x7(paper_weights):
    noise = np.random.default_rng(0).integers(0, 256, (960, 960, 3), dtype=np.uint8)
    detector = Detector.load(paper_weights, "cpu")
    PageWriter(detector)(detector(noise), Path("page.html"))
    assert Path("page.html").stat().st_size < 1_000_000


@pytest.mark.parametrize(
    ("settings", "trained_by", "reason"),
    [
        (LINEAR, None, None),
        (LINEAR, {"loss": "paper", "assignment": "centre"}, None),
        (LINEAR, {"loss": "paper", "assignment": "aligned"}, "assignment=aligned"),
        (LINEAR, {"loss": "mine.py:Loss", "assignment": "centre"}, "loss=mine.py:Loss"),
        ({"activation": "sigmoid"}, None, "sigmoid"),
        ({"num_boxes": 2}, None, "exported"),
    ],
)
def test_the_loss_is_only_for_weights_that_it_trained(settings, trained_by, reason):
    said = why_no_loss(Description(["dog"], settings, {}, trained_by=trained_by))
    assert reason in said if reason else said is None


@pytest.mark.parametrize(
    ("rule", "frame"), [("stretch", [0, 0, 200, 100]), ("letterbox", [0, -50, 200, 150])]
)
def test_the_frame_includes_the_padding(rule, frame):
    assert frame_of(Resize(448, 64, rule), np.array([200, 100])) == frame


@pytest.mark.parametrize("conf", [0.001, 0.5])
def test_rounding_a_fine_grid_spares_each_cell_that_could_be_detected(conf):
    grid = np.random.default_rng(0).random((60, 60, 8), dtype=np.float32)
    lowest, stored = thinned(grid, 3, conf)
    before, after = (g[..., 4] * g[..., 5:].max(-1) for g in (grid, stored))
    assert lowest <= conf and np.array_equal(before > lowest, after > lowest)
    assert np.array_equal(stored[before > lowest], grid[before > lowest])
    assert 0 < abs(stored - grid).max() < 0.001
