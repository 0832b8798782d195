"""A user's own backbone and loss."""

from pathlib import Path

import pytest
from torch import nn

from tests.helpers import PLAIN, command, write
from utils.messages import InputError
from yolov1 import Detector, YoloLoss, train

KEYS = {key: value for key, value in PLAIN.items() if key not in ("backbone", "loss")} | {
    "limit": 4
}
MINE = """
from pathlib import Path
from torch import nn
from yolov1 import YoloLoss

Path("imported").touch()

def backbone():
    return nn.Conv2d(3, 8, 16, stride=16)

class Loss(YoloLoss):
    names = ("constant",)

    def cells(self, output, target):
        return {"constant": 0 * output[..., 0] + 2}
"""


def test_from_a_file_which_is_run_only_when_named(shapes, capsys):
    write("mine.py", MINE)
    run = train(shapes, backbone="mine.py:backbone", loss="mine.py:Loss", **KEYS)
    assert run.history[0]["loss_constant"] == 2 * 4 * 4
    Path("imported").unlink()
    photo = shapes / "JPEGImages/0000.jpg"
    for arguments in (["predict", photo], ["train", "--data", shapes, "--weights", run.folder]):
        status, _, err = command(capsys, *arguments)
        assert status == 2 and "own backbone" in err and not Path("imported").exists()
    assert command(capsys, "predict", photo, "--backbone", "mine.py:backbone").status == 0


def test_as_objects(shapes):
    given = {"backbone": nn.Conv2d(3, 8, 8, stride=8), "loss": YoloLoss(lambda_coord=0)}
    run = train(shapes, **given, **KEYS)
    assert run.history[0]["loss_xy"] == 0 < run.history[0]["loss_class"]
    detector = Detector.load(run, backbone=nn.Conv2d(3, 8, 8, stride=8))
    assert detector(shapes / "JPEGImages/0000.jpg").grid.shape == (4, 4, 13)
    with pytest.raises(InputError, match="given in Python; pass it to train"):
        train(resume=run.folder, epochs=2)
    assert len(train(resume=run.folder, epochs=2, **given).history) == 2


class Distilling(YoloLoss):
    names = ("features", "images", *YoloLoss.names)

    def auxiliary(self, features, batch):
        return {
            "features": features.square().sum(),
            "images": batch.images.new_ones(len(batch.images)).sum(),
        }


def test_a_loss_sees_the_batch_and_the_backbones_features(shapes):
    backbone = nn.Conv2d(3, 8, 16, stride=16)
    nn.init.zeros_(backbone.weight)
    nn.init.constant_(backbone.bias, 100)
    row = train(shapes, backbone=backbone, loss=Distilling(), **KEYS).history[0]
    assert (row["loss_features"], row["loss_images"]) == (8 * 4 * 4 * 100**2, 1)
    assert backbone.bias.max() < 100  # its gradient reached the backbone


@pytest.mark.parametrize("stitcher", ["none", "canvas"])
def test_adapters_are_trained(shapes, stitcher):
    loss = Distilling()
    loss.adapters.append(adapter := nn.Conv2d(8, 1, 1))
    loss.auxiliary = lambda features, batch: Distilling().auxiliary(adapter(features), batch)
    before = adapter.weight.clone()
    train(shapes, backbone=nn.Conv2d(3, 8, 16, stride=16), loss=loss, stitcher=stitcher, **KEYS)
    assert not adapter.weight.equal(before)


class UnnamedTerm(YoloLoss):
    def cells(self, output, target):
        return super().cells(output, target) | {"extra": output[..., 0]}


class OwnForward(YoloLoss):
    def forward(self, output, target):
        return 2 * super().forward(output, target)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"backbone": nn.Flatten()}, r"it gave \[1, 12288\]"),
        ({"loss": nn.MSELoss()}, "subclass"),
        ({"loss": UnnamedTerm()}, "'extra'.*but `names` is"),
        ({"loss": OwnForward()}, "override `cells`, not `forward`"),
    ],
)
def test_what_does_not_fit_is_explained(shapes, keys, message):
    with pytest.raises(InputError, match=message):
        train(shapes, **PLAIN | keys)


def test_loading_leaves_the_users_module_as_it_was(shapes):
    own = nn.Sequential(nn.Conv2d(3, 8, 8, stride=8), nn.BatchNorm2d(8))
    Detector.load(train(shapes, backbone=own, loss="giou", **KEYS), backbone=own)
    assert isinstance(own[1], nn.BatchNorm2d) and own[0].weight.requires_grad
