import numpy as np
import pytest

from engine.track.counters import Line, Sighting, Zone, counters_from
from engine.track.tally import Event
from utils.messages import InputError

SQUARE = 40, 0, 80, 0, 80, 100, 40, 100


def walk(counter, path):
    """A box of 20 pixels a side, at one place a second."""
    counter.place(200, 200)
    boxes = [(x - 10, y - 10, x + 10, y + 10) for x, y in path]
    return [counter.update([Sighting(1, "dog", box, t)], [], t) for t, box in enumerate(boxes)]


@pytest.mark.parametrize(
    ("line", "path", "counts"),
    [
        ((50, 0, 50, 100), [(30, 50), (70, 50), (30, 50)], {"left": 1, "right": 1}),
        ((50, 100, 50, 0), [(30, 50), (70, 50)], {"left": 0, "right": 1}),  # either end first
        ((0, 50, 100, 60), [(50, 80), (50, 20)], {"up": 1, "down": 0}),
        ((50, 0, 50, 100), [(30, 50), *[(47, 50), (53, 50)] * 3], {"left": 0, "right": 1}),
        ((50, 0, 50, 100), [(30, 50), (51, 50), (30, 50)], None),  # touches it and turns back
        ((50, 0, 50, 100), [(30, 150), (70, 150)], None),  # passes beyond its end
    ],
)
def test_what_counts_as_a_crossing(line, path, counts):
    assert walk(Line(line), path)[-1].counts.get("dog") == counts


@pytest.mark.parametrize(("point", "counts"), [("centre", None), ("bottom", {"up": 0, "down": 1})])
def test_feet_cross_before_the_centre(point, counts):
    line = Line((0, 50, 100, 50), point=point)
    assert walk(line, [(50, 30), (50, 45)])[-1].counts.get("dog") == counts


def test_a_stay_lasts_through_trembling_at_the_edge():
    states = walk(Zone(SQUARE), [(x, 50) for x in (20, 41, 38, 41, 60, 100, 60)])
    assert [state.inside.get("dog", 0) for state in states] == [0, 1, 0, 1, 1, 0, 1]
    assert states[4].seconds == {1: 3} and states[-1].entered == {"dog": 2}
    assert [event for state in states for event in state.events] == [
        Event(1, "zone 1", 1, "dog", "in"),
        Event(4, "zone 1", 1, "dog", "out", 3),
        Event(6, "zone 1", 1, "dog", "in"),
    ]


def test_a_box_that_loses_its_legs_for_a_frame_stays_in_a_zone_on_the_floor():
    zone = Zone((0, 80, 100, 80, 100, 120, 0, 120), point="bottom")
    zone.place(200, 200)
    for number, bottom in enumerate([100, 50, 100]):
        state = zone.update([Sighting(1, "man", (40, 0, 60, bottom), number / 25)], [], number / 25)
    assert state.entered == {"man": 1}


def test_a_stay_ends_when_it_was_last_seen_or_with_the_video():
    zone = Zone(SQUARE)
    walk(zone, [(60, 50)] * 3)
    assert zone.update([], [1], 9).events == [Event(2, "zone 1", 1, "dog", "out", 2)]
    walk(zone, [(60, 50)] * 6)
    assert zone.open_stays() == [Event(5, "zone 1", 1, "dog", "inside", 5)]


def test_a_zone_may_be_concave():
    u_shape = [(0, 0), (30, 0), (30, 70), (70, 70), (70, 0), (100, 0), (100, 100), (0, 100)]
    states = walk(Zone(u_shape), [(50, 30), (50, 85)])
    assert [state.inside for state in states] == [{}, {"dog": 1}]


def test_one_shape_or_several_as_numbers_or_pairs():
    pairs = [(1, 2), (3, 4), (9, 2)]
    assert [c.name for c in counters_from(pairs[:2], np.array(pairs))] == ["line 1", "zone 1"]
    several = counters_from([(1, 2, 3, 4), pairs[:2]], [pairs, SQUARE])
    assert [c.name for c in several] == ["line 1", "line 2", "zone 1", "zone 2"]


@pytest.mark.parametrize(
    "line",
    [
        "50%,10, 50%,100%",
        ("50%", 10, "50%", "100%"),
        [("50%", 10), ("50%", "100%")],
        ["50%,10,50%,100%"],
    ],
)
def test_per_cent_are_of_each_videos_own_frame(line):
    (counter,) = counters_from(line, None)
    for width, height in ((640, 480), (100, 50)):
        counter.place(width, height)
        assert counter.points.tolist() == [[width / 2, 10], [width / 2, height]]


@pytest.mark.parametrize(
    ("line", "zone", "message"),
    [
        ((1, 2, 3), None, "four numbers"),
        ("1,2,3,4%%", None, "four numbers"),
        ("50%,0,112,0", None, "same point"),
        ("150%,0,150%,100%", None, "outside the frame"),
        ((1, 2, 3, float("nan")), None, "four numbers"),
        ((5, 5, 5, 5), None, "same point"),
        ((300, 0, 300, 100), None, "outside the frame of 224×112"),
        ((0.5, 0, 0.5, 1), None, "not in 0..1"),
        (None, (0, 0, 50, 50), "three or more corners"),
        (None, (0, 0, 50, 50, 9, 9, 4), "three or more corners"),
        (None, (0, 0, 50, 50, 90, 90), "on one line"),
        (None, (0, 200, 50, 200, 50, 300), "outside the frame"),
    ],
)
def test_a_shape_that_could_count_nothing_is_refused(line, zone, message):
    with pytest.raises(InputError, match=message):
        for counter in counters_from(line, zone):
            counter.place(224, 112)


@pytest.mark.parametrize(("x", "is_noted"), [(10, True), (630, True), (64, False)])
def test_a_line_along_the_edge_gets_a_note(capsys, x, is_noted):
    Line((x, 0, x, 480)).place(640, 480)
    assert ("along the edge" in capsys.readouterr().err) == is_noted
