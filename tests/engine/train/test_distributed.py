"""Two gloo processes on loopback against one."""

import json

import pytest
import torch

from engine.train.train import train
from models.io.weights import load_checkpoint
from tests.helpers import SHIPPED, TINY, python, write

# One step of SGD leaves the gradient in its momentum. Validation has 5 images.
STEP = {"batch_size": 11, "limit": 11, "optimizer": "sgd", "freeze_batch_norm": True}
STEP |= {"mosaic": 0.5, "clip_gradient": 0, "lr": 1e-30}
SCRIPT = """
import json, os, sys
import torch
from configs.backbones import TRANSFORMERS
from engine.train.criterion import Criterion
from models.backbones import dinov2
from models.io import hub
from yolov1 import train

if "fail" in sys.argv and os.environ["RANK"] == "1":
    Criterion.forward = lambda *_: 1 / 0
TRANSFORMERS.update(dict.fromkeys(TRANSFORMERS, TRANSFORMERS["dinov2-small"]._replace(channels=48)))
dinov2.to_timm, hub.fetch = dict, lambda _: "hub.safetensors"
torch.distributed.init_process_group("gloo")
for keys in json.loads(sys.argv[1]):
    train(**keys)
"""


def torchrun(runs, *arguments):
    launcher = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--local-addr=127.0.0.1"]
    launcher += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0"]
    return python(*launcher, write("job.py", SCRIPT), json.dumps(runs, default=str), *arguments)


def test_the_same_gradient_and_the_same_map_in_each_recipe(stand_in, shapes, trained, here):
    runs = {name: keys | {"config": name} for name, keys in SHIPPED.items()}
    runs["paper"]["backbone"] = "fast"  # which has no dropout
    runs["trained"] = TINY | {"weights": trained.best}
    # The teacher's adapters are outside the network, and their gradient is clipped with its own.
    runs["teacher"] = TINY | {"teacher": "dinov2-small", "clip_gradient": 5, "weight_decay": 0}
    runs = {
        name: STEP | keys | {"batch_size": 11, "lr": 1e-30, "data": shapes}
        for name, keys in runs.items()
    }
    status, _, err = torchrun([keys | {"out": name} for name, keys in runs.items()])
    assert status == 0 and err.count("epoch 1/1") == len(runs), err
    for name, keys in runs.items():
        two, one = load_checkpoint(here / name / "last.pt"), load_checkpoint(train(**keys).last)
        ours, theirs = (
            torch.cat(
                [
                    state["momentum_buffer"].flatten()
                    for state in saved["optimizer"]["state"].values()
                ]
            )
            for saved in (one, two)
        )
        assert (ours - theirs).norm() < 1e-3 * ours.norm(), name
        assert name != "teacher" or theirs.norm() == pytest.approx(5, rel=0.05)
        assert two["position"]["best_map"] == pytest.approx(one["position"]["best_map"]), name
        assert name != "trained" or one["position"]["best_map"] > 0


def test_a_failed_process_ends_the_job(shapes):
    status, _, err = torchrun([TINY | {"data": shapes}], "fail")
    assert status != 0 and "ZeroDivisionError" in err
