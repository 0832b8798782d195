import io
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from data.resize import Resize
from engine.predict.detector import Detector
from engine.train.training import train
from tests.helpers import TINY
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
    def network(images):
        assert images.shape[2:] == shape
        return torch.tensor([0.5, 0.5, 0.5**0.5, 0.5**0.5, 0.9, 1]).view(1, 1, 1, 6)

    detector = Detector(network, ["dog"], fit, 1, torch.device("cpu"), Path())
    result = detector(Image.new("RGB", (400, 200)))
    assert result.boxes.tolist() == [pytest.approx(box, abs=1e-3)] and result.names == ["dog"]


def test_the_resize_rule_travels_with_the_weights(shapes):
    run = train(shapes, resize="letterbox", enlarge=False, **TINY)
    assert Detector.load(run).fit == Detector.load(run.last).fit == (64, 16, "letterbox", False)


def test_a_result_draws_itself_and_gives_crops(detector, shapes):
    result = detector(shapes / "JPEGImages/0000.jpg")
    shown = np.array(Image.open(io.BytesIO(result._repr_png_())))
    assert shown.shape == result.image.shape and (shown != result.image).any()
    sizes = torch.tensor([crop.size for crop in result.crops()])
    assert len(sizes) and ((sizes - (result.boxes[:, 2:] - result.boxes[:, :2])).abs() < 2).all()
