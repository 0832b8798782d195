"""Boxes are compared with rectangles painted into the pixels, one in each colour channel."""

import cv2
import numpy as np
import pytest
import torch
from torchvision.transforms.v2 import functional as reference

from configs.recipes import load_recipe
from data.augment import colour
from data.augment.params import View, draw_params
from data.augment.pipeline import Tiles, augment
from data.augment.rng import BatchRng
from data.resize import GREY

SIZE, IMAGES = 96, 24
STILL = dict.fromkeys(["flip", "scale", "aspect", "shift", "saturation", "exposure"], 0)
CHANGES = {
    "flip": 0.5,
    "flip_vertical": 0.5,
    "scale": 0.7,
    "aspect": 0.5,
    "shift": 0.5,
    "rotate": 45,
    "shear": 15,
    "perspective": 0.3,
    "mosaic": 0.7,
    "mixup": 0.7,
    "cutout": 1,
}
TILTS = {"rotate", "shear", "perspective"}
rng = np.random.default_rng(0)
COMBINATIONS = [[key] for key in CHANGES] + [list(CHANGES)]
COMBINATIONS += [rng.permutation(list(CHANGES))[:4].tolist() for _ in range(12)]


def painted_tiles(random, layers, k):
    """Object c has label c + 1 and lies in any layer and tile."""
    images = torch.full((IMAGES, layers, k, SIZE, SIZE, 3), GREY, dtype=torch.uint8)
    boxes, labels = torch.zeros(IMAGES, layers, k, 3, 4), torch.zeros(IMAGES, layers, k, 3).long()
    for i, c in np.ndindex(IMAGES, 3):
        layer, tile = random.integers(layers), random.integers(k)
        size = random.integers(16, 48, 2)
        x1, y1 = corner = random.integers(1, SIZE - size)
        x2, y2 = corner + size
        images[i, layer, tile, y1:y2, x1:x2, c] = 255
        boxes[i, layer, tile, c] = torch.tensor([x1, y1, x2, y2]) / SIZE
        labels[i, layer, tile, c] = c + 1
    return Tiles(images, boxes, labels, torch.tensor([0, 0, 1, 1.0]).expand(IMAGES, layers, k, 4))


def extent(mask):
    ys, xs = mask.nonzero().T
    return torch.stack([xs.min(), ys.min(), xs.max() + 1, ys.max() + 1])


@pytest.mark.parametrize("keys", COMBINATIONS, ids="+".join)
def test_kept_boxes_fit_their_paint_and_dropped_ones_meet_a_rule(keys):
    options = load_recipe(changes=STILL | {key: CHANGES[key] for key in keys} | {"min_size": 4})
    layers, shape = 1 + ("mixup" in keys), (SIZE, SIZE)
    tiles = painted_tiles(np.random.default_rng(1), layers, 4 if "mosaic" in keys else 1)
    params = draw_params(options, BatchRng(0, 0, 0, IMAGES), View(shape, SIZE, options.mosaic))
    images, boxes, labels = augment(tiles, params, options, shape)

    compared = 0
    for i, layer, tile, c in tiles.labels.nonzero().tolist():
        strength = [1 - params.blend[i], params.blend[i]][layer]
        paint = (images[i, c] * 255 - GREY) > max(1, strength * (255 - GREY) * 0.4)
        x1, y1, x2, y2 = (
            tiles.boxes[i, layer, tile, c].numpy() + [tile % 2, tile // 2] * 2
        ).tolist()
        corners = np.array([[[x1, y1], [x2, y1], [x2, y2], [x1, y2]]])
        outline = (
            SIZE * cv2.perspectiveTransform(corners, params.matrix[i * layers + layer].numpy())[0]
        )
        shown = paint.sum() / cv2.contourArea(outline.astype(np.float32))
        tilted = TILTS & set(keys)
        if c + 1 in labels[i]:
            hole = SIZE * params.hole[i].numpy()
            touches_hole = (outline.min(0) < hole[2:]).all() and (outline.max(0) > hole[:2]).all()
            whole = outline.min() >= 0 and outline.max() <= SIZE and not touches_hole
            sliver = (
                touches_hole
                and np.abs(hole - SIZE * boxes[i, labels[i] == c + 1].numpy()).min() < 1
            )
            if whole or not (tilted or sliver):
                assert (SIZE * boxes[i, labels[i] == c + 1] - extent(paint)).abs().max() <= 2
                compared += 1
            assert tilted or shown > 0.2
        elif paint.any():
            sides = extent(paint)[2:] - extent(paint)[:2]
            # Under a tilt the rule measures the envelope, whose corners are empty.
            assert shown < (0.5 if tilted else 0.3) or sides.min() <= 5
    assert compared >= 3


@pytest.mark.parametrize(
    ("keys", "kept"), [({}, [1, 2, 3]), ({"min_size": 5}, [1, 3]), ({"max_aspect": 9}, [1, 2])]
)
def test_boxes_too_small_or_too_thin_are_dropped(keys, kept):
    options = load_recipe(changes=STILL | keys)
    boxes = torch.tensor([[0, 0, 50, 50], [0, 0, 4, 4], [0, 0, 60, 6]]).view(1, 1, 1, 3, 4) / SIZE
    pixels = torch.zeros(1, 1, 1, SIZE, SIZE, 3, dtype=torch.uint8)
    tiles = Tiles(pixels, boxes, torch.tensor([[[[1, 2, 3]]]]), torch.zeros(1, 1, 1, 4))
    params = draw_params(options, BatchRng(0, 0, 0, 1), View((SIZE, SIZE), SIZE))
    labels = augment(tiles, params, options, (SIZE, SIZE)).labels
    assert sorted(labels[labels > 0].tolist()) == kept


def test_objects_are_shuffled_fairly():
    options, n = load_recipe(changes=STILL), 600
    boxes = torch.tensor([0, 0, 1, 1.0]).expand(n, 1, 1, 3, 4)
    pixels = torch.zeros(n, 1, 1, 8, 8, 3, dtype=torch.uint8)
    tiles = Tiles(pixels, boxes, torch.tensor([1, 2, 3]).expand(n, 1, 1, 3), boxes[..., 0, :])
    params = draw_params(options, BatchRng(0, 0, 0, n), View((8, 8), 8))
    assert augment(tiles, params, options, (8, 8)).labels[:, -1].bincount()[1:].min() > 160


@pytest.mark.parametrize("dtype", [torch.uint8, torch.float16], ids=["pixels", "features"])
@pytest.mark.parametrize("k", [1, 4])
def test_warps_agree_with_opencv_to_2_of_255(dtype, k):
    keys = STILL | {key: CHANGES[key] for key in [*TILTS, "scale", "shift", "flip"]}
    options, shape = load_recipe(changes=keys), (64, SIZE)
    random, side = np.random.default_rng(2), int(k**0.5)
    sheet = cv2.resize(random.integers(0, 256, (12, 12, 3), dtype=np.uint8), (side * SIZE,) * 2)
    pixels = torch.from_numpy(sheet).view(side, SIZE, side, SIZE, 3).transpose(1, 2).to(dtype)
    tiles = painted_tiles(random, 1, k)._replace(
        images=pixels.reshape(1, 1, k, SIZE, SIZE, 3).repeat(IMAGES, 1, 1, 1, 1, 1)
    )
    params = draw_params(options, BatchRng(0, 0, 0, IMAGES), View(shape, SIZE, mosaic=k == 4))
    images = augment(tiles, params, options, shape).images * (255 if dtype == torch.uint8 else 1)

    def to_unit(width, height):  # OpenCV's pixel centres are whole numbers
        return np.array([[1 / width, 0, 0.5 / width], [0, 1 / height, 0.5 / height], [0, 0, 1]])

    border = (GREY if dtype == torch.uint8 else 0,) * 3
    for image, matrix in zip(images, params.matrix.numpy(), strict=True):
        matrix = np.linalg.inv(to_unit(SIZE, 64)) @ matrix @ to_unit(SIZE, SIZE)
        expected = cv2.warpPerspective(sheet, matrix, (SIZE, 64), borderValue=border)
        # OpenCV 4 rounds positions to 1/32 pixel, which shows only at the sheet's sharp edge.
        assert np.quantile(np.abs(image.permute(1, 2, 0).numpy() - expected), 0.98) <= 2


@pytest.fixture
def pixels():
    images = torch.rand(1, 3, 24, 24, generator=torch.Generator().manual_seed(3))
    images[..., :3] = torch.tensor([0, 0.5, 1])  # greys have no hue
    return images


@pytest.mark.parametrize(("saturation", "value"), [(1.5, 0.7), (0.6, 1.5), (1, 1)])
def test_saturation_and_value_agree_with_opencv_to_1e_4(pixels, saturation, value):
    hsv = cv2.cvtColor(pixels[0].permute(1, 2, 0).numpy(), cv2.COLOR_RGB2HSV)
    hsv[..., 1:] = (hsv[..., 1:] * [saturation, value]).clip(max=1)
    ours = colour.scale_saturation_and_value(pixels, *torch.tensor([saturation, value]).float())
    np.testing.assert_allclose(
        ours[0].permute(1, 2, 0), cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB), atol=1e-4
    )


@pytest.mark.parametrize("turns", [-0.5, -0.1, 0, 0.3])
def test_hue_agrees_with_torchvision_to_1e_4(pixels, turns):
    ours = colour.shift_hue(pixels, torch.tensor(turns))
    np.testing.assert_allclose(ours, reference.adjust_hue(pixels, turns), atol=1e-4)


@pytest.mark.parametrize(("brightness", "contrast"), [(1.4, 0.6), (0.7, 1.5)])
def test_brightness_and_contrast_agree_with_torchvision_to_1e_4(pixels, brightness, contrast):
    expected = reference.adjust_contrast(reference.adjust_brightness(pixels, brightness), contrast)
    ours = colour.scale_brightness_and_contrast(pixels, *torch.tensor([brightness, contrast]))
    np.testing.assert_allclose(ours, expected, atol=1e-4)
