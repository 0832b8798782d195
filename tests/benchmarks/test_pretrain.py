import pytest
import torch

from benchmarks.pretrain.__main__ import VOC_NAMES, start_of
from benchmarks.pretrain.photos import COMPONENTS, View
from benchmarks.pretrain.student import Level, Student
from configs.recipes import voc_classes
from models.io.find import BUNDLED
from models.io.weights import load_weights


def test_the_student_is_the_bundled_network_at_both_strides():
    weights = load_weights(BUNDLED["voc-tiny"])
    coarse, fine = weights.build(), weights.at_stride(8).build()
    student = Student(fine, coarse.network.output, [20, 3], torch.tensor([0, 0, 7, 0])).eval()
    pixels = torch.randint(256, (1, 64, 64, 3), dtype=torch.uint8)
    maps, _ = student(pixels, torch.ones(1, COMPONENTS, 4, 4))
    for features, level, model in zip(maps, student.levels, (coarse, fine), strict=True):
        expected = model.network(pixels.permute(0, 3, 1, 2) / 255)
        torch.testing.assert_close(model.network.output(features), expected, atol=1e-3, rtol=1e-3)
        level._centre_on(features.permute(0, 2, 3, 1))  # which must not change what it gives
    again = start_of(student, set(coarse.state_dict()))
    torch.testing.assert_close(again, weights.state, atol=1e-4, rtol=1e-4, check_dtype=False)


@pytest.mark.parametrize(("label", "taught"), [(1, []), (2, [7])], ids=["not VOC's", "a car"])
def test_an_everyday_object_teaches_its_own_class_and_vocs(label, taught):
    level = Level(torch.nn.Conv2d(4, 30, 1), [20, 3], torch.tensor([0, 0, 7, 0]), stride=16)
    boxes, ignored = torch.tensor([[[0.1, 0.1, 0.9, 0.9]]]), torch.zeros(1, 8, 8, dtype=bool)
    views = View(torch.zeros(1, 64, 64, 3), None, boxes, torch.tensor([[label]]), ignored)
    level(torch.rand(1, 4, 4, 4), {1: views}).sum().backward()
    # Row 0 is the confidence. A class that is taught has its bias raised.
    voc, own = ((1 + (rows.grad[1:, -1] < 0).nonzero()[:, 0]).tolist() for rows in level.scores)
    assert (voc, own) == (taught, [label])


def test_cocos_names_are_turned_into_vocs():
    assert {*VOC_NAMES.values()} < {*voc_classes()}
