"""The paper's Figure 2, for any photo."""

from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw

from data.resize import Resize
from utils.detections import Detections
from utils.draw_box import draw_objs, drawable, font_for
from utils.draw_grid import draw_cells, sheet

PANEL = 448  # pixels; a smaller input is enlarged to this or more
NAMED = 32  # pixels; a smaller cell has no room for a name, so each class is named once


def explain(
    image: np.ndarray,
    outputs: Sequence[np.ndarray],
    found: Detections,
    classes: list[str],
    resize: Resize,
) -> Image.Image:
    """`outputs` are the network's boxes, scores and grid, and `found` is what was kept of them."""
    (boxes, _, grid), size = outputs, np.array(image.shape[1::-1])
    num_boxes = (grid.shape[-1] - len(classes)) // 5
    zoom = -(-PANEL // resize.size)
    cell = resize.stride * zoom
    canvas = resize.canvas(size)
    picture = Image.fromarray(resize.apply(image, canvas))
    picture = picture.resize((canvas * zoom).tolist())
    rows, cols, _ = grid.shape

    boxes = boxes * np.tile(picture.size, 2)
    confidence = grid[..., 4 : 5 * num_boxes : 5].clip(0, 1)
    every_box = Image.blend(picture, Image.new("RGB", picture.size, "white"), 0.45)
    draw = ImageDraw.Draw(every_box, "RGBA")
    faintest, thickest = (70, 7) if cell >= NAMED else (4, 2)  # a fine grid has many more boxes
    for box, value in zip(boxes.tolist(), confidence.flatten().tolist(), strict=True):
        opacity = int(faintest + (255 - faintest) * value)
        draw.rectangle(box, outline=(0, 0, 0, opacity), width=1 + round(thickest * value))

    labels = grid[..., 5 * num_boxes :].argmax(-1) + 1
    class_map = draw_cells(picture, labels, opacity=0.25 + 0.55 * confidence.max(-1))
    _name_cells(class_map, labels, confidence.max(-1), classes, cell)

    window = resize.window(size, canvas) * zoom
    scale = (window[2:] - window[:2]) / size
    kept = found.boxes * np.tile(scale, 2) + np.tile(window[:2], 2)
    names = dict(enumerate(classes, 1))
    panels = {
        f"{rows}×{cols} grid on the input": draw_cells(picture, 0 * labels, opacity=0),
        f"all {len(boxes)} boxes, thicker with confidence": every_box,
        "each cell's likeliest class": class_map,
        "after the threshold and NMS": draw_objs(
            picture, kept, found.labels, found.scores, names, box_thresh=0, font_size=14
        ),
    }
    return sheet(list(panels.values()), list(panels), columns=2)


def _name_cells(
    picture: Image.Image, labels: np.ndarray, confidence: np.ndarray, classes: list[str], cell: int
) -> None:
    draw = ImageDraw.Draw(picture)
    for (row, col), label in np.ndenumerate(labels):
        is_surest = confidence[row, col] == confidence[labels == label].max()
        if cell >= NAMED or (is_surest and confidence[row, col] > confidence.max() / 4):
            font = font_for(classes[label - 1], size=10)
            name = drawable(classes[label - 1], label, font)[: cell // 6 if cell >= NAMED else None]
            corner = col * cell + 3, row * cell + 2
            draw.text(corner, name, "white", font, stroke_width=1, stroke_fill="black")
