"""`evaluate.py` and `draw_boxes.py` act on every recipe key, or refuse it by name."""

import shutil
from pathlib import Path

import pytest

from configs.schema import Recipe
from engine.evaluate import report, scoring
from tests.helpers import DOG, FIXTURES, command, photo, voc_set, voc_xml, write
from utils.messages import InputError

# For each key that a command takes, settings that change its result. The last word is that key's.
LABELS = [
    "classes=classes.json",
    "keep_classes=circle",
    "single_class=true",
    "scale_boxes=true",
    "unlabelled_as_background=true",
    "format=yolo",
]
GRID = [
    "image_size=192",
    "stride=16",
    "resize=letterbox",
    "resize=letterbox enlarge=false",
    "resize=shortest short_sides=96 short_sides=64",
]
SCORING = ["metric=voc12", "val_split=train", "limit=1", *LABELS]
MACHINE = ["device=cuda:7", "precision=bfloat16", "batch_size=1", "workers=3", "cfg=other.cfg"]
DRAWING = [*GRID, *LABELS, "num_boxes=3", "tile=64", "train_split=val", "seed=1"]
GAINS = ["scale", "aspect", "shift", "saturation", "exposure", "brightness", "contrast"]
CHANCES = ["flip", "flip_vertical", "mosaic", "mixup", "cutout", "copy_paste"]
AUGMENTING = [
    *(f"{key}=1" for key in [*GAINS, *CHANCES, "max_aspect"]),
    *(f"{key}=0.3" for key in ("perspective", "hue")),
    "stride=16 multi_scale=0.5",
    *(f"{key}=40" for key in ("rotate", "shear")),
    "min_size=500",
    "shift=0.4 min_visible=1",
    "quad=true",
    "stitcher=canvas",
    "image_weights=true",
    "box_transform=dark.py:dark",
]
COMMANDS = {
    "weights": (["evaluate", "--weights", FIXTURES / "version_1"], [*SCORING, *MACHINE, "tile=64"]),
    "files": (["evaluate", "--detections", "found"], [*SCORING, *GRID]),
    "drawing": (["draw_boxes"], DRAWING),
    "augmenting": (["draw_boxes", "--augment"], [*DRAWING, *AUGMENTING]),
}


def key_of(settings):
    return settings.split()[-1].partition("=")[0]


@pytest.mark.parametrize("name", COMMANDS)
def test_a_key_without_effect_is_refused_by_name(capsys, name):
    arguments, taken = COMMANDS[name]
    for key in Recipe.model_fields.keys() - map(key_of, taken):
        status, _, err = command(capsys, *arguments, "--data", "set", "--set", f"{key}=1")
        assert status == 2 and err.startswith((f"error: {key} has no", f"error: --set {key}:"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("evaluate --metric coco --set metric=voc12", "--metric is given too"),
        ("evaluate --split test --set val_split=val", "--split is given too"),
        ("evaluate --detections found --weights voc", "not both"),
        ("evaluate --detections found --cfg a.cfg", "cfg has no effect"),
        ("evaluate --detections found --device cuda", "device has no effect"),
        ("evaluate --set metric=f1", "metric must be one of voc07, voc12, coco"),
        ("benchmark --set patience=3", "patience has no effect"),
        ("benchmark --set cache_features=true", "cache_features has no effect"),
        ("benchmark --weights voc --only grid", "--weights is only for"),
        ("train --batch-size 2 --set batch_size=4", "--batch-size is given too"),
        ("draw_boxes --split val --set train_split=train", "not both"),
    ],
)
def test_a_flag_that_would_be_ignored_is_refused(capsys, arguments, message):
    status, _, err = command(capsys, *arguments.split(), "--data", "set")
    assert status == 2 and message in err


def test_python_refuses_them_too():
    with pytest.raises(InputError, match="image_size has no effect"):
        scoring.evaluate("voc", "set", image_size=64)


@pytest.fixture
def outcome(capsys, monkeypatch):
    """Runs a command on a set that every key bears on, and returns all that it gave."""
    tall = ("circle", [60, 10, 70, 70])
    labels = {"a": voc_xml(DOG, tall), "b": voc_xml(DOG, size=(200, 160)), "d": voc_xml(tall)}
    voc_set(splits={"train": "a\nb\nc\nd", "val": "a\nb\nc"}, **labels)
    photo("set/JPEGImages/c.jpg")
    write("classes.json", ["star", "dog", "circle"])
    write("found/comp4_det_val_dog.txt", "a 0.9 10 20 50 60\nb 0.8 10 20 50 60\n")
    write("dark.py", "def dark(image, **objects):\n    return {'image': image // 2, **objects}")

    calls, detect_all, cells_of = [], scoring.detect_all, report.cells_of

    def spy(network, cache, batch_size):
        calls.append((batch_size, cache.workers))
        cache.workers = 0
        return detect_all(network, cache, batch_size)

    def spy_on_the_grid(images, fit, tile):  # the report shows it only if objects share a cell
        calls.append(fit)
        return cells_of(images, fit, tile)

    monkeypatch.setattr(scoring, "detect_all", spy)
    monkeypatch.setattr(report, "cells_of", spy_on_the_grid)
    monkeypatch.setattr("utils.plots.precision_recall", lambda *_: b"")  # slow, and adds nothing

    def run(arguments, settings):
        calls.clear()
        shutil.rmtree("out", ignore_errors=True)
        usual = ["precision=float32" if "--weights" in arguments else "image_size=128"]
        flags = ["--data", "set", "--out", "out", "--set", *usual, *settings]
        status, _, err = command(capsys, *arguments, *flags)
        assert "has no effect" not in err
        drawn = [line for line in err.splitlines() if line.endswith(".png")]
        files = {path.name: path.read_bytes() for path in Path("out").glob("*")}
        return status, [*calls], drawn, files

    return run


@pytest.mark.parametrize("name", COMMANDS)
def test_every_other_key_takes_effect(outcome, name):
    arguments, taken = COMMANDS[name]
    usual = outcome(arguments, [])
    assert usual[0] == 0 and outcome(arguments, []) == usual
    ignored, failed = set(), set()
    for settings in taken:
        *before, _ = words = settings.split()
        changed = outcome(arguments, words)
        if changed == (outcome(arguments, before) if before else usual):
            ignored.add(settings)
        if changed[0]:
            failed.add(key_of(settings))
    assert not ignored
    assert failed <= {"format", "device", "cfg"}  # these ask for what is not there
