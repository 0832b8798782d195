"""Real conversions. The converter is no part of `dev`, so `.ci/run` gives them an environment."""

import json
import re
import shutil
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch

import yolov1
from data.grid import score_boxes
from engine.export import checked
from engine.predict.detector import Detector
from tests.helpers import DOG, ROOT, command, python, voc_set, voc_xml, write
from utils.detections import overlap
from utils.images import read_image
from utils.messages import InputError

pytest.importorskip("litert_torch")
PHOTO = ROOT / "docs/photo.jpg"


@pytest.fixture(scope="module")
def tflite(tmp_path_factory):
    return yolov1.export("voc-tiny", tmp_path_factory.mktemp("m") / "m.tflite", size=320, conf=0.3)


@pytest.fixture(scope="module")
def in_pytorch():
    return Detector.load("voc-tiny", "cpu", precision="float32", size=320, conf=0.3)


def test_a_square_photo_gives_pytorchs_boxes(tflite, in_pytorch):
    square = read_image(PHOTO)[:, :300]
    theirs, ours = Detector.load(tflite)(square), in_pytorch(square)
    assert theirs.names == ours.names != []
    torch.testing.assert_close(theirs.boxes, ours.boxes, atol=0.05, rtol=0)
    assert str(ROOT).encode() not in tflite.read_bytes()


@pytest.mark.parametrize("columns", [slice(0, 500), slice(0, 230)])
def test_any_other_shape_is_padded_and_its_outputs_are_cropped(tflite, in_pytorch, columns):
    photo = read_image(PHOTO)[:, columns]
    theirs, ours = Detector.load(tflite)(photo), in_pytorch(photo)
    assert theirs.outputs.grid.shape == ours.outputs.grid.shape
    assert overlap(theirs.numpy().boxes, ours.numpy().boxes[0]).max() > 0.85
    boxes, _ = score_boxes(torch.from_numpy(theirs.outputs.grid)[None])  # as scoring reads it
    np.testing.assert_allclose(boxes[0], theirs.outputs.boxes, atol=1e-5)


def test_an_app_finds_what_the_manual_says(tflite, in_pytorch):
    from ai_edge_litert.interpreter import Interpreter

    metadata = json.loads(zipfile.ZipFile(tflite).read("metadata.json"))
    assert (metadata["classes"], metadata["conf"]) == (in_pytorch.classes, 0.3)
    images = np.zeros((1, metadata["image_size"], metadata["image_size"], 3), np.float32)
    outputs = Interpreter(str(tflite)).get_signature_runner()(images=images)
    number = metadata["num_boxes"] * (320 // metadata["stride"]) ** 2
    assert (outputs["boxes"].shape, outputs["scores"].shape) == ((1, number, 4), (1, number, 20))


def test_predicting_tracking_and_scoring_need_no_torch(tflite):
    voc_set(a=voc_xml(DOG))
    script = """if True:
        import sys
        sys.modules.update(torch=None, litert_torch=None)  # importing them now fails
        import evaluate, predict, yolov1
        assert predict.main(sys.argv[1:]) == 0
        assert len(yolov1.Detector.load(sys.argv[3], track=True)(sys.argv[1]))
        assert evaluate.main(["--data", "set", "--split", "all", *sys.argv[2:4]]) == 0
    """
    status, out, err = python("-c", script, PHOTO, "--weights", tflite, "--json")
    assert status == 0, err
    assert {"cat", "person"} <= {found["label"] for found in json.loads(out)["detections"]}


def test_one_detector_serves_four_threads(tflite):
    detector, photos = Detector.load(tflite), [read_image(PHOTO)[:, x:][:, :300] for x in range(12)]
    with ThreadPoolExecutor(4) as threads:
        grids = [result.outputs.grid for result in threads.map(detector, photos)]
    np.testing.assert_array_equal(grids, [detector(photo).outputs.grid for photo in photos])


def test_what_it_cannot_do_is_refused(tflite):
    content = tflite.read_bytes()
    write("short.tflite", content[:100_000])
    write("foreign.tflite", content[: zipfile.ZipFile(tflite).infolist()[0].header_offset])
    for path, keys, message in [
        ("short.tflite", {}, "is cut short"),
        (write("empty.tflite"), {}, "is cut short"),
        ("foreign.tflite", {}, "was not made by"),
        (tflite, {"size": 448}, "320 pixels at most"),
        (tflite, {"device": "cuda"}, "runs on cpu"),
        (tflite, {"precision": "float16"}, "as it was exported"),
    ]:
        with pytest.raises(InputError, match=message):
            Detector.load(path, **keys)(PHOTO)


def test_int8_is_smaller_and_is_scored(capsys, trained, shapes, monkeypatch):
    def keeping_a_copy(model, size, path, save=checked.save_tflite):
        save(model, size, path)
        shutil.copy(path, "float32")

    monkeypatch.setattr(checked, "save_tflite", keeping_a_copy)
    flags = "--weights", trained.folder, "--out", "m.tflite", "--int8", "--data", shapes
    status, out, err = command(capsys, "export", *flags, "--split", "train", "--max-drop", 10)
    assert (status, out) == (0, ""), err
    assert float(re.search(r"mAP is ([\d.]+) exported", err)[1]) > 50
    assert Path("m.tflite").stat().st_size < 0.6 * Path("float32").stat().st_size
