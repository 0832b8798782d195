import numpy as np
import pytest

from engine.track.counters import counters_from
from engine.track.tracker import Tracker
from utils.detections import Detections

CLASSES = ["person", "motorbike", "dog", "sheep"]
UPRIGHT = 320, 0, 320, 480


def box(x, y=200, width=100, height=200, label=1, score=0.9):
    """By its centre."""
    return x - width / 2, y - height / 2, x + width / 2, y + height / 2, label, score


def follow(frames, line=UPRIGHT, times=None, conf=0.5):
    """Each frame's outcome, at 25 frames a second."""
    tracker = Tracker(CLASSES, counters_from(line, None))
    times = times or [number / 25 for number in range(len(frames))]
    return [
        tracker.update(detections(*boxes), conf, (640, 480), time)
        for boxes, time in zip(frames, times, strict=True)
    ]


def detections(*boxes):
    rows = np.reshape(boxes, (-1, 6))
    return Detections(rows[:, :4], rows[:, 4].astype(int), rows[:, 5])


def counts(outcomes):
    return {name: (*own.values(),) for name, own in outcomes[-1].tally.lines[0].counts.items()}


def test_two_people_side_by_side_keep_an_id_each():
    outcomes = follow([[box(x), box(x + 40, score=0.8)] for x in range(200, 400, 5)])
    assert all(outcome.tracks == [1, 2] for outcome in outcomes[1:])
    assert counts(outcomes) == {"person": (0, 2)}


def test_an_id_is_on_one_box_of_a_frame_whatever_the_boxes():
    random = np.random.default_rng(0)
    frames = [
        [box(*random.uniform(200, 300, 2), label=random.integers(1, 3), score=s) for s in scores]
        for scores in np.sort(random.random((60, 6)))[:, ::-1]
    ]
    for outcome in follow(frames):
        numbers = [track for track in outcome.tracks if track]
        assert len(numbers) == len(set(numbers)) and len(outcome.rows) == len(outcome.tracks)


def test_a_rider_and_a_motorbike_are_one_of_each():
    """Their IoU is 0.5, a little over that in VOC2007's 000305 and 000655."""
    frames = [[box(x, width=200, label=2), box(x, score=0.8)] for x in range(200, 400, 10)]
    assert counts(follow(frames)) == {"motorbike": (0, 1), "person": (0, 1)}


@pytest.mark.parametrize(("side", "people"), [(90, 1), (30, 2)], ids=["a torso", "a far person"])
def test_a_box_inside_another_of_its_class(side, people):
    frames = [[box(x), box(x, width=side, height=side, score=0.8)] for x in range(200, 400, 5)]
    assert counts(follow(frames)) == {"person": (0, people)}


def test_a_kangaroo_that_is_now_a_dog_now_a_sheep_and_now_both_is_one():
    looks = [[3], [4], [3, 4], [3]] * 5
    frames = [
        [box(220 + 10 * n + label, label=label) for label in labels]
        for n, labels in enumerate(looks)
    ]
    outcomes = follow(frames)
    assert counts(outcomes) == {"dog": (0, 1)} and outcomes[-2].tracks == [1, None]


@pytest.mark.parametrize("seed", range(3))
def test_a_box_that_trembles_on_the_line_counts_once_at_most(seed):
    places = np.random.default_rng(seed).normal(320, 5, 900)
    assert sum(counts(follow([[box(x)] for x in places])).get("person", ())) <= 1


def test_a_tracks_first_box_counts_too():
    assert counts(follow([[box(x, width=160)] for x in (280, 360, 440)])) == {"person": (0, 1)}


@pytest.mark.parametrize(
    "frames",
    [
        [[box(x, width=40)] for x in range(20, 620, 34)],
        [[box(x)] * (x % 20 == 0) for x in range(100, 510, 10)],
        [[box(x)] * (not 250 < x < 390) for x in range(100, 500, 8)],
    ],
    ids=["0.85 of its width a frame", "seen on every other frame", "hidden at the line"],
)
def test_a_hard_object_keeps_its_id(frames):
    outcomes = follow(frames)
    assert outcomes[-1].tracks == [1] and counts(outcomes) == {"person": (0, 1)}


def test_skipped_frames_are_bridged_by_their_real_time():
    times = [0, 0.04, 0.08, 0.12, 0.16, 0.9, 0.94]
    outcomes = follow([[box(100 + 400 * time, width=40)] for time in times], times=times)
    assert [outcome.tracks for outcome in outcomes[1:]] == [[1]] * 6


@pytest.mark.parametrize("conf", [0.1, 0.8])
def test_a_weak_box_carries_a_track_on_but_starts_none(conf):
    scores = [0.9 * conf, 0.9 * conf, 0.95, 0.95, 0.9 * conf, 0.1 * conf]
    outcomes = follow([[box(100, score=score)] for score in scores], conf=conf)
    assert [outcome.tracks for outcome in outcomes] == [[], [], [None], [1], [1], []]


def test_a_doubtful_object_gets_its_id_later_and_is_counted_from_its_start():
    """A score of 0.65 is 0.3 of the way from 0.5 to 1, so it takes four."""
    outcomes = follow([[box(x, score=0.65)] for x in (310, 335, 360, 385)])
    assert [outcome.tracks for outcome in outcomes] == [[None]] * 3 + [[1]]
    assert counts(outcomes) == {"person": (0, 1)}


def in_a_room(*spells):
    """Each spell is a list of frames, at 10 a second. The zone is the whole frame."""
    tracker = Tracker(CLASSES, counters_from(None, (0, 0, 640, 0, 640, 480, 0, 480)), fps=10)
    frames = [detections(*boxes) for spell in spells for boxes in spell]
    return [tracker.update(found, 0.5, (640, 480)).tally.zones[0] for found in frames]


@pytest.mark.parametrize(
    ("hidden", "then", "entered"),
    [
        (30, box(300, width=50, height=50), 1),
        (30, box(400, width=50, height=50), 2),  # over three of its sizes away
        (30, box(200, width=50, height=50, label=3), 2),
        (45, box(200, width=50, height=50), 2),  # over four seconds
    ],
)
def test_a_track_that_starts_where_one_was_lost_continues_its_stay(hidden, then, entered):
    states = in_a_room([[box(200, width=50, height=50)]] * 5, [[]] * hidden, [[then]] * 2)
    assert sum(states[-1].entered.values()) == entered
    assert states[34].inside == {"person": 1} and states[34].seconds == {1: pytest.approx(3.4)}


def test_one_that_walks_out_of_the_frame_is_not_the_next_to_walk_in():
    leaving = [[box(x)] for x in range(500, 620, 20)]
    states = in_a_room(leaving, [[]] * 20, leaving[::-1])
    assert states[10].inside == {} and states[-1].entered == {"person": 2}


def test_the_line_and_the_tracks_scale_with_a_stream_that_shrinks():
    tracker = Tracker(CLASSES, counters_from(UPRIGHT, None))
    for x in range(200, 400, 10):
        scale = 1 if x < 300 else 0.25
        found = detections(box(x * scale, 200 * scale, 100 * scale, 200 * scale))
        outcome = tracker.update(found, 0.5, (640 * scale, 480 * scale))
    assert outcome.tracks == [1] and counts([outcome]) == {"person": (0, 1)}
    assert outcome.tally.scale == (0.25, 0.25)


def test_tracks_that_have_left_are_forgotten():
    line, zone = counters_from(UPRIGHT, (0, 0, 640, 0, 640, 480, 0, 480))
    tracker = Tracker(CLASSES, [line, zone])
    for time in range(400):
        tracker.update(detections(box(30 * (time % 20))), 0.5, (640, 480), time / 10)
    assert zone.entered["person"] == line.counts["person"]["right"] == 20
    assert len(tracker._tracks) == len(line._passages) == len(zone._stays) <= 2


def entries(places, times, **options):
    """Of a zone that is the whole frame. A place is an x, or None where nothing is seen."""
    (zone,) = counters = counters_from(None, (0, 0, 640, 0, 640, 480, 0, 480))
    tracker = Tracker(CLASSES, counters, **options)
    for x, time in zip(places, times, strict=True):
        tracker.update(detections(*[box(x)] if x else []), 0.5, (640, 480), time)
    return zone.entered["person"]


@pytest.mark.parametrize(("gap", "expected"), [(0.5, 1), (3, 1), (5, 2), (900, 2)])
@pytest.mark.parametrize("rate", [2, 25])
def test_a_gap_with_no_frames_counts_as_one_in_which_nothing_is_seen(gap, expected, rate):
    """As when a stream breaks off, and comes back."""
    times = [start + n / rate for start in (0, 4 / rate + gap) for n in range(5)]
    assert entries([200] * 10, times) == expected


def test_a_single_frame_before_a_gap_starts_no_stay():
    assert counts(follow([[box(x)] for x in (300, 340, 340)], times=[0, 900, 900.04])) == {}


def test_a_time_lapse_has_no_gaps():
    assert entries([200, 200, 200, None, None, 200, 200], range(0, 420, 60), fps=1 / 60) == 1


@pytest.mark.parametrize(("hidden", "limit", "expected"), [(60, 70, 1), (60, 50, 2), (0.8, 0.5, 2)])
def test_max_hidden_holds_for_an_object_that_was_creeping(hidden, limit, expected):
    """At 20 pixels a second, it would be out of the frame in 22."""
    places = [200, 202, 204, 206, 208, *[None] * round(10 * hidden), 210, 210]
    assert entries(places, [n / 10 for n in range(len(places))], max_hidden=limit) == expected
