import math

import pytest
import torch

from data.grid import decode_output
from engine.train.criterion import ASSIGNMENTS
from models.assignment import task_aligned
from models.giou_loss import DistanceLoss
from models.heads.attention import Attention, Fold
from models.heads.fpn import Distances
from models.heads.output import distances

BOX = [0.0, 0.0, 0.75, 0.5]  # on a 4×4 grid it covers three columns of two rows


def output_with(**boxes):
    """A 4×4 grid of one box and two classes. Each cell named `r1c2` predicts that box."""
    output = torch.tensor([0.5, 0.5, 0.01, 0.01, 0.5, 0.5, 0.5]).repeat(1, 4, 4, 1)
    for name, (x1, y1, x2, y2) in boxes.items():
        row, col = int(name[1]), int(name[3])
        box = [2 * (x1 + x2) - col, 2 * (y1 + y2) - row, (x2 - x1) ** 0.5, (y2 - y1) ** 0.5]
        output[0, row, col, :4] = torch.tensor(box)
    return output


def assign(output, boxes, labels):
    target, weights = task_aligned(output, torch.tensor([boxes]), torch.tensor([labels]), 1)
    return target[0], weights[0]


def test_an_object_teaches_the_four_covered_cells_that_fit_it_best():
    good = dict.fromkeys(["r0c0", "r0c2", "r1c1", "r1c2", "r3c3"], BOX)  # the last lies outside it
    target, weights = assign(output_with(**good), [BOX, [0.0] * 4], [2, 0])
    assert target[..., 4].nonzero().tolist() == [[0, 0], [0, 2], [1, 1], [1, 2]]
    assert target[1, 2].tolist() == [-0.5, 0, 0.75, 0.5, 1, 0, 1]  # its centre is in another cell
    assert weights.equal(1 - target[..., 4] / 2)  # 1 / √4


@pytest.mark.parametrize(("confidence", "winner"), [(0.5, [0, 0]), (0.9, [1, 1])])
def test_a_cell_is_ranked_by_the_root_of_its_score_and_the_sixth_power_of_its_iou(
    confidence, winner
):
    """0.9⁶ is 0.53, which a score of 1 / 0.53² = 3.5 times the other's makes up for."""
    output = output_with(r0c0=BOX, r1c1=[0, 0, 0.75, 0.45])
    output[0, 0, 0, 4], output[0, 1, 1, 4] = 0.2, confidence
    target, _ = task_aligned(output, torch.tensor([[BOX]]), torch.tensor([[1]]), 1, top_k=1)
    assert target[0, ..., 4].nonzero().tolist() == [winner]


def test_aligned10_takes_ten_cells():
    output, whole = output_with(), torch.tensor([[[0.0, 0, 1, 1]]])
    target, weights = ASSIGNMENTS["aligned10"](output, whole, torch.tensor([[1]]), 1)
    assert target[..., 4].sum() == 10 and weights.min() == pytest.approx(10**-0.5)


def test_soft_targets_are_each_cells_share_of_the_best_alignment():
    """With equal scores, a box of IoU 0.9 has 0.9⁶ of a perfect one's."""
    output = output_with(r0c0=BOX, r1c1=[0, 0, 0.75, 0.45])
    target, weights = ASSIGNMENTS["soft"](output, torch.tensor([[BOX]]), torch.tensor([[2]]), 1)
    assert target[0, 0, 0, 4:].tolist() == [1, 0, 1] and weights.eq(1).all()
    assert target[0, 1, 1, 4:].tolist() == pytest.approx([0.9**6, 0, 0.9**6], abs=1e-4)
    assert target[..., 4].sum() == pytest.approx(1 + 0.9**6, abs=1e-4)


def test_single_teaches_the_first_box_even_where_the_second_fits_better():
    """One cell, with an object that fills it. The first box is its upper half."""
    raw = torch.tensor([[[[0.5, 0.5, 0.5, 0, 0, 0.5, 0.5, 0.5, 0.5, 0, 0]]]], requires_grad=True)
    whole = torch.tensor([[[0.0, 0, 1, 1]]])
    target, _ = ASSIGNMENTS["single"](distances(raw.detach(), 2), whole, torch.tensor([[1]]), 2)
    assert target.flatten().tolist() == [0.5, 0.5, 1, 1, 1, 0, 0, 0, 0, 0, 1]
    terms = DistanceLoss().terms(raw, target)
    assert terms["box"].item() == pytest.approx(6 * (1 - 0.5), abs=1e-4)
    terms[
        "object"
    ].backward()  # both confidences are 0.5: the first's IoU, and too high for the other
    assert raw.grad.flatten()[[4, 9]].tolist() == pytest.approx([0, 0.5], abs=1e-4)


def test_a_contested_cell_goes_to_the_better_fit_and_a_speck_keeps_its_own_cell():
    speck = [0.26, 0.26, 0.3, 0.3]  # holds no cell's middle
    output = output_with(r1c1=speck, r0c0=BOX, r0c1=BOX, r0c2=BOX)
    output[0, 1, [0, 2], 2:4] = 1e-3  # so that the large object wants the speck's cell too
    target, weights = assign(output, [speck, BOX], [1, 2])
    assert target[1, 1, 5:].tolist() == [1, 0] and target[..., 6].sum() == 3
    assert weights[1, 1] == 1 and weights[0, 0] == pytest.approx(3**-0.5)


@pytest.mark.parametrize("seed", range(3))
def test_every_target_decodes_to_one_of_the_objects(seed):
    torch.manual_seed(seed)
    boxes, labels = torch.rand(2, 6, 2, 2).sort(2).values.flatten(2), torch.randint(4, (2, 6))
    output = distances(torch.randn(2, 5, 7, 13), 2)
    target, _ = task_aligned(output, boxes, labels, 2)
    target[..., [2, 3, 7, 8]] **= 0.5
    for found, own, classes in zip(decode_output(target), boxes, labels, strict=True):
        distance, nearest = torch.cdist(found.boxes, own, p=1).min(1)
        assert len(nearest) and distance.max() < 1e-4 and classes[nearest].equal(found.labels)


def test_distances_by_hand():
    raw = torch.zeros(1, 2, 4, 7)
    raw[0, 1, 2, :4] = torch.tensor([2.5, 1.0, -0.5, 0.5])  # x from 0 to 2, y from 0.5 to 2 cells
    cell = distances(raw, 1)[0, 1, 2]
    assert cell.tolist() == pytest.approx([-1, 0.25, 0.5**0.5, 0.75**0.5, 0.5, 0.5, 0.5])


def test_only_x_and_y_leave_0_to_1_and_a_side_out_of_range_can_come_back():
    raw = (20 * torch.randn(4, 7, 7, 30, generator=torch.manual_seed(0))).requires_grad_()
    grid = distances(raw, 2)
    rest = grid[..., [2, 3, 4, *range(7, 30)]]
    assert rest.min() >= 0 and rest.max() <= 1
    (grid[..., 2] ** 2).sum().backward()
    torch.testing.assert_close(raw.grad[..., 0], torch.full((4, 7, 7), 1 / 7))


def test_a_cell_reports_its_most_confident_points_box():
    fold = Fold(7, 7, num_boxes=1, points=2)
    fold.load_state_dict({"weight": torch.eye(7), "bias": torch.zeros(7)})
    points = torch.zeros(1, 2, 2, 7)
    points[0, 0, 1] = torch.tensor([30.0, 30, 30, 30, 40, 1, 2])  # a quarter cell right and up
    assert fold(points).flatten().tolist() == pytest.approx([29.75, 30.25, 30.25, 29.75, 40, 1, 2])


def test_the_fold_by_hand():
    """Confidences of ln 3, 0, 0 and 0 give the top left point half the say, and the others 1/6."""
    fold = Fold(7, 7, num_boxes=1, points=2)
    fold.load_state_dict({"weight": torch.eye(7), "bias": torch.zeros(7)})
    points = torch.zeros(1, 2, 2, 7)
    points[0, 0, 0, 4:] = torch.tensor([math.log(3), 2, 4])
    side, shift = math.log(2), 0.25 * (1 / 2 + 1 / 6 - 2 / 6)  # softplus(0); towards the top left
    expected = [side + shift, side + shift, side - shift, side - shift, math.log(3) / 2, 1, 2]
    assert fold(points).flatten().tolist() == pytest.approx(expected)


def test_the_fpn_predicts_the_logs_of_its_distances():
    output = Distances(1, 7, num_boxes=1)
    bias = torch.tensor([0, math.log(2), math.log(30), 1000, -3, 1, 2])
    output.load_state_dict({"weight": torch.zeros(7, 1, 1, 1), "bias": bias})
    expected = [1, 2, 30, math.exp(8), -3, 1, 2]
    assert output(torch.ones(1, 1, 1, 1)).flatten().tolist() == pytest.approx(expected)


def test_attention_measures_the_attended_points():
    """Attending evenly to a row of 4 points, half a cell apart."""
    layer, seen = Attention(4, points=2), []
    torch.nn.init.zeros_(layer.qkv.weight)
    layer.out.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    layer(torch.randn(1, 1, 4, 4))
    spread = (0.25 * 1.25 + 0.05) ** 0.5
    assert seen[0][0, 0, 1:5].tolist() == pytest.approx([0.75, 0, spread, 0.05**0.5], abs=1e-5)
