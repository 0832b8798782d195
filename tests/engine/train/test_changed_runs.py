"""What may have happened to a run, or to its data, before it is resumed."""

import errno
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import pytest
import torch
from filelock import FileLock

from engine.train.trainer import Trainer
from engine.train.validate import Scores, Validator
from models.io.weights import load_checkpoint, load_weights
from tests.helpers import ROOT, TINY, command, settings, write
from utils.messages import InputError
from yolov1 import evaluate, train


def assert_best_is_last(run):
    torch.testing.assert_close(load_weights(run.best).state, load_weights(run.last).state)


def test_the_best_is_scored_again_when_the_validation_labels_change(shapes, trained):
    data, folder = shutil.copytree(shapes, Path("set")), shutil.copytree(trained.folder, "run")
    for path in sorted(data.glob("Annotations/*"))[12:]:
        path.write_text(
            path.read_text()
            .replace("circle", "?")
            .replace("square", "circle")
            .replace("?", "square")
        )
    run = train(data, resume=folder)
    assert run.map == pytest.approx(evaluate(run.best, data, precision="float32").map)
    assert run.map != trained.map


@pytest.mark.parametrize(("best", "latest", "epoch"), [(0.3, 0.2, 1), (0.1, 0.2, 2)])
def test_and_the_better_of_it_and_the_latest_is_kept(shapes, monkeypatch, best, latest, epoch):
    scores = [Scores(map=score) for score in (0.9, 0.5, best, latest)]
    monkeypatch.setattr(Validator, "__call__", Mock(side_effect=scores))
    train(shapes, out="run", **TINY | {"epochs": 2, "calibrate": False})
    run = train(resume="run", metric="voc12")
    assert run.map == max(best, latest)
    assert load_checkpoint(run.last)["position"]["best_epoch"] == epoch


def test_without_validation_the_last_epoch_is_kept(shapes, trained):
    folder = shutil.copytree(trained.folder, "run")
    keys = {"train_split": "trainval", "hold_out": False, "epochs": len(trained.history) + 1}
    run = train(resume=folder, **keys)
    assert run.map is None
    assert_best_is_last(run)


def test_deleted_best_weights_are_written_again(trained):
    (shutil.copytree(trained.folder, Path("run")) / "best.safetensors").unlink()
    assert_best_is_last(train(resume="run"))


def test_the_lock_is_taken_before_the_checkpoint_is_read():
    write("run/last.pt", "half written")
    with FileLock("run/.lock"), pytest.raises(InputError, match="another training is using it"):
        train(resume="run")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--config", "default"], "leave out --config"),
        (["--weights", "voc"], "can't change weights"),
        (["--epochs", 10], "epochs in, and --epochs counts them all"),
    ],
)
def test_what_resuming_cannot_do_is_refused_and_changes_nothing(trained, capsys, flags, message):
    before = (trained.folder / "config.yaml").read_bytes()
    status, _, err = command(capsys, "train", "--resume", trained.folder, *flags)
    assert status == 2 and message in err
    assert (trained.folder / "config.yaml").read_bytes() == before


def test_a_transform_is_found_from_another_folder(shapes, monkeypatch):
    write("mine.py", "same = dict")
    run = train(shapes, box_transform="mine.py:same", workers=0, **TINY).folder.resolve()
    monkeypatch.chdir("..")
    assert len(train(resume=run, epochs=2).history) == 2


def test_photos_that_vanish_stop_the_run_and_spare_the_best(shapes, monkeypatch):
    data, end_epoch = shutil.copytree(shapes, Path("set")), Trainer.end_epoch

    def unplugging(trainer):
        end_epoch(trainer)
        shutil.rmtree(data / "JPEGImages")

    monkeypatch.setattr(Trainer, "end_epoch", unplugging)
    with pytest.raises(InputError, match=r"\d{4}\.jpg: No such file"):
        train(data, out="run", cache="none", workers=0, **TINY | {"epochs": 2})
    position = load_checkpoint(Path("run/last.pt"))["position"]
    assert (position["epoch"], position["step"], position["best_epoch"]) == (1, 0, 1)


def test_a_disk_cache_takes_its_space_up_front(shapes, monkeypatch):
    full = OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    monkeypatch.setattr(os, "posix_fallocate", Mock(side_effect=full), raising=False)
    with pytest.raises(InputError, match=r"No space left.*YOLOV1_CACHE"):
        train(shapes, cache="disk", **TINY)


@pytest.mark.skipif(os.name == "nt", reason="has no process groups")
def test_sigterm_to_the_workers_too_saves_and_stops(shapes):
    keys = TINY | {"epochs": 500, "cache": "none", "workers": 2, "batch_size": 1}
    script = (
        "import os, runpy, sys; from engine.train.trainer import Trainer as T; step = T.step\n"
        "T.step = lambda t, b: (step(t, b), t.state.step == 3 and os.killpg(0, 15))\n"
        f"runpy.run_path({str(ROOT / 'train.py')!r}, run_name='__main__')"
    )
    arguments = [sys.executable, "-c", script, "--data", shapes, "--out", "run", *settings(keys)]
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    done = subprocess.run(
        arguments, env=environment, start_new_session=True, capture_output=True, timeout=55
    )
    assert done.returncode == 128 + signal.SIGTERM and b"Traceback" not in done.stderr
    assert load_checkpoint(Path("run/last.pt"))["position"]["step"] == 3


def test_resumed_weights_still_leave_the_batch_size_to_the_next_dataset(shapes):
    run = train(shapes, **TINY | {"batch_size": "auto"})
    stored = load_weights(train(resume=run.folder, epochs=2, flip=0).last).trained_by
    assert (stored["batch_size"], stored["flip"]) == ("auto", 0)
