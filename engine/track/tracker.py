"""A lasting id for each object of a video, by ByteTrack (Zhang et al., 2022) from `trackers`."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from engine.predict.result import Result
from engine.track.line_counter import LineCounter
from utils.detections import Detections, area, intersection, overlap
from utils.messages import InputError

PATIENCE = 30  # frames for which an object may be hidden and keep its id
INSIDE = 0.7  # of the smaller box: with this much in the other, two are guesses at one object,
ALIKE = 0.25  # unless their IoU is under this, as a passenger's and a bus's is
WEAK = 0.4  # of the threshold: a detection this strong can carry a track on, but not start one


@dataclass
class Track:
    """What is remembered of one object."""

    number: int  # from 1, in each video
    last_seen: int = 0
    votes: Counter[int] = field(default_factory=Counter)  # frames, by label


class Tracker:
    """Give it each frame's result in order. With a `line`, it also counts."""

    def __init__(self, classes: list[str], line: Sequence[float] | None = None) -> None:
        try:
            from trackers import ByteTrackTracker
        except ImportError as error:
            # Later releases require the OpenCV that needs libGL, beside the headless one.
            cure = 'pip install "trackers==2.1.*"'
            raise InputError(f"tracking needs another package: {cure}") from error
        self._algorithm, self.classes, self.line = ByteTrackTracker, classes, line
        self.reset()

    def reset(self) -> None:
        """Start on another video."""
        self.counter = None if self.line is None else LineCounter(self.line)
        self._byte_track = self._algorithm(
            lost_track_buffer=PATIENCE, track_activation_threshold=0.5, high_conf_det_threshold=0.5
        )
        self._tracks: dict[int, Track] = {}  # by ByteTrack's id
        self._frames = self._numbers = 0

    def update(self, result: Result) -> None:
        """Set the result's `tracks` and `counts`. Weak detections that carry a track on join it."""
        self._frames += 1
        usable = result.weak.take(result.weak.scores > WEAK * result.conf)
        found = Detections.join([result.found, usable])
        rows = _distinct(found.boxes)
        objects = found.take(rows)
        tracks = self._follow(objects, is_strong=rows < len(result))

        # What can be counted must be seen. `usable` is the start of `weak`, which is sorted.
        followed = rows[np.flatnonzero([track is not None for track in tracks])] - len(result)
        result.accept(followed[followed >= 0])

        overlaps = overlap(result.found.boxes[:, None], objects.boxes)
        owners = [tracks[row.argmax()] for row in overlaps]
        result.tracks = [track.number if track else None for track in owners]
        if self.counter:
            self.counter.check_fits(*result.image.shape[1::-1])
            for track, box in zip(tracks, objects.boxes, strict=True):
                if track:
                    ((label, _),) = track.votes.most_common(1)
                    self.counter.update(track.number, self.classes[label - 1], box)
            result.line, result.counts = self.counter.line, self.counter.counts
        self._forget_the_lost()

    def _follow(self, objects: Detections, is_strong: np.ndarray) -> list[Track | None]:
        from supervision import Detections as Given

        # ByteTrack only asks which side of its threshold a score is on, and ours is the model's.
        given = Given(objects.boxes, confidence=is_strong.astype(float))
        given.data["row"] = np.arange(len(given))
        followed = self._byte_track.update(given)
        tracks: list[Track | None] = [None] * len(objects.boxes)
        for row, key in zip(followed.data.get("row", []), followed.tracker_id, strict=True):
            if key >= 0:
                if key not in self._tracks:
                    self._numbers += 1
                    self._tracks[key] = Track(self._numbers)
                tracks[row] = track = self._tracks[key]
                track.last_seen = self._frames
                track.votes[int(objects.labels[row])] += 1
        return tracks

    def _forget_the_lost(self) -> None:
        for key, track in list(self._tracks.items()):
            if self._frames - track.last_seen > 2 * PATIENCE:
                del self._tracks[key]
                if self.counter:
                    self.counter.forget(track.number)


def _distinct(boxes: np.ndarray) -> np.ndarray:
    """One row for each object, from boxes that come best first.

    Class is no guide: a kangaroo that is now a dog and now a sheep is one object.
    """
    smaller = np.minimum.outer(area(boxes), area(boxes))
    is_inside = area(intersection(boxes[:, None], boxes)) > INSIDE * smaller
    is_same = is_inside & (overlap(boxes[:, None], boxes) > ALIKE)
    rows: list[int] = []
    for row in range(len(boxes)):
        if not is_same[row, rows].any():
            rows.append(row)
    return np.array(rows, dtype=int)
