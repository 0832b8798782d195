"""The paper's Figure 2, for any photo."""

import numpy as np
from PIL import Image, ImageDraw

from engine.predict.decoding import grid_boxes
from engine.predict.detector import Detector
from engine.predict.inputs import size_of
from engine.predict.result import Result
from utils.draw_box import draw_objs, drawable, font_for
from utils.draw_grid import draw_cells, sheet

PANEL = 448  # pixels; a smaller input is enlarged to this or more


def explain(detector: Detector, result: Result) -> Image.Image:
    fit, grid, num_boxes = detector.fit, result.output, detector.num_boxes
    zoom = -(-PANEL // fit.size)
    cell = fit.stride * zoom
    canvas = fit.canvas(size_of(result.image))
    picture = Image.fromarray(fit.apply(result.image, canvas))
    picture = picture.resize((canvas * zoom).tolist())
    rows, cols, _ = grid.shape

    boxes = grid_boxes(grid, num_boxes)[0] * np.tile(picture.size, 2)
    confidence = grid[..., 4 : 5 * num_boxes : 5].clip(0, 1)
    every_box = Image.blend(picture, Image.new("RGB", picture.size, "white"), 0.45)
    draw = ImageDraw.Draw(every_box, "RGBA")
    for box, value in zip(boxes.tolist(), confidence.flatten().tolist(), strict=True):
        draw.rectangle(box, outline=(0, 0, 0, int(70 + 185 * value)), width=1 + round(7 * value))

    labels = grid[..., 5 * num_boxes :].argmax(-1) + 1
    class_map = draw_cells(picture, labels, opacity=0.25 + 0.55 * confidence.max(-1))
    draw = ImageDraw.Draw(class_map)
    for (row, col), label in np.ndenumerate(labels):
        font = font_for(detector.classes[label - 1], size=10)
        name = drawable(detector.classes[label - 1], label, font)[: cell // 6]
        corner = col * cell + 3, row * cell + 2
        draw.text(corner, name, "white", font, stroke_width=1, stroke_fill="black")

    window = fit.window(size_of(result.image), canvas) * zoom
    scale = (window[2:] - window[:2]) / size_of(result.image)
    found = result.found
    kept = found.boxes * np.tile(scale, 2) + np.tile(window[:2], 2)
    names = dict(enumerate(detector.classes, 1))
    panels = {
        f"{rows}×{cols} grid on the input": draw_cells(picture, 0 * labels, opacity=0),
        f"all {len(boxes)} boxes, thicker with confidence": every_box,
        "each cell's likeliest class": class_map,
        "after the threshold and NMS": draw_objs(
            picture, kept, found.labels, found.scores, names, box_thresh=0, font_size=14
        ),
    }
    return sheet(list(panels.values()), list(panels), columns=2)
