"""What the labels don't tell, from the files to the gradient: it is not taught as background."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image
from torch.nn import functional as F

from configs.recipes import load_recipe
from data.augment.box_transform import BoxTransform
from data.augment.pipeline import Batch
from data.dataset import My_Dataset
from data.loading.image_cache import ImageCache
from data.loading.tiled import TiledDataset
from data.loading.variants import new_loader
from data.resize import Resize
from engine.train.criterion import Criterion
from engine.train.stitcher import Stitcher
from models.giou_loss import DistanceLoss, GIoULoss
from models.loss import YoloLoss
from tests.helpers import STILL, TINY, photo, read, voc_object, voc_set, voc_xml, write

DIFFICULT = "<difficult>1</difficult>"


def batches(images, epochs=1, transform=None, **keys):
    recipe = load_recipe(changes=TINY | STILL | {"epochs": 99, "workers": 0} | keys)
    dataset = My_Dataset.resized(images, Resize.of(recipe))
    dataset = TiledDataset(dataset, recipe.tile, recipe.min_visible) if recipe.tile else dataset
    cache = ImageCache(dataset, torch.device("cpu"), recipe.cache, 0, transform)
    cache.fill()
    loader = new_loader(cache, recipe, stitch=lambda: True)
    return [batch for epoch in range(epochs) for batch in loader.epoch(epoch)]


def gradient(batch, logits=(0.0,), loss=None, assignment="centre"):
    """[n, 4, 4, 5 + C], where each cell has a confidence of 1/2 and these class logits."""
    raw = torch.tensor([1.0, 1, 1, 1, 0, *logits]).repeat(len(batch.images), 4, 4, 1)
    criterion = Criterion(loss or DistanceLoss(1), assignment)
    criterion(raw.requires_grad_(), None, batch).sum().backward()
    return raw.grad


def test_a_crowd_is_neither_an_object_nor_background():
    """The cross-entropy's gradient in an empty cell is its confidence. Equation 3's is, too."""
    photo("set/a.jpg", (64, 64))
    boxes = [{"bbox": [48, 48, 16, 16], "iscrowd": 0}, {"bbox": [0, 16, 48, 16], "iscrowd": 1}]
    objects = [box | {"id": i, "image_id": 0, "category_id": 1} for i, box in enumerate(boxes)]
    images = [{"id": 0, "file_name": "a.jpg", "width": 64, "height": 64}]
    categories = [{"id": 1, "name": "apple"}]
    write("set/labels.json", {"images": images, "annotations": objects, "categories": categories})
    (batch,) = batches(read(), batch_size=1)
    for loss in (DistanceLoss(1), GIoULoss(1), Stitcher(GIoULoss(1), 16, 0.1)):
        cells = gradient(batch, loss=loss)[0]
        assert not cells[1, :3].any() and cells[3, 3, :4].any()
        assert cells[:3, :, 4].tolist() == [[0.5] * 4, [0, 0, 0, 0.5], [0.5] * 4]
    unmarked = batch._replace(labels=batch.labels.clamp(min=0))
    assert gradient(batch, loss=YoloLoss(1)).equal(gradient(unmarked, loss=YoloLoss(1)))


@pytest.mark.parametrize("assignment", ["centre", "aligned", "soft"])
def test_an_empty_cell_is_penalised_for_the_known_classes_share(assignment):
    """Every cell says apple at 1/4 and banana at 3/4. The first photo labels apples alone."""
    apple = voc_xml(("apple", [75, 60, 100, 80]))
    images = read(voc_set(a=apple, b=voc_xml(("banana", [75, 60, 100, 80]))))
    (batch,) = batches(replace(images, known=np.eye(2, dtype=bool)), batch_size=2)
    logits = 0, math.log(3)
    ours = gradient(batch, logits, assignment=assignment)
    complete = gradient(batch._replace(known=None), logits, assignment=assignment)
    for cells, share in zip(ours[batch.labels[:, 0].argsort()], (1 / 4, 3 / 4), strict=True):
        expected = torch.tensor([0, 0, 0, 0, 0.5 * share, 0, 0])
        torch.testing.assert_close(cells[:3], expected.expand(3, 4, 7))
    assert ours[:, 3, 3].equal(complete[:, 3, 3])  # the labelled objects


@pytest.mark.parametrize(
    "keys",
    [
        {"mosaic": 0.7, "rotate": 40, "flip": 0.5, "shift": 0.3, "perspective": 0.2},
        {"mosaic": 0.5, "mixup": 0.5, "cache": "none"},
        {"mosaic": 1, "crop": 32, "stride": 8},
        {"tile": 48, "mosaic": 1},
        {"quad": True, "mosaic": 0.5},
        {"stitcher": "canvas", "multi_scale": 0.4},
        {"stitcher": "batch"},
        {"copy_paste": 1},
    ],
    ids="+".join,
)
def test_a_cell_knows_the_classes_of_the_photos_that_show_in_it(keys):
    """A photo is dark in channel k if it labels class k, and else bright."""
    known = np.array([[1, 0, 0], [0, 1, 0], [1, 1, 0], [1, 1, 1]], dtype=bool)
    for i, own in enumerate(known):
        Image.new("RGB", (64, 64), tuple(255 * ~own)).save(write(f"set/{i}.png"))
        box = [16 * i, 0, 16 * i + 16, 32]
        write(f"set/{i}.xml", voc_xml(("abac"[i], box), size=(64, 64)))
    seen = 0
    for batch in batches(replace(read(), known=known), epochs=4, **keys):
        stride = batch.images.shape[2] // batch.known.shape[1]
        low, high = (s * F.max_pool2d(s * batch.images, stride) for s in (-1, 1))
        is_clear = ((high - low < 0.01) & ((high - 114 / 255).abs() > 0.01)).all(1)
        if keys.get("mixup"):  # a blend with the grey around a photo tells nothing
            is_clear &= (high > 0.01).any(1) | (high < 0.01).all(1)
        dark, ours = (high < 0.01).permute(0, 2, 3, 1)[is_clear], batch.known[is_clear]
        assert (dark | ~ours).all() and (keys.get("copy_paste") or ours.equal(dark))
        seen += len(ours)
    assert seen > 100


@pytest.mark.parametrize("keys", [{"crop": 32, "stride": 8}, {"tile": 40, "cache": "none"}])
def test_min_visible_is_a_share_of_the_whole_object_and_the_rest_is_ignored(keys):
    """The object is cut twice: by a crop or a tile, and then by the shift."""
    images = read(voc_set(a=voc_xml(("dog", [20, 20, 44, 44]), size=(100, 80))))
    whole = 24**2 / 40**2 if "tile" in keys else (24 * 64 / 32) ** 2 / (100 * 80)
    shown = {1: [], -1: []}
    for batch in batches(images, shift=0.5, min_visible=0.5, batch_size=200, **keys):
        for label, shares in shown.items():
            boxes = batch.boxes[batch.labels.sign() == label]
            shares += ((boxes[:, 2:] - boxes[:, :2]).prod(1) / whole).tolist()
    if "tile" in keys:  # the whole photo is among the inputs, with a fifth of the area
        shown[1] = [share for share in shown[1] if share > 0.21]
    assert 0.499 < min(shown[1]) < 0.56 and 0.44 < max(shown[-1]) < 0.5


def test_lines_that_are_labelled_thin_are_trained_on():
    photo("set/a.jpg", (800, 1000))
    lines = [("rule", [100, y, 700, y + 5]) for y in (150, 430, 710)]
    write("set/a.xml", voc_xml(*lines, size=(800, 1000)))
    (batch,) = batches(read(), resize="rectangle", aspect=0.1)
    assert batch.labels.tolist() == [[1, 1, 1]] * 4


def mirror(image, bboxes, labels):
    assert min(labels) > 0
    boxes = bboxes[:, [2, 1, 0, 3]] * [-1, 1, -1, 1] + [100, 0, 100, 0]
    return {"image": image[:, ::-1].copy(), "bboxes": boxes, "labels": labels}


def following(image, bboxes, labels):
    return {"image": np.roll(image, int(bboxes.sum()), 1), "bboxes": bboxes, "labels": labels}


@pytest.mark.parametrize(
    ("transform", "region"), [(mirror, [0.7, 0.25, 0.9, 0.5]), (following, [0, 0, 1, 1])]
)
def test_ignored_regions_follow_a_users_transform(transform, region):
    xml = voc_xml(voc_object("dog", [10, 20, 30, 40], DIFFICULT), ("dog", [50, 50, 70, 75]))
    (batch,) = batches(read(voc_set(a=xml)), transform=BoxTransform(transform), batch_size=1)
    assert batch.boxes[batch.labels < 0][0].tolist() == pytest.approx(region)
    assert (batch.labels > 0).sum() == 1


@pytest.mark.parametrize("keys", [{}, {"mixup": 1}, {"quad": True}, {"stitcher": "batch"}])
def test_the_objects_of_flipped_photos_are_marked(keys):
    """The object is wide on the left of its photo, so its place in its quarter tells a flip."""
    images = read(voc_set(a=voc_xml(("dog", [10, 10, 20, 70]))))
    (batch,) = batches(images, flip=0.5, flip_classes=False, batch_size=32, **keys)
    boxes, marked = batch.boxes[batch.labels > 0], batch.classless[batch.labels > 0]
    side = 10 * (boxes[:, 2] - boxes[:, 0])
    assert marked.equal(boxes[:, 0] % side > side / 2) and 0.2 < marked.float().mean() < 0.8
    assert not batches(images, flip=1, flip_classes=True, **keys)[0].classless.any()


@pytest.mark.parametrize("assignment", ["centre", "aligned", "soft"])
@pytest.mark.parametrize("loss", [DistanceLoss(1), YoloLoss(1)], ids=["distances", "paper"])
def test_a_flipped_object_teaches_its_box_and_confidence_but_no_class(loss, assignment):
    boxes = torch.tensor([[[0, 0, 0.25, 0.25], [0.75, 0.75, 1, 1]]])
    batch = Batch(torch.zeros(1), boxes, torch.tensor([[1, 1]]))
    flipped = batch._replace(classless=torch.tensor([[True, False]]))
    usual, ours = (gradient(b, (0.2, 0.7), loss, assignment)[0] for b in (batch, flipped))
    assert usual[0, 0, 5:].abs().min() > 0.5
    usual[0, 0, 5:] = 0
    torch.testing.assert_close(ours, usual)
