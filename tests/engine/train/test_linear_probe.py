import pytest
import torch

from engine.train.linear_probe import discriminant, likeness
from tests.helpers import saving_only_at_the_end
from yolov1 import train


def test_the_key_decides_whether_new_classes_are_fitted_before_the_first_step(shapes):
    keys = {"epochs": 1, "lr": 1e-9, "image_size": 96, "device": "cpu", "precision": "float32"}
    with saving_only_at_the_end():
        fitted, unfitted = (train(shapes, linear_probe=on, **keys) for on in (True, False))
    assert fitted.history[0]["loss_class"] < unfitted.history[0]["loss_class"]


def test_the_discriminant_of_two_classes_on_a_line():
    """Three cells at 1 and one at 5: their mean is 2 and their variance 3, shrunk to 3.6."""
    features, targets = torch.tensor([[1.0], [1], [1], [5]]), torch.eye(3)[[0, 0, 0, 1]]
    means = torch.tensor([-3 / 4, 3 / 2, 0])  # from 2, each with one more cell at the mean
    weights, biases = discriminant(features, targets).T
    assert weights.tolist() == pytest.approx((means / 3.6).tolist(), abs=1e-3)
    assert biases.tolist() == pytest.approx((-means / 3.6 * (2 + means / 2)).tolist(), abs=1e-3)


@pytest.mark.parametrize("seed", range(3))
def test_a_rare_class_is_told_apart_like_the_others(seed):
    torch.manual_seed(seed)
    labels = torch.tensor([0] * 300 + [1] * 100 + [2] * 8)
    features = 5 + torch.randn(3, 16)[labels] + 0.3 * torch.randn(len(labels), 16)
    rows = discriminant(features, torch.eye(3)[labels])
    assert (features @ rows[:, :-1].T + rows[:, -1]).argmax(1).equal(labels)


def test_one_cell_of_one_class_is_enough():
    assert discriminant(torch.ones(1, 4), torch.ones(1, 1)).eq(0).all()


def test_likeness_rises_with_the_old_class_of_the_objects_and_falls_with_the_other():
    sheep_and_car = torch.tensor([[1.0, 0, 0], [0, 1, 0]])
    kangaroos = torch.tensor([[20.0, 0], [30, 0]])
    row = likeness(kangaroos, torch.ones(2, 1), sheep_and_car)
    assert row.tolist() == pytest.approx([0.5, -0.5, -12.5])
