"""The README's recipes learn, on small stand-ins for their backbones."""

import re

import numpy as np
import pytest
import torch

from benchmarks import bundle
from configs.recipes import load_recipe
from data.loading.loader import Batch
from engine.evaluate import calibration
from engine.train.compiler import Compiler
from engine.train.criterion import Criterion
from engine.train.distributed import Distributed
from engine.train.step import TrainStep
from models.io import hub
from models.io.find import BUNDLED
from models.io.weights import load_weights
from models.loss import YoloLoss
from tests.helpers import (
    DOG,
    STILL,
    TINY,
    read,
    saving_only_at_the_end,
    voc_set,
    voc_xml,
)
from tools.shapes import write_shapes
from utils.detections import Detections
from yolov1 import Detector, YOLOv1, evaluate, export, train

QUICK = STILL | {"mosaic": 0, "batch_size": 6, "validate_every": 99, "precision": "float32"}


def test_the_cpu_recipe_learns_and_its_bundled_head_fine_tunes(stand_in, shapes, here):
    data = write_shapes(here / "few", 6, 2, size=(96, 72))
    with saving_only_at_the_end():
        run = train(data, "voc-fast", device="cpu", epochs=50, head_width=32, lr=0.01, **QUICK)
    assert evaluate(run.last, data, "train").map > 0.8
    assert load_weights(run.best).input["size"] == 196
    assert Detector.load().prepare(data / "JPEGImages/0000.jpg").inputs[0].shape == (196, 196, 3)

    assert bundle.main(["runs/train-1", "voc-fast"]) == 0
    assert not any("backbone.model" in key for key in load_weights(BUNDLED["voc-fast"]).state)
    before = evaluate("voc-fast", shapes, "train").map
    with saving_only_at_the_end():
        run = train(shapes, weights="voc-fast", epochs=30, device="cpu", **QUICK)
    assert load_recipe(run.folder / "config.yaml").head == "attention"
    assert before < 0.7 and evaluate(run.last, shapes, "train").map > 0.8


def test_the_plain_command_fine_tunes_offline_is_calibrated_and_exports(here, capsys, monkeypatch):
    monkeypatch.setattr(hub, "fetch", None)
    monkeypatch.setattr(calibration, "fit", lambda *_: [2, 1])
    shapes = write_shapes(here / "shapes", 32, 20, size=(96, 72))
    with saving_only_at_the_end():
        run = train(shapes, epochs=20, device="cpu", precision="float32")
    assert evaluate(run.last, shapes, "val").map > 0.6  # on photos that it did not train on
    assert run.best.stat().st_size < 8e6
    assert re.search(
        r"mAP [01]\.\d+\)\nits threshold is .* ms a photo.*\n.*--background",
        capsys.readouterr().err,
    )

    photo = shapes / "JPEGImages/0000.jpg"
    raw, calibrated = (Detector.load(w, precision="float32")(photo).grid for w in (run.last, run))
    best = raw[..., 10:].amax(-1, keepdim=True)
    scores = raw[..., [4, 9]] * best
    chances = (2 * scores.logit() + 1).sigmoid().maximum(scores / (1 + 100 * scores))
    raw[..., [4, 9]] = chances.minimum(best) / best
    assert calibrated.shape == (12, 16, 13)  # 128×96 pixels at stride 8
    torch.testing.assert_close(calibrated, raw, atol=1e-4, rtol=0)
    torch.testing.assert_close(Detector.load(export(run))(photo).grid, raw, atol=1e-3, rtol=0)


def test_platt_scaling_finds_the_line_that_made_the_outcomes():
    random, n = np.random.default_rng(0), 20_000
    logits = random.normal(-1, 1.5, n)
    scores = 1 / (1 + np.exp(-logits))
    right = random.random(n) < 1 / (1 + np.exp(-(1.7 * logits + 0.9)))
    images = read(voc_set(a=voc_xml(DOG))).take(np.zeros(n, int))
    boxes = np.where(right[:, None], DOG[1], [60, 60, 70, 70.0])
    found = Detections(boxes, images.labels, scores, np.arange(n))
    assert calibration.fit(found, images) == pytest.approx([1.7, 0.9], abs=0.12)
    assert calibration.fit(found.take(slice(30)), images) is None


def test_a_step_weighs_each_cell_as_the_assignment_says():
    """An object that four cells learn counts twice in all: each has the weight 1 / √4."""

    class Occupied(YoloLoss):
        names = ("cells",)

        def cells(self, output, target):
            return {"cells": target[..., 4] + 0 * output[..., 0]}

    recipe, criterion = load_recipe(changes=TINY), Criterion(Occupied(), "aligned")
    model = YOLOv1(1, 2, "test_resnet", pretrained=False, image_size=64, stride=16, head_width=8)
    step = TrainStep(model, criterion, recipe, torch.device("cpu"), Distributed(), Compiler())
    boxes, labels = torch.tensor([[[0.0, 0, 1, 1]]] * 2), torch.ones(2, 1).long()
    batch = Batch(torch.rand(2, 3, 64, 64), boxes, labels)
    assert step(batch, lr=0, step=0).tolist() == [2]
