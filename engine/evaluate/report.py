"""The error report that `evaluate.py` writes."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from data.annotations import Annotations
from data.reading.crowding import lost_objects
from engine.evaluate import pictures
from engine.evaluate.detections import truth_of
from engine.evaluate.evaluation import Evaluation
from utils import error_analysis, page, plots
from utils.detections import Detections
from utils.files import write_whole
from utils.messages import count, say
from utils.metrics import TRUE, Curve, curves, match

MATRIX_CLASSES = 40
WEAK_CLASSES = 5  # the conclusion describes this many
CURVE_POINTS = 200


def write_report(scores: Evaluation, out: Path) -> None:
    """Writes `report.html` and `precision_recall.png`."""
    images, predicted = scores.scored.images, scores.predicted
    truth = truth_of(images)
    outcome, aimed = match(scores.sure, truth)
    missed = ~images.difficult
    missed[aimed[outcome == TRUE]] = False

    by_class = curves(scores.detections, truth, len(images.classes))
    metric = "voc12" if scores.metric == "coco" else scores.metric  # the curves are of one IoU
    chart = plots.precision_recall(images.classes, by_class, metric)
    write_whole(out / "precision_recall.png", chart)
    labelled = predicted.take(~images.background[predicted.images])
    mistakes = error_analysis.likely_mistakes(labelled, scores.detections, truth, scores.conf)
    # The page is handed on, so it names the weights by their run or file, and not by their path.
    origin = scores.origin.resolve()
    name = f"{origin.parent.name}/{origin.name}" if origin.stem in ("best", "last") else origin.name
    extent = count((~images.background).sum(), "image")
    content = page.page(
        f"{name} on {scores.scored.dataset} ({scores.scored.split}, {extent})",
        *(page.paragraph(f"Warning: {text}.", "warning") for text in scores.warnings),
        _conclusion(scores, missed),
        _classes(scores, missed),
        *([pictures.false_alarms(scores)] if images.background.any() else []),
        _curves(by_class, images.classes, metric),
        _kinds_of_error(scores.detections, images),
        _confusions(scores.sure, images),
        pictures.worst_images(scores.sure, outcome, missed, images),
        pictures.label_mistakes(mistakes, labelled, images),
    )
    write_whole(out / "report.html", content)
    listed = f", with {count(len(mistakes), 'likely label mistake')}" if mistakes else ""
    say(f"report: {out / 'report.html'}{listed}")


def _conclusion(scores: Evaluation, missed: np.ndarray) -> Any:
    """The weakest classes, and what goes wrong with each at the threshold."""
    images, truth = scores.scored.images, truth_of(scores.scored.images)
    kinds = error_analysis.error_kinds(scores.sure, truth, images.classes, best_only=False)
    taken_for = error_analysis.detected_as(scores.sure, truth)
    is_faint = error_analysis.detected_as(scores.predicted, truth) == images.labels

    lines = []
    ranked = sorted((ap, k) for k, ap in enumerate(scores.ap.values()) if ap is not None)
    for ap, k in ranked:
        lost = missed & (images.labels == k + 1)
        others, unseen = taken_for[lost & (taken_for > 0)], lost & (taken_for == 0)
        names = [images.classes[label - 1] for label in np.argsort(-np.bincount(others))[:1]]
        mostly = "another class, most often " * (len(set(others)) > 1)
        misses = {
            f"taken for {mostly}{''.join(names)}": len(others),
            "found, but with a score under the threshold": (unseen & is_faint).sum(),
            "with no box of this class that fits": (unseen & ~is_faint).sum(),
        }
        right, loose, similar, other, background = kinds[k]
        false = {
            "loose or repeated": loose,
            "on an object of another class": similar + other,
            "on the background": background,
        }
        if lost.any() or any(false.values()):
            lines.append(
                f"{images.classes[k]} (AP {ap:.3f}): {lost.sum():,} of "
                f"{count(lost.sum() + right, 'object')} missed{_parts(misses)}, and "
                f"{count(sum(false.values()), 'false positive')}{_parts(false)}."
            )
    found = kinds[:, 0].sum()
    return page.section(
        "No objects to score" if scores.map is None else f"mAP {scores.map:.3f} ({scores.metric})",
        f"At --conf {scores.conf:.9g}, it finds {found:,} of "
        f"{count(found + missed.sum(), 'object')}, and has "
        f"{count(kinds[:, 1:].sum(), 'false positive')}.{' The weakest classes:' * bool(lines)}",
        page.bullets(lines[:WEAK_CLASSES]),
        *(page.paragraph(f"Note: {text}.", "warning") for text in scores.notes()),
    )


def _parts(counts: dict[str, int]) -> str:
    """Those that are not 0, the largest first, in brackets."""
    ranked = sorted(counts, key=lambda text: -counts[text])
    listed = "; ".join(f"{counts[text]:,} {text}" for text in ranked if counts[text])
    return listed and f" ({listed})"


def _classes(scores: Evaluation, missed: np.ndarray) -> Any:
    images, side = scores.scored.images, scores.resize.size // scores.resize.stride
    columns, by_the_grid = {"objects": ~images.difficult, "missed": missed}, ""
    if scores.assignment:
        columns["missed by the grid"] = forced = _forced_misses(scores, missed)
        by_the_grid = (
            f" Of {missed.sum():,} missed objects, {forced.sum():,} get no cell of their own "
            f"in the {side}×{side} grid, and a cell is trained to report only one."
        )
    counts = np.column_stack([images.class_counts(mask) for mask in columns.values()])
    counts_of = dict(zip(images.classes, counts.tolist(), strict=True))

    threshold, f1, precision, recall = error_analysis.best_f1(scores.predicted, truth_of(images))
    return page.section(
        "Each class",
        f"Precision, recall, misses, confusions and pictures are at --conf {scores.conf:.9g} and "
        f"IoU 0.5. The best F1 on these images is {f1:.3f}, at --conf {threshold:.9g}: "
        f"precision {precision:.3f}, recall {recall:.3f}.{by_the_grid}",
        page.table(
            ["class", "AP", "precision", "recall", *columns],
            ([*row, *counts_of[row[0]]] for row in scores.rows()),
        ),
    )


def _curves(by_class: list[Curve], classes: tuple[str, ...], metric: str) -> Any:
    charts = []
    for name, curve in zip(classes, by_class, strict=True):
        if curve.objects:
            # The precision just before and just after each true positive draws the whole curve.
            hits = np.flatnonzero(np.diff(curve.hits, prepend=0))
            hits = np.append(hits[:: len(hits) // CURVE_POINTS + 1], hits[-1:])
            rows = np.column_stack([(hits - 1).clip(0), hits]).ravel()
            points = [(0, curve.precision[row]) for row in rows[:1]]
            points += zip(curve.recall[rows], curve.precision[rows], strict=True)
            caption = f"{name}: {curve.average_precision(metric):.3f}"
            charts.append(page.curve(points, "recall", "precision", caption))
    text = f"Each class's curve and its AP ({metric}), both at IoU 0.5."
    return page.section("Precision and recall", text, page.figures(charts))


def _forced_misses(scores: Evaluation, missed: np.ndarray) -> np.ndarray:
    """The missed objects that get no cell. The last in a cell keeps it, so found ones go last."""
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
        "For a class with N objects, its N best detections, whatever the threshold. Localisation: "
        "the right class with IoU 0.1 to 0.5, or a duplicate. Similar and other: IoU over 0.1 "
        "with an object of another class (only VOC's have similar ones). Background: the rest.",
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
    text = "Each row is a labelled class, and counts what its objects were detected as, at IoU 0.5."
    if np.count_nonzero(totals) > MATRIX_CLASSES:
        text += f" Only the {MATRIX_CLASSES} largest classes."
    counts = matrix[np.ix_(shown, shown)].tolist()
    return page.section("Confusion matrix", text, page.heat_table(names, counts))
