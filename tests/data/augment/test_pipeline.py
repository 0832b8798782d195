"""Boxes are compared with rectangles painted into the pixels, one in each colour channel."""

import cv2
import numpy as np
import pytest
import torch
from torchvision.transforms.v2 import functional as reference

from configs.recipes import load_recipe
from data.augment import pipeline
from data.augment.params import BatchRng, View, draw_params
from data.augment.pipeline import Sources, augment
from data.resize import GREY
from tests.helpers import STILL

SIZE, IMAGES, CPU = 96, 24, torch.device("cpu")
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


def painted_sources(random, layers, k):
    """Object c has label c + 1 and lies in any layer and piece."""
    images = torch.full((IMAGES, layers, k, SIZE, SIZE, 3), GREY, dtype=torch.uint8)
    boxes, labels = torch.zeros(IMAGES, layers, k, 3, 4), torch.zeros(IMAGES, layers, k, 3).long()
    for i, c in np.ndindex(IMAGES, 3):
        layer, piece = random.integers(layers), random.integers(k)
        size = random.integers(16, 48, 2)
        x1, y1 = corner = random.integers(1, SIZE - size)
        x2, y2 = corner + size
        images[i, layer, piece, y1:y2, x1:x2, c] = 255
        boxes[i, layer, piece, c] = torch.tensor([x1, y1, x2, y2]) / SIZE
        labels[i, layer, piece, c] = c + 1
    return sources_of(images, boxes, labels)


def sources_of(images, boxes, labels):
    windows = torch.tensor([0, 0, 1, 1.0]).expand(*labels.shape[:3], 4)
    return Sources(images, boxes, labels, windows, torch.ones(*labels.shape[:3], 3).bool())


def extent(mask):
    ys, xs = mask.nonzero().T
    return torch.stack([xs.min(), ys.min(), xs.max() + 1, ys.max() + 1])


def augmented(sources, **keys):
    options, shape = load_recipe(changes=STILL | keys), (SIZE, SIZE)
    params = draw_params(options, BatchRng(0, 0, 0, IMAGES), View(shape, SIZE, options.mosaic), CPU)
    return params, *augment(sources, params, options, shape, 8)[:3]


@pytest.mark.parametrize("keys", COMBINATIONS, ids="+".join)
def test_kept_boxes_fit_their_paint(keys):
    layers, k = 1 + ("mixup" in keys), 4 if "mosaic" in keys else 1
    sources = painted_sources(np.random.default_rng(1), layers, k)
    params, images, boxes, labels = augmented(sources, min_size=4, **{k: CHANGES[k] for k in keys})

    compared = 0
    for i, layer, _, c in sources.labels.nonzero().tolist():
        if c + 1 in labels[i]:
            strength = [1 - params.blend[i], params.blend[i]][layer]
            paint = extent((images[i, c] * 255 - GREY) > max(1, strength * (255 - GREY) * 0.4))
            box, hole = SIZE * boxes[i, labels[i] == c + 1][0], SIZE * params.hole[i]
            at_hole = (box[:2] < hole[2:] + 1).all() and (box[2:] > hole[:2] - 1).all()
            is_cut = box.min() < 1 or box.max() > SIZE - 1 or at_hole
            sliver = at_hole and (hole - box).abs().min() < 1
            assert (paint[:2] > box[:2] - 2).all() and (paint[2:] < box[2:] + 2).all()
            # A tilted box is its corners' envelope, and a cut can take the corner that set a side.
            if not (is_cut and (TILTS & set(keys) or sliver)):
                assert (box - paint).abs().max() <= 2
                compared += 1
    assert compared >= 3


def test_a_box_is_dropped_once_under_a_quarter_of_its_paint_is_left():
    sources = painted_sources(np.random.default_rng(1), 1, 1)
    _, images, _, labels = augmented(sources, shift=0.6, cutout=1, min_size=0, max_aspect=1e9)
    before = (sources.images[:, 0, 0] == 255).sum((1, 2))
    left = ((images * 255 - GREY) / (255 - GREY)).sum((2, 3)) / before  # [n, 3]
    kept = (labels[..., None] == torch.arange(1, 4)).any(1)
    assert left[kept].min() > 0.22 and 0.1 < left[~kept].max() < 0.28
    ignored = (labels[..., None] == -torch.arange(1, 4)).any(1)
    assert ignored[~kept & (left > 0.02)].all() and left[~kept & ~ignored].numel()


def centre_x(paint):
    return (paint[0] + paint[2]) / 2 / SIZE


@pytest.mark.parametrize(
    ("keys", "measure", "low", "high"),
    [
        ({"flip": 0.5}, centre_x, 0.375, 0.625),
        ({"flip_vertical": 0.5}, lambda paint: centre_x(paint[1:].repeat(2)[:3]), 0.4375, 0.5625),
        ({"shift": 0.2}, centre_x, 0.175, 0.575),
        ({"scale": np.log(1.5)}, lambda paint: paint[2] - paint[0], 24 / 1.5, 24 * 1.5),
        ({"aspect": np.log(2)}, lambda paint: (paint[2] - paint[0]) / (paint[3] - paint[1]), 1, 4),
        # 24 sin 30° + 12 cos 30°, and 12 + 24 tan 30°
        ({"rotate": 30}, lambda paint: paint[3] - paint[1], 12, 22.4),
        ({"shear": 30}, lambda paint: paint[3] - paint[1], 12, 25.9),
    ],
    ids=lambda value: next(iter(value)) if isinstance(value, dict) else "",
)
def test_each_key_moves_the_paint_as_far_as_it_says(keys, measure, low, high):
    sources = painted_sources(np.random.default_rng(1), 1, 1)
    sources.images.fill_(GREY)[..., 36:48, 24:48, 0] = 255  # 24×12, left of and above the middle
    values = [measure(extent(image[0] > 0.72)).item() for image in augmented(sources, **keys)[1]]
    slack = (high - low) / 5
    assert (
        low - slack / 2 < min(values) < low + slack
        and high - slack < max(values) < high + slack / 2
    )


@pytest.mark.parametrize(
    ("box", "keys", "label"),
    [
        ([0, 0, 1, 1], {}, 1),  # labelled so small
        ([0, 0, 90, 3], {"max_aspect": 9}, 1),  # labelled so thin
        ([-30, 0, 60, 3], {"max_aspect": 9}, 1),  # cut, but no thinner for it
        ([0, -3, 60, 3], {"max_aspect": 19}, -1),
        ([0, -3, 60, 3], {"max_aspect": 21}, 1),
        ([0, -3, 60, 3], {"min_size": 4}, -1),
        ([0, -9, 60, -3], {}, 0),
    ],
)
def test_only_a_cut_makes_a_box_too_small_or_too_thin(box, keys, label):
    options = load_recipe(changes=STILL | keys)
    pixels = torch.zeros(1, 1, 1, SIZE, SIZE, 3, dtype=torch.uint8)
    sources = sources_of(pixels, torch.tensor([[[[box]]]]) / SIZE, torch.tensor([[[[1]]]]))
    params = draw_params(options, BatchRng(0, 0, 0, 1), View((SIZE, SIZE), SIZE), CPU)
    assert augment(sources, params, options, (SIZE, SIZE), 8).labels.item() == label


def test_objects_are_shuffled_fairly():
    options, n = load_recipe(changes=STILL), 600
    boxes = torch.tensor([0, 0, 1, 1.0]).expand(n, 1, 1, 3, 4)
    pixels = torch.zeros(n, 1, 1, 8, 8, 3, dtype=torch.uint8)
    sources = sources_of(pixels, boxes, torch.tensor([1, 2, 3]).expand(n, 1, 1, 3))
    params = draw_params(options, BatchRng(0, 0, 0, n), View((8, 8), 8), CPU)
    assert augment(sources, params, options, (8, 8), 8).labels[:, -1].bincount()[1:].min() > 160


@pytest.mark.parametrize("dtype", [torch.uint8, torch.float16], ids=["pixels", "features"])
@pytest.mark.parametrize("k", [1, 4])
def test_warps_agree_with_opencv_to_2_of_255(dtype, k):
    keys = STILL | {key: CHANGES[key] for key in [*TILTS, "scale", "shift", "flip"]}
    options, shape = load_recipe(changes=keys), (64, SIZE)
    random, side = np.random.default_rng(2), int(k**0.5)
    sheet = cv2.resize(random.integers(0, 256, (12, 12, 3), dtype=np.uint8), (side * SIZE,) * 2)
    pixels = torch.from_numpy(sheet).view(side, SIZE, side, SIZE, 3).transpose(1, 2).to(dtype)
    sources = painted_sources(random, 1, k)._replace(
        images=pixels.reshape(1, 1, k, SIZE, SIZE, 3).repeat(IMAGES, 1, 1, 1, 1, 1)
    )
    params = draw_params(options, BatchRng(0, 0, 0, IMAGES), View(shape, SIZE, mosaic=k == 4), CPU)
    images = augment(sources, params, options, shape, 8).images * (
        255 if dtype == torch.uint8 else 1
    )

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
    ours = pipeline.scale_saturation_and_value(pixels, *torch.tensor([saturation, value]).float())
    np.testing.assert_allclose(
        ours[0].permute(1, 2, 0), cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB), atol=1e-4
    )


@pytest.mark.parametrize("turns", [-0.5, -0.1, 0, 0.3])
def test_hue_agrees_with_torchvision_to_1e_4(pixels, turns):
    ours = pipeline.shift_hue(pixels, torch.tensor(turns))
    np.testing.assert_allclose(ours, reference.adjust_hue(pixels, turns), atol=1e-4)


@pytest.mark.parametrize(("brightness", "contrast"), [(1.4, 0.6), (0.7, 1.5)])
def test_brightness_and_contrast_agree_with_torchvision_to_1e_4(pixels, brightness, contrast):
    expected = reference.adjust_contrast(reference.adjust_brightness(pixels, brightness), contrast)
    ours = pipeline.scale_brightness_and_contrast(pixels, *torch.tensor([brightness, contrast]))
    np.testing.assert_allclose(ours, expected, atol=1e-4)
