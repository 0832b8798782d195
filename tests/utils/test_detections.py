from dataclasses import replace

import numpy as np

from utils.detections import Detections, candidates, nms

BOXES = np.array([[0, 0, 10, 10], [1, 0, 11, 10], [0, 1, 10, 11], [20, 20, 30, 30]], float)
FOUND = Detections(BOXES, np.array([1, 1, 2, 1]), np.array([0.6, 0.9, 0.7, 0.1]))


def test_images_follow_their_rows():
    found = replace(FOUND, images=np.array([5, 6, 7, 8]))
    joined = Detections.join([found.take([3]), FOUND.take([]), found.take(found.labels == 2)])
    assert joined.images.tolist() == [8, 7] and Detections.join([FOUND, FOUND]).images is None
    assert (joined.labels.tolist(), joined.scores.tolist()) == ([1, 2], [0.1, 0.7])


def test_nothing_joined_is_empty():
    nothing = Detections.join([])
    assert (nothing.boxes.shape, nothing.images.shape) == ((0, 4), (0,))


def test_a_box_is_kept_by_its_best_class():
    found = candidates(BOXES, np.array([[0.3, 0.4], [0.2, 0.1], [0.9, 0], [0, 0]]), conf=0.25)
    assert (found.labels.tolist(), found.scores.tolist()) == ([2, 1], [0.4, 0.9])
    assert (found.boxes == BOXES[[0, 2]]).all()


def test_nms_keeps_a_box_of_another_class_unless_agnostic():
    assert nms(FOUND, 0.5).scores.tolist() == [0.9, 0.7, 0.1]  # the IoUs are 9/11 and 81/119
    assert nms(FOUND, 0.5, agnostic=True).scores.tolist() == [0.9, 0.1]
    assert nms(FOUND, 0.85).scores.tolist() == [0.9, 0.7, 0.6, 0.1]


def test_the_length_is_the_number_of_detections():
    found = candidates(BOXES, np.array([[0.3, 0.4], [0.2, 0.1], [0.9, 0], [0, 0]]), 0.05, True)
    assert (len(found), found.labels.tolist()) == (5, [1, 2, 1, 2, 1])


def test_it_unpacks_as_the_manual_shows():
    boxes, labels, scores = Detections([[0, 0, 1, 1]], [7], [0.5])
    assert (boxes, labels, scores) == ([[0, 0, 1, 1]], [7], [0.5])
