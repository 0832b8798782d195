import csv
import errno
import os
import shutil
from pathlib import Path
from unittest.mock import Mock

import pytest
import torch
from filelock import FileLock
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from configs.recipes import load_recipe
from data.loading.feature_cache import FeatureCache
from data.loading.image_cache import ImageCache
from engine.predict.detector import Detector
from engine.train.criterion import Criterion
from engine.train.optim import ModelEMA
from engine.train.train import train
from engine.train.trainer import Trainer
from engine.train.validate import Scores, Validator
from models.io.find import find_weights
from models.io.weights import load_checkpoint, load_weights
from tests.helpers import (
    DOG,
    SHIPPED,
    STILL,
    TINY,
    command,
    photo,
    settings,
    voc_set,
    voc_xml,
    write,
)
from utils.messages import InputError
from yolov1 import YOLOv1, evaluate


def rows(run):
    with open(Path(run, "metrics.csv")) as file:
        return list(csv.DictReader(file))


def test_a_voc_year_by_name_gives_the_run_folder(shapes, capsys, monkeypatch, draw_curves):
    monkeypatch.setattr("utils.plots.training_curves", draw_curves)
    shutil.copytree(shapes, "VOC2012")
    for number in (1, 2):
        status, out, err = command(capsys, "train", "--data", "VOC2012", *settings(TINY))
        assert (status, out) == (0, "") and f"train-{number}" in err and "device: cpu" in err
    run = Path("runs/train-1")
    names = [
        "best.safetensors",
        "config.yaml",
        "curves.png",
        "first_batch.jpg",
        "last.pt",
        "metrics.csv",
    ]
    assert sorted(path.name for path in run.glob("[!.]*")) == names
    assert Image.open(run / "curves.png").format == "PNG"
    assert load_recipe(run / "config.yaml").image_size == 64
    assert torch.load(run / "last.pt", weights_only=True)["version"] == 4
    assert load_weights(run / "best.safetensors").classes == ["circle", "square", "triangle"]


@pytest.fixture
def familiar(shapes):
    """`shapes`, validating on five training images with a mark, which `trained` knows well."""
    data = shutil.copytree(shapes, Path("familiar"))
    for number in range(5):
        old, new = f"{number:04}", f"{number + 12:04}"
        shutil.copy(data / f"Annotations/{old}.xml", data / f"Annotations/{new}.xml")
        picture = Image.open(data / f"JPEGImages/{old}.jpg")
        picture.paste("grey", (0, 0, 4, 4))  # or it is a copy, and is left out of validation
        picture.save(data / f"JPEGImages/{new}.jpg", quality=99)
    return data


@pytest.mark.parametrize(
    "keys",
    [
        {"batch_size": 32},  # more than there are images
        {"batch_size": 11},  # one is left for the last
        {"keep_classes": ["circle"]},
        {"resize": "rectangle", "multi_scale": 0.3, "stitcher": "batch", "mixup": 0.5},
        {"cache": "none", "workers": 1},
        {"precision": "bfloat16"},
        {"tile": 72},
        {"resize": "shortest", "short_sides": [32, 48]},
    ],
    ids=str,
)
def test_it_trains_and_scores_as_evaluate_does(familiar, trained, keys):
    """From weights that find something, so that the two mAPs have something to agree on."""
    run = train(familiar, "default", lr=1e-4, **TINY | {"weights": trained} | STILL | keys)
    own = {key: keys[key] for key in keys if key in ("keep_classes", "precision")}
    scores = evaluate(run.best, familiar, **{"precision": "float32"} | own)
    assert run.map == pytest.approx(scores.map, abs=0.03) and run.map > 0
    assert 0 < run.history[0]["loss"] < 100 and 0 < run.history[0]["val_loss"] < 100


def test_a_run_of_a_few_steps_finds_things(shapes, trained):
    """With batch norm's statistics as at the start, even trained weights would find nothing."""
    weights = load_weights(trained.best)
    for key, value in weights.state.items():
        if key.endswith(("running_mean", "running_var")):
            value.fill_(100 * key.endswith("var"))
    weights.save(Path("unsettled.safetensors"))
    run = train(shapes, **TINY | {"weights": "unsettled.safetensors"} | {"lr": 1e-5})
    assert evaluate(run.best, shapes, "train").map > 0.8


def test_the_threshold_travels_with_the_weights_unless_a_test_split_gave_it(familiar, trained):
    run = train(familiar, **TINY | {"weights": trained} | {"lr": 1e-5})
    assert 0 < load_weights(run.best).conf == Detector.load(run).conf != 0.25
    (familiar / "ImageSets/Main/val.txt").rename(familiar / "ImageSets/Main/test.txt")
    run = train(familiar, val_split="test", **TINY | {"weights": trained} | {"lr": 1e-5})
    assert run.map > 0 and load_weights(run.best).conf == 0.45  # as with no validation


def test_the_paper_recipe_lowers_equation_3(shapes):
    run = train(shapes, "paper", width=1 / 32, image_size=64, epochs=6, batch_size=2, device="cpu")
    assert {"loss_xy", "loss_no_object"} < set(run.history[0])
    assert run.history[-1]["loss"] < run.history[0]["loss"]


def test_validation_with_no_objects(capsys):
    data = voc_set(splits={"train": "a", "val": "b"}, a=voc_xml(DOG), b=voc_xml())
    run = train(data, **TINY)
    assert run.map is None and run.best.exists() and "no mAP" in capsys.readouterr().err


def test_a_damaged_image_is_named_and_skipped(shapes, capsys):
    write(shutil.copytree(shapes, Path("set")) / "JPEGImages/0003.jpg", b"")
    assert len(train("set", **TINY).history) == 1
    assert "0003.jpg" in capsys.readouterr().err


def test_a_crowded_grid_gets_a_warning(shapes, capsys):
    for stride in (64, 8):
        train(shapes, **TINY | {"stride": stride})
        assert ("get no cell of their own" in capsys.readouterr().err) == (stride == 64)


def test_a_kept_class_that_the_data_lacks_would_be_forgotten_so_it_stops(trained):
    data = voc_set(a=voc_xml(("circle", DOG[1])), b=voc_xml(("star", DOG[1])))
    keys = TINY | {"weights": trained, "hold_out": False}
    keys["classes"] = write("all.json", ["circle", "square", "star"])
    with pytest.raises(
        InputError, match=r"(?s)know square,.*OLD_DATA set.*keep_classes=circle,star"
    ):
        train(data, **keys)
    assert Detector.load(train(data, keep_classes=["circle", "star"], **keys)).names[2] == "star"


def test_no_stored_file_has_the_users_name_and_weights_have_no_path(shapes, here, monkeypatch):
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(here / "ada"))
    data = shutil.copytree(shapes, here / "ada/secret/set")
    write("ada/secret/mine.py", "same = dict")
    run = train(data, box_transform=f"{data.parent}/mine.py:same", workers=0, **TINY)
    assert "ada" not in str(load_checkpoint(run.last)["recipe"]).replace("adamw", "")
    assert f"ada{os.sep}" not in (run.folder / "config.yaml").read_text()
    assert b"secret" not in run.best.read_bytes()
    assert len(train(resume=run.folder, epochs=2).history) == 2


@pytest.mark.parametrize(
    ("scores", "patience", "best", "epochs"),
    [([0, 0, 0], 0, 3, 3), ([0.2, 0.5, 0.4], 0, 2, 3), ([0.5, 0.4, 0.4, 0.9], 2, 1, 3)],
    ids=["a tie goes to the later", "the best stays", "out of patience"],
)
def test_which_epoch_is_best(shapes, monkeypatch, scores, patience, best, epochs):
    remaining, states = iter(scores), []

    def validate(_, model):
        states.append(model.network.output.weight.clone())
        return Scores(map=next(remaining))

    monkeypatch.setattr(Validator, "__call__", validate)
    run = train(shapes, **TINY | {"epochs": len(scores), "patience": patience, "calibrate": False})
    assert len(run.history) == epochs
    assert load_weights(run.best).state["network.output.weight"].equal(states[best - 1])


def test_few_validation_images_choose_neither_the_epoch_nor_the_threshold(shapes, monkeypatch):
    scores = [Scores(map=0.9, conf=0.8), Scores(map=0.5, conf=0.7)]
    monkeypatch.setattr(Validator, "__call__", Mock(side_effect=scores))
    run = train(shapes, **TINY | {"epochs": 2, "min_val_images": 6})
    assert (run.map, Detector.load(run).conf) == (0.5, 0.25)
    torch.testing.assert_close(load_weights(run.best).state, load_weights(run.last).state)


def test_background_photos_raise_a_threshold_that_few_photos_cannot_choose(shapes, monkeypatch):
    for number in range(10):
        photo(f"empty/{'abcdefghij'[number]}.jpg")
    monkeypatch.setattr("engine.train.validate.cautious_threshold", lambda *_: 0.6)
    keys = TINY | {"min_val_images": 6}
    runs = train(shapes, **keys), train(shapes, background="empty", **keys)
    assert [Detector.load(run).conf for run in runs] == [0.25, 0.6]


def test_a_few_validation_images_give_no_bare_score(shapes, capsys):
    train(shapes, **TINY | {"min_val_images": 6})
    assert "(epoch 1; 5 validation images can't score it)" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["config.yaml", "metrics.csv"])
def test_out_never_overwrites_the_users_own_file(shapes, name):
    own = write(f"mine/{name}", "my own")
    with pytest.raises(InputError, match=f"its {name} would be overwritten"):
        train(shapes, out="mine", **TINY)
    assert own.read_text() == "my own"


def test_an_unfinished_run_is_used_only_if_it_is_named(shapes, capsys, monkeypatch):
    first, step = train(shapes, **TINY), Trainer.step
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Trainer, "step", lambda t, b: 1 / 0 if t.state.epoch else step(t, b))
        train(shapes, **TINY | {"epochs": 2})
    assert find_weights(None) == first.best and "is passed over" in capsys.readouterr().err
    second = find_weights("runs/train-2")
    assert "has not ended" in capsys.readouterr().err
    train(resume="runs/train-2")
    assert find_weights(None) == second


def test_accumulating_gives_the_whole_batchs_step(shapes):
    keys = TINY | {"freeze_batch_norm": True, "optimizer": "sgd", "batch_size": 6}
    whole, parts = (load_weights(train(shapes, accumulate=n, **keys).last).state for n in (1, 4))
    torch.testing.assert_close(whole, parts, atol=1e-6, rtol=0)


def test_freezing_the_backbone(shapes, trained):
    before = load_weights(trained.best).state
    after = load_weights(
        train(shapes, freeze_backbone=True, **TINY | {"weights": trained}).best
    ).state
    changed = {key.split(".")[1] for key in before if not before[key].equal(after[key])}
    assert changed == {"head", "output"}


def test_freezing_layers_by_pattern(shapes, trained, capsys):
    before = load_weights(trained.best).state
    run = train(shapes, freeze=["conv1", "layer[12]", "neck"], ema=0, **TINY | {"weights": trained})
    after = load_weights(run.best).state
    changed = {
        key.split(".")[3]
        for key in before
        if "backbone" in key and not before[key].equal(after[key])
    }
    assert changed == {"bn1", "layer3", "layer4"}
    assert "the backbone has no layer neck" in capsys.readouterr().err


def test_validating_on_photos_that_trained_the_first_weights_gets_a_warning(
    shapes, trained, capsys
):
    train(shapes, **TINY | {"weights": trained})
    assert "warning" not in capsys.readouterr().err
    train(shapes, train_split="val", val_split="train", **TINY | {"weights": trained})
    assert "trained on 12 of the 12 validation images" in capsys.readouterr().err


def test_a_step_of_sgd_by_hand(shapes, trained):
    """The gradient, clipped to a norm of 0.5, moves the weights by half the learning rate."""
    keys = TINY | {
        "batch_size": 12,
        "optimizer": "sgd",
        "weight_decay": 0,
        "lr": 0.1,
        "backbone_lr": 1,
    }
    before = dict(load_weights(trained.best).build().named_parameters())
    saved = load_checkpoint(
        train(shapes, **keys | {"weights": trained} | {"clip_gradient": 0.5, "flip": 1}).last
    )
    for part, share in {"model": 1, "averaged": 0.9}.items():  # the EMA's first decay is 0.1
        moved = torch.cat([(saved[part][key] - old).flatten() for key, old in before.items()])
        assert moved.norm().item() == pytest.approx(0.05 * share, rel=1e-3)


def test_each_step_starts_from_no_gradient(shapes):
    """Two steps on the same batch with the same weights: SGD's momentum is (1 + 0.9) gradients."""
    keys = TINY | STILL | {"batch_size": 12, "optimizer": "sgd", "lr": 1e-30, "weight_decay": 0}
    keys |= {"clip_gradient": 0, "num_boxes": 1, "image_size": 128}
    one, two = (load_checkpoint(train(shapes, **keys | {"epochs": n}).last) for n in (1, 2))
    sizes = [
        sum(s["momentum_buffer"].norm() for s in c["optimizer"]["state"].values())
        for c in (one, two)
    ]
    assert sizes[1] / sizes[0] == pytest.approx(1.9, rel=0.02)


def test_the_backbone_has_a_learning_rate_of_its_own(shapes, trained):
    """Adam's first step moves a weight by its learning rate."""
    keys = TINY | {"batch_size": 12, "weight_decay": 0, "ema": 0, "lr": 0.01, "backbone_lr": 0.1}
    before = load_weights(trained.best).state
    after = load_weights(train(shapes, **keys | {"weights": trained}).best).state
    for key, step in {"output.weight": 0.01, "backbone.model.conv1.0.weight": 0.001}.items():
        moved = after[f"network.{key}"] - before[f"network.{key}"]
        assert moved.abs().max() == pytest.approx(step, rel=0.01)


def test_features_are_computed_once_and_give_what_the_whole_network_does(
    stand_in, shapes, monkeypatch
):
    recipe = "voc-fast"
    grids, activate = [], YOLOv1.activate
    monkeypatch.setattr(YOLOv1, "activate", lambda *a: grids.append(activate(*a)) or grids[-1])
    keys = SHIPPED[recipe] | {"calibrate": False}
    first = train(shapes, recipe, **keys)
    validated = torch.cat(grids)
    whole = Detector.load(first, "cpu", precision="float32")(shapes / "JPEGImages/0012.jpg").grid
    torch.testing.assert_close(validated[0], whole, atol=5e-3, rtol=0)
    calls, compute = [], FeatureCache._compute
    monkeypatch.setattr(FeatureCache, "_compute", lambda *a: calls.append(1) or compute(*a))
    assert train(shapes, recipe, **keys).history[0]["loss"] == first.history[0]["loss"]
    assert len(calls) == 2  # a blank image for each of the two caches, to learn the shape


def test_tensorboard(shapes):
    run = train(shapes, tensorboard=True, **TINY)
    (event,) = EventAccumulator(str(run.folder / "tensorboard")).Reload().Scalars("loss")
    assert event.value == pytest.approx(run.history[0]["loss"])


def fail_at(monkeypatch, call, fault):
    """Pass the losses of the `call`-th step through `fault`."""
    calls, losses = [], Criterion.forward

    def failing(*arguments):
        calls.extend([1] * torch.is_grad_enabled())  # not validation's
        return fault(losses(*arguments)) if len(calls) == call else losses(*arguments)

    monkeypatch.setattr(Criterion, "forward", failing)


def test_nan_names_the_step_and_keeps_the_last_good_checkpoint(shapes, monkeypatch):
    fail_at(monkeypatch, 5, lambda losses: losses * torch.nan)
    with pytest.raises(InputError, match=r"nan at step 5; try --lr 0\.0002"):
        train(shapes, out="run", **TINY | {"epochs": 2})
    saved = load_checkpoint(Path("run/last.pt"))
    assert saved["position"]["epoch"] == 1
    assert all(tensor.isfinite().all() for tensor in saved["model"].values())


def test_running_out_of_memory_goes_on_with_the_batch_in_parts(shapes, monkeypatch, capsys):
    keys = TINY | {"freeze_batch_norm": True, "optimizer": "sgd"}
    whole = load_checkpoint(train(shapes, **keys).last)
    fail_at(monkeypatch, 2, lambda _: torch.empty(2**60, dtype=torch.uint8))
    parts = load_checkpoint(train(shapes, **keys).last)
    assert "accumulate=2" in capsys.readouterr().err and parts["recipe"]["accumulate"] == 2
    torch.testing.assert_close(parts["model"], whole["model"], atol=1e-6, rtol=0)


@pytest.mark.parametrize(
    ("owner", "method", "words"),
    [
        (Criterion, "forward", "CUDA out of memory. Tried to allocate 2.00 GiB"),
        (ModelEMA, "update", "CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling cublasCreate"),
        (Criterion, "forward", "DefaultCPUAllocator: not enough memory: you tried to allocate 8"),
        (ImageCache, "fill", "cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED"),
    ],
)
def test_otherwise_it_names_a_batch_size_to_try(shapes, monkeypatch, owner, method, words):
    monkeypatch.setattr(owner, method, Mock(side_effect=RuntimeError(words)))
    with pytest.raises(InputError, match="out of memory at batch size 4; try --batch-size 2"):
        train(shapes, **TINY)


def test_a_compiler_that_fails_in_the_backward_pass_is_done_without(shapes, monkeypatch, capsys):
    def compiled(function, **_):
        def call(*arguments):
            result = function(*arguments)
            if getattr(result, "requires_grad", False):
                result.register_hook(Mock(side_effect=AssertionError("no kernel")))
            return result

        return call

    eager = load_checkpoint(train(shapes, **TINY).last)["model"]
    monkeypatch.setattr(torch, "compile", compiled)
    ours = load_checkpoint(train(shapes, compile=True, **TINY).last)["model"]
    assert capsys.readouterr().err.count("going on without torch.compile: no kernel") == 1
    torch.testing.assert_close(ours, eager, atol=0, rtol=0)


def test_a_second_training_in_one_folder_is_refused(shapes, trained):
    with pytest.raises(InputError, match=r"already holds a run.*--resume"):
        train(shapes, out=trained.folder, **TINY)
    with FileLock("run/.lock"), pytest.raises(InputError, match="another training is using it"):
        train(shapes, out="run", **TINY)


def test_a_full_disk_leaves_the_earlier_checkpoint_whole(shapes, monkeypatch, capsys):
    run = train(shapes, **TINY)
    before = run.last.read_bytes()

    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", full)
    status, _, err = command(capsys, "train", "--resume", "--epochs", 2)
    assert status == 2 and "No space left" in err
    assert run.last.read_bytes() == before and not list(run.folder.glob("*.partial"))


def test_metrics_held_open_by_a_spreadsheet_are_written_later(shapes, monkeypatch, capsys):
    replace = os.replace

    def as_on_windows(source, target):
        if Path(target).name == "metrics.csv" and len(Path(source).read_text().splitlines()) == 2:
            raise PermissionError(errno.EACCES, "in use")
        replace(source, target)

    monkeypatch.setattr(os, "replace", as_on_windows)
    run = train(shapes, **TINY | {"epochs": 2})
    assert "metrics.csv is open elsewhere" in capsys.readouterr().err
    assert [row["epoch"] for row in rows(run)] == ["1", "2"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "--data"),
        (["--data", "VOC2007"], "--download"),
        (["--resume"], "no run"),
        (["--data", "x", "--device", "tpu"], "--device tpu"),
        (["--data", "x", "--set", "epocs=1"], "'epochs'"),
        (["--data", "x", "--batch-size", "0"], "batch_size"),
    ],
)
def test_a_mistake_is_one_line_and_leaves_no_run(capsys, arguments, message):
    status, _, err = command(capsys, "train", *arguments)
    assert status == 2 and message in err and len(err.splitlines()) == 1
    assert not Path("runs").exists()
