import numpy as np
import pytest

from utils.error_analysis import steady_threshold
from utils.metrics import Detections, Truth


@pytest.mark.parametrize(
    ("right", "wrong", "expected"),
    [
        ([0.9, 0.8], [0.2, 0.1], 0.5),  # anything from 0.2 to 0.8 is perfect
        ([0.9, 0.8], [], 0.4),
        ([0.9] * 50 + [0.3], [0.1] * 9, 0.5),  # losing one of 51 costs only 1%
        ([0.9, 0.3], [0.8, 0.35, 0.1, 0.1], 0.2),  # F1 is 2/3 at both ends, and less between
        ([], [0.5], None),
    ],
)
def test_the_threshold_lies_amid_the_good_ones(right, wrong, expected):
    objects, total = max(1, len(right)), len(right + wrong)
    box = np.array([[0, 0, 9, 9.0]])
    labels = np.ones(objects, int)
    truth = Truth(np.arange(objects), box.repeat(objects, 0), labels, labels == 0)
    images = np.array([*range(len(right)), *[objects] * len(wrong)])
    found = Detections(images, box.repeat(total, 0), np.ones(total, int), np.array(right + wrong))
    assert steady_threshold(found, truth) == expected
