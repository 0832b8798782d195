import io
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from data.grid import decode_output
from data.resize import Resize
from engine.predict.decoding import decode_grid
from engine.predict.detector import Detector
from engine.train.training import train
from models.io.weights import load_weights
from tests.helpers import FIXTURES, TINY
from tests.squares import find_squares, scene
from tools.shapes import draw_shapes
from utils.boxes import iou
from utils.messages import InputError


@pytest.fixture(scope="module")
def detector(trained):
    return Detector.load(trained, "cpu")


def test_it_finds_what_it_was_taught(detector, shapes):
    result, (_, objects) = detector(shapes / "JPEGImages/0000.jpg"), draw_shapes(0, (96, 72))
    for name, box in objects:
        overlap, best = iou(result.boxes, torch.tensor(box).float()).max(0)
        assert overlap > 0.6 and result.names[best] == name


def test_every_kind_of_image_gives_the_same_result(detector, shapes):
    path = shapes / "JPEGImages/0000.jpg"
    array = np.array(Image.open(path))
    tensor = torch.from_numpy(array).permute(2, 0, 1)
    kinds = [str(path), Image.open(path), array, array / 255, tensor, tensor / 255]
    for result in [*detector(kinds), *detector(tensor[None])]:
        torch.testing.assert_close(result.boxes, detector(path).boxes, atol=1e-3, rtol=0)


@pytest.mark.parametrize(
    ("source", "message"),
    [(7, "not int"), (np.zeros((5, 6, 7)), "5, 6, 7"), (np.full((5, 5, 3), 200.0), "0 to 1")],
)
def test_what_is_no_image(detector, source, message):
    with pytest.raises(InputError, match=message):
        detector(source)


@pytest.mark.parametrize(
    ("fit", "shape", "box"),
    [
        (Resize(128, 64), (128, 128), [100, 50, 300, 150]),
        (Resize(128, 64, "letterbox"), (128, 128), [100, 0, 300, 200]),
        (Resize(128, 64, "rectangle"), (64, 128), [100, 50, 300, 150]),
        (Resize(800, 400, "letterbox", enlarge=False), (800, 800), [0, 0, 400, 200]),
    ],
)
def test_the_middle_half_of_the_input_maps_back_to_the_photo(fit, shape, box):
    def network(pixels):
        assert pixels.shape[1:3] == shape
        return np.reshape([0.5, 0.5, 0.5**0.5, 0.5**0.5, 0.9, 1], (1, 1, 1, 6))

    network.batch_size = 1
    detector = Detector(network, ["dog"], fit, 1, Path())
    result = detector(Image.new("RGB", (400, 200)))
    assert result.boxes.tolist() == [pytest.approx(box, abs=1e-3)] and result.names == ["dog"]


def test_the_resize_rule_travels_with_the_weights(shapes):
    run = train(shapes, resize="letterbox", enlarge=False, **TINY)
    assert (
        Detector.load(run).fit == Detector.load(run.last).fit == Resize(64, 16, "letterbox", False)
    )


def test_a_result_draws_itself_and_gives_crops(detector, shapes):
    result = detector(shapes / "JPEGImages/0000.jpg")
    shown = np.array(Image.open(io.BytesIO(result._repr_png_())))
    assert shown.shape == result.image.shape and (shown != result.image).any()
    sizes = torch.tensor([crop.size for crop in result.crops()])
    assert len(sizes) and ((sizes - (result.boxes[:, 2:] - result.boxes[:, :2])).abs() < 2).all()


@pytest.mark.parametrize(("shape", "boxes"), [((7, 7, 30), 2), ((3, 5, 16), 3), ((1, 1, 6), 1)])
@pytest.mark.parametrize(("conf", "threshold"), [(0.001, 0.5), (0.25, 0.3), (1, 0.5)])
def test_decoding_in_numpy_equals_decoding_in_torch(shape, boxes, conf, threshold):
    grid = torch.rand(shape, generator=torch.manual_seed(0)) * 1.2 - 0.2
    (expected,) = decode_output(grid[None], conf, threshold, boxes)
    for ours, theirs in zip(
        decode_grid(grid.numpy(), boxes, conf, threshold), expected, strict=True
    ):
        np.testing.assert_allclose(ours, theirs, atol=1e-6)


def test_the_threshold_and_the_record_are_the_weights_own():
    weights = load_weights(FIXTURES / "version_1/best.safetensors")
    assert Detector.load(FIXTURES / "version_1").conf == 0.25
    weights.conf, weights.provenance = 0.13, {"trained": ["a"]}
    weights.save(path := Path("own.safetensors"))
    assert (Detector.load(path).conf, Detector.load(path, conf=0).conf) == (0.13, 0)
    assert Detector.load(path).provenance == {"trained": ["a"]}


def test_loading_leaves_the_random_numbers_alone():
    before = torch.get_rng_state()
    Detector.load(FIXTURES / "version_1", "cpu")
    assert torch.get_rng_state().equal(before)


def test_many_images_keep_their_order():
    results = find_squares()([scene((10 * n, 20, 20)) for n in range(19)])
    assert [round(result.boxes[0, 0].item()) for result in results] == [*range(0, 190, 10)]


def test_classes_are_kept_by_name_for_one_call():
    detector, image = find_squares(), scene((10, 10, 20), (100, 50, 20, 1))
    assert detector(image, classes="Green").names == ["green"] and len(detector(image)) == 2
    with pytest.raises(InputError, match="did you mean 'green'"):
        detector(image, classes=["red", "gren"])


def test_tiles_find_what_is_too_small_and_give_what_crosses_a_seam_once():
    """Tiles start every 56 pixels. The large square is whole in none, nor cut in the photo."""
    squares = [(20, 20, 8), (108, 52, 8), (164, 108, 8), (300, 100, 200), (50, 200, 90, 1)]
    image = scene(*squares, size=(672, 336))
    assert len(find_squares()(image)) == 2
    for flip in (False, True):
        found = sorted(find_squares(tile=112, flip=flip)(image).boxes.tolist())
        expected = [[x, y, x + side, y + side] for x, y, side, *_ in sorted(squares)]
        np.testing.assert_allclose(found, expected, atol=3)


def test_fragments_are_joined_when_no_view_holds_the_whole():
    image = scene(size=(672, 336))
    image[100:104, 30:400, 0] = 255  # too thin to be seen in the whole photo
    (box,) = find_squares(tile=112)(image).boxes.tolist()
    assert box == pytest.approx([30, 100, 400, 104], abs=0.5)


def test_flipping_averages_the_two_views():
    def left_half_only(pixels):
        return finder(pixels * (np.arange(112) < 56)[:, None].astype(np.uint8))

    detector = find_squares(flip=True)
    finder, detector.network, left_half_only.batch_size = detector.network, left_half_only, 2
    result = detector(scene((180, 20, 20, 0, 0.8)))
    assert result.boxes.tolist() == [pytest.approx([180, 20, 200, 40], abs=1e-3)]
    assert result.scores.tolist() == [pytest.approx(0.4)]


def test_a_result_for_supervision():
    found = find_squares()(scene((100, 50, 20, 1))).to_supervision()
    assert found.xyxy.tolist() == [pytest.approx([100, 50, 120, 70], abs=1e-3)]
    assert (found.class_id.tolist(), found["class_name"].tolist()) == ([1], ["green"])
    assert len(find_squares()(scene()).to_supervision()) == 0
