"""Which recipe a run gets, and that no key is accepted and then ignored."""

import shutil
from pathlib import Path

import pytest
import torch

from configs.recipes import load_recipe, parse_settings
from configs.schema import Recipe
from engine.train.recipe import new_recipe, with_room_for_features, with_sizes
from models.io.weights import load_weights
from tests.helpers import FIXTURES, TINY, command, settings, write
from tests.simulated import simulated
from utils.messages import InputError
from yolov1 import train


@pytest.mark.parametrize(
    ("keys", "backbone"),
    [
        ({}, "dinov2-small"),
        ({"epochs": 2, "stride": 32, "flip": 0}, "dinov2-small"),
        ({"loss": "paper"}, "resnet18"),
        ({"resize": "rectangle"}, "resnet18"),
        ({"hue": 0.1}, "resnet18"),
        ({"cache": "none"}, "resnet18"),
    ],
)
def test_a_cpu_gets_its_own_recipe_unless_a_key_needs_the_default(shapes, capsys, keys, backbone):
    recipe, _ = new_recipe("auto", keys | {"data": shapes, "device": "cpu"})
    assert recipe.backbone == backbone
    err = capsys.readouterr().err
    assert ("recipe: cpu" in err) == (backbone == "dinov2-small")
    assert "recipe: cpu" in err or ("recipe: default" in err and next(iter(keys)) in err)


def test_a_gpu_gets_the_best_measured_recipe_and_python_keeps_the_default(shapes, capsys):
    with simulated():
        assert new_recipe("auto", {"data": shapes})[0].head_width == 192
        assert "recipe: voc" in capsys.readouterr().err
        assert new_recipe(None, {"data": shapes})[0].backbone == "resnet18"


def test_features_that_fit_no_cache_are_computed_in_each_step():
    few, many = (
        with_room_for_features(load_recipe("voc"), n, torch.device("cpu")) for n in (9, 10**9)
    )
    assert few.cache_features and not many.cache_features and many.freeze_backbone


@pytest.mark.parametrize(
    ("setting", "cached", "frozen"),
    [
        ({"hue": "0.1"}, False, True),
        ({"hue": "0"}, True, False),
        ({"cache": "none"}, False, True),
        ({"backbone_lr": "0.02"}, False, False),
        ({"multi_scale": "0.3"}, True, False),
    ],
)
def test_the_recipe_of_bundled_weights_makes_way_for_a_key(capsys, setting, cached, frozen):
    recipe, _ = new_recipe("auto", {"weights": "voc"} | setting)
    assert (recipe.cache_features, recipe.freeze_backbone) == (cached, frozen)
    assert recipe.input[0] == (448 if "multi_scale" in setting else 392)
    assert "no effect" not in capsys.readouterr().err


@pytest.mark.parametrize("keys", [{"keep_classes": ["circle"]}, {"single_class": True}])
def test_classes_come_from_the_data_and_never_from_the_first_weights(shapes, keys):
    first = train(shapes, **TINY | keys)
    assert len(load_weights(first.best).classes) == 1
    second = train(shapes, weights=first, device="cpu")
    assert load_weights(second.best).classes == ["circle", "square", "triangle"]


@pytest.mark.parametrize(
    ("images", "batch_size", "epochs"), [(12, 8, 60), (160, 8, 30), (400, 16, 24), (4510, 32, 7)]
)
def test_auto_follows_the_datasets_size(images, batch_size, epochs):
    recipe = with_sizes(load_recipe("cpu"), images, torch.device("cpu"), 1)
    assert (recipe.batch_size, recipe.epochs) == (batch_size, epochs)


def test_weights_bring_their_recipe_unless_config_names_another(shapes):
    keys = {"freeze_backbone": True, "lr": 0.02, "limit": 4, "batch_size": "auto"}
    moved = shutil.move(train(shapes, **TINY | keys).best, "moved.safetensors")
    own, _ = new_recipe(None, {"weights": moved, "flip": 0})
    assert (own.freeze_backbone, own.lr, own.flip, own.image_size) == (True, 0.02, 0, 64)
    assert (own.data, own.limit, own.batch_size) == ([], None, "auto")
    named, _ = new_recipe("default", {"weights": moved})
    assert (named.freeze_backbone, named.lr, named.image_size) == (False, 0.001, 64)
    assert new_recipe("auto", {"weights": FIXTURES / "version_1"})[0].lr == 0.01


def test_a_recipe_is_checked_once_the_keys_are_set():
    recipe, _ = new_recipe(write("mine.yaml", "image_size: 416"), {"stride": 32})
    assert recipe.grid == (13, 13)


def test_a_version_1_recipe_gets_none_of_what_came_later():
    recipe = load_recipe(FIXTURES / "version_1/config.yaml")
    assert (recipe.head, recipe.assignment, recipe.blocks) == ("convolutional", "centre", [])
    assert not any((recipe.cell_patches, recipe.tile, recipe.copy_paste, recipe.quad))


# Each of these must change the weights, given the keys that follow its value.
EFFECTS = {
    "single_class": (True,), "keep_classes": (["circle"],), "limit": (2,), "train_split": ("val",),
    "image_size": (96,), "stride": (32,), "num_boxes": (1,), "head_width": (8,),
    "head": ("attention", {"loss": "distances"}), "backbone": ("test_efficientnet",),
    "resize": ("letterbox",), "enlarge": (False, {"resize": "letterbox", "image_size": 128}),
    "short_sides": ([32], {"resize": "shortest", "short_sides": [48]}), "tile": (72,),
    "loss": ("paper",), "assignment": ("aligned",), "loss_scale": (1e-9,), "epochs": (2,),
    "batch_size": (2,), "accumulate": (2,), "optimizer": ("sgd",), "lr": (0.1,),
    "backbone_lr": (0.1,), "muon_lr": (1, {"optimizer": "muon"}), "momentum": (0.5, {"epochs": 2}),
    "weight_decay": (1,), "schedule": ("paper", {"epochs": 2}), "warmup_steps": (5,),
    "clip_gradient": (1e-9,), "ema": (0,), "freeze_backbone": (True,), "cache_features": (True,),
    "freeze": (["conv1"],),
    "freeze_batch_norm": (True,), "seed": (1,), "precision": ("bfloat16",), "quad": (True,),
    "stitcher": ("canvas", {"epochs": 2, "stitcher_threshold": 1, "stitcher": "batch",
                            "image_size": 128}),
    "mosaic_off_epochs": (0, {"mosaic": 1, "epochs": 2}), "min_visible": (1, {"shift": 0.4}),
    "min_size": (18,), "max_aspect": (1.35, {"aspect": 0.5}), "rotate": (20,), "shear": (20,),
    "perspective": (0.3,), "hue": (0.3,), "multi_scale": (0.9,), "image_weights": (True,),
} | dict.fromkeys(
    ["flip", "flip_vertical", "scale", "aspect", "shift", "saturation", "exposure", "brightness",
     "contrast", "mosaic", "mixup", "cutout", "copy_paste"], (1,),
)  # fmt: skip
UNUSED = {
    "width=0.5": "", "batch_norm=true": "", "cfg=a.cfg": "", "stitcher_threshold=0.5": "",
    "mosaic_off_epochs=1": "", "muon_lr=1": "", "head_width=8": "backbone=paper stride=64",
    "pretrained=a.pt": "backbone=paper stride=64", "backbone_lr=0.1": "freeze_backbone=true",
    "hue=0.1": "cache_features=true", "cache=ram": "box_transform=a.py:b",
}  # fmt: skip
REFUSED = {
    "blocks=6": "", "cell_patches=2": "", "short_sides=32": "", "head=attention": "",
    "loss=focal": "", "assignment=any": "", "min_size=1000": "", "max_aspect=1": "",
    "quad=true": "batch_size=6", "image_size=64000": "", "head_width=100000": "",
    "num_boxes=1000": "", "head=fpn": "stride=32 loss=distances",
    "blocks=13": "backbone=dinov2-base",
}  # fmt: skip
# These choose the data, the checkpoint, a teacher or the machine; each has tests of its own.
ELSEWHERE = {
    "classes", "format", "scale_boxes", "unlabelled_as_background", "data", "download", "val_data",
    "val_split", "hold_out", "metric", "weights", "validate_every", "patience", "box_transform",
    "device", "compile", "workers", "tensorboard", "teacher",
}  # fmt: skip


def test_every_key_is_accounted_for():
    refused = {setting.partition("=")[0] for setting in REFUSED | UNUSED}
    assert {*EFFECTS, *refused, *ELSEWHERE} == set(Recipe.model_fields)


class Stopped(Exception):
    pass


@pytest.fixture(scope="module")
def weights_after(shapes):
    """The averaged weights when the last step is done; nothing is validated or saved."""
    known = {}

    def end_epoch(trainer):
        trainer.state.epoch, trainer.state.step = trainer.state.epoch + 1, 0
        if trainer.state.epoch == trainer.epochs:
            raise Stopped(
                sum(p.double().square().sum().item() for p in trainer.weights().state.values())
            )

    def run(keys):
        if str(keys) not in known:
            with pytest.MonkeyPatch.context() as patch, pytest.raises(Stopped) as stopped:
                patch.setattr("engine.train.trainer.Trainer.end_epoch", end_epoch)
                patch.setattr("engine.train.trainer.Trainer.save", lambda _: None)
                train(shapes, **TINY | {"limit": 4} | keys)
            known[str(keys)] = stopped.value.args[0]
        return known[str(keys)]

    return run


@pytest.mark.parametrize("key", EFFECTS)
def test_a_key_takes_effect(weights_after, key):
    value, others, *_ = *EFFECTS[key], {}
    assert weights_after(others | {key: value}) != weights_after(others)


@pytest.mark.parametrize("setting", UNUSED)
def test_or_gets_a_warning(capsys, setting):
    new_recipe(None, TINY | parse_settings([*UNUSED[setting].split(), setting]))
    assert f"warning: {setting.partition('=')[0]}=" in capsys.readouterr().err


def test_and_the_command_goes_on(shapes, capsys):
    status, _, err = command(capsys, "train", "--data", shapes, *settings(TINY), "width=0.5")
    assert status == 0 and "width=0.5 has no effect, since backbone is not paper" in err


@pytest.mark.parametrize("setting", REFUSED)
def test_or_is_refused_by_name(shapes, capsys, setting):
    arguments = *settings(TINY), *REFUSED[setting].split(), setting
    status, _, err = command(capsys, "train", "--data", shapes, *arguments)
    assert status == 2 and setting.partition("=")[0] in err.splitlines()[-1]
    assert not Path("runs").exists()


def test_another_loss_for_old_weights_starts_the_last_layer_afresh(shapes, capsys):
    keys = {"weights": FIXTURES / "version_1", "loss": "paper", "epochs": 1, "device": "cpu"}
    assert train(shapes, **keys).history[0]["loss"] < 30  # logits read as values give hundreds
    assert "starts afresh" in capsys.readouterr().err


def test_batch_norm_on_a_single_value_gets_a_message(shapes):
    with pytest.raises(InputError, match="raise --batch-size"):
        train(shapes, **TINY | {"stride": 64, "batch_size": 1})
