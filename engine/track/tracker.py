"""A lasting id for each object of a video.

The method is ByteTrack's (Zhang et al., 2022): a Kalman filter says where each object should be,
and is matched by overlap to the strong detections first, then to the weak ones. Here the filter
runs on real time, and boxes are widened for a last round of matching, as in C-BIoU (Yang et al.,
2023), so that skipped frames and fast objects are followed too. Nothing appears out of thin air,
so a track that starts near where another was lost takes over its id.
"""

import math
from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import replace
from statistics import median_low
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from engine.track.counters import Line, Sighting, Zone
from engine.track.tally import Event, Tally
from utils.detections import Detections, area, intersection, overlap
from utils.messages import InputError, flag
from utils.video.frames import USUAL_RATE

WEAK = 0.4  # of `conf`: a detection this strong can carry a track on, but not start one
# Two boxes of one class are one object if this much of the smaller is in the other, unless their
# IoU is tiny, as a near and a far person's is. For two classes, IoU decides: 95% of the riders in
# VOC2007 have less than 0.56 with their horse or bike.
NESTED, NEAR_AND_FAR, SAME_OBJECT = 0.6, 0.25, 0.6
STRONG_IOU, WEAK_IOU = 0.2, 0.4  # the least with which a detection carries a track on
OTHER_CLASS = 0.6  # the share of its IoU that a detection of another class gets
WIDEN = 0.5  # of a box, on each side
FRESH = 1.0  # seconds for which a hidden object is matched by IoU
FEWEST_STEPS = 3.5  # or that many of the usual steps between frames, where frames are far apart
MAX_HIDDEN = 4.0  # seconds for which a new track can take over its id, unless it has left the frame
REACH = 3.0  # box sizes, at most, between the two: one, and one more for each second hidden
# Standard deviations, in those of a detection's position (about 5% of its box), and seconds.
FIRST_SPEED, ACCELERATION = 100.0, 30.0


class Motion:
    """A Kalman filter of constant velocity on a box's centre. Its size follows with no velocity.

    Variances are in units of a detection's own, so one 2×2 covariance serves both axes and boxes
    of any size.
    """

    def __init__(self, box: np.ndarray) -> None:
        self.centre, self.size = (box[:2] + box[2:]) / 2, box[2:] - box[:2]
        self.velocity = np.zeros(2)
        self.covariance = np.diag([1, FIRST_SPEED**2])  # of position and velocity

    @property
    def box(self) -> np.ndarray:
        return np.concatenate([self.centre - self.size / 2, self.centre + self.size / 2])

    def predict(self, seconds: float) -> None:
        step = np.array([[1, seconds], [0, 1]])
        noise = np.array([[seconds**3 / 3, seconds**2 / 2], [seconds**2 / 2, seconds]])
        self.centre = self.centre + seconds * self.velocity
        self.covariance = step @ self.covariance @ step.T + ACCELERATION**2 * noise

    def correct(self, box: np.ndarray) -> None:
        gain = self.covariance[0] / (self.covariance[0, 0] + 1)
        error = (box[:2] + box[2:]) / 2 - self.centre
        self.centre = self.centre + gain[0] * error
        self.velocity = self.velocity + gain[1] * error
        self.size = self.size + gain[0] * (box[2:] - box[:2] - self.size)
        self.covariance = self.covariance - np.outer(gain, self.covariance[0])


class Track:
    """What is remembered of one object."""

    def __init__(self, box: np.ndarray) -> None:
        self.motion, self.last_box = Motion(box), box
        self.evidence = 0.0  # a detection adds 0 at the threshold, and 1 at a score of 1
        self.number: int | None = None  # from 1 in each video, once it is confirmed
        self.votes: dict[int, float] = defaultdict(float)  # summed scores, by label
        self.uncounted: list[tuple[list[float], float]] = []  # boxes and times
        self.last_time, self.missed_frames = 0.0, 0

    @property
    def label(self) -> int:
        return max(self.votes, key=self.votes.__getitem__)

    def see(self, found: Detections, evidence: float, time: float) -> None:
        """`found` is one detection."""
        self.last_box, self.last_time, self.missed_frames = found.boxes, time, 0
        self.votes[int(found.labels)] += float(found.scores)
        self.evidence += evidence
        self.uncounted.append((found.boxes.tolist(), time))

    def has_left(self, size: tuple[int, int]) -> bool:
        """Whether it should be outside the frame by now."""
        (x, y), (width, height) = self.motion.centre, size
        return bool(self.missed_frames) and not (0 <= x <= width and 0 <= y <= height)

    def distance_to(self, new: "Track") -> float:
        """From where it was last seen or should be now, as a share of how far it can have got."""
        places = self.motion.centre, (self.last_box[:2] + self.last_box[2:]) / 2
        reach = min(REACH, 1 + new.last_time - self.last_time) * math.sqrt(area(self.motion.box))
        return min(math.dist(place, new.motion.centre) for place in places) / max(reach, 1e-6)


class Tracked(NamedTuple):
    """One frame's outcome."""

    rows: np.ndarray  # of the detections: the strong ones, and weak ones that carry a track on
    tracks: list[int | None]  # for each of those rows
    tally: Tally


class Tracker:
    """Give it each frame's detections in order. It tells its `counters` where the objects are."""

    def __init__(
        self,
        classes: list[str],
        counters: Sequence[Line | Zone] = (),
        fps: float | None = None,
        max_hidden: float | None = None,
    ) -> None:
        self.classes, self.counters = classes, counters
        self.max_hidden = MAX_HIDDEN if max_hidden is None else max_hidden
        if not 0 <= self.max_hidden <= 86_400:
            raise InputError(f"{flag('max_hidden', max_hidden)}: must be 0 to 86400 seconds")
        self._step = 1 / float(fps or USUAL_RATE)  # seconds, between frames that have no time
        self.reset()

    def reset(self) -> None:
        """Start on another video."""
        self._tracks: list[Track] = []
        self.size: tuple[int, int] | None = None  # of the first frame
        self.unrecorded = 0.0  # seconds, in the gaps that the recording has had
        self._time, self._numbers, self._fresh = -self._step, 0, FRESH
        self._steps: deque[float] = deque(maxlen=3)  # seconds between the last few frames
        for counter in self.counters:
            counter.reset()

    def update(
        self,
        found: Detections,
        conf: ArrayLike,
        size: tuple[int, int],
        time: float | None = None,
        duration: float | None = None,
    ) -> Tracked:
        """`found` has weak ones too, `conf` may be one for each, and `size` is (width, height)."""
        if self.size is None:
            for counter in self.counters:
                counter.place(*size)
            self.size = size
        # All is kept in the first frame's pixels, as a stream may change its size.
        scale = np.divide(size, self.size)
        evidence = (found.scores - conf) / np.maximum(np.subtract(1, conf), 1e-6)
        is_strong = found.scores > conf
        rows = np.flatnonzero(found.scores > np.multiply(WEAK, conf))
        found = replace(found, boxes=found.boxes / np.tile(scale, 2))
        time = self._time + self._step if time is None else time
        self._advance(time, duration or self._step)

        owners = self._associate(found, rows[_distinct(found.take(rows))].tolist(), is_strong)
        for row, track in owners.items():
            track.see(found.take(row), float(evidence[row]), time)
        lost = [track for track in self._tracks if self._is_lost(track, self.size)]
        self._tracks = [track for track in self._tracks if track not in lost]
        hidden = [
            track
            for track in self._tracks
            if track.number and track.missed_frames and not track.has_left(self.size)
        ]
        for track in owners.values():
            if track.number is None and len(track.uncounted) > 1:
                self._confirm(track, hidden)
        sightings = [s for track in [*owners.values(), *hidden] for s in self._sightings(track)]

        numbers = {row: track.number for row, track in owners.items() if track.number}
        kept = sorted({*np.flatnonzero(is_strong).tolist(), *numbers})
        ended = [track.number for track in lost if track.number]
        states = [counter.update(sightings, ended, time) for counter in self.counters]
        tally = Tally(states, tuple(scale.tolist()))
        return Tracked(np.array(kept, int), [numbers.get(row) for row in kept], tally)

    def open_stays(self) -> list[Event]:
        """How the stays in zones would end, if the video did now."""
        zones = [counter for counter in self.counters if isinstance(counter, Zone)]
        return [event for zone in zones for event in zone.open_stays()]

    def _advance(self, time: float, duration: float) -> None:
        """Move the clock and the tracks on. A single long step is a gap, and ages every track."""
        step = max(0, time - self._time) if self._steps else duration
        self._steps.append(step)
        self._time = time
        self._fresh = max(min(FRESH, self.max_hidden), FEWEST_STEPS * median_low(self._steps))
        horizon = max(MAX_HIDDEN, self._fresh)
        self.unrecorded += step if step > horizon else 0
        for track in self._tracks:
            track.missed_frames += 1
            # Any longer, and a parked object's slight speed would carry it out of the frame.
            if time - track.last_time <= horizon:
                track.motion.predict(step)

    def _is_lost(self, track: Track, size: tuple[int, int]) -> bool:
        hidden = self._time - track.last_time
        if track.number is None:
            return track.missed_frames > 1 or hidden > self._fresh
        return hidden > self._fresh and (hidden > self.max_hidden or track.has_left(size))

    def _associate(
        self, found: Detections, rows: list[int], is_strong: np.ndarray
    ) -> dict[int, Track]:
        """Each row's track, and a new one for each strong detection that is left over."""
        strong = [row for row in rows if is_strong[row]]
        weak = [row for row in rows if not is_strong[row]]
        fresh = [track for track in self._tracks if self._time - track.last_time <= self._fresh]
        confirmed = [track for track in fresh if track.number]
        owners: dict[int, Track] = {}
        for tracks, candidates, least, widen in (
            (confirmed, strong, STRONG_IOU, 0),
            (confirmed, weak, WEAK_IOU, 0),
            (fresh, strong, STRONG_IOU, WIDEN),
        ):
            free = [track for track in tracks if track not in owners.values()]
            left = [row for row in candidates if row not in owners]
            if free and left:
                similarity = _similarity(free, found.take(left), widen)
                owners |= {left[j]: free[i] for i, j in best_pairs(similarity, least)}
        for row, track in owners.items():
            track.motion.correct(found.boxes[row])
        new = {row: Track(found.boxes[row]) for row in strong if row not in owners}
        self._tracks += new.values()
        return dict(sorted((owners | new).items()))

    def _confirm(self, new: Track, hidden: list[Track]) -> None:
        """It takes the place of the nearest of `hidden` that it could be, or earns its own id."""
        _, start = new.uncounted[0]
        alike = [track for track in hidden if track.label == new.label and track.last_time < start]
        earlier = min(alike, key=lambda track: track.distance_to(new), default=None)
        if earlier and earlier.distance_to(new) < 1:
            hidden.remove(earlier)
            self._tracks.remove(earlier)
            new.number = earlier.number
            for label, votes in earlier.votes.items():
                new.votes[label] += votes
        elif new.evidence >= 1:
            new.number = self._numbers = self._numbers + 1

    def _sightings(self, track: Track) -> list[Sighting]:
        """A track's first boxes are counted too, once it is confirmed."""
        if track.number is None:
            return []
        name = self.classes[track.label - 1]
        if track.missed_frames:
            return [Sighting(track.number, name, track.motion.box.tolist(), self._time, True)]
        path, track.uncounted = track.uncounted, []
        return [Sighting(track.number, name, *place) for place in path]


def _distinct(found: Detections) -> list[int]:
    """One row for each object. NMS leaves a person's torso, and a kangaroo as dog and as sheep."""
    boxes, areas = found.boxes, area(found.boxes)
    iou = overlap(boxes[:, None], boxes)
    is_nested = area(intersection(boxes[:, None], boxes)) > NESTED * np.minimum.outer(areas, areas)
    is_one_class = found.labels[:, None] == found.labels
    is_same = np.where(is_one_class, is_nested & (iou > NEAR_AND_FAR), iou > SAME_OBJECT)
    rows: list[int] = []
    for row, same in enumerate(is_same.tolist()):
        if not any(same[earlier] for earlier in rows):
            rows.append(row)
    return rows


def _similarity(tracks: list[Track], found: Detections, widen: float) -> np.ndarray:
    """[tracks, detections]: the IoU of boxes that are widened by this share on each side."""

    def widened(boxes: np.ndarray) -> np.ndarray:
        margin = widen * (boxes[:, 2:] - boxes[:, :2])
        return boxes + np.hstack([-margin, margin])

    expected = np.array([track.motion.box for track in tracks])
    is_alike = np.array([track.label for track in tracks])[:, None] == found.labels
    iou = overlap(widened(expected)[:, None], widened(found.boxes))
    return np.where(is_alike, iou, OTHER_CLASS * iou)


def best_pairs(similarity: np.ndarray, least: float) -> list[tuple[int, int]]:
    """Rows and columns, each at most once, the most similar first."""
    pairs, similarity = [], similarity.copy()
    while similarity.max(initial=0) > least:
        row, column = divmod(int(similarity.argmax()), similarity.shape[1])
        pairs.append((row, column))
        similarity[row] = similarity[:, column] = 0
    return pairs
