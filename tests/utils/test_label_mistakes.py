import numpy as np
import pytest

from utils.label_mistakes import likely_mistakes
from utils.metrics import Detections, Truth

LEFT, RIGHT, EMPTY = [0, 0, 99, 99], [200, 0, 299, 99], [400, 0, 499, 99]
# A cat (1) on the left, which is found with 0.8, and a dog (2) on the right.
TRUTH = Truth(np.zeros(2, int), np.array([LEFT, RIGHT]), np.array([1, 2]), np.zeros(2, bool))


@pytest.mark.parametrize(
    ("others", "expected"),
    [
        ([(EMPTY, 1, 0.9)], [(1, None)]),
        ([(RIGHT, 1, 0.85), (EMPTY, 2, 0.9)], [(2, None), (1, 1)]),
        ([(RIGHT, 1, 0.9), (RIGHT, 3, 0.85)], [(1, 1)]),  # one label is doubted once
        ([(EMPTY, 1, 0.5)], []),  # less sure than when it is right
        ([(LEFT, 1, 0.8)], []),  # a duplicate
        ([([200, 0, 239, 99], 2, 0.9)], []),  # a loose box, at IoU 0.4
        ([(LEFT, 2, 0.9)], []),  # it also sees the cat there
    ],
)
def test_only_firm_disagreements_are_listed(others, expected):
    boxes, labels, scores = map(np.array, zip((LEFT, 1, 0.8), *others, strict=True))
    detections = Detections(np.zeros(len(boxes), int), boxes, labels, scores)
    assert likely_mistakes(detections, TRUTH, conf=0.25) == expected
