"""The report's photos: the worst ones, false alarms in background photos, and label mistakes."""

import io
from contextlib import suppress
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from data.annotations import Annotations
from engine.evaluate.evaluation import Evaluation
from utils import page
from utils.detections import Detections
from utils.draw_box import drawable, font_for
from utils.error_analysis import Mistake
from utils.files import shown
from utils.images import read_image
from utils.messages import InputError, count
from utils.metrics import FALSE, TRUE

WORST, MISTAKES, SIDE = 12, 100, 510
Layers = dict[str, tuple[np.ndarray, np.ndarray]]  # colour → boxes and labels


def worst_images(
    found: Detections, outcome: np.ndarray, missed: np.ndarray, images: Annotations
) -> Any:
    misses = np.bincount(images.owners[missed], minlength=len(images))
    false = np.bincount(found.images[outcome == FALSE], minlength=len(images))
    faults = (misses + false) * (images.readable & ~images.background)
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
        with suppress(InputError):  # detecting has already warned of this photo
            caption = (
                f"{images.ids[row]}: {misses[row]} missed, {count(false[row], 'false positive')}"
            )
            figures.append(page.figure(_draw(images, row, layers), caption))
    text = (
        "Green: true positive. Yellow: missed. Red: false positive." if figures else "None to show."
    )
    return page.section("The worst images", text, page.figures(figures))


def false_alarms(scores: Evaluation) -> Any:
    images, alarms = scores.scored.images, np.array(list(scores.false_alarms.values()))
    order = np.argsort(-alarms, kind="stable")[: np.count_nonzero(alarms)]
    lines = []
    figures: list[Any] = []
    for row in np.flatnonzero(images.background)[order]:
        own = scores.sure.take(scores.sure.images == row)
        best = f"{images.classes[own.labels[own.scores.argmax()] - 1]} {own.scores.max():.3f}"
        lines.append([images.ids[row], len(own), best])
        if len(figures) < WORST:
            caption = f"{images.ids[row]}: {count(len(own), 'false alarm')}"
            figures.append(
                page.figure(_draw(images, row, {"red": (own.boxes, own.labels)}), caption)
            )
    text = (
        f"Every detection in a background photo is false. {len(alarms) - len(order):,} of the "
        f"{count(len(alarms), 'photo')} have none at --conf {scores.conf:.9g}."
    )
    content = page.table(["photo", "false alarms", "the highest"], lines), page.figures(figures)
    return page.section("False alarms in the background photos", text, *content if lines else ())


def label_mistakes(mistakes: list[Mistake], detections: Detections, images: Annotations) -> Any:
    text = (
        f"{count(len(mistakes), 'confident false positive')} with no label, or on a label of "
        "another class; the highest score first. Red is the detection, yellow the label in doubt, "
        "and blue the other labels. Often it is the model that is wrong, so look before you edit."
    )
    if len(mistakes) > MISTAKES:
        text += f" Only the first {MISTAKES} are shown."
    figures = [_mistake(mistake, detections, images) for mistake in mistakes[:MISTAKES]]
    return page.section(
        "Likely label mistakes", text if mistakes else "None.", page.figures(figures)
    )


def _mistake(mistake: Mistake, detections: Detections, images: Annotations) -> Any:
    row = detections.images[mistake.detection]
    found = detections.take(mistake.detection)
    box, label, score = found.boxes, found.labels, found.scores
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
