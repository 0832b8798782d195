"""The error report that `evaluate.py` writes."""

import io
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from data.analysis.crowding import cells_of
from data.annotations import Annotations
from data.resize import Resize
from engine.evaluate.detections import truth_of
from utils import error_analysis, page, plots
from utils.draw_box import drawable, load_font
from utils.files import write_whole
from utils.images import read_image
from utils.messages import InputError
from utils.metrics import FALSE, TRUE, Detections, curves, match, mean_ap

GALLERY, MATRIX_CLASSES = 12, 40


def write_report(
    out: Path,
    title: str,
    detections: Detections,
    images: Annotations,
    fit: Resize,
    metric: str,
    ap: list[float | None],
) -> None:
    """Writes `report.html` and `precision_recall.png`."""
    truth, names, plain = truth_of(images), images.classes, ~images.difficult
    outcome, aimed = match(detections, truth)
    threshold, f1, precision, recall = error_analysis.best_f1(detections, outcome, truth)
    sure = detections.scores >= threshold
    missed = plain.copy()
    missed[aimed[sure & (outcome == TRUE)]] = False
    forced = np.zeros_like(missed)
    forced[plain] = error_analysis.forced_misses(cells_of(images, fit)[plain], missed[plain])
    kinds = error_analysis.error_kinds(detections, outcome, truth, names)

    chart = plots.precision_recall(names, curves(detections, truth, len(names)), ap)
    write_whole(out / "precision_recall.png", chart)

    def by_class(mask: np.ndarray) -> np.ndarray:
        return np.bincount(images.labels[mask], minlength=len(names) + 1)[1:]

    scored = [k for k, value in enumerate(ap) if value is not None]
    counts = np.column_stack([by_class(plain), by_class(missed), by_class(forced)])
    shares = 100 * kinds / kinds.sum(axis=1, keepdims=True).clip(min=1)
    average = shares[kinds.any(axis=1)].sum(axis=0) / max(1, kinds.any(axis=1).sum())
    rows = [("mean of the classes", average), *((names[k], shares[k]) for k in scored)]
    side, mean = fit.size // fit.stride, mean_ap(ap)
    content = page.page(
        title,
        page.section(
            "No objects to score" if mean is None else f"mAP {mean:.3f} ({metric})",
            f"The best F1 is {f1:.3f}, at --conf {threshold:.3f}: "
            f"precision {precision:.3f}, recall {recall:.3f}. "
            "Misses, confusions and pictures are at that threshold. "
            f"Of {missed.sum():,} missed objects, {forced.sum():,} share a cell of the "
            f"{side}×{side} grid with another, and a cell is trained to report only one.",
            page.table(
                ["class", "AP", "objects", "missed", "of those, by the grid"],
                ([names[k], f"{ap[k]:.3f}", *counts[k]] for k in scored),
            ),
        ),
        page.section("Precision and recall", "At IoU 0.5.", page.picture(chart, "png", "curves")),
        page.section(
            "Kinds of error, as in the paper's Figure 4",
            "Each class's N best detections, for its N objects. Localisation: the right class "
            "with IoU 0.1 to 0.5, or a duplicate. Similar and other: IoU over 0.1 with an object "
            "of another class (only VOC's classes have similar ones). Background: the rest.",
            page.table(
                ["class", *error_analysis.KINDS],
                ([name, *(f"{share:.1f}%" for share in row)] for name, row in rows),
            ),
        ),
        _confusions(detections.take(sure), images),
        _gallery(detections.take(sure), outcome[sure], missed, images),
    )
    write_whole(out / "report.html", content)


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


def _gallery(
    found: Detections, outcome: np.ndarray, missed: np.ndarray, images: Annotations
) -> Any:
    misses = np.bincount(images.owners[missed], minlength=len(images))
    false = np.bincount(found.images[outcome == FALSE], minlength=len(images))
    faults = (misses + false) * images.readable
    figures = []
    for row in np.argsort(-faults, kind="stable")[: min(GALLERY, np.count_nonzero(faults))]:
        here, lost = found.images == row, missed & (images.owners == row)
        layers = {
            "lime": (found.boxes[here & (outcome == TRUE)], found.labels[here & (outcome == TRUE)]),
            "yellow": (images.boxes[lost], images.labels[lost]),
            "red": (
                found.boxes[here & (outcome == FALSE)],
                found.labels[here & (outcome == FALSE)],
            ),
        }
        with suppress(InputError):  # it was named when detecting failed on it
            caption = f"{images.ids[row]}: {misses[row]} missed, {false[row]} false"
            figures.append(page.figure(_draw(images, row, layers), caption))
    text = "Green is found, yellow is missed, red is false." if figures else "None to show."
    return page.section("The worst images", text, *figures)


def _draw(images: Annotations, row: int, layers: dict[str, tuple[np.ndarray, np.ndarray]]) -> bytes:
    picture = Image.fromarray(read_image(images.image(row)))
    scale = 510 / max(picture.size)
    picture = picture.resize([max(1, round(side * scale)) for side in picture.size])
    draw, font = ImageDraw.Draw(picture), load_font(size=15)
    for colour, (boxes, labels) in layers.items():
        for box, label in zip(np.sort(boxes.reshape(-1, 2, 2), 1) * scale, labels, strict=True):
            draw.rectangle(box.ravel().tolist(), outline=colour, width=2)
            name = drawable(images.classes[label - 1], label, font)
            draw.text(
                (box[0] + 2).tolist(), name, colour, font, stroke_width=1, stroke_fill="black"
            )
    buffer = io.BytesIO()
    picture.save(buffer, "JPEG", quality=85)
    return buffer.getvalue()
