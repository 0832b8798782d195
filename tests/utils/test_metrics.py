from dataclasses import replace

import numpy as np
import pytest

from tests import plain
from utils import error_analysis
from utils.detections import Detections
from utils.metrics import Truth, curves, mean_ap

A, B, FAR = [0, 0, 9, 9], [20, 0, 29, 9], [50, 50, 59, 59]


def found(*boxes, labels=None):
    """Detections in one image, best first."""
    n = len(boxes)
    scores = np.linspace(0.9, 0.1, n)
    return Detections(
        np.reshape(boxes, (n, 4)), np.array(labels or [1] * n, int), scores, np.zeros(n, int)
    )


def truth(*boxes, difficult=(), labels=None):
    n = len(boxes)
    flags = np.isin(np.arange(n), difficult)
    return Truth(
        np.zeros(n, int), np.reshape(boxes, (n, 4)), np.array(labels or [1] * n, int), flags
    )


@pytest.mark.parametrize(
    ("detections", "objects", "voc07", "voc12"),
    [
        (found(A, B), truth(A, B), 1, 1),
        (found(), truth(A), 0, 0),
        (found(A), truth(), None, None),
        (found(A, FAR, B), truth(A, B), (6 + 5 * 2 / 3) / 11, (1 + 2 / 3) / 2),
        (
            found(A, A, B),
            truth(A, B),
            (6 + 5 * 2 / 3) / 11,
            (1 + 2 / 3) / 2,
        ),  # a duplicate is false
        (
            found(B, B, A),
            truth(A, B, difficult=[1]),
            1,
            1,
        ),  # difficult: ignored, any number of times
        (found([0, 0, 9, 4]), truth(A), 1, 1),  # IoU is 50/100 only with the devkit's +1
        (found(A, A), truth(A, [0, 0, 9, 8]), 6 / 11, 0.5),  # no second choice
    ],
)
def test_by_hand(detections, objects, voc07, voc12):
    (curve,) = curves(detections, objects, 1)
    assert curve.average_precision("voc07") == pytest.approx(voc07)
    assert curve.average_precision("voc12") == pytest.approx(voc12)


def test_a_recall_of_exactly_three_tenths_counts():
    boxes = [[20 * i, 0, 20 * i + 9, 9] for i in range(10)]
    (curve,) = curves(found(*boxes[:3]), truth(*boxes), 1)
    assert curve.average_precision("voc07") == pytest.approx(4 / 11)


def test_classes_with_nothing_to_find_are_left_out_of_the_mean():
    assert (mean_ap([1, None, 0]), mean_ap([None])) == (0.5, None)


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize("metric", ["voc07", "voc12"])
def test_it_equals_the_plain_loop(seed, metric):
    random = np.random.default_rng(seed)

    def scene(n):
        corners = random.integers(0, 12, (n, 2))
        boxes = np.hstack([corners, corners + random.integers(8, 14, (n, 2))])
        return random.integers(0, 5, n), boxes, random.integers(1, 4, n)

    images, boxes, labels = scene(200)
    detections = Detections(boxes, labels, random.random(200).round(1), images)
    objects = Truth(*scene(40), random.random(40) < 0.2)
    for label, curve in enumerate(curves(detections, objects, 3), 1):
        by_image = {}
        for image, box, kind, difficult in zip(*objects[:4], strict=True):
            by_image.setdefault(image, []).extend([(box, difficult)] * int(kind == label))
        own = detections.take(detections.labels == label)
        rows = list(zip(own.scores, own.images, own.boxes, strict=True))
        assert curve.average_precision(metric) == pytest.approx(
            plain.average_precision(rows, by_image, metric)
        )
        matrix = error_analysis.confusion(detections, objects, 3)
        assert matrix.min() >= 0 and matrix[label, label] == curve.hits[-1]
        assert (matrix[label].sum(), matrix[:, label].sum()) == (curve.objects, len(curve.hits))


def test_best_f1_by_hand():
    detections, objects = found(A, FAR, B, FAR, FAR), truth(A, B)  # F1: 2/3, 2/4, 4/5, 4/6, 4/7
    best = error_analysis.best_f1(detections, objects)
    assert best == pytest.approx((0.4, 0.8, 2 / 3, 1))  # between the scores 0.5 and 0.3


@pytest.mark.parametrize("seed", range(5))
def test_an_advised_threshold_keeps_what_it_promises_however_close_the_scores(seed):
    scores = np.float32(0.4 + np.random.default_rng(seed).random() / 10 - 1e-5 * np.arange(3))
    detections, objects = replace(found(A, B, FAR), scores=scores), truth(A, B)
    advised = error_analysis.best_f1(detections, objects)[0]
    for threshold in (advised, error_analysis.steady_threshold(detections, objects)):
        assert (scores > float(f"{threshold:.9g}")).tolist() == [True, True, False]


@pytest.mark.parametrize(
    ("detections", "objects", "expected"),
    [
        # The better box has the wrong class, and must not take the object from the right one.
        (
            found(A, A, FAR, labels=[2, 1, 1]),
            truth(A, B, labels=[1, 2]),
            [[0, 1, 1], [0, 1, 0], [1, 0, 0]],
        ),
        (found(B, B, labels=[1, 1]), truth(A, B, labels=[1, 2]), [[0, 1, 0], [1, 0, 0], [0, 1, 0]]),
        (
            found(A, A),
            truth(A, [0, 0, 9, 8]),
            [[0, 1, 0], [1, 1, 0], [0, 0, 0]],
        ),  # no second choice
        (found(A), truth(A, difficult=[0]), [[0] * 3] * 3),
        (
            found(A, labels=[2]),
            truth(A)._replace(known=np.array([[True, False]])),
            [[0, 0, 0], [1, 0, 0], [0, 0, 0]],
        ),
    ],
)
def test_confusions_by_hand(detections, objects, expected):
    assert error_analysis.confusion(detections, objects, 2).tolist() == expected


def test_figure_4_by_hand():
    cats = [[100 * i, 0, 100 * i + 9, 9] for i in range(1, 6)]
    objects = truth(*cats, A, B, labels=[1] * 5 + [2, 3])
    loose = [200, 0, 202, 9]
    detections = found(cats[0], loose, A, B, FAR, cats[2])  # the sixth is past the top 5
    kinds = error_analysis.error_kinds(detections, objects, ["cat", "dog", "car"])
    assert kinds.tolist() == [[1, 1, 1, 1, 1], [0] * 5, [0] * 5]
