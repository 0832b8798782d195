"""`examples/train_minimal.py` runs, and the real trainer is that loop with more around it."""

import re
import runpy
import sys
from pathlib import Path

import pytest

from tests.helpers import ROOT, STILL
from tools.shapes import write_shapes
from yolov1 import Detector, train


def test_the_trainer_without_augmentation_takes_the_examples_steps(capsys, monkeypatch):
    data = write_shapes(Path("set"), train=2, val=1)  # one batch, so the order makes no difference
    flags = ["--backbone", "test_resnet", "--from-scratch", "--epochs", "3"]
    monkeypatch.setattr(sys, "argv", ["train_minimal.py", str(data), *flags])
    monkeypatch.setattr(sys, "path", list(sys.path))
    runpy.run_path(str(ROOT / "examples/train_minimal.py"), run_name="__main__")
    printed = capsys.readouterr().out
    assert re.search(r"mAP: \d\.\d{3}", printed) and Path("runs/minimal/best.jpg").exists()
    assert Detector.load().classes == ["circle", "triangle"]

    keys = {"backbone": "test_resnet", "pretrained": False, "device": "cpu", "precision": "float32"}
    keys |= {"loss": "paper", "epochs": 3, "batch_size": 2, "warmup_steps": 0, "weight_decay": 0}
    keys |= {"head": "convolutional", "head_width": 256, "stride": 64, "resize": "stretch"}
    keys |= {"optimizer": "adamw", "lr": 1e-3, "backbone_lr": 1, "weights": None}
    ours = [row["loss"] for row in train(data, validate_every=3, **keys, **STILL).history]
    examples = [float(loss) for loss in re.findall(r"loss (\S+)", printed)]
    assert ours == pytest.approx(examples, rel=0.02) and len(set(examples)) == 3
