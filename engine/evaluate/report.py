"""The error report that `evaluate.py` writes."""

import io
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from data.annotations import Annotations
from data.reading.crowding import lost_objects
from engine.evaluate.detections import truth_of
from engine.evaluate.scoring import Evaluation
from utils import error_analysis, page, plots
from utils.detections import Detections
from utils.draw_box import drawable, font_for
from utils.error_analysis import Mistake
from utils.files import shown, write_whole
from utils.images import read_image
from utils.messages import InputError, count, say
from utils.metrics import FALSE, TRUE, curves, match

MATRIX_CLASSES = 40
WORST, MISTAKES, SIDE = 12, 100, 510
Layers = dict[str, tuple[np.ndarray, np.ndarray]]  # colour → boxes and labels


def write_report(scores: Evaluation, out: Path) -> None:
    """Writes `report.html` and `precision_recall.png`."""
    images, predicted = scores.scored.images, scores.predicted
    truth, sure = truth_of(images), predicted.take(predicted.scores > scores.conf)
    outcome, aimed = match(sure, truth)
    missed = ~images.difficult
    missed[aimed[outcome == TRUE]] = False

    by_class = curves(scores.detections, truth, len(images.classes))
    chart = plots.precision_recall(images.classes, by_class, list(scores.ap.values()))
    write_whole(out / "precision_recall.png", chart)
    mistakes = error_analysis.likely_mistakes(predicted, scores.detections, truth, scores.conf)
    content = page.page(
        f"{scores.origin} on {count(len(images), f'{scores.scored.split} image')}",
        *(page.paragraph(f"Warning: {text}.", "warning") for text in scores.warnings),
        _summary(scores, missed),
        page.section("Precision and recall", "At IoU 0.5.", page.picture(chart, "png", "curves")),
        _kinds_of_error(scores.detections, images),
        _confusions(sure, images),
        _worst_images(sure, outcome, missed, images),
        _label_mistakes(mistakes, predicted, images),
    )
    write_whole(out / "report.html", content)
    listed = f", with {count(len(mistakes), 'likely label mistake')}" if mistakes else ""
    say(f"report: {out / 'report.html'}{listed}")


def _summary(scores: Evaluation, missed: np.ndarray) -> Any:
    images, resize = scores.scored.images, scores.resize
    plain, side = ~images.difficult, resize.size // resize.stride
    forced, by_the_grid = np.zeros_like(missed), ""
    if scores.assignment:
        forced = _forced_misses(scores, missed)
        by_the_grid = (
            f" Of {missed.sum():,} missed objects, {forced.sum():,} get no cell of their own "
            f"in the {side}×{side} grid, and a cell is trained to report only one."
        )
    counts = np.column_stack([images.class_counts(mask) for mask in (plain, missed, forced)])
    counts_of = dict(zip(images.classes, counts.tolist(), strict=True))

    threshold, f1, precision, recall = error_analysis.best_f1(scores.predicted, truth_of(images))
    return page.section(
        "No objects to score" if scores.map is None else f"mAP {scores.map:.3f} ({scores.metric})",
        f"Precision, recall, misses, confusions and pictures are at --conf {scores.conf:g}. "
        f"The best F1 on these images is {f1:.3f}, at --conf {threshold:.3f}: "
        f"precision {precision:.3f}, recall {recall:.3f}.{by_the_grid}",
        page.table(
            ["class", "AP", "precision", "recall", "objects", "missed", "of those, by the grid"],
            ([*row, *counts_of[row[0]]] for row in scores.rows()),
        ),
    )


def _forced_misses(scores: Evaluation, missed: np.ndarray) -> np.ndarray:
    """The misses that the grid explains. Objects that were found go last, and keep their cells."""
    images, order = scores.scored.images, np.lexsort((~missed, scores.scored.images.owners))
    ordered = replace(images, boxes=images.boxes[order], difficult=images.difficult[order])
    forced = np.zeros_like(missed)
    forced[order] = lost_objects(ordered, scores.resize, scores.tile, scores.assignment or "")
    return forced & missed


def _kinds_of_error(detections: Detections, images: Annotations) -> Any:
    kinds = error_analysis.error_kinds(detections, truth_of(images), images.classes)
    shares = 100 * kinds / kinds.sum(axis=1, keepdims=True).clip(min=1)
    mean = shares.sum(axis=0) / max(1, kinds.any(axis=1).sum())
    scored = np.flatnonzero(images.class_counts(~images.difficult))
    rows = [("mean of the classes", mean), *((images.classes[k], shares[k]) for k in scored)]
    return page.section(
        "Kinds of error, as in the paper's Figure 4",
        "Each class's N best detections, for its N objects. Localisation: the right class "
        "with IoU 0.1 to 0.5, or a duplicate. Similar and other: IoU over 0.1 with an object "
        "of another class (only VOC's classes have similar ones). Background: the rest.",
        page.table(
            ["class", *error_analysis.KINDS],
            ([name, *(f"{share:.1f}%" for share in row)] for name, row in rows),
        ),
    )


def _confusions(detections: Detections, images: Annotations) -> Any:
    matrix = error_analysis.confusion(detections, truth_of(images), len(images.classes))
    totals = (matrix.sum(axis=0) + matrix.sum(axis=1))[1:]
    largest = np.argsort(-totals, kind="stable")[:MATRIX_CLASSES]
    shown = [*(k + 1 for k in sorted(largest) if totals[k]), 0]
    names = [images.classes[k - 1] if k else "(nothing)" for k in shown]
    text = "Rows are the labels, and columns what was detected there at IoU 0.5."
    if np.count_nonzero(totals) > MATRIX_CLASSES:
        text += f" Only the {MATRIX_CLASSES} largest classes."
    counts = matrix[np.ix_(shown, shown)].tolist()
    return page.section("Confusion matrix", text, page.heat_table(names, counts))


def _worst_images(
    found: Detections, outcome: np.ndarray, missed: np.ndarray, images: Annotations
) -> Any:
    misses = np.bincount(images.owners[missed], minlength=len(images))
    false = np.bincount(found.images[outcome == FALSE], minlength=len(images))
    faults = (misses + false) * images.readable
    figures = []
    for row in np.argsort(-faults, kind="stable")[: min(WORST, np.count_nonzero(faults))]:
        right = found.take((found.images == row) & (outcome == TRUE))
        wrong = found.take((found.images == row) & (outcome == FALSE))
        lost = missed & (images.owners == row)
        layers = {
            "lime": (right.boxes, right.labels),
            "yellow": (images.boxes[lost], images.labels[lost]),
            "red": (wrong.boxes, wrong.labels),
        }
        with suppress(InputError):  # it was named when detecting failed on it
            caption = (
                f"{images.ids[row]}: {misses[row]} missed, {count(false[row], 'false positive')}"
            )
            figures.append(page.figure(_draw(images, row, layers), caption))
    text = (
        "Green: true positive. Yellow: missed. Red: false positive." if figures else "None to show."
    )
    return page.section("The worst images", text, *figures)


def _label_mistakes(mistakes: list[Mistake], detections: Detections, images: Annotations) -> Any:
    text = (
        f"{count(len(mistakes), 'confident false positive')} with no label, or on a label of "
        "another class; the highest score first. Red is the detection, yellow the label in doubt, "
        "and blue the other labels. Often it is the model that is wrong, so look before you edit."
    )
    if len(mistakes) > MISTAKES:
        text += f" Only the first {MISTAKES} are shown."
    figures = [_mistake(mistake, detections, images) for mistake in mistakes[:MISTAKES]]
    return page.section("Likely label mistakes", text if mistakes else "None.", *figures)


def _mistake(mistake: Mistake, detections: Detections, images: Annotations) -> Any:
    row = detections.images[mistake.detection]
    box, label, score = detections.take(mistake.detection)
    layers = {"deepskyblue": images.objects(row)[:2]}
    fault = "has no label"
    if mistake.labelled is not None:
        doubted = [mistake.labelled]
        layers["yellow"] = images.boxes[doubted], images.labels[doubted]
        fault = f"is labelled {images.classes[images.labels[mistake.labelled] - 1]}"
    layers["red"] = box[None], label[None]

    corners = ", ".join(f"{value:.0f}" for value in box)
    caption = (
        f"{images.ids[row]}: {images.classes[label - 1]} ({score:.2f}) at {corners} {fault} "
        f"in {shown(images.label_files[row])}"
    )
    try:
        return page.figure(_draw(images, row, layers), caption)
    except InputError:  # labels may be scored without their images
        return page.paragraph(caption)


def _draw(images: Annotations, row: int, layers: Layers) -> bytes:
    picture = Image.fromarray(read_image(images.image(row)))
    scale = SIDE / max(picture.size)
    picture = picture.resize([max(1, round(side * scale)) for side in picture.size])
    draw = ImageDraw.Draw(picture)
    for colour, (boxes, labels) in layers.items():
        corners = np.sort(boxes.reshape(-1, 2, 2), axis=1).reshape(-1, 4) * scale
        for (x1, y1, x2, y2), label in zip(corners.clip(0, SIDE).tolist(), labels, strict=True):
            draw.rectangle((x1, y1, x2, y2), outline=colour, width=2)
            font = font_for(images.classes[label - 1], size=15)
            name = drawable(images.classes[label - 1], label, font)
            # A false positive often lies on a label, so its name goes to the other corner.
            top = max(y1, y2 - 20) if colour == "red" else y1
            draw.text((x1 + 3, top + 1), name, colour, font, stroke_width=1, stroke_fill="black")
    buffer = io.BytesIO()
    picture.save(buffer, "JPEG", quality=85)
    return buffer.getvalue()
