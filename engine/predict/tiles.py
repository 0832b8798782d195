"""One set of detections from several views of a photo: its tiles, and their mirror images.

Two boxes are one object if they agree on the part of the photo that both views saw. Each side of
the merged box comes from the views that did not cut it off, and its score is a vote of all the
views that could have seen it.
"""

from collections.abc import Sequence

import numpy as np

from utils.detections import Detections, area, intersection, nms, overlap

SAME = 0.5  # the IoU from which two views show one object
EDGE = 0.03  # of a tile: a side this near its edge was probably cut off there
SEEN_WELL = 1 / 7  # of a view's side: a smaller object is easily missed, so the view's vote shrinks
FAINT = 0.01  # a weaker detection may join an object, but is not worth a search for its matches
OUTWARDS = np.array([-1, -1, 1, 1])


def merge_views(
    views: Sequence[Detections], windows: np.ndarray, iou: float, agnostic: bool = False
) -> Detections:
    """`views[i]` is what was found in `windows[i]`, in the photo's pixels. Window 0 is whole."""
    found = Detections.join(views)
    owners = np.repeat(np.arange(len(views)), [len(view.labels) for view in views])
    classes = [found.labels == label for label in np.unique(found.labels)]
    merged = [_OneClass(found.take(rows), owners[rows], windows).objects() for rows in classes]
    return nms(Detections.join(merged), iou, agnostic)


class _OneClass:
    """The detections of one class in every view, which are gathered into objects."""

    def __init__(self, found: Detections, owners: np.ndarray, windows: np.ndarray) -> None:
        self.found, self.boxes, self.scores = found, found.boxes, found.scores
        self.owners, self.windows = owners, windows
        own = windows[owners]
        margins = EDGE * np.tile(own[:, 2:] - own[:, :2], 2)
        self.cut = (np.abs(self.boxes - own) < margins) & (own != windows[0])  # [N, 4]
        self.free = np.ones(len(owners), dtype=bool)

    def objects(self) -> Detections:
        """Whole boxes go first, and take in their fragments."""
        order = np.argsort(-self.scores * np.where(self.cut.any(axis=1), 0.5, 1), kind="stable")
        objects = []
        for first in order[self.scores[order] > FAINT].tolist():
            if self.free[first]:
                members, box = self._gather(first)
                votes = self._votes(box)
                score = votes[self.owners[members]] @ self.scores[members] / votes.sum()
                objects.append(Detections(box[None], self.found.labels[:1], score[None]))
        return Detections.join([*objects, self.found.take(self.free)])

    def _gather(self, first: int) -> tuple[list[int], np.ndarray]:
        """A box that was cut off grows with each match, and may then reach further tiles."""
        members, box, cut = [first], self.boxes[first], self.cut[first]
        self.free[first] = False
        while matches := self._matches(box, cut, members):
            members += matches
            self.free[matches] = False
            box, cut = self._combine(members, box)
        return members, box

    def _matches(self, box: np.ndarray, cut: np.ndarray, members: list[int]) -> list[int]:
        """The best match from each view that has none yet."""
        is_heard = np.zeros(len(self.windows), dtype=bool)
        is_heard[self.owners[members]] = True
        rows = np.flatnonzero(self.free & ~is_heard[self.owners])
        known = np.where(cut, box, self.windows[0])  # past a cut side, the object may go on
        ours = intersection(box, self.windows[self.owners[rows]])
        agreement = overlap(ours, intersection(self.boxes[rows], known))
        close = agreement > SAME
        rows = rows[close][np.argsort(-(agreement * self.scores[rows])[close])]
        _, firsts = np.unique(self.owners[rows], return_index=True)
        return rows[firsts].tolist()

    def _combine(self, members: list[int], box: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The members' box, and which of its sides every one of them had cut off."""
        boxes, is_seen = self.boxes[members], ~self.cut[members]
        trust = self.scores[members] * self._votes(box)[self.owners[members]]
        weights = trust[:, None] * is_seen
        mean = (weights * boxes).sum(axis=0) / np.maximum(weights.sum(axis=0), 1e-30)
        furthest = (boxes * OUTWARDS).max(axis=0) * OUTWARDS
        cut = ~is_seen.any(axis=0)
        return np.where(cut, furthest, mean), cut

    def _votes(self, box: np.ndarray) -> np.ndarray:
        """Each view's say on an object: little if it holds only part of it, or shows it tiny."""
        size = max(area(box), 1e-6)
        visible = area(intersection(box, self.windows)) / size
        clear = np.minimum(1, size / area(self.windows) / SEEN_WELL**2)
        return visible**2 * clear + 1e-12
