import numpy as np
import pytest
import torch

from tests.squares import find_squares, scene

NAMES = ["red", "green", "red"]


@pytest.fixture
def result():
    squares = (10, 10, 20), (100, 50, 20, 1, 0.8), (180, 30, 20, 0, 0.4)
    return find_squares()(scene(*squares))


def test_it_iterates_as_named_tuples_which_pandas_takes_for_rows(result):
    _, second, _ = result
    box, score = pytest.approx((100, 50, 120, 70), abs=1e-3), pytest.approx(0.8)
    assert second._asdict() == {
        "name": "green",
        "score": score,
        "box": box,
        "label": 2,
        "track": None,
    }
    assert isinstance(second, tuple) and type(second.score) is float


@pytest.mark.parametrize(
    ("index", "rows"),
    [
        (1, [1]),
        (-1, [2]),
        (slice(1, None), [1, 2]),
        ([2, 0], [2, 0]),
        ([], []),
        (torch.tensor([True, False, True]), [0, 2]),
        (np.array([False, False, False]), []),
        (torch.tensor(1), [1]),
    ],
    ids=str,
)
def test_indexing_gives_a_result(result, index, rows):
    result.tracks, boxes = [7, 8, 9], result.boxes
    part = result[index]
    assert part.names == [NAMES[row] for row in rows] and part.tracks == [7 + row for row in rows]
    assert part.boxes.equal(boxes[rows]) and len(result) == len(result.boxes) == 3
    assert len(part[part.scores > 0].to_dict()["detections"]) == len(rows)


def test_numpy_gives_arrays(result):
    boxes, labels = result.numpy().boxes, result.numpy().labels
    assert isinstance(boxes, np.ndarray) and boxes.shape == (3, 4) and labels.tolist() == [1, 2, 1]
    with pytest.raises(IndexError):
        result[3]


def test_captions_fit_their_boxes_unless_a_size_is_given():
    result = find_squares()(scene((800, 400, 120), size=(2240, 1120)))
    _, top, _, _ = result.boxes[0].int().tolist()

    def caption_width(**options):
        return np.asarray(result.draw(**options))[: top - 1].any(axis=(0, 2)).sum()

    assert caption_width(labels=False) == 0
    assert 80 < caption_width() <= 122 < caption_width(font_size=50)
    outline = np.asarray(result.draw(line_thickness=7))[460, :, 1]
    assert np.count_nonzero(outline) == 14


def test_a_result_for_supervision():
    found = find_squares()(scene((100, 50, 20, 1))).to_supervision()
    assert found.xyxy.tolist() == [pytest.approx([100, 50, 120, 70], abs=1e-3)]
    assert (found.class_id.tolist(), found["class_name"].tolist()) == ([1], ["green"])
    assert len(find_squares()(scene()).to_supervision()) == 0
