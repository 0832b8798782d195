"""What the data decides. The datasets are labels alone, repeated."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from engine.recipe.resolve import resolve
from tests.helpers import DOG, read, voc_set, voc_xml


@pytest.fixture
def plan():
    one = read(voc_set(a=voc_xml(("ant", DOG[1]))))

    def make(photo, side, number=500, **keys):
        images = one.take(np.zeros(number, int))
        boxes = np.tile([0.0, 0, side, side], (number, 1))
        images = replace(images, sizes=np.tile(photo, (number, 1)), boxes=boxes)
        return resolve(None, {"precision": "float32"} | keys, images, torch.device("cpu"))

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
    recipe = plan(photo, side, context=None).recipe
    assert (recipe.image_size, recipe.crop, recipe.tile) == (size, crop, tile)


def test_voc_tiny_gets_its_finest_level_where_objects_are_small(plan):
    strides = [plan((1024, 768), side, weights="voc-tiny").recipe.stride for side in (300, 30)]
    assert strides == [16, 8]


def test_the_work_grows_more_slowly_than_the_set(plan):
    recipes = {number: plan((1024, 768), 30, number).recipe for number in (50, 500, 5000)}
    few, some, many = (number * recipe.epochs for number, recipe in recipes.items())
    assert few < some < 10 * few and some < many < 10 * some
    assert recipes[5000].context_stride > recipes[50].context_stride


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
    assert recipe.image_size % recipe.input["multiple"] == 0 and recipe.image_size <= 1088
