"""`draw_boxes.py`'s work: each image's labels beside the target that the network gets."""

import itertools
from collections.abc import Iterator

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from configs.schema import Recipe
from data.annotations import Annotations
from data.augment.box_transform import BoxTransform
from data.dataset import My_Dataset
from data.loading.image_cache import ImageCache
from data.loading.loaders import new_loader
from data.loading.tiled import TiledDataset
from data.resize import Resize
from engine.visualise.pictures import draw_labels, target_picture
from utils.draw_grid import sheet
from utils.files import percent_encode
from utils.messages import InputError, count, say

Sample = tuple[int, Tensor, Tensor, Tensor, Tensor]  # row, image, target, boxes, labels


def inspect(
    images: Annotations, recipe: Recipe, number: int, augment: bool
) -> Iterator[tuple[str, Image.Image]]:
    """`number` sampled images, each as its id and a picture."""
    dataset = My_Dataset.resized(images, Resize.of(recipe), recipe.num_boxes)
    if recipe.tile:
        dataset = TiledDataset(dataset, recipe.tile, recipe.min_visible)
        images = dataset.annotations
    samples = _augmented(dataset, recipe) if augment else _plain(dataset, recipe.seed)
    for _, (row, image, target, boxes, labels) in zip(range(number), samples, strict=False):
        right, lost = target_picture(image, target, boxes, labels, images.classes)
        rows, cols, depth = target.shape
        difficult = images.objects(row)[2]
        name = percent_encode(images.ids[row][-30:])
        titles = [
            f"{name}: {count(len(difficult), 'labelled object')}",
            f"{right.width}×{right.height}, decoded from {rows}×{cols}×{depth}; "
            f"{lost} lost to a shared cell",
        ]
        try:
            yield images.ids[row], sheet([_labelled(dataset, row, right.height), right], titles)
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


def _plain(dataset: My_Dataset, seed: int) -> Iterator[Sample]:
    images, resize = dataset.annotations, dataset.resize
    for row in np.random.default_rng(seed).permutation(np.flatnonzero(images.readable)).tolist():
        try:
            _, img, _, grid = dataset[row]
        except InputError as error:
            say(f"warning: {error}; skipped")
            continue
        boxes, labels, difficult = images.objects(row)
        in_input = torch.tensor(resize.to_input(boxes, images.sizes[row]), dtype=torch.float32)
        yield (
            row,
            torch.from_numpy(img).permute(2, 0, 1),
            grid,
            in_input,
            torch.tensor(labels * ~difficult),
        )


def _augmented(dataset: My_Dataset, recipe: Recipe) -> Iterator[Sample]:
    """The trainer's own batches. With Stitcher on, every other one is stitched."""
    transform = BoxTransform(recipe.box_transform) if recipe.box_transform else None
    cache = ImageCache(dataset, torch.device("cpu"), workers=0, transform=transform)
    size = 4 if recipe.quad else 2 if recipe.copy_paste else 1  # these need batch mates
    recipe = recipe.model_copy(update={"batch_size": size, "epochs": 1})
    loader = new_loader(cache, recipe, stitch=itertools.cycle([True, False]).__next__)
    for rows, batch in zip(loader.order(0), loader.epoch(0), strict=True):
        yield from zip(rows[:1] if recipe.quad else rows, *batch, strict=False)
