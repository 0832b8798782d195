"""`teacher`: its features line up with the pixels, its loss is a cosine's, and a run resumes."""

import pytest
import torch
from torch import nn
from torch.nn import functional as F

from configs.conflicts import check_keys
from configs.recipes import load_recipe
from data.dataset import My_Dataset
from data.loading.feature_cache import FeatureCache
from data.loading.image_cache import ImageCache
from data.loading.loader import Batch
from data.loading.variants import new_loader
from data.resize import Resize
from engine.train.trainer import Trainer
from models.distillation import Distillation
from models.giou_loss import DistanceLoss
from models.io.weights import load_checkpoint, load_weights
from models.loss import YoloLoss
from tests.helpers import TINY, read
from utils.messages import InputError
from yolov1 import train

CPU = torch.device("cpu")
KEYS = TINY | {"freeze": [], "teacher": "dinov2-small"}


@pytest.mark.parametrize("resize", ["stretch", "rectangle"])
def test_cached_features_move_with_the_pixels(shapes, resize):
    """This teacher gives the mean colour of each 16×16 pixels, as the batch's images do."""
    keys = {"image_size": 256, "resize": resize, "rotate": 20, "saturation": 0, "exposure": 0}
    recipe = load_recipe("voc-tiny", KEYS | keys | {"epochs": 9})
    dataset = My_Dataset.resized(read(shapes), Resize(**recipe.input), 2)
    pixels = ImageCache(dataset, CPU, "ram")
    teacher = FeatureCache(dataset, CPU, "ram", 0, nn.AvgPool2d(16), torch.float32)
    assert pixels.fill() == teacher.fill() == []

    mean = teacher.images.float().mean((0, 1, 2))[:, None, None]
    for batch in new_loader(pixels, recipe, teacher).epoch(0):
        colours = F.avg_pool2d(batch.images, 16) - mean
        inside = -F.max_pool2d(-batch.teacher.any(1, keepdim=True).float(), 3, 1, 1)
        error, mirrored = (
            ((batch.teacher - seen) * inside).abs().mean() for seen in (colours, colours.flip(3))
        )
        assert error < mirrored / 3


def test_the_term_is_a_hundred_times_the_mean_cosine_distance():
    loss = Distillation(YoloLoss(), {16: 2, 32: 2}, 2)
    for adapter in loss.adapters:
        nn.init.dirac_(adapter.weight), nn.init.zeros_(adapter.bias)
    fine, coarse = torch.zeros(1, 2, 1, 4), torch.zeros(1, 2, 1, 2)
    fine[:, 0], coarse[:, 1] = 3, 4
    # The guess is (3, 4) everywhere. Its cosines with these are 1, −1, 0.6 and 0.
    teacher = torch.tensor([[6.0, 8], [-3, -4], [1, 0], [0, 0]]).T.reshape(1, 2, 1, 4)
    terms = loss.auxiliary({16: fine, 32: coarse}, Batch(None, None, None, teacher))
    assert terms["teacher"].item() == pytest.approx(100 * (0 + 2 + 0.4 + 1) / 4)


def test_a_run_learns_from_its_teacher_resumes_exactly_and_leaves_it_behind(
    stand_in, shapes, monkeypatch
):
    keys = KEYS | {"epochs": 4, "accumulate": 2, "validate_every": 9}
    whole = train(shapes, "voc-tiny", **keys)
    assert whole.history[-1]["loss_teacher"] < 0.9 * whole.history[0]["loss_teacher"]
    assert "teacher" not in load_weights(whole.best).trained_by

    step = Trainer.step
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Trainer, "step", lambda t, b: 1 / 0 if t.steps_done == 7 else step(t, b))
        train(shapes, "voc-tiny", out="broken", **keys)
    with pytest.raises(InputError, match="can't change teacher"):
        train(resume="broken", teacher=None)
    ends = [load_checkpoint(run.last) for run in (whole, train(resume="broken"))]
    torch.testing.assert_close(*([end["model"], end["adapters"]] for end in ends), atol=0, rtol=0)


def test_a_users_adapters_are_trained_beside_the_teachers(stand_in, shapes):
    loss = DistanceLoss()
    loss.names += ("own",)
    loss.adapters.append(adapter := nn.Linear(1, 1))
    loss.auxiliary = lambda *_: {"own": adapter.weight.sum()}
    before = adapter.weight.item()
    train(shapes, "voc-tiny", loss=loss, **KEYS)
    assert adapter.weight.item() < before


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"teacher": "resnet18"}, "teacher must be dinov2-small or dinov2-base"),
        ({"head": "attention"}, "teacher needs head=fpn"),
        ({"freeze_backbone": True}, "not frozen"),
        ({"copy_paste": 0.5}, "teacher and copy_paste"),
        ({"stitcher": "canvas"}, "teacher and stitcher"),
    ],
)
def test_keys_that_a_teacher_cannot_follow_are_refused(keys, message):
    with pytest.raises(InputError, match=message):
        check_keys(load_recipe("voc-tiny", KEYS | keys))
