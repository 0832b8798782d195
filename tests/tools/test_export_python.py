"""`export --python`, whose script must give the boxes of `Detector` in PyTorch."""

import io
import json
import re
import runpy
import threading
from http.client import HTTPConnection
from wsgiref.simple_server import make_server

import numpy as np
import pytest
from PIL import ExifTags, Image

import yolov1
from data.resize import Resize
from engine.predict.detector import Detector
from models.io.find import BUNDLED
from models.io.weights import load_weights
from tests.helpers import ROOT, python, write

PHOTO = ROOT / "docs/photo.jpg"
SETTINGS = {"size": 320, "conf": 0.1, "iou": 0.7}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return yolov1.export("voc-tiny", tmp_path_factory.mktemp("a b") / "d", python=True, **SETTINGS)


@pytest.fixture(scope="module")
def script(folder):
    return runpy.run_path(folder / "detect.py")


@pytest.fixture(scope="module")
def detector():
    return Detector.load("voc-tiny", "cpu", precision="float32", **SETTINGS)


def assert_same(found, result):
    expected = result.to_dict()
    assert (found["width"], found["height"]) == (expected["width"], expected["height"])
    assert expected["detections"]
    for theirs, ours in zip(found["detections"], expected["detections"], strict=True):
        assert theirs["label"] == ours["label"]
        assert theirs["score"] == pytest.approx(ours["score"], abs=0.005)
        assert theirs["box"] == pytest.approx(ours["box"], abs=1)


def test_every_kind_of_photo_and_source_gives_detectors_boxes(script, detector):
    upright, exif = Image.open(PHOTO).crop((0, 0, 400, 300)), Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    upright.transpose(Image.Transpose.ROTATE_90).save("turned.jpg", exif=exif)
    upright.resize((1280, 962)).save("large.jpg")
    upright.resize((200, 150)).convert("L").save("small.jpg")
    clear = upright.convert("RGBA")
    clear.paste((0, 0, 0, 0), (0, 0, 400, 60))
    clear.save("clear.png")
    for path in ("turned.jpg", "large.jpg", "small.jpg", "clear.png"):
        assert_same(script["detect"](path), detector(path))
    result, content = detector(PHOTO), PHOTO.read_bytes()
    for source in (PHOTO, content, io.BytesIO(content), result.image):
        assert_same(script["detect"](source), result)
    assert script["detect"](PHOTO, conf=1)["detections"] == []


@pytest.mark.parametrize("rule", ["stretch", "letterbox", "rectangle", "shortest"])
def test_it_resizes_as_opencv_does_by_every_rule(script, monkeypatch, rule):
    random = np.random.default_rng(0)
    for _ in range(25):
        more = bool(random.integers(2)), 40 * (rule == "shortest"), int(random.choice([0, 32]))
        resize, size = Resize(64, 16, rule, *more), random.integers(64, 260, 2)
        size = size // random.choice([1, 8])
        for key, value in (resize._asdict() | {"image_size": 64}).items():
            monkeypatch.setitem(script["MODEL"], key, value)
        scaled, canvas = script["fit"](size)
        np.testing.assert_array_equal([scaled, canvas], [resize.scaled(size), resize.canvas(size)])
        photo = random.integers(0, 256, (*size[::-1], 3), np.uint8)
        x1, y1, x2, y2 = resize.window(size, canvas)
        expected = resize.apply(photo, canvas)[y1:y2, x1:x2]
        np.testing.assert_allclose(script["resize"](photo, *scaled), expected, atol=1)


@pytest.mark.parametrize(
    "source", [b"", b"<html>", PHOTO.read_bytes()[:3000], np.zeros((4, 4, 3)), "gone.jpg"], ids=type
)
def test_what_is_no_image_raises_what_the_docstring_says(script, source):
    with pytest.raises((OSError, ValueError)):
        script["detect"](source)


def test_the_command_needs_three_packages_and_goes_on_after_a_bad_file(folder, detector):
    code = "import runpy, sys; sys.modules.update(cv2=None, torch=None, utils=None); "
    code += "sys.argv.pop(0); runpy.run_path(sys.argv[0], run_name='__main__')"
    status, out, err = python("-c", code, folder / "detect.py", write("a.jpg", "text"), PHOTO)
    assert status == 2 and err.startswith("error: a.jpg: ") and "Traceback" not in err
    assert json.loads(out)["image"] == str(PHOTO)
    assert_same(json.loads(out), detector(PHOTO))


def test_weights_trained_on_tiles_are_run_on_tiles(here, detector):
    weights = load_weights(BUNDLED["voc-tiny"])
    weights.tile = 400
    weights.save(here / "tiled.safetensors")
    folder = yolov1.export("tiled.safetensors", python=True, **SETTINGS)
    imported = re.findall(r"(?m)^(?:from|import) (\w+)", (folder / "tiles.py").read_text("utf-8"))
    assert set(imported) <= {"collections", "dataclasses", "math", "numpy", "typing"}
    found = runpy.run_path(folder / "detect.py")["detect"](PHOTO)
    assert_same(found, detector(PHOTO, tile=400))


def test_the_manuals_handler_answers_a_photo_and_refuses_the_rest(folder, detector, monkeypatch):
    manual = (ROOT / "docs/deployment.md").read_text("utf-8")
    monkeypatch.syspath_prepend(folder)
    exec(re.search(r"```python serve.py\n(.*?)```", manual, re.S)[1], names := {})
    with make_server("127.0.0.1", 0, names["app"]) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        answers = []
        for body in (b"no photo", PHOTO.read_bytes()):
            (client := HTTPConnection(*server.server_address)).request("POST", "/", body)
            answers.append(((answer := client.getresponse()).status, answer.read()))
        server.shutdown()
    assert [status for status, _ in answers] == [400, 200]
    assert_same(json.loads(answers[1][1]), detector(PHOTO))
