"""From a reader's records to `Annotations`: the checks that are the same for every format."""

import math
from collections.abc import Sequence
from itertools import chain

import numpy as np

from data.annotations import TEXT, Annotations, offsets_of
from data.classes import classes_for, distinct, labels_in
from data.formats.records import RawLabels, Record
from data.reading.files import Files, stem
from utils.images import TURNS, Header, ImageFile, read_header, turn_boxes
from utils.messages import InputError, progress

MAX_SIDE = 10**6


def validate(raw: RawLabels, files: Files, scale_boxes: bool) -> Annotations:
    """Put every box in its upright image's pixels, clip it, and drop it if nothing is left.

    What is wrong with a record is added to its `problems`.
    """
    records = raw.records
    measured = [_measure(r, files, scale_boxes) for r in progress(records, "measuring images")]
    sizes = np.array([size for size, _ in measured], dtype=np.int64).reshape(-1, 2)
    names = list(chain.from_iterable(record.names for record in records))
    spellings = list(set(names))
    classes = distinct(raw.classes) if raw.classes else classes_for(spellings)
    label_of = dict(zip(spellings, labels_in(classes, spellings), strict=True))

    counts = np.array([len(record.names) for record in records], dtype=np.int64)
    limits = np.tile(sizes, 2).repeat(counts, axis=0)
    relative = np.array([record.relative for record in records], dtype=bool).repeat(counts)
    written = np.array([box for record in records for box in record.boxes]).reshape(-1, 4)
    with np.errstate(over="ignore"):
        boxes = np.where(relative[:, None], written * limits, written).clip(0, limits)
    annotations = Annotations(
        classes=tuple(printable(name) for name in classes),
        ids=np.array([printable(record.id) for record in records], dtype=TEXT),
        label_files=np.array([printable(record.label_file) for record in records], dtype=TEXT),
        image_files=np.array([printable(record.image_file) for record in records], dtype=TEXT),
        spans=np.array([record.span for record in records], dtype=np.int64).reshape(-1, 2),
        sizes=sizes,
        labelled=np.array([record.label_file != "" for record in records], dtype=bool),
        readable=np.array([readable for _, readable in measured], dtype=bool),
        offsets=offsets_of(counts),
        boxes=boxes,
        labels=np.array([label_of[name] for name in names], dtype=np.int64),
        difficult=np.array([flag for record in records for flag in record.difficult], dtype=bool),
        positions=np.arange(len(names)) - offsets_of(counts)[:-1].repeat(counts),
    )

    keep = np.isfinite(written).all(axis=1) & (boxes[:, 2:] > boxes[:, :2]).all(axis=1)
    for index, owner in zip(np.flatnonzero(~keep), annotations.owners[~keep], strict=True):
        corners = ", ".join(f"{value:g}" for value in written[index])
        box = f"the {names[index].strip()} at ({corners}) {_fault(written[index])}; dropped"
        report(records[owner], box)
    return annotations.keep_objects(keep)


def report(record: Record, message: str) -> None:
    """A file that describes many images needs the image named too."""
    shared = record.label_file and stem(record.label_file) != record.id
    record.report(f"{record.id}: {message}" if shared else message)


def printable(text: str) -> str:
    """Escapes the bytes of a file name that are not UTF-8, which no file of ours could hold."""
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


def _fault(box: Sequence[float] | np.ndarray) -> str:
    x1, y1, x2, y2 = box
    if not all(map(math.isfinite, box)):
        return "has a coordinate that is missing or not a number (decimals need a point)"
    if x2 < x1 or y2 < y1:
        return "has a maximum below its minimum"
    return "has no area" if x1 == x2 or y1 == y2 else "lies outside the image"


def _measure(record: Record, files: Files, scale_boxes: bool) -> tuple[tuple[int, int], bool]:
    """The image's upright size, and whether its header opens. Moves the boxes to match it."""
    stated = None
    if record.size and 1 <= record.size[0] < MAX_SIDE and 1 <= record.size[1] < MAX_SIDE:
        stated = round(record.size[0]), round(record.size[1])
    header = _header(record, files) if record.image_file else None
    if header is None:
        if stated is None and record.boxes and not record.relative:  # then clip nothing
            ends = np.nan_to_num(np.array(record.boxes)[:, 2:], posinf=0).max(axis=0)
            width, height = np.ceil(ends).clip(1, MAX_SIDE).astype(int)
            stated = width, height
        return stated or (1, 1), False

    real = f"{header.size[0]}×{header.size[1]}"
    if stated is None:
        if record.size and not any(problem.fatal for problem in record.problems):
            report(record, f"the size is missing or 0; used the image's, {real}")
    elif stated != header.size:
        _reconcile(record, stated, header, scale_boxes)
    return header.size, True


def _header(record: Record, files: Files) -> Header | None:
    try:
        if printable(record.image_file) != record.image_file:
            raise InputError("its name is not UTF-8; rename it")
        files.note(record.image_file)
        return read_header(ImageFile(record.image_file, *record.span))
    except InputError as error:
        message = str(error).removeprefix(f"{record.image_file}: ")
        record.report(f"{record.id}: {message}" if record.span[1] else message)
        record.problems[-1] = record.problems[-1]._replace(file=record.image_file)
        return None


def _reconcile(record: Record, stated: tuple[int, int], header: Header, scale_boxes: bool) -> None:
    """The labels state another size than the image has: it was turned, resized or mistyped."""
    turned = (
        TURNS[header.orientation][0]
        and _same_shape(stated, header.size[::-1])
        and (stated == header.size[::-1] or not _same_shape(stated, header.size))
    )
    frame = header.size[::-1] if turned else header.size
    boxes = np.array(record.boxes).reshape(-1, 4)
    sizes = f"the labels say {stated[0]}×{stated[1]} but the image is {frame[0]}×{frame[1]}"
    if stated != frame and not record.relative:
        if scale_boxes:
            boxes = boxes * np.tile(np.divide(frame, stated), 2)
        elif _same_shape(stated, frame):
            cure = "--set scale_boxes=true scales the boxes"
            report(record, f"{sizes}, so it was resized after labelling; {cure}")
        else:
            report(record, f"{sizes}; used the image's size")
    if turned:
        boxes = turn_boxes(boxes, header._replace(size=(1, 1)) if record.relative else header)
    record.boxes = [(x1, y1, x2, y2) for x1, y1, x2, y2 in boxes.tolist()]


def _same_shape(a: tuple[int, int], b: tuple[int, int]) -> bool:
    """Whether two sizes have one aspect ratio, but for rounding to whole pixels."""
    return abs(a[0] * b[1] - a[1] * b[0]) <= max(*a, *b)
