"""What the network is asked to learn, as pictures."""

from collections.abc import Sequence

import torch
from PIL import Image, ImageDraw
from torch import Tensor

from data.grid import decode, locate
from data.loading.loader import Batch
from utils.draw_box import draw_objs, load_font
from utils.draw_grid import draw_cells, sheet, to_picture

LOST = (255, 0, 0)


def draw_labels(
    picture: Image.Image, boxes: Tensor, labels: Tensor, classes: Sequence[str]
) -> Image.Image:
    """Boxes in 0..1. Those with label 0 are padding."""
    pixels = boxes.cpu() * torch.tensor(picture.size).repeat(2)
    real, names = labels.cpu() > 0, dict(enumerate(classes, 1))
    return draw_objs(picture, pixels[real], labels.cpu()[real], None, names, 0, 2, font_size=13)


def batch_picture(batch: Batch, classes: Sequence[str]) -> Image.Image:
    pictures = [
        draw_labels(to_picture(image), boxes, labels, classes)
        for image, _, boxes, labels in zip(*(part[:16] for part in batch), strict=True)
    ]
    return sheet(pictures, columns=min(4, len(pictures)))


def target_picture(
    image: Tensor, target: Tensor, boxes: Tensor, labels: Tensor, classes: Sequence[str]
) -> tuple[Image.Image, int]:
    """The input with its grid, responsible cells and decoded boxes; and how many objects it lost.

    `boxes` [N, 4] and `labels` [N] are what `target` was encoded from.
    """
    rows, cols, depth = target.shape
    num_boxes = (depth - len(classes)) // 5
    occupants = (target[..., 5 * num_boxes :].argmax(-1) + 1) * (target[..., 4] > 0)
    picture = draw_cells(to_picture(image), occupants.numpy(), opacity=0.4)
    decoded = decode(target, num_boxes)
    picture = draw_labels(picture, decoded.boxes, decoded.labels, classes)

    boxes = boxes[labels > 0]
    cells = locate(boxes, (rows, cols))[0].tolist()
    draw, lost = ImageDraw.Draw(picture), 0
    for i, (x1, y1, x2, y2) in enumerate((boxes * torch.tensor(picture.size).repeat(2)).tolist()):
        is_lost = cells[i] in cells[i + 1 :]
        draw.circle(((x1 + x2) / 2, (y1 + y2) / 2), 3, LOST if is_lost else "white", "black")
        if is_lost:
            lost += 1
            draw.rectangle((x1, y1, x2, y2), outline=LOST, width=2)
            draw.text(
                (x1 + 3, y2 - 17),
                "lost",
                "white",
                load_font(size=13),
                stroke_width=2,
                stroke_fill=LOST,
            )
    return picture, lost
