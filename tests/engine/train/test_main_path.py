"""The README's recipes learn: `cpu` and `--weights voc-fast` on a small stand-in for DINOv2."""

import numpy as np
import pytest
import torch

from configs.recipes import load_recipe
from data.loading.loader import Batch
from engine.train.compiler import Compiler
from engine.train.distributed import Distributed
from engine.train.trainer import TrainStep
from models.io.find import BUNDLED
from models.io.weights import load_weights
from models.loss import YoloLoss
from tests.helpers import STILL, TINY, command, saving_only_at_the_end, settings
from tools import bundle
from tools.shapes import write_shapes
from yolov1 import Detector, YOLOv1, encode, evaluate, train

QUICK = STILL | {"mosaic": 0, "batch_size": 6, "validate_every": 99, "precision": "float32"}


def test_the_cpu_recipe_learns_and_its_bundled_head_fine_tunes(stand_in, shapes, here, capsys):
    data = write_shapes(here / "few", 6, 2, size=(96, 72))
    keys = QUICK | {"epochs": 50, "head_width": 32, "lr": 0.01}
    with saving_only_at_the_end():
        status, _, err = command(
            capsys, "train", "--data", data, "--device", "cpu", *settings(keys)
        )
    assert status == 0 and "recipe: cpu" in err, err
    assert evaluate("runs/train-1/last.pt", data, "train").map > 0.8
    assert Detector.load().prepare(data / "JPEGImages/0000.jpg").inputs[0].shape == (196, 196, 3)

    assert bundle.main(["runs/train-1", "voc-fast"]) == 0
    assert not any("backbone.model" in key for key in load_weights(BUNDLED["voc-fast"]).state)
    before = evaluate("voc-fast", shapes, "train").map
    with saving_only_at_the_end():
        run = train(shapes, weights="voc-fast", epochs=30, device="cpu", **QUICK)
    assert load_recipe(run.folder / "config.yaml").head == "attention"
    assert before < 0.7 and evaluate(run.last, shapes, "train").map > 0.8


def test_the_tiny_recipe_learns_and_is_bundled_with_calibrated_scores(shapes, here, monkeypatch):
    keys = (
        TINY
        | QUICK
        | {"image_size": 96, "head_width": 32, "epochs": 40, "lr": 0.01, "backbone_lr": 1}
    )
    with saving_only_at_the_end():
        run = train(shapes, "tiny", freeze=[], **keys)
    assert evaluate(run.last, shapes, "train").map > 0.7
    assert Detector.load(run)(shapes / "JPEGImages/0000.jpg").grid.shape == (5, 6, 13)

    monkeypatch.setitem(BUNDLED, "voc-tiny", here / "bundled.safetensors")
    monkeypatch.setattr(bundle, "fit_platt", lambda *_: [2, 1])
    assert bundle.main([str(run.folder), "voc-tiny", "--lr", "0.25"]) == 0
    assert load_weights(BUNDLED["voc-tiny"]).trained_by["lr"] == 0.25
    before, after = (
        Detector.load(w)(shapes / "JPEGImages/0000.jpg").grid for w in (run, "voc-tiny")
    )
    before[..., [4, 9]] = (2 * before[..., [4, 9]].logit() + 1).sigmoid()
    torch.testing.assert_close(after, before, atol=0.02, rtol=0.02)


def test_platt_scaling_finds_the_line_that_made_the_outcomes():
    random = np.random.default_rng(0)
    logits, classes = random.normal(-1, 1.5, 50_000), random.uniform(0.5, 1, 50_000)
    right = random.random(50_000) < classes / (1 + np.exp(-(1.7 * logits + 0.9)))
    line = bundle.fit_platt(1 / (1 + np.exp(-logits)), classes, right)
    assert line == pytest.approx([1.7, 0.9], abs=0.1)


def test_a_step_weighs_each_cell_as_the_assignment_says():
    """An object that four cells learn counts twice in all: each has the weight 1 / √4."""

    class Occupied(YoloLoss):
        names = ("cells",)

        def cells(self, output, target):
            return {"cells": target[..., 4] + 0 * output[..., 0]}

    recipe = load_recipe(changes=TINY | {"assignment": "aligned"})
    model = YOLOv1(1, 2, "test_resnet", pretrained=False, image_size=64, stride=16, head_width=8)
    step = TrainStep(model, Occupied(), recipe, torch.device("cpu"), Distributed(), Compiler())
    boxes, labels = torch.tensor([[[0.0, 0, 1, 1]]] * 2), torch.ones(2, 1).long()
    batch = Batch(torch.rand(2, 3, 64, 64), encode(boxes, labels, (4, 4), 2, 1), boxes, labels)
    assert step(batch, lr=0, step=0).tolist() == [2]
