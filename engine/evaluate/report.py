"""The error report that `evaluate.py` writes."""

from pathlib import Path
from typing import Any

import numpy as np

from data.analysis.crowding import cells_of
from data.annotations import Annotations
from engine.evaluate import galleries
from engine.evaluate.detections import truth_of
from engine.evaluate.evaluation import Evaluation
from utils import error_analysis, page, plots
from utils.files import write_whole
from utils.messages import count, say
from utils.metrics import TRUE, Detections, curves, match

MATRIX_CLASSES = 40


def write_report(scores: Evaluation, out: Path) -> None:
    """Writes `report.html` and `precision_recall.png`."""
    images, found = scores.scored.images, scores.found
    detections, truth = found.detections, truth_of(images)
    outcome, aimed = match(detections, truth)
    sure = detections.scores > found.conf
    missed = ~images.difficult
    missed[aimed[sure & (outcome == TRUE)]] = False

    by_class = curves(detections, truth, len(images.classes))
    chart = plots.precision_recall(images.classes, by_class, list(scores.ap.values()))
    write_whole(out / "precision_recall.png", chart)
    mistakes, number = galleries.label_mistakes(detections, images, found.conf)
    content = page.page(
        f"{found.origin} on {count(len(images), f'{scores.scored.split} image')}",
        *(page.paragraph(f"Warning: {text}.", "warning") for text in scores.warnings),
        _summary(scores, outcome, missed),
        page.section("Precision and recall", "At IoU 0.5.", page.picture(chart, "png", "curves")),
        _kinds_of_error(detections, outcome, images),
        _confusions(detections.take(sure), images),
        galleries.worst_images(detections.take(sure), outcome[sure], missed, images),
        mistakes,
    )
    write_whole(out / "report.html", content)
    listed = f", with {count(number, 'likely label mistake')}" if number else ""
    say(f"report: {out / 'report.html'}{listed}")


def _summary(scores: Evaluation, outcome: np.ndarray, missed: np.ndarray) -> Any:
    images, found = scores.scored.images, scores.found
    plain, side = ~images.difficult, found.fit.size // found.fit.stride
    forced = np.zeros_like(missed)
    cells = cells_of(images, found.fit, found.tile)
    forced[plain] = error_analysis.forced_misses(cells[plain], missed[plain])
    counts = np.column_stack([_by_class(images, mask) for mask in (plain, missed, forced)])
    counts_of = dict(zip(images.classes, counts.tolist(), strict=True))

    best = error_analysis.best_f1(found.detections, outcome, truth_of(images))
    threshold, f1, precision, recall = best
    return page.section(
        "No objects to score" if scores.map is None else f"mAP {scores.map:.3f} ({scores.metric})",
        f"Precision, recall, misses, confusions and pictures are at --conf {found.conf:g}. "
        f"The best F1 on these images is {f1:.3f}, at --conf {threshold:.3f}: "
        f"precision {precision:.3f}, recall {recall:.3f}. "
        f"Of {missed.sum():,} missed objects, {forced.sum():,} share a cell of the "
        f"{side}×{side} grid with another, and a cell is trained to report only one.",
        page.table(
            ["class", "AP", "precision", "recall", "objects", "missed", "of those, by the grid"],
            ([*row, *counts_of[row[0]]] for row in scores.rows()),
        ),
    )


def _by_class(images: Annotations, mask: np.ndarray) -> np.ndarray:
    return np.bincount(images.labels[mask], minlength=len(images.classes) + 1)[1:]


def _kinds_of_error(detections: Detections, outcome: np.ndarray, images: Annotations) -> Any:
    kinds = error_analysis.error_kinds(detections, outcome, truth_of(images), images.classes)
    shares = 100 * kinds / kinds.sum(axis=1, keepdims=True).clip(min=1)
    mean = shares.sum(axis=0) / max(1, kinds.any(axis=1).sum())
    scored = np.flatnonzero(_by_class(images, ~images.difficult))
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
    return page.section("Confusion matrix", text, page.heat_table("", names, counts))
