"""Labels that state another size than their photo has: it was turned, resized or mistyped."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from data.formats.common.records import RawLabels, Record
from data.formats.common.shapes import points_of
from utils.images import TURNS, Header, turn_boxes
from utils.messages import count

MAX_SIDE = 10**6
SLACK = 1.05  # a box that ends a little past the border says nothing about the size

Size = tuple[int, int]


class Mismatch(NamedTuple):
    """A photo whose labels state another size."""

    record: Record
    stated: Size
    frame: Size  # the photo's size, turned as it was when it was labelled

    def leaves(self, size: Size) -> bool:
        ends = np.nan_to_num(np.array(self.record.boxes), posinf=0).reshape(-1, 4)[:, 2:]
        return bool((ends > np.multiply(size, SLACK) + 1).any())


def measure(record: Record, header: Header | None) -> Size:
    """The image's upright size."""
    stated = _stated(record)
    if header is None:
        if stated is None and record.boxes and not record.relative:  # then clip nothing
            ends = np.nan_to_num(np.array(record.boxes)[:, 2:], posinf=0).max(axis=0)
            width, height = np.ceil(ends).clip(1, MAX_SIDE).astype(int)
            stated = width, height
        return stated or (1, 1)
    if stated is None and record.size and not any(problem.fatal for problem in record.problems):
        record.report_image(f"the size is missing or 0; used the image's, {_shown(header.size)}")
    return header.size


def reconcile(raw: RawLabels, headers: Sequence[Header | None]) -> None:
    """Scale and turn the boxes, so that they lie on the upright photos."""
    mismatches, turned, unknown = [], [], []
    for record, header in zip(raw.records, headers, strict=True):
        if header and header.orientation > 1 and record.boxes and record.size is None:
            unknown.append(record.id)
        elif header and (stated := _stated(record)) and stated != header.size:
            frame = header.size
            if _was_turned(stated, header):
                frame = frame[1], frame[0]
                turned.append((record, header))
            if stated != frame and not record.relative:
                mismatches.append(Mismatch(record, stated, frame))
    if scaled := _scale_resized(mismatches):
        record, stated, frame = scaled[0]
        raw.notes.append(
            f"scaled the boxes of {count(len(scaled), 'photo')} resized after labelling, "
            f"such as {record.id}, from {_shown(stated)} to {_shown(frame)}"
        )
    for record, header in turned:
        _turn(record, header)
    if unknown:  # labels that state no size don't show whether their tool turned the photo
        raw.notes.append(
            f"EXIF rotation on {count(len(unknown), 'photo')}, such as {unknown[0]}: the boxes are "
            "taken as drawn on the upright photo; draw_boxes.py shows whether they were"
        )


def _scale_resized(mismatches: list[Mismatch]) -> list[Mismatch]:
    """Returns those that were scaled, and reports the others.

    Photos that came to one size in one way are judged together, as a box near the top left
    corner fits any size.
    """
    groups = defaultdict(list)
    for each in mismatches:
        groups[each.frame, _same_shape(each.stated, each.frame)].append(each)
    scaled = []
    for (frame, same_shape), group in groups.items():
        too_large = [each.leaves(frame) for each in group]
        disproved = [each.leaves(each.stated) for each in group]
        if same_shape:
            disproved = [a and not b for a, b in zip(disproved, too_large, strict=True)]
            resized = 2 * sum(disproved) <= len(group)
        else:  # only the boxes of several photos tell stretching from a mistyped size
            resized = sum(too_large) >= max(3, len(group) / 5) and not any(disproved)
        for each, stays in zip(group, disproved, strict=True):
            if resized and not stays and each.stated != frame[::-1]:
                _stretch(each.record, np.divide(frame, each.stated))
                scaled.append(each)
            else:
                sizes = f"the labels say {_shown(each.stated)} but the image is {_shown(frame)}"
                each.record.report_image(f"{sizes}; used the image's size")
    return scaled


def _stated(record: Record) -> Size | None:
    if record.size and 1 <= record.size[0] < MAX_SIDE and 1 <= record.size[1] < MAX_SIDE:
        return round(record.size[0]), round(record.size[1])
    return None


def _was_turned(stated: Size, header: Header) -> bool:
    """Whether `stated` is the shape of the stored pixels, and not that of the upright photo."""
    return (
        TURNS[header.orientation][0]
        and _same_shape(stated, header.size[::-1])
        and (stated == header.size[::-1] or not _same_shape(stated, header.size))
    )


def _turn(record: Record, header: Header) -> None:
    if record.upright:
        # Label Studio scales its polygons, but not its boxes, by the stored photo's size.
        _stretch(record, np.divide(header.size, header.size[::-1]), only=list(record.outlines))
    else:
        own = header._replace(size=(1, 1)) if record.relative else header
        _move(record, lambda boxes: turn_boxes(boxes, own))


def _stretch(record: Record, factors: np.ndarray, only: list[int] | slice = slice(None)) -> None:
    _move(record, lambda boxes: boxes * np.tile(factors, 2), only)


def _move(
    record: Record, move: Callable[[np.ndarray], np.ndarray], only: list[int] | slice = slice(None)
) -> None:
    """Apply a function of boxes [N, 4] to a record's boxes, and to its polygons' points."""
    boxes = np.array(record.boxes, dtype=np.float64).reshape(-1, 4)
    boxes[only] = move(boxes[only])
    record.boxes = [(x1, y1, x2, y2) for x1, y1, x2, y2 in boxes.tolist()]
    for index, polygons in record.outlines.items():
        record.outlines[index] = [move(np.tile(p, 2))[:, :2] for p in points_of(polygons)]


def _same_shape(a: Size, b: Size) -> bool:
    """Whether two sizes have one aspect ratio, but for rounding to whole pixels."""
    return abs(a[0] * b[1] - a[1] * b[0]) <= max(*a, *b)


def _shown(size: Size) -> str:
    return f"{size[0]}×{size[1]}"
