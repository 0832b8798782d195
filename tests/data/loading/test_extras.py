"""Copy-paste, tiles and the feature cache."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from configs.recipes import load_recipe
from data.dataset import My_Dataset
from data.loading.feature_cache import FeatureCache
from data.loading.image_cache import ImageCache
from data.loading.tiled import TiledDataset
from data.loading.variants import new_loader
from data.resize import Resize
from tests.helpers import STILL, TINY, read, voc_xml, write

CPU = torch.device("cpu")


def painted(size=(64, 64), **photos):
    """Each keyword is a colour, and the boxes that are painted in it on a black photo."""
    for colour, boxes in photos.items():
        picture = Image.new("RGB", size)
        for box in boxes:
            picture.paste(colour, box)
        picture.save(write(f"set/{colour}.png"))
        write(f"set/{colour}.xml", voc_xml(*((colour, box) for box in boxes), size=size))
    return read()


def pasted_into_red(images):
    recipe = load_recipe(changes=TINY | STILL | {"batch_size": 2, "copy_paste": 1})
    cache = ImageCache(My_Dataset.resized(images, Resize.of(recipe)), CPU, "ram")
    cache.fill()
    loader = new_loader(cache, recipe)
    image, boxes, labels = (
        part[loader.order(0)[0].tolist().index(1)] for part in next(loader.epoch(0))[:3]
    )
    return image, sorted((64 * boxes[labels == 1]).round().tolist())


def test_copy_paste_never_hides_over_30_percent_of_an_object():
    """Each of the first two would hide a fifth of the red one, and the third a half."""
    blue = [[0, 0, 8, 40], [32, 0, 40, 40], [10, 0, 30, 40], [44, 44, 60, 60]]
    image, boxes = pasted_into_red(painted(blue=blue, red=[[0, 0, 40, 40]]))
    assert boxes == [blue[0], blue[3]]
    assert (image[2] > 0.5).sum() == 8 * 40 + 16 * 16 and (image[0] > 0.5).sum() == 32 * 40


def test_copy_paste_cuts_along_an_outline():
    images = painted(blue=[[32, 32, 64, 64]], red=[[0, 0, 8, 8]])
    triangle = np.packbits(np.tri(16, dtype=bool).ravel())
    image, boxes = pasted_into_red(replace(images, masks=np.stack([triangle, triangle | 255])))
    assert boxes == [[32, 32, 64, 64]]
    assert (image[2] > 0.5).sum() == 4 * 136 and image[2, 60, 35] > 0.5 > image[2, 35, 60]


def test_tiles_hold_the_part_of_each_object_that_shows():
    photos = My_Dataset(painted((128, 64), red=[[40, 10, 68, 30]]))
    tiles = TiledDataset(photos, 64, min_visible=0.25)
    boxes = [tiles[row][2]["boxes"].tolist() for row in range(len(tiles))]
    assert boxes == [[[40, 10, 68, 30]], [[40, 10, 64, 30]], [[8, 10, 36, 30]], [[0, 10, 4, 30]]]
    assert tiles.annotations.difficult.tolist() == [False, False, False, True]  # a seventh of it
    assert (tiles.read_image(2)[..., 0] > 0).nonzero()[1].min() == 8


class Counting(torch.nn.AvgPool2d):
    sizes: list[int]
    most = 4

    def forward(self, images):
        self.sizes.append(len(images))
        if len(images) > self.most:
            raise RuntimeError("MPS backend out of memory")
        return super().forward(images)


def features(images):
    backbone = Counting(32)
    backbone.sizes = []
    dataset = My_Dataset.resized(images, Resize(64))
    cache = FeatureCache(dataset, CPU, "ram", 0, backbone, torch.float32)
    cache.fill()
    return cache.images, backbone.sizes[1:]


@pytest.mark.parametrize(
    "damage",
    [
        lambda content: bytes(len(content)),
        lambda content: content[:-6],
        lambda content: content[:20] + bytes([content[20] ^ 1]) + content[21:],
    ],
    ids=["zeros", "cut short", "a flipped bit"],
)
def test_features_are_computed_in_batches_once_and_again_if_damaged(damage, monkeypatch):
    monkeypatch.setenv("YOLOV1_CACHE", "cache")
    colours = ["blue", "cyan", "lime", "red", "white"]
    images = painted(**{colour: [[0, 0, 32, 16]] for colour in colours})
    first, batches = features(images)
    assert batches == [4, 4] and first[3, 0, 0].tolist() == [0.5, 0, 0]
    assert features(images)[1] == []
    file = next(Path("cache/features").iterdir())
    file.write_bytes(damage(file.read_bytes()))
    again, batches = features(images)
    assert batches == [4] and again.equal(first)


def test_features_are_computed_in_smaller_batches_if_memory_runs_out(monkeypatch):
    monkeypatch.setenv("YOLOV1_CACHE", "cache")
    monkeypatch.setattr(Counting, "most", 2)
    maps, batches = features(painted(**dict.fromkeys(["blue", "lime", "red"], ((0, 0, 32, 16),))))
    assert batches == [4, 2, 2] and maps[:, 0, 0].equal(torch.eye(3).flip(0).half() / 2)
