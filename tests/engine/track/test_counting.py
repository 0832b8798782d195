import json

import numpy as np
import pytest

from engine.predict.detector import Detector
from engine.track.line_counter import LineCounter
from tests.helpers import command
from tests.squares import scene, use_squares, write_clip


@pytest.fixture(autouse=True)
def squares(monkeypatch):
    use_squares(monkeypatch)


def test_twenty_objects_slid_across_a_line_count_twenty(capsys):
    """Twelve red ones go right in the upper lane, and eight green ones left in the lower."""
    frames = [
        scene(
            *[(8 * time - 80 * n - 30, 10, 30) for n in range(12)],
            *[(224 - 8 * time + 100 * n, 70, 30, 1) for n in range(8)],
        )
        for time in range(145)
    ]
    flags = "--count-line", "112,0,112,112", "--json"
    status, out, err = command(capsys, "predict", write_clip("clip.mp4", frames), *flags)
    lines = [json.loads(line) for line in out.splitlines()]
    expected = {"red": {"left": 0, "right": 12}, "green": {"left": 8, "right": 0}}
    assert status == 0 and lines[-1]["counts"] == expected and lines[0]["counts"] == {}
    assert err.splitlines()[-1].split() == ["total", "8", "12"]
    tracks = {found["track"] for line in lines for found in line["detections"]}
    assert tracks - {None} == set(range(1, 21))


def test_an_id_outlasts_faint_frames_a_gap_and_a_change_of_class():
    looks = [(0, 1)] * 6 + [(0, 0.2)] * 3 + [(0, 0)] * 4 + [(1, 1)] * 3
    detector = Detector.load(count_line=(80, 0, 80, 112))
    results = detector([scene((10 + 4 * n, 40, 40, *look)) for n, look in enumerate(looks)])
    assert results[5].tracks == results[-1].tracks == [1] and results[10].tracks == []
    assert results[7].tracks == [1] and results[7].scores.tolist() == pytest.approx([0.2])
    assert results[-1].counts == {"red": {"left": 0, "right": 1}}
    assert results[-1].to_supervision().tracker_id.tolist() == [1]


@pytest.mark.parametrize(
    ("side", "objects"), [(40, 1), (16, 2)], ids=["a second box", "a passenger"]
)
def test_a_box_inside_another(side, objects):
    detector = Detector.load(count_line=(112, 0, 112, 112))
    for x in range(40, 140, 4):
        result = detector(scene((x, 20, 64), (x, 20, side, 1, 0.8)))
    assert len(result) == 2 and sum(own["right"] for own in result.counts.values()) == objects


def test_tracks_that_have_left_are_forgotten():
    detector = Detector.load(count_line=(80, 0, 80, 112))
    for time in range(400):
        detector(scene((20 * (time % 50), 40, 60)))
    assert detector.tracker._numbers == 8
    assert len(detector.tracker._tracks) == len(detector.tracker.counter._last) <= 2


@pytest.mark.parametrize(
    ("line", "path", "counts"),
    [
        ((50, 0, 50, 100), [(30, 50), (70, 50), (30, 50)], {"left": 1, "right": 1}),
        ((50, 100, 50, 0), [(30, 50), (70, 50)], {"left": 0, "right": 1}),  # either end first
        ((0, 50, 100, 60), [(50, 80), (50, 20)], {"up": 1, "down": 0}),
        (
            (50, 0, 50, 100),
            [(30, 50), *[(49, 50), (51, 50)] * 3, (70, 50)],
            {"left": 0, "right": 1},
        ),
        ((50, 0, 50, 100), [(30, 50), (51, 50), (30, 50)], None),  # touches it and turns back
        ((50, 0, 50, 100), [(30, 150), (70, 150)], None),  # passes beyond its end
    ],
)
def test_what_counts_as_a_crossing(line, path, counts):
    counter = LineCounter(line)
    for x, y in path:
        counter.update(1, "dog", np.array([x - 10, y - 10, x + 10, y + 10]))
    assert counter.counts.get("dog") == counts


@pytest.mark.parametrize(
    ("line", "message"),
    [("300,0,300,100", "outside the frame of 224×112"), (".5,0,.5,1", "pixels")],
)
def test_a_line_that_nothing_could_cross(capsys, line, message):
    clip = write_clip("clip.mp4", [scene()] * 2)
    status, _, err = command(capsys, "predict", clip, "--count-line", line)
    assert status == 2 and message in err
