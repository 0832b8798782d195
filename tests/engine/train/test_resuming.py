"""However a run is stopped, resuming ends bit for bit where an unbroken run does."""

import os
import random
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch

from engine.train.criterion import Criterion
from engine.train.train import train
from engine.train.trainer import Trainer
from models.io.weights import load_checkpoint, load_weights
from tests.helpers import ROOT, SHIPPED, TINY, settings
from utils.messages import InputError

KEYS = TINY | {"epochs": 4, "mosaic": 0.5, "mosaic_off_epochs": 1, "image_weights": True}
KEYS |= {"stitcher": "canvas", "stitcher_threshold": 0.9, "mixup": 0.3}
KILLS = int(os.environ.get("YOLOV1_TEST_KILLS", 2))


def outcome(run):
    """Everything but the seconds, which are metrics.csv's last column."""
    saved = load_checkpoint(run.last)
    lines = (run.folder / "metrics.csv").read_text().splitlines()
    tensors = [saved["model"], saved["averaged"], load_weights(run.best).state]
    return tensors, [line.rpartition(",")[0] for line in lines]


@pytest.fixture(scope="module")
def unbroken(shapes, tmp_path_factory):
    return outcome(train(shapes, out=tmp_path_factory.mktemp("unbroken"), **KEYS))


def assert_resumes(folder, unbroken):
    tensors, lines = outcome(train(resume=folder))
    assert lines == unbroken[1]
    torch.testing.assert_close(tensors, unbroken[0], atol=0, rtol=0)


@pytest.mark.parametrize("seed", range(KILLS))
def test_killed_at_a_random_moment(shapes, unbroken, seed):
    rng = random.Random(seed)
    command = [sys.executable, ROOT / "train.py", "--data", shapes, "--out", "run", *settings(KEYS)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        cue = f"epoch {rng.randint(1, 2)}/"
        assert any(line.startswith(cue) for line in process.stderr)
        time.sleep(rng.uniform(0, 0.6))
        process.kill()
    assert_resumes("run", unbroken)


@pytest.mark.parametrize(
    ("stop", "raised", "steps"),
    [
        (lambda: signal.raise_signal(signal.SIGINT), KeyboardInterrupt, 2),
        (lambda: signal.raise_signal(signal.SIGTERM), SystemExit, 2),
        (lambda: 1 / 0, ZeroDivisionError, 1),
    ],
    ids=["Ctrl-C", "SIGTERM", "an exception"],
)
def test_stopped_inside_the_fifth_step_and_moved(shapes, unbroken, capsys, stop, raised, steps):
    calls, losses = [], Criterion.forward

    def stopping(*arguments):
        terms = losses(*arguments)
        calls.extend([1] * terms.requires_grad)  # not validation's
        if len(calls) == 5:
            stop()
        return terms

    with pytest.MonkeyPatch.context() as patch, pytest.raises(raised):
        patch.setattr(Criterion, "forward", stopping)
        train(shapes, out="my run", **KEYS)
    assert "--resume 'my run'" in capsys.readouterr().err
    position = load_checkpoint(Path("my run/last.pt"))["position"]
    assert (position["epoch"], position["step"]) == (1, steps)
    assert_resumes(shutil.move("my run", "moved"), unbroken)


@pytest.mark.parametrize("recipe", SHIPPED)
def test_each_recipe_goes_on_from_what_a_kill_leaves(stand_in, shapes, recipe, monkeypatch):
    """That is the folder as it is in the middle of a step."""
    step = Trainer.step

    def copying(trainer, batch):
        step(trainer, batch)
        if trainer.steps_done == 3:
            shutil.copytree(trainer.run.folder, "killed")

    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "step", copying)
        whole = train(shapes, recipe, **SHIPPED[recipe] | {"epochs": 2, "limit": 8})
    assert load_checkpoint(Path("killed/last.pt"))["position"]["epoch"] == 1
    assert_resumes("killed", outcome(whole))


def test_a_run_from_a_gpu_resumes_on_a_cpu(shapes):
    run = train(shapes, **TINY)
    saved = load_checkpoint(run.last)
    saved["recipe"]["device"] = "cuda:7"
    torch.save(saved, run.last)
    assert len(train(resume=True, epochs=2).history) == 2


def test_resuming_cannot_change_the_network(trained):
    with pytest.raises(InputError, match="can't change image_size"):
        train(resume=trained.folder, image_size=128)
