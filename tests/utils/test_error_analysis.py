import numpy as np
import pytest

from utils.detections import Detections
from utils.error_analysis import likely_mistakes, steady_threshold
from utils.metrics import Truth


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
    found = Detections(box.repeat(total, 0), np.ones(total, int), np.array(right + wrong), images)
    assert steady_threshold(found, truth) == expected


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
        ([(RIGHT, 1, 0.9), (RIGHT, 2, 0.1)], []),  # it wavers
        ([(RIGHT, 1, 0.9), (RIGHT, 2, 0.08)], [(1, 1)]),
    ],
)
def test_only_firm_disagreements_are_listed(others, expected):
    boxes, labels, scores = map(np.array, zip((LEFT, 1, 0.8), *others, strict=True))
    detections = Detections(boxes, labels, scores, np.zeros(len(boxes), int))
    assert likely_mistakes(detections, detections, TRUTH, conf=0.25) == expected
