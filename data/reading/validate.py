"""From a reader's records to `Annotations`: the checks that are the same for every format."""

import math
from collections.abc import Sequence
from itertools import chain

import numpy as np

from data.annotations import MASK_SIDE, TEXT, Annotations, Problem, offsets_of, printable
from data.classes import classes_for, distinct, joined, labels_in
from data.formats.common.files import Files
from data.formats.common.records import DOUBLED, NO_IMAGE, NO_PHOTOS, RawLabels, Record
from data.formats.common.shapes import TO_CORNERS, mask_in, points_of
from data.reading.sizes import measure, reconcile
from utils.detections import overlap
from utils.images import Header, read_header
from utils.messages import InputError, count, progress

SAME_BOX = 0.9  # the IoU from which two boxes of one class are one object, labelled twice


def validate(raw: RawLabels, files: Files, masks: bool = False) -> Annotations:
    """Put every box in its upright image's pixels, clip it, and drop it if nothing is left.

    What is wrong with a record is added to its `problems`, and each box that is not handed on to
    `raw.left_out`. Polygons are drawn only for `masks`, as that takes longer than all the rest.
    """
    records = raw.records
    headers = [header_of(record, files) for record in progress(records, "measuring images")]
    measured = [measure(r, h) for r, h in zip(records, headers, strict=True)]
    sizes = np.array(measured, dtype=np.int64).reshape(-1, 2)
    reconcile(raw, headers)

    names = list(chain.from_iterable(record.names for record in records))
    spellings = sorted(set(names))
    classes = joined([raw.classes, distinct(spellings)]) if raw.classes else classes_for(spellings)
    label_of = dict(zip(spellings, labels_in(classes, spellings), strict=True))

    counts = np.array([len(record.names) for record in records], dtype=np.int64)
    limits = np.tile(sizes, 2).repeat(counts, axis=0)
    relative = np.array([record.relative for record in records], dtype=bool).repeat(counts)
    written = np.array([box for record in records for box in record.boxes]).reshape(-1, 4)
    bounded = written.clip(-1e9, 1e9)
    pixels = np.where(relative[:, None], bounded * limits, bounded)
    boxes = pixels.clip(0, limits)
    annotations = Annotations(
        classes=tuple(printable(name) for name in classes),
        ids=np.array([printable(record.id) for record in records], dtype=TEXT),
        label_files=np.array([printable(record.label_file) for record in records], dtype=TEXT),
        image_files=np.array([printable(record.image_file) for record in records], dtype=TEXT),
        spans=np.array([record.span for record in records], dtype=np.int64).reshape(-1, 2),
        sizes=sizes,
        labelled=np.array([record.label_file != "" for record in records], dtype=bool),
        readable=np.array([header is not None for header in headers], dtype=bool),
        known=np.ones((len(records), len(classes)), dtype=bool),
        background=np.zeros(len(records), dtype=bool),
        serials=np.arange(len(records)),
        offsets=offsets_of(counts),
        boxes=boxes,
        labels=np.array([label_of[name] for name in names], dtype=np.int64),
        difficult=np.array([flag for record in records for flag in record.difficult], dtype=bool),
        positions=np.arange(len(names)) - offsets_of(counts)[:-1].repeat(counts),
        masks=np.full((len(names), MASK_SIDE**2 // 8), 255, dtype=np.uint8),
    )

    owners, finite = annotations.owners, np.isfinite(written).all(axis=1)
    keep = finite & (boxes[:, 2:] > boxes[:, :2]).all(axis=1)
    homeless = ~annotations.has_image[owners] & annotations.has_image.any()
    # People fetch the labels of every split, and the photos of only some.
    fetched = [rows for rows in raw.splits.values() if annotations.has_image[rows].any()]
    absent = set(chain(*raw.splits.values())) - set(chain(*fetched))
    for index in np.flatnonzero(homeless):
        raw.left_out[names[index], NO_PHOTOS if owners[index] in absent else NO_IMAGE] += 1
    doubled = doubles(annotations, keep & ~annotations.difficult)  # those are not scored
    keep &= ~doubled & ~homeless
    for index in np.flatnonzero(~keep & ~homeless):
        reason, fault = (DOUBLED, "is labelled twice") if doubled[index] else _fault(written[index])
        corners = ", ".join(f"{value:g}" for value in written[index])
        fault = f"the {names[index].strip()} at ({corners}) {fault}"
        records[owners[index]].drop(names[index], reason, fault)
    raw.left_out.update(chain.from_iterable(record.dropped for record in records))

    # A pixel, as VOC counts from 1; and fractions may have as few as two decimals.
    rounding = np.maximum(1, relative * limits.max(axis=1) / 100) + 1e-6
    past = overshoot(pixels, limits)
    clipped = keep & (past > rounding)
    _report_clipped(records, owners[clipped], past[clipped])
    for file, own in _by_label_file(records, owners, finite & ~homeless):
        if not relative[own].any() and are_fractions(pixels[own]):
            message = "its boxes look like fractions of the image, but this format holds pixels"
            raw.problems.append(Problem(file, message, fatal=True))
        elif cause := why_outside(pixels[own], limits[own], rounding[own], raw.convention):
            raw.problems.append(Problem(file, *cause))
    if masks:
        _draw_masks(records, annotations, keep)
    return annotations.keep_objects(keep)


def doubles(annotations: Annotations, valid: np.ndarray) -> np.ndarray:
    """[M] those of the `valid` boxes that repeat another of their image and class.

    In the order of their top left corners, a box need only be compared with those just before it.
    """
    kinds = annotations.owners * (len(annotations.classes) + 1) + annotations.labels
    starts = annotations.boxes[:, :2].sum(axis=1)
    order = np.lexsort((starts, kinds))
    order = order[valid[order]]
    kinds, starts, boxes = kinds[order], starts[order], annotations.boxes[order]
    reach = (boxes[:, 2:] - boxes[:, :2]).sum(axis=1) * (1 / SAME_BOX - 1)
    doubled, a, step = np.zeros(len(valid), dtype=bool), np.arange(len(order)), 1
    while len(a := a[a >= step]):
        a = a[(kinds[a] == kinds[a - step]) & (starts[a] - starts[a - step] <= reach[a])]
        same = overlap(boxes[a], boxes[a - step]) >= SAME_BOX
        doubled[order[a[same]]] = True
        a, step = a[~same], step + 1
    return doubled


def _report_clipped(records: Sequence[Record], owners: np.ndarray, past: np.ndarray) -> None:
    rows, starts = np.unique(owners, return_index=True)
    for row, own in zip(rows, np.split(past, starts[1:]), strict=False):
        boxes = count(len(own), "box")
        records[row].report_image(
            f"has {boxes} up to {own.max():.0f} pixels past the border; clipped"
        )


def _by_label_file(
    records: Sequence[Record], owners: np.ndarray, chosen: np.ndarray
) -> list[tuple[str, np.ndarray]]:
    """The `chosen` objects of each file. Files of one image are taken together, by their folder."""
    groups: dict[str, int] = {}
    numbers = np.array([groups.setdefault(r.source, len(groups)) for r in records], dtype=np.int64)
    objects = np.flatnonzero(chosen)
    objects = objects[np.argsort(numbers[owners[objects]], kind="stable")]
    present, starts = np.unique(numbers[owners[objects]], return_index=True)
    names = list(groups)
    return list(zip([names[n] for n in present], np.split(objects, starts[1:]), strict=False))


def _draw_masks(records: Sequence[Record], annotations: Annotations, keep: np.ndarray) -> None:
    for row, record in enumerate(progress(records, "drawing masks")):
        scale = annotations.sizes[row] if record.relative else 1
        for position, polygons in record.outlines.items():
            index = annotations.offsets[row] + position
            if keep[index]:
                in_pixels = [points * scale for points in points_of(polygons)]
                annotations.masks[index] = mask_in(annotations.boxes[index], in_pixels)


def _fault(box: np.ndarray) -> tuple[str, str]:
    """The reason for leaving it out, and the words for its report."""
    x1, y1, x2, y2 = box
    if not all(map(math.isfinite, box)):
        fault = "has a coordinate that is missing or not a number (decimals need a point)"
        return "unreadable", fault
    if x2 <= x1 or y2 <= y1:
        return "no area", "has a maximum below its minimum" if x2 < x1 or y2 < y1 else "has no area"
    return "outside the image", "lies outside the image"


def overshoot(boxes: np.ndarray, limits: np.ndarray) -> np.ndarray:
    """[M] how many pixels each box reaches past its image. `limits` are w, h, w, h."""
    return np.maximum(-boxes, boxes - limits).max(axis=1)


def are_fractions(boxes: np.ndarray) -> bool:
    """Whether boxes that should be in pixels all lie within the image's first one or two."""
    return bool((abs(boxes) <= 1.5).all() and (boxes % 1).any())


def why_outside(
    boxes: np.ndarray, limits: np.ndarray, rounding: np.ndarray, own: str
) -> tuple[str, bool] | None:
    """The likely cause if many of `boxes` leave their images, and whether that is beyond doubt.

    `own` is the convention that they were read by.
    """
    outside = overshoot(boxes, limits) > rounding
    fault = f"{outside.sum():,} of {count(len(boxes), 'box')} reach past the border"
    numbers = boxes @ np.linalg.inv(TO_CORNERS[own])
    for convention, matrix in TO_CORNERS.items() if outside.mean() > 0.2 else ():
        other = numbers @ matrix
        fits = (overshoot(other, limits) <= rounding) & (other[:, 2:] > other[:, :2]).all(axis=1)
        if fits.mean() > 0.95:
            cause = f"they would fit as {convention}, but this format holds {own}; convert them"
            return f"{fault}; {cause}", bool(outside.mean() > 0.5 or outside.sum() >= 10)
    if outside.mean() > 0.5:
        return f"{fault}; were they drawn on photos of another size or orientation?", False
    return None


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
