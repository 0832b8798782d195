"""Each image's real size, and moving boxes that were drawn on it turned or at another size."""

from collections.abc import Callable

import numpy as np

from data.annotations import Problem
from data.formats.records import Record
from data.reading.files import Files
from data.reading.outlines import points_of
from utils.images import TURNS, Header, read_header, turn_boxes
from utils.messages import InputError

MAX_SIDE = 10**6


def measure(record: Record, header: Header | None, scale_boxes: bool) -> tuple[int, int]:
    """The image's upright size. Moves the boxes to match it."""
    stated = None
    if record.size and 1 <= record.size[0] < MAX_SIDE and 1 <= record.size[1] < MAX_SIDE:
        stated = round(record.size[0]), round(record.size[1])
    if header is None:
        if stated is None and record.boxes and not record.relative:  # then clip nothing
            ends = np.nan_to_num(np.array(record.boxes)[:, 2:], posinf=0).max(axis=0)
            width, height = np.ceil(ends).clip(1, MAX_SIDE).astype(int)
            stated = width, height
        return stated or (1, 1)

    real = f"{header.size[0]}×{header.size[1]}"
    if stated is None:
        if record.size and not any(problem.fatal for problem in record.problems):
            record.report_image(f"the size is missing or 0; used the image's, {real}")
    elif stated != header.size:
        _reconcile(record, stated, header, scale_boxes)
    return header.size


def header_of(record: Record, files: Files) -> Header | None:
    if not record.image_file:
        return None
    try:
        files.note(record.image_file)
        return read_header(record.image)
    except InputError as error:
        message = f"{record.id}: {error.reason}" if record.span[1] else error.reason
        record.problems.append(Problem(record.image_file, message))
        return None


def _reconcile(record: Record, stated: tuple[int, int], header: Header, scale_boxes: bool) -> None:
    """The labels state another size than the image has: it was turned, resized or mistyped."""
    turned = (
        TURNS[header.orientation][0]
        and _same_shape(stated, header.size[::-1])
        and (stated == header.size[::-1] or not _same_shape(stated, header.size))
    )
    frame = header.size[::-1] if turned else header.size
    sizes = f"the labels say {stated[0]}×{stated[1]} but the image is {frame[0]}×{frame[1]}"
    if stated != frame and not record.relative:
        if scale_boxes:
            _move(record, lambda boxes: boxes * np.tile(np.divide(frame, stated), 2))
        elif _same_shape(stated, frame):
            cure = "--set scale_boxes=true scales the boxes"
            record.report_image(f"{sizes}, so it was resized after labelling; {cure}")
        else:
            record.report_image(f"{sizes}; used the image's size")
    if turned and record.upright:
        # Label Studio scales its polygons, but not its boxes, by the stored photo's size.
        stretch = np.tile(np.divide(header.size, frame), 2)
        _move(record, lambda boxes: boxes * stretch, only=list(record.outlines))
    elif turned:
        own = header._replace(size=(1, 1)) if record.relative else header
        _move(record, lambda boxes: turn_boxes(boxes, own))


def _move(
    record: Record, move: Callable[[np.ndarray], np.ndarray], only: list[int] | slice = slice(None)
) -> None:
    """Apply a function of boxes [N, 4] to a record's boxes, and to its polygons' points."""
    boxes = np.array(record.boxes, dtype=np.float64).reshape(-1, 4)
    boxes[only] = move(boxes[only])
    record.boxes = [(x1, y1, x2, y2) for x1, y1, x2, y2 in boxes.tolist()]
    for index, polygons in record.outlines.items():
        record.outlines[index] = [move(np.tile(p, 2))[:, :2] for p in points_of(polygons)]


def _same_shape(a: tuple[int, int], b: tuple[int, int]) -> bool:
    """Whether two sizes have one aspect ratio, but for rounding to whole pixels."""
    return abs(a[0] * b[1] - a[1] * b[0]) <= max(*a, *b)
