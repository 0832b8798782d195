"""The schedule, Muon, the average of the weights, and Stitcher's choice."""

from unittest.mock import Mock

import pytest
import torch
from torch import nn

from configs.recipes import load_recipe
from data.loading.loader import Batch
from engine.train.distributed import Distributed
from engine.train.optim import ModelEMA, Muon, learning_rate
from engine.train.step import Objective
from engine.train.stitcher import Stitcher
from engine.train.trainer import TrainState
from engine.train.validate import recalibrate_batch_norm
from yolov1 import YoloLoss, encode


def test_the_cosine_schedule_by_hand():
    recipe = load_recipe(changes={"lr": 2, "warmup_steps": 10})
    rates = [learning_rate(recipe, step, 600) for step in (0, 4, 200, 300, 400, 599)]
    assert rates == pytest.approx([0.2, 1, 1.5, 1, 0.5, 0], abs=1e-3)


def test_muon_takes_torchs_steps_on_matrices_and_adamws_on_the_rest():
    ours, theirs = nn.Linear(8, 16), nn.Linear(8, 16)
    theirs.load_state_dict(ours.state_dict())
    groups = [{"params": list(ours.parameters()), "weight_decay": 0.5}]
    muon = Muon(groups, ours, 1, (0.9, 0.999), torch.float32)
    references = (
        torch.optim.Muon([theirs.weight], 1e-3, 0.5),
        torch.optim.AdamW([theirs.bias], weight_decay=0.5),
    )
    for _ in range(3):
        for own, other in zip(ours.parameters(), theirs.parameters(), strict=True):
            own.grad = torch.randn_like(own)
            other.grad = own.grad.clone()
        for optimizer in (muon, *references):
            optimizer.step()
    # A step moves a weight by about 3e-4, and torch's is rounded to bfloat16.
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), atol=5e-5, rtol=0)


def test_the_average_by_hand_and_what_it_need_not_copy():
    model = nn.Linear(1, 1)
    nn.init.zeros_(model.weight)
    model.bias.requires_grad_(False)
    ema = ModelEMA(model, decay=0.5)
    nn.init.ones_(model.weight)
    ema.update(step=0)  # the decay is still 1/10
    assert ema.model.weight.item() == pytest.approx(0.9)
    ema.update(step=100)
    assert ema.model.weight.item() == pytest.approx(0.95)
    assert ema.model.bias is model.bias and ModelEMA(model, decay=0).model is model


def test_batch_norm_gets_the_statistics_of_the_images_unless_it_is_frozen():
    network = nn.Sequential(nn.BatchNorm2d(1), nn.BatchNorm2d(1).eval())
    batches = torch.tensor([[1.0, 3], [5, 7]]).view(2, 2, 1, 1, 1)
    objective = Objective(Mock(network=network), nn.Identity(), torch.float32, skips_backbone=False)
    recalibrate_batch_norm(objective, [Batch(images, None, None) for images in batches])
    assert [(n.running_mean.item(), n.running_var.item()) for n in network] == [(4, 2), (0, 1)]
    assert [(n.training, n.momentum) for n in network] == [(True, 0.1), (False, 0.1)]


@pytest.mark.parametrize(("error", "stitches"), [(0.1, True), (0.11, False)])
def test_stitcher_stitches_when_small_objects_give_under_a_tenth_of_the_box_loss(error, stitches):
    """The large object's x is off by 0.31, so the small one's share is 9.4% or 11.2%."""
    boxes = [[0, 0, 0.05, 0.05], [0.5, 0.5, 1, 1]]  # 22 and 224 pixels a side
    target = encode(boxes, [1, 1], num_boxes=1, num_classes=1)[None]
    output = target.clone()
    output[..., 2:4] **= 0.5
    output[0, 0, 0, 0] += error
    output[0, 5, 5, 0] += 0.31
    stitcher, state = Stitcher(YoloLoss(1), stride=64, threshold=0.1), TrainState()
    assert stitcher(output, target) == YoloLoss(1)(output, target)
    stitcher.decide(state, Distributed())
    assert state.stitch == stitches


def test_muon_skips_a_step_whose_float16_gradient_overflowed():
    layer, scaler = torch.nn.Linear(4, 4), torch.amp.GradScaler("cpu")
    groups = [{"params": list(layer.parameters()), "weight_decay": 0.1}]
    muon, weights = Muon(groups, layer, 1, (0.9, 0.999), torch.float16), []
    for factor in (1, torch.inf, 1):
        muon.zero_grad()
        scaler.scale(factor * layer(torch.rand(2, 4)).sum()).backward()
        scaler.unscale_(muon)
        scaler.step(muon)
        scaler.update()
        weights.append(torch.cat([layer.weight.flatten(), layer.bias]))
    assert weights[1].equal(weights[0]) and (weights[2] - weights[1]).abs().min() > 0
