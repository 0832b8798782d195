"""Which recipe a run gets, and that no key is accepted and then ignored."""

import shutil
from pathlib import Path

import pytest
import torch

from configs.recipes import parse_settings
from configs.schema import Recipe
from engine.recipe.resolve import resolve
from models.io.weights import load_weights
from tests.helpers import (
    FIXTURES,
    PLAIN,
    TINY,
    command,
    read,
    settings,
    write,
)
from utils.messages import InputError
from yolov1 import train

CPU = torch.device("cpu")


@pytest.fixture
def resolved(shapes):
    images = read(shapes)
    return lambda words="", config=None: (
        resolve(config, parse_settings(words.split()), images, CPU).recipe
    )


def differences(recipe, other):
    return {key for key, value in recipe if getattr(other, key) != value}


@pytest.mark.parametrize(
    "setting", ["optimizer=sgd", "width=0.5", "hue=0.00", "quad=no", "hue=0.1", "shift=0"]
)
@pytest.mark.parametrize("start", ["", "weights=voc-fast"])
def test_a_key_changes_that_key_alone(resolved, start, setting):
    assert differences(resolved(f"{start} {setting}"), resolved(start)) <= {
        setting.partition("=")[0]
    }


def test_a_file_of_one_key_and_the_name_default_train_the_plain_commands_model(resolved):
    ten = resolved(config=write("ten.yaml", "epochs: 10"))
    assert differences(ten, resolved()) == {"epochs", "validate_every"} and ten.epochs == 10
    assert resolved(config="default") == resolved()
    assert (ten.weights, ten.context, ten.stride) == ("voc-tiny", None, 8)


def test_python_and_the_command_train_the_same(shapes, capsys):
    assert command(capsys, "train", "--data", shapes, *settings(TINY)).status == 0
    folders = Path("runs/train-1"), train(shapes, **TINY).folder
    assert len({(folder / "config.yaml").read_bytes() for folder in folders}) == 1


@pytest.mark.parametrize(
    ("config", "words", "cure"),
    [
        ("voc-tiny", "backbone=dinov2-base", "start from --config voc"),
        ("voc-tiny", "backbone=mine.py:net", "set head=convolutional stride=64"),
        ("voc-tiny", "backbone=paper", "--config paper"),
        (None, "weights=voc-fast freeze_backbone=false", "set cache_features=false too"),
        (None, "weights=voc multi_scale=0.3", "set cell_patches=null"),
        ("voc-tiny", "loss=paper head=convolutional", "set assignment=centre too"),
    ],
)
def test_what_cannot_be_honoured_names_the_keys_to_change(resolved, config, words, cure):
    with pytest.raises(InputError, match=cure):
        resolved(words, config)


def test_the_papers_loss_gets_the_papers_targets(resolved):
    assert resolved("", "voc-fast").assignment == "aligned"
    assert resolved("loss=paper head=convolutional", "voc-fast").assignment == "centre"


def test_any_timm_backbone_is_trained_whole(resolved):
    recipe = resolved("backbone=resnet50", "voc-tiny")
    assert (recipe.weights, recipe.is_frozen, recipe.head) == (None, False, "fpn")


@pytest.mark.parametrize("keys", [{"keep_classes": ["circle"]}, {"single_class": True}])
def test_classes_come_from_the_data_and_never_from_the_first_weights(shapes, keys):
    first = train(shapes, **TINY | keys)
    assert len(load_weights(first.best).classes) == 1
    second = train(shapes, weights=first, device="cpu")
    assert load_weights(second.best).classes == ["circle", "square", "triangle"]


@pytest.mark.parametrize(
    ("images", "batch_size", "epochs"), [(12, 8, 60), (160, 8, 30), (400, 16, 24), (4510, 32, 7)]
)
def test_auto_follows_the_datasets_size(shapes, images, batch_size, epochs):
    recipe = resolve("voc-fast", {"cache": "disk"}, read(shapes).take([0] * images), CPU).recipe
    assert (recipe.batch_size, recipe.epochs) == (batch_size, epochs)


def test_weights_bring_their_recipe_unless_config_names_another(shapes, resolved):
    keys = {"freeze_backbone": True, "lr": 0.02, "limit": 4, "batch_size": "auto"}
    shutil.move(train(shapes, **TINY | keys).best, "moved.safetensors")
    own = resolved("weights=moved.safetensors flip=1")
    assert (own.freeze_backbone, own.lr, own.flip, own.image_size) == (True, 0.02, 1, 64)
    assert (own.data, own.limit, own.batch_size) == ([], None, 8)
    named = resolved("weights=moved.safetensors", "default")
    assert (named.freeze_backbone, named.lr, named.image_size) == (False, 0.002, 64)
    shutil.copytree(FIXTURES / "version_1", "old")
    assert resolved("weights=old").lr == 0.01


def test_a_recipe_is_checked_once_the_keys_are_set(resolved):
    assert resolved("stride=32", write("mine.yaml", "extends: voc-fast\nimage_size: 416")).grid == (
        13,
        13,
    )


def test_a_version_1_recipe_gets_none_of_what_came_later(resolved):
    recipe = resolved(config=FIXTURES / "version_1/config.yaml")
    assert (recipe.head, recipe.assignment, recipe.blocks) == ("convolutional", "centre", [])
    assert not any((recipe.cell_patches, recipe.tile, recipe.crop, recipe.context, recipe.weights))
    short = resolved(config=write("old.yaml", "version: 1\nextends: fast\nloss: modern"))
    assert (short.backbone, short.epochs, short.loss, short.flip) == (
        "dinov2-small",
        8,
        "giou",
        0.5,
    )


PAPERS = {"head": "convolutional", "loss": "paper"}
# Each of these must change the weights, given the keys that follow its value.
EFFECTS = {
    "single_class": (True,), "keep_classes": (["circle"],), "limit": (2,), "train_split": ("val",),
    "image_size": (96,), "stride": (32,), "num_boxes": (1,), "head_width": (8,),
    "head": ("attention",), "crop": (32,),
    "lambda_coord": (1, PAPERS), "lambda_noobj": (1, PAPERS), "backbone": ("test_efficientnet",),
    "resize": ("letterbox",), "enlarge": (False, {"resize": "letterbox", "image_size": 128}),
    "short_sides": ([32], {"resize": "shortest", "short_sides": [48]}), "tile": (72,),
    "loss": ("paper", {"head": "convolutional"}),
    "assignment": ("aligned",), "loss_scale": (1e-9,), "epochs": (2,),
    "batch_size": (2,), "accumulate": (2,), "optimizer": ("sgd",), "lr": (0.1,),
    "backbone_lr": (0.1,), "muon_lr": (1,), "momentum": (0.5, {"epochs": 2}),
    "weight_decay": (1,), "schedule": ("paper", {"epochs": 2}), "warmup_steps": (5,),
    "clip_gradient": (1e-9,), "ema": (0,), "freeze_backbone": (True,),
    "cache_features": (True, PLAIN), "freeze": (["conv1"],),
    "freeze_batch_norm": (True,), "seed": (1,), "precision": ("bfloat16",), "quad": (True,),
    "stitcher": ("canvas", {"epochs": 2, "stitcher_threshold": 1, "stitcher": "batch",
                            "image_size": 128}),
    "mosaic_off_epochs": (0, {"mosaic": 1, "epochs": 2}), "min_visible": (1, {"shift": 0.4}),
    "min_size": (40, {"shift": 0.4}), "max_aspect": (1, {"shift": 0.4}),
    "flip_classes": (False, {"flip": 1}), "rotate": (20,), "shear": (20,),
    "perspective": (0.3,), "hue": (0.3,), "multi_scale": (0.9,), "image_weights": (True,),
} | dict.fromkeys(
    ["flip", "flip_vertical", "scale", "aspect", "shift", "saturation", "exposure", "brightness",
     "contrast", "mosaic", "mixup", "cutout", "copy_paste"], (1,),
)  # fmt: skip
WHOLE = "backbone=paper stride=64"
UNUSED = {
    "width=0.5": "", "batch_norm=true": "", "cfg=a.cfg": "", "stitcher_threshold=0.5": "",
    "mosaic_off_epochs=1": "", "muon_lr=1": "optimizer=sgd", "head_width=8": WHOLE,
    "pretrained=a.pt": WHOLE, "backbone_lr=0.1": "freeze_backbone=true",
    "hue=0.1": "cache_features=true head=attention",
    "blocks=6": "", "cell_patches=2": "", "context_stride=8": "",
    "context=dinov2-base": "head=attention", "cache=ram": "box_transform=a.py:b",
}  # fmt: skip
REFUSED = {
    "short_sides=32": "", "head=attention": "loss=paper", "context=resnet18": "",
    "loss=focal": "", "assignment=any": "",
    "quad=true": "batch_size=6", "image_size=64000": "", "head_width=100000": "",
    "num_boxes=1000": "", "head=fpn": "stride=24",
    "blocks=13": "context=dinov2-base",
}  # fmt: skip
# These choose the data, the checkpoint, a teacher or the machine; each has tests of its own.
ELSEWHERE = {
    "classes", "format", "unlabelled_as_background", "data", "download", "val_data",
    "val_split", "hold_out", "metric", "weights", "validate_every", "patience", "box_transform",
    "device", "compile", "workers", "tensorboard", "teacher", "class_map", "min_val_images",
    "calibrate", "background", "completely_labelled", "linear_probe",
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
def test_or_gets_a_warning(resolved, capsys, setting):
    resolved(" ".join([*settings(TINY)[1:], UNUSED[setting], setting]))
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


def test_batch_norm_on_a_single_value_gets_a_message(shapes):
    with pytest.raises(InputError, match="raise --batch-size"):
        train(shapes, **PLAIN | {"stride": 64, "batch_size": 1})
