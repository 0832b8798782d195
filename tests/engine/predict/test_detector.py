import io
import sys
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from PIL import Image

from data.resize import Resize
from engine.predict.detector import Detector
from engine.predict.tiles import merge_views
from engine.train.train import train
from models.io.weights import load_weights
from tests.helpers import FIXTURES, ROOT, TINY
from tests.squares import described, find_squares, outputs_of, scene, write_clip
from tools.shapes import draw_shapes
from utils.boxes import iou
from utils.detections import Detections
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
    kinds += [path.read_bytes(), io.BytesIO(path.read_bytes())]
    for result in [*detector(kinds), *detector(tensor[None])]:
        torch.testing.assert_close(result.boxes, detector(path).boxes, atol=1e-3, rtol=0)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (7, "not int"),
        (b"", "is empty"),
        (cv2.VideoCapture(), "not VideoCapture"),
        (np.zeros((5, 6, 7)), "5, 6, 7"),
        (np.full((5, 5, 3), 200.0), "0 to 1"),
    ],
)
def test_what_is_no_image(detector, source, message):
    with pytest.raises(InputError, match=message):
        detector(source)


@pytest.mark.parametrize(
    ("resize", "shape", "box"),
    [
        (Resize(128, 64), (128, 128), [100, 50, 300, 150]),
        (Resize(128, 64, "letterbox"), (128, 128), [100, 0, 300, 200]),
        (Resize(128, 64, "rectangle"), (64, 128), [100, 50, 300, 150]),
        (Resize(800, 400, "letterbox", enlarge=False), (800, 800), [0, 0, 400, 200]),
    ],
)
def test_the_middle_half_of_the_input_maps_back_to_the_photo(resize, shape, box):
    def network(pixels):
        assert pixels.shape[1:3] == shape
        return outputs_of(np.reshape([0.5, 0.5, 0.5**0.5, 0.5**0.5, 0.9, 1], (1, 1, 1, 6)))

    network.batch_size = 1
    detector = Detector(network, described(["dog"]), resize, Path())
    result = detector(Image.new("RGB", (400, 200)))
    assert result.boxes.tolist() == [pytest.approx(box, abs=1e-3)] and result.names == ["dog"]


def test_the_resize_rule_travels_with_the_weights(shapes):
    run = train(shapes, enlarge=False, **TINY | {"resize": "letterbox"})
    assert (
        Detector.load(run).resize
        == Detector.load(run.last).resize
        == Resize(64, 16, "letterbox", False)
    )


def test_a_result_draws_itself_and_gives_crops(detector, shapes):
    result = detector(shapes / "JPEGImages/0000.jpg")
    shown = np.array(Image.open(io.BytesIO(result._repr_png_())))
    assert shown.shape == result.image.shape and (shown != result.image).any()
    sizes = torch.tensor([crop.size for crop in result.crops()])
    assert len(sizes) and ((sizes - (result.boxes[:, 2:] - result.boxes[:, :2])).abs() < 2).all()


def answering(*cells, resize=Resize(64, 32)):  # noqa: B008
    """A detector of cats and dogs whose grid is always this row of cells."""

    def backend(pixels):
        backend.shape = pixels.shape[1:3]
        return outputs_of(np.float32([[cells]]))

    backend.batch_size = 1
    return Detector(backend, described(["cat", "dog"]), resize, Path("made-up"))


def test_a_box_has_its_best_class_alone_and_agnostic_nms_works_across_classes():
    """Both cells describe the middle of the image."""
    detector = answering([1, 0.5, 0.5, 0.5, 1, 0.6, 0.4], [0, 0.5, 0.5, 0.5, 0.9, 0.45, 0.55])
    result = detector(scene())
    assert result.names == ["cat", "dog"] and result.scores.tolist() == pytest.approx([0.6, 0.495])
    for flip in (False, True):
        assert detector(scene(), agnostic_nms=True, flip=flip).names == ["cat"]
    assert detector(scene(), agnostic_nms=True, classes="dog").names == ["dog"]


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_grid_that_is_not_finite_is_reported(value):
    detector = answering([0.5, 0.5, 0.5, 0.5, value, 1, 0])
    with pytest.raises(InputError, match="made-up: the network gives nan or inf"):
        detector(scene())


def test_size_is_the_longest_side_for_weights_that_take_any(capsys):
    cell, photo = [0.5, 0.5, 1, 1, 1, 1, 0], scene(size=(400, 200))
    detector = answering(cell, resize=Resize(64, 32, "rectangle"))
    for size, shape in ((None, (32, 64)), (256, (128, 256)), (300, (160, 320))):
        assert detector(photo, size=size).boxes.tolist() == [[0, 0, 400, 200]]
        assert detector.backend.shape == shape
    assert "300 becomes 320" in capsys.readouterr().err
    assert Resize(640, 32, "shortest", True, 320).with_size(320).shortest == 160
    with pytest.raises(InputError, match=r"^size=8: must be 32 to"):
        detector(photo, size=8)
    with pytest.raises(InputError, match=r"^size=128: .* one fixed size"):
        answering(cell)(photo, size=128)


def test_bgr_is_for_arrays_and_transparency_hides_what_is_under_it():
    detector, image = find_squares(), scene((10, 10, 20))
    Image.fromarray(image).save("a.png")
    results = detector([image[..., ::-1], "a.png", Image.fromarray(image)], bgr=True)
    assert [result.names for result in results] == [["red"]] * 3
    assert (results[0].image == image).all() and not detector(image[..., ::-1])
    assert (detector(np.dstack([image, 0 * image[..., 0]])).image == 255).all()


def test_bytes_and_an_open_file_are_one_image_in_rgb():
    Image.fromarray(scene((10, 10, 20))).save("a.png")
    content = Path("a.png").read_bytes()
    for source in (content, bytearray(content), io.BytesIO(content)):
        assert [result.names for result in find_squares().stream(source, bgr=True)] == [["red"]]


def test_bgr_leaves_the_frames_that_we_decode_alone():
    clip = write_clip("clip.mp4", [scene((10, 10, 20))] * 2)
    assert [result.names for result in find_squares().stream(clip, bgr=True)] == [["red"]] * 2


def test_skipped_frames_of_an_iterable_still_take_their_time():
    times = [result.time for result in find_squares().stream([scene()] * 7, every=3)]
    assert times == pytest.approx([0, 0.1, 0.2])


def test_messages_name_keywords_and_a_call_changes_nothing(detector):
    with pytest.raises(InputError, match=r"^conf=2: must be"):
        detector(scene(), conf=2)
    with pytest.raises(InputError, match=r"^device=tpu: should be"):
        Detector.load(detector.path, "tpu")
    with pytest.raises(TypeError, match="'tiles'"):
        detector(scene(), tiles=64)
    before = replace(detector)
    detector(scene(), conf=0.9, flip=True, classes=[1])
    assert detector == before


def test_one_photo_crosses_few_files(detector, shapes):
    files = set()
    sys.setprofile(lambda frame, *_: files.add(Path(frame.f_code.co_filename)))
    try:
        detector(shapes / "JPEGImages/0000.jpg")
    finally:
        sys.setprofile(None)
    ours = {file for file in files if file.parent.is_relative_to(ROOT)} - {Path(__file__)}
    assert 5 < len([file for file in ours if "site-packages" not in file.parts]) <= 14


def test_the_threshold_and_the_record_are_the_weights_own():
    weights = load_weights(FIXTURES / "version_1/best.safetensors")
    assert Detector.load(FIXTURES / "version_1").conf == 0.25
    weights.conf, weights.provenance = 0.13, {"trained": ["a"]}
    weights.save(path := Path("own.safetensors"))
    assert (Detector.load(path).conf, Detector.load(path, conf=0).conf) == (0.13, 0)
    assert Detector.load(path).description.provenance == {"trained": ["a"]}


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


@pytest.mark.parametrize("classes", [2, [2], ["2"], np.array([2]), [torch.tensor(2)]], ids=repr)
def test_classes_are_kept_by_id(classes):
    detector, image = find_squares(), scene((10, 10, 20), (100, 50, 20, 1))
    assert detector.names == {1: "red", 2: "green"}
    assert detector(image, classes=classes).names == ["green"]
    with pytest.raises(InputError, match=r"^classes: the weights' ids are 1 to 2, not 0"):
        detector(image, classes=[0])


def test_a_number_that_is_a_name_stays_that_name(capsys):
    detector = find_squares()
    detector.description.classes = ["2", "3"]
    assert detector(scene((10, 10, 20), (100, 50, 20, 1)), classes=[2]).names == ["2"]
    assert "whose id is 1" in capsys.readouterr().err


def test_merging_keeps_faint_detections_for_scoring():
    boxes, windows = np.array([[0.0, 0, 50, 50], [60, 60, 90, 90]]), np.array([[0, 0, 99, 99]] * 2)
    first = Detections(boxes, np.array([1, 1]), np.array([0.8, 0.002]))
    merged = merge_views([first, replace(first, scores=np.array([0.004, 0.003]))], windows, 0.5)
    assert merged.scores.tolist() == pytest.approx([(0.8 + 0.004) / 2, 0.003])
    np.testing.assert_allclose(merged.boxes, boxes)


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
    finder, detector.backend, left_half_only.batch_size = detector.backend, left_half_only, 2
    result = detector(scene((180, 20, 20, 0, 0.8)))
    assert result.boxes.tolist() == [pytest.approx([180, 20, 200, 40], abs=1e-3)]
    assert result.scores.tolist() == [pytest.approx(0.4)]
