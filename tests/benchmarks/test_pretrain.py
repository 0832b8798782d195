import torch

from benchmarks.pretrain.__main__ import start_of
from benchmarks.pretrain.photos import COMPONENTS
from benchmarks.pretrain.student import Student
from models.io.find import BUNDLED
from models.io.weights import load_weights


def test_the_student_is_the_bundled_network_at_both_strides():
    weights = load_weights(BUNDLED["voc-tiny"])
    coarse, fine = weights.build(), weights.at_stride(8).build()
    student = Student(fine, coarse.network.output, [20, 3]).eval()
    pixels = torch.randint(256, (1, 64, 64, 3), dtype=torch.uint8)
    maps, _ = student(pixels, torch.ones(1, COMPONENTS, 4, 4))
    for features, level, model in zip(maps, student.levels, (coarse, fine), strict=True):
        expected = model.network(pixels.permute(0, 3, 1, 2) / 255)
        torch.testing.assert_close(model.network.output(features), expected, atol=1e-3, rtol=1e-3)
        level._centre_on(features.permute(0, 2, 3, 1))  # which must not change what it gives
    again = start_of(student, set(coarse.state_dict()))
    torch.testing.assert_close(again, weights.state, atol=1e-4, rtol=1e-4, check_dtype=False)
