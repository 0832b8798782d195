"""Two gloo processes on loopback against one."""

import json
from pathlib import Path

import pytest
import torch

from engine.train.training import train
from models.io.weights import load_checkpoint
from tests.helpers import TINY, python, write

# One step of SGD leaves the gradient in its momentum. Validation has 5 images.
KEYS = TINY | {"batch_size": 11, "limit": 11, "optimizer": "sgd", "freeze_batch_norm": True}
KEYS |= {"mosaic": 0.5, "clip_gradient": 0, "lr": 1e-30}
SCRIPT = """
import json, os, sys
from engine.train.trainer import TrainStep
from yolov1 import train

if "fail" in sys.argv and os.environ["RANK"] == "1":
    TrainStep.terms = lambda *_: 1 / 0
train(**json.loads(sys.argv[1]))
"""


def torchrun(keys, *arguments):
    launcher = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--local-addr=127.0.0.1"]
    launcher += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0"]
    return python(*launcher, write("job.py", SCRIPT), json.dumps(keys, default=str), *arguments)


def test_the_same_gradient_and_the_same_map(shapes, trained):
    keys = KEYS | {"data": shapes, "weights": trained.best}
    status, _, err = torchrun(keys)
    assert status == 0, err
    assert err.count("epoch 1/1") == 1 and [p.name for p in Path("runs").iterdir()] == ["train-1"]
    two, one = load_checkpoint(Path("runs/train-1/last.pt")), load_checkpoint(train(**keys).last)
    gradients = [saved["optimizer"]["state"] for saved in (one, two)]
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-3)
    assert max(state["momentum_buffer"].abs().max() for state in gradients[0].values()) > 0.1
    assert two["position"]["best_map"] == pytest.approx(one["position"]["best_map"])
    assert one["position"]["best_map"] > 0


def test_a_failed_process_ends_the_job(shapes):
    status, _, err = torchrun(KEYS | {"data": shapes}, "fail")
    assert status != 0 and "ZeroDivisionError" in err
