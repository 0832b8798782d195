"""`evaluate.py` and `draw_boxes.py` act on every recipe key, or warn of it by name."""

import re
import shutil
from pathlib import Path

import pytest

from configs.schema import Recipe
from data.dataset import My_Dataset
from engine.evaluate import report, scoring
from tests.helpers import DOG, FIXTURES, command, photo, voc_set, voc_xml, write

# For each key that a command takes, settings that change its result. The last word is that key's.
LABELS = [
    "classes=classes.json",
    "keep_classes=circle",
    "single_class=true",
    'class_map={"dog":"star"}',
    "unlabelled_as_background=true",
    "format=yolo",
    "background=empty",
]
GRID = [
    "image_size=192",
    "stride=16",
    "assignment=centre",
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
    *(f"{key}=1" for key in [*GAINS, *CHANCES]),
    *(f"{key}=0.3" for key in ("perspective", "hue")),
    "stride=16 multi_scale=0.5",
    *(f"{key}=40" for key in ("rotate", "shear")),
    "crop=32 min_visible=0 max_aspect=1",
    "crop=32 min_visible=0 min_size=500",
    "shift=0.4 min_visible=1",
    "quad=true",
    "crop=64",
    "stitcher=canvas",
    "image_weights=true",
    "box_transform=dark.py:dark",
]
COMMANDS = {
    "weights": (["evaluate", "--weights", FIXTURES / "version_1"], [*SCORING, *MACHINE, "tile=64"]),
    "files": (["evaluate", "--detections", "found"], [*SCORING, *GRID]),
    "drawing": (["draw_boxes", "--config", "new.yaml"], DRAWING),
    "augmenting": (["draw_boxes", "--config", "new.yaml", "--augment"], [*DRAWING, *AUGMENTING]),
}


def key_of(settings):
    return settings.split()[-1].partition("=")[0]


@pytest.mark.parametrize("name", COMMANDS)
def test_a_key_without_effect_gets_a_warning_and_changes_nothing(outcome, name):
    arguments, taken = COMMANDS[name]
    unused = Recipe.model_fields.keys() - map(key_of, taken) - {"data", "completely_labelled"}
    warned = outcome(arguments, [f"{key}=1" for key in unused], unused)
    assert warned[0] == 0 and warned == outcome(arguments, [])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("evaluate --metric coco --set metric=voc12", "--metric is given too"),
        ("evaluate --split test --set val_split=val", "--split is given too"),
        ("evaluate --detections found --weights voc", "not both"),
        ("evaluate --set metric=f1", "metric must be one of voc07, voc12, coco"),
        ("evaluate --set sead=1", "did you mean 'seed'"),
        ("train --batch-size 2 --set batch_size=4", "--batch-size is given too"),
        ("draw_boxes --split val --set train_split=train", "not both"),
    ],
)
def test_flags_that_contradict_and_unknown_keys_are_refused(capsys, arguments, message):
    status, _, err = command(capsys, *arguments.split(), "--data", "set")
    assert status == 2 and message in err


def test_python_warns_too(capsys):
    data = voc_set(splits={"val": "a"}, a=voc_xml(DOG))
    write("found/a.txt", "dog 0.9 10 20 50 60")
    assert scoring.evaluate(None, data, detections="found", device="cuda").map == 1
    assert len(My_Dataset(data, txt_name="val", lr=1)) == 1
    assert re.findall(r"(\w+) has no effect", capsys.readouterr().err) == ["device", "lr"]


@pytest.fixture
def outcome(capsys, monkeypatch):
    """Runs a command on a set that every key bears on, and returns all that it gave."""
    tall = ("circle", [60, 10, 70, 70])
    labels = {"a": voc_xml(DOG, tall), "b": voc_xml(DOG, size=(200, 160)), "d": voc_xml(tall)}
    voc_set(splits={"train": "a\nb\nc\nd", "val": "a\nb\nc"}, **labels)
    photo("set/JPEGImages/c.jpg")
    photo("empty/e.jpg")
    write("new.yaml", "weights: null")  # so that any network can be asked for
    write("classes.json", ["star", "dog", "circle"])
    write("found/comp4_det_val_dog.txt", "a 0.9 10 20 50 60\nb 0.8 10 20 50 60\n")
    write("dark.py", "def dark(image, **objects):\n    return {'image': image // 2, **objects}")

    calls, detect_photos, lost_objects = [], scoring.detect_photos, report.lost_objects

    def spy(detector, images, workers):
        calls.append((detector.backend.batch_size, workers))
        return detect_photos(detector, images, workers)

    def spy_on_the_grid(images, *grid):  # the report shows it only if objects share a cell
        calls.append(grid)
        return lost_objects(images, *grid)

    monkeypatch.setattr(scoring, "detect_photos", spy)
    monkeypatch.setattr(report, "lost_objects", spy_on_the_grid)
    monkeypatch.setattr("utils.plots.precision_recall", lambda *_: b"")  # slow, and adds nothing

    def run(arguments, settings, unused=()):
        calls.clear()
        shutil.rmtree("out", ignore_errors=True)
        usual = [
            "precision=float32"
            if "--weights" in arguments
            else "image_size=128 resize=stretch stride=32"
        ]
        usual = usual[0].split()
        flags = ["--data", "set", "--out", "out", "--set", *usual, *settings]
        status, _, err = command(capsys, *arguments, *flags)
        assert sorted(re.findall(r"warning: (\w+) has no effect", err)) == sorted(unused)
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
