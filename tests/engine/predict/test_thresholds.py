import json

import pytest
from PIL import Image

from engine.predict.detector import Detector
from tests.helpers import command
from tests.squares import scene, use_squares

SCENE = scene((10, 10, 20, 0, 0.6), (100, 50, 20, 1, 0.4))  # red scores 0.6, and green 0.4


@pytest.fixture(autouse=True)
def squares(monkeypatch):
    use_squares(monkeypatch)
    Image.fromarray(SCENE).save("a.png")
    Image.fromarray(SCENE).save("b=1.png")


@pytest.mark.parametrize(
    ("words", "names"),
    [
        ("a.png --conf 0.3 red=0.7", ["green"]),
        ("a.png --conf red=0.5 0.9", ["red"]),
        ("a.png --conf 1=0.7", ["green"]),  # the others keep the weights' own 0.25
        ("--conf 0.5 a.png", ["red"]),
        ("--conf=0.9 green=.3 Red=0.5 b=1.png", ["red", "green"]),
    ],
)
def test_a_threshold_for_each_class(capsys, words, names):
    out = command(capsys, "predict", *words.split(), "--json").out
    assert [found["label"] for found in json.loads(out)["detections"]] == names


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        ("gren=0.5", 2, "--conf: the weights know no 'gren'; did you mean 'green'?"),
        ("0.3 red=50", 2, "--conf red=50.0: must be from 0 to 1"),
        ("0.3 red=0,5", 2, "like 0.3 or person=0.5, not red=0,5"),
        ("red=0.5 --classes green", 0, "warning: --conf has no effect on red"),
    ],
)
def test_a_threshold_that_cannot_take_effect(capsys, words, status, message):
    outcome = command(capsys, "predict", "a.png", "--conf", *words.split())
    assert outcome.status == status and message in outcome.err


def test_a_calls_mapping_changes_its_classes_and_a_number_all():
    detector = Detector.load(conf={"*": 0.5, "red": 0.7})
    assert detector(SCENE).names == [] and detector(SCENE, conf={"green": 0.3}).names == ["green"]
    assert detector(SCENE, conf=0.5).names == ["red"]


def test_a_track_starts_only_over_its_own_class_threshold():
    *_, last = Detector.load(conf={"red": 0.7}, track=True)([SCENE] * 6)
    assert (last.names, last.tracks) == (["green"], [1])
