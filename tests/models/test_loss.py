import math

import numpy as np
import pytest
import torch

from models.giou_loss import DistanceLoss, GIoULoss
from tests import plain
from tests.helpers import FIXTURES
from utils.messages import InputError
from yolov1 import YoloLoss, encode


def test_loss_and_gradient_match_darknet():
    saved = {
        key: torch.tensor(value) for key, value in np.load(FIXTURES / "darknet/loss.npz").items()
    }
    prediction = saved["prediction"].requires_grad_()
    summed = 4 * YoloLoss()(prediction, saved["target"])
    summed.backward()
    assert summed.item() == pytest.approx(335.105, abs=1e-3)
    torch.testing.assert_close(prediction.grad, saved["gradient"], atol=1e-5, rtol=0)


def test_the_five_terms_by_hand():
    target = encode([[0.375, 0.375, 0.625, 0.625]], [1], (1, 1), 2, 2)[None]
    # The second box is 0.16 wide inside the object's 0.25: IoU 0.64. The first is far off.
    output = torch.tensor([0, 0, 0.1, 0.1, 0.4, 0.52, 0.5, 0.4, 0.5, 0.9, 0.7, 0.2]).view(
        1, 1, 1, 12
    )
    expected = {"xy": 5 * 0.02**2, "wh": 5 * 0.1**2, "object": 0.26**2, "no_object": 0.5 * 0.4**2}
    terms = {name: term.item() for name, term in YoloLoss().terms(output, target).items()}
    assert terms == pytest.approx(expected | {"class": 0.3**2 + 0.2**2}, rel=1e-4)


def test_the_first_box_is_responsible_on_a_tie():
    target = encode([[0.2, 0.2, 0.8, 0.8]], [1], (1, 1), 2, 1)[None]
    output = torch.full((1, 1, 1, 11), 0.4, requires_grad=True)
    YoloLoss()(output, target).backward()
    assert output.grad[..., :4].all() and not output.grad[..., 5:9].any()


@pytest.mark.parametrize(
    ("grid", "num_boxes", "classes"), [((7, 7), 2, 20), ((3, 5), 3, 1), ((4, 2), 1, 3)]
)
def test_it_equals_the_plain_loop(grid, num_boxes, classes):
    generator = torch.Generator().manual_seed(0)
    boxes = torch.rand(4, 6, 2, 2, generator=generator).sort(dim=2).values.flatten(2)
    target = encode(
        boxes, torch.randint(0, classes + 1, (4, 6), generator=generator), grid, num_boxes, classes
    )
    output = (0.5 * torch.randn(target.shape, generator=generator)).requires_grad_()
    ours, theirs = YoloLoss(num_boxes)(output, target), plain.loss(output, target, num_boxes)
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(*(torch.autograd.grad(loss, output) for loss in (ours, theirs)))


@pytest.mark.parametrize("loss", [YoloLoss(), GIoULoss()], ids=["paper", "giou"])
@pytest.mark.parametrize("scale", [0, -1, -200, 200])
@pytest.mark.parametrize("label", [0, 3], ids=["empty", "object"])
def test_loss_and_gradient_stay_finite(loss, scale, label):
    target = encode(torch.tensor([[[0.1, 0.1, 0.1, 0.5], [0.5, 0.5, 0.9, 0.9]]]), [[label, label]])
    output = scale * torch.rand(1, 7, 7, 30, generator=torch.Generator().manual_seed(0))
    value = loss(output.requires_grad_(), target)
    value.backward()
    assert value.isfinite() and output.grad.isfinite().all()


def test_the_giou_loss_by_hand():
    # Logits of 0 give a centred 0.25×0.25 box inside the 0.5×0.5 object: IoU and GIoU are 1/4.
    target = encode([[0.25, 0.25, 0.75, 0.75]], [1], (1, 1), 2, 4)[None]
    output = torch.zeros(1, 1, 1, 14)
    output[..., 4] = math.log(3)  # confidence 3/4
    confidence = -(0.25 * math.log(0.75) + 0.75 * math.log(0.25)) + math.log(2)
    terms = {name: term.item() for name, term in GIoULoss().terms(output, target).items()}
    assert terms == pytest.approx({"box": 3 * 0.75, "object": confidence, "class": math.log(4)})


def test_the_distance_loss_by_hand():
    """On a 2×2 grid, the object fills the first cell; its first box is right of it, overlapping."""
    target = encode([[0, 0, 0.5, 0.5]], [2], (2, 2), 2, 2)[None]
    output = torch.zeros(1, 2, 2, 12)
    # x from 0.5 to 1.5 and y from 0 to 2 cells: they share 0.5 of a union of 2.5, in a hull of 3.
    output[0, 0, 0, :5] = torch.tensor([0, 0.5, 1, 1.5, math.log(3)])
    output[0, 0, 0, 11] = math.log(4)  # the right class has 4/5
    giou = 0.5 / 2.5 - 0.5 / 3
    confidence = -(0.2 * math.log(0.75) + 0.8 * math.log(0.25)) + 7 * math.log(2)
    terms = {name: term.item() for name, term in DistanceLoss().terms(output, target).items()}
    assert terms == pytest.approx(
        {"box": 6 * (1 - giou), "object": confidence, "class": -math.log(0.8)}
    )


def test_a_grid_of_another_shape_names_the_cure():
    with pytest.raises(InputError, match=r"pass grid=\(10, 10\) to My_Dataset"):
        YoloLoss()(torch.zeros(1, 10, 10, 30), torch.zeros(1, 7, 7, 30))
