"""What the network is asked to learn, as pictures: a training batch, and `draw_boxes.py`'s."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from PIL import Image, ImageDraw
from torch import Tensor

from configs.schema import Recipe
from data.annotations import Annotations
from data.augment.box_transform import BoxTransform
from data.augment.pipeline import Batch
from data.dataset import My_Dataset
from data.grid import decode, encode
from data.loading.image_cache import ImageCache
from data.loading.tiled import TiledDataset
from data.loading.variants import new_loader
from data.loading.workers import Request
from data.reading.crowding import lost_in_cells
from data.resize import Resize
from utils.boxes import intersection
from utils.draw_box import draw_objs, load_font
from utils.draw_grid import draw_cells, side_by_side
from utils.files import percent_encode
from utils.messages import InputError, count, say

LOST = (255, 0, 0)
Sample = tuple[int, Tensor, Tensor, Tensor]  # row, image, boxes, labels


def to_picture(image: Tensor) -> Image.Image:
    """[3, H, W] in 0..1 → a PIL image."""
    pixels = (image.permute(1, 2, 0) * 255).round().clamp(0, 255)
    return Image.fromarray(pixels.byte().cpu().numpy())


def draw_labels(
    picture: Image.Image, boxes: Tensor, labels: Tensor, classes: Sequence[str]
) -> Image.Image:
    """Boxes in 0..1. Padding and ignored regions, whose labels are 0 or less, are left out."""
    pixels = boxes.cpu() * torch.tensor(picture.size).repeat(2)
    real, names = labels.cpu() > 0, dict(enumerate(classes, 1))
    return draw_objs(picture, pixels[real], labels.cpu()[real], None, names, 0, 2, font_size=13)


def batch_picture(batch: Batch, classes: Sequence[str]) -> Image.Image:
    pictures = [
        draw_labels(to_picture(image), batch.boxes[i], batch.labels[i], classes)
        for i, image in enumerate(batch.images[:16])
    ]
    return side_by_side(pictures, columns=min(4, len(pictures)))


def target_picture(
    image: Tensor, boxes: Tensor, labels: Tensor, classes: Sequence[str], recipe: Recipe
) -> tuple[Image.Image, str]:
    """The input with its grid, the objects' cells and their boxes; and a line about those.

    The paper's targets are shown as `decode` reads them. The task-aligned assignment has none
    until there is a network to align with, so there the boxes are those that it is given.
    """
    boxes, labels = boxes[labels > 0], labels[labels > 0]
    rows, cols = (side // recipe.stride for side in image.shape[1:])
    target = encode(boxes, labels, (rows, cols), recipe.num_boxes, len(classes))
    occupants = (target[..., 5 * recipe.num_boxes :].argmax(-1) + 1) * (target[..., 4] > 0)
    in_cells = boxes.numpy() * [cols, rows, cols, rows]
    lost = lost_in_cells(in_cells, np.zeros(len(boxes), int), recipe.assignment)
    picture = draw_cells(to_picture(image), occupants.numpy(), opacity=0.4)
    if recipe.assignment == "centre":
        decoded = decode(target, recipe.num_boxes)
        picture = draw_labels(picture, decoded.boxes, decoded.labels, classes)
    else:
        picture = draw_labels(picture, boxes[~lost], labels[~lost], classes)

    draw, pixels = ImageDraw.Draw(picture), boxes * torch.tensor(picture.size).repeat(2)
    font = load_font(size=13)
    for (x1, y1, x2, y2), is_lost in zip(pixels.tolist(), lost, strict=True):
        draw.circle(((x1 + x2) / 2, (y1 + y2) / 2), 3, LOST if is_lost else "white", "black")
        if is_lost:
            draw.rectangle((x1, y1, x2, y2), outline=LOST, width=2)
            draw.text((x1 + 3, y2 - 17), "lost", "white", font, stroke_width=2, stroke_fill=LOST)
    grid = "decoded from" if recipe.assignment == "centre" else "for"
    grid += f" {rows}×{cols}×{target.shape[2]}"
    return picture, f"{picture.width}×{picture.height}, {grid}; {lost.sum()} lost to a shared cell"


def inspect(
    images: Annotations, recipe: Recipe, number: int, augment: bool
) -> Iterator[tuple[str, Image.Image]]:
    """`number` sampled images, each as its id and a picture."""
    dataset = My_Dataset.resized(images, Resize.of(recipe), recipe.num_boxes)
    if recipe.tile:
        dataset = TiledDataset(dataset, recipe.tile, recipe.min_visible)
        images = dataset.annotations
    transform = BoxTransform(recipe.box_transform) if augment and recipe.box_transform else None
    cache = ImageCache(dataset, torch.device("cpu"), workers=0, transform=transform)
    samples = _augmented(cache, recipe) if augment else _plain(cache, recipe.seed)
    for _, (row, image, boxes, labels) in zip(range(number), samples, strict=False):
        right, caption = target_picture(image, boxes, labels, images.classes, recipe)
        difficult = images.objects(row)[2]
        name = percent_encode(images.ids[row][-30:])
        titles = [f"{name}: {count(len(difficult), 'labelled object')}", caption]
        try:
            left = _labelled(dataset, row, right.height)
            yield images.ids[row], side_by_side([left, right], titles)
        except InputError as error:
            say(f"warning: {error}; skipped")


def _labelled(dataset: My_Dataset, row: int, height: int) -> Image.Image:
    picture = Image.fromarray(dataset.read_image(row))
    boxes, labels, difficult = dataset.annotations.objects(row)
    relative = torch.tensor(boxes / np.tile(picture.size, 2))
    scale = min(height / picture.height, 3 * height / picture.width)
    picture = picture.resize([max(1, round(side * scale)) for side in picture.size])
    classes = dataset.annotations.classes
    for flag, names in ((True, [f"{name} (difficult)" for name in classes]), (False, classes)):
        picture = draw_labels(picture, relative, torch.tensor(labels * (difficult == flag)), names)
    return picture


def _plain(cache: ImageCache, seed: int) -> Iterator[Sample]:
    for row in np.random.default_rng(seed).permutation(np.flatnonzero(cache.readable)).tolist():
        [source] = cache.load([Request(np.array([row]))])
        image, boxes, labels, window, _ = (part[0] for part in source)
        if window.any():
            yield row, image.permute(2, 0, 1) / 255, intersection(boxes, window), labels


def _augmented(cache: ImageCache, recipe: Recipe) -> Iterator[Sample]:
    """The trainer's own batches. With Stitcher on, every other one is stitched."""
    size = 4 if recipe.quad else 2 if recipe.copy_paste else 1  # these need batch mates
    recipe = recipe.model_copy(update={"batch_size": size, "epochs": 1})
    loader = new_loader(cache, recipe, stitch=itertools.cycle([True, False]).__next__)
    for rows, batch in zip(loader.order(0), loader.epoch(0), strict=True):
        yield from zip(rows[:1] if recipe.quad else rows, *batch[:3], strict=False)
