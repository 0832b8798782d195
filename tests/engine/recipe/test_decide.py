"""What the data decides. The datasets are labels alone, repeated."""

import math
from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pytest
import torch

from data.tiling import tile_windows
from engine.recipe.decide import count_inputs
from engine.recipe.resolve import resolve
from tests.helpers import DOG, read, voc_set, voc_xml

DEVICES = torch.device("cpu"), torch.device("cuda")


@pytest.fixture
def plan():
    one = read(voc_set(a=voc_xml(("ant", DOG[1]))))

    def make(photo, side, number=500, device=DEVICES[0], **keys):
        images = one.take(np.zeros(number, int))
        boxes = np.tile([0.0, 0, side, side], (number, 1))
        images = replace(images, sizes=np.tile(photo, (number, 1)), boxes=boxes)
        return resolve(None, {"precision": "float32"} | keys, images, device)

    return make


@pytest.mark.parametrize(
    ("photo", "side", "size", "crop", "tile"),
    [
        ((1024, 768), 1000, 320, None, None),  # large objects need few pixels, and whole photos
        ((1024, 768), 100, 448, 320, None),
        ((1024, 768), 23, 768, 320, None),  # which gives them 17 pixels
        ((200, 200), 4, 256, None, None),  # enlarging shows nothing new
        ((1280, 1280), 10, 1024, 320, None),
        ((6000, 4000), 34, 1024, 320, 2048),  # 34 pixels of 2048 are 17 of 1024
    ],
)
def test_small_objects_get_a_larger_input_and_then_tiles(plan, photo, side, size, crop, tile):
    recipe = plan(photo, side).recipe
    assert (recipe.image_size, recipe.crop, recipe.tile) == (size, crop, tile)


def test_voc_tiny_gets_its_finest_level_where_objects_are_small(plan):
    strides = [plan((1024, 768), side, weights="voc-tiny").recipe.stride for side in (300, 30)]
    assert strides == [16, 8]


def test_the_work_grows_more_slowly_than_the_set(plan):
    recipes = {number: plan((1024, 768), 30, number).recipe for number in (50, 500, 5000)}
    few, some, many = (number * recipe.epochs for number, recipe in recipes.items())
    assert few < some < 10 * few and some < many < 10 * some


def test_a_gpu_takes_five_times_a_cpus_steps(plan, monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: Mock(total_memory=2**34))
    recipes = [plan((200, 200), 60, 1620, device, precision="bfloat16") for device in DEVICES]
    cpu, gpu = (math.ceil(1620 / each.recipe.batch_size) * each.recipe.epochs for each in recipes)
    assert recipes[1].recipe.batch_size == 64 and 5 * cpu <= gpu < 5.1 * cpu


def test_few_photos_are_varied_more_but_a_flipped_one_teaches_no_class(plan):
    few, many = (plan((640, 480), 200, number).recipe for number in (20, 200))
    assert (few.flip, few.flip_classes, few.mosaic) == (0.5, False, 0.5)
    assert (many.flip, many.flip_classes, many.mosaic) == (0, True, 0)
    assert plan((640, 480), 200, 20, flip=0.5).recipe.flip_classes  # the user's own flips


def test_few_photos_change_the_start_less(plan):
    few, many = (plan((640, 480), 200, number).recipe for number in (20, 200))
    assert (few.backbone_lr, few.freeze_batch_norm) == (0.1, True)
    assert (many.backbone_lr, many.freeze_batch_norm) == (0.3, False)


def test_patience_gets_the_validations_that_it_needs(plan):
    assert plan((1024, 768), 100, epochs=40, patience=6).recipe.validate_every == 3


@pytest.mark.parametrize(
    ("photo", "side", "size", "tile"),
    [((1024, 768), 23, 768, None), ((4000, 3000), 40, 1024, 2409)],  # as they would get alone
)
def test_objects_get_their_pixels_beside_many_smaller_photos(photo, side, size, tile):
    images = read(voc_set(a=voc_xml(("ant", DOG[1])))).take(np.zeros(90, int))
    sizes = np.repeat([photo, (320, 240)], [30, 60], axis=0)
    boxes = np.repeat([[0.0, 0, side, side], [0, 0, 120, 120]], [30, 60], axis=0)
    recipe = resolve(None, {}, replace(images, sizes=sizes, boxes=boxes), DEVICES[0]).recipe
    assert (recipe.image_size, recipe.tile) == (size, tile)


def test_the_size_of_background_photos_does_not_choose_the_input():
    """A 30th of the photo needs 17 × 30 pixels, which 300 could not be enlarged to."""
    two = read(voc_set(a=voc_xml(("ant", DOG[1])), b=voc_xml()))
    images = two.take(np.repeat([0, 1], [20, 30]))
    sizes, boxes = (
        np.repeat([(420, 300), (300, 200)], [20, 30], 0),
        np.tile([0.0, 0, 14, 14], (20, 1)),
    )
    images = replace(images, sizes=sizes, boxes=boxes, background=np.arange(50) >= 20)
    assert resolve(None, {}, images, DEVICES[0]).recipe.image_size == 512


@pytest.mark.parametrize("seed", range(5))
def test_the_inputs_are_counted_as_they_are_cut(seed):
    sizes = np.random.default_rng(seed).integers(50, 900, (20, 2))
    images = replace(read(voc_set(a=voc_xml(DOG))).take(np.zeros(20, int)), sizes=sizes)
    assert count_inputs(images, 200) == sum(len(tile_windows(*size, 200)) for size in sizes)


def test_a_users_key_wins_and_the_others_suit_it(plan):
    made = plan((1024, 768), 10, image_size=480, epochs=9)
    assert (made.recipe.image_size, made.recipe.epochs, made.recipe.validate_every) == (480, 9, 5)
    assert not {"image_size", "epochs"} & {*made.decided} and "image_size" not in str(made.notes)
    assert "crop=320" in made.notes[-1]


@pytest.mark.parametrize("seed", range(20))
def test_whatever_the_data_the_choices_go_together(plan, seed):
    random = np.random.default_rng(seed)
    photo = np.exp(random.uniform(3, 9, 2)).astype(int)
    side = min(photo) * np.exp(random.uniform(-5, 0))
    recipe = plan(photo, side, int(np.exp(random.uniform(0, 9)))).recipe  # it raises on a conflict
    assert recipe.image_size % 32 == 0 and recipe.image_size <= 1024
