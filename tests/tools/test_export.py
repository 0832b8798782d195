import json
import os
import re
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import onnx as onnx_files
import pytest
import torch

import yolov1
from data.resize import Resize
from engine.backends import onnx as onnx_backend
from engine.backends import onnx_graph
from engine.backends.onnx import onnx_runtime
from engine.predict.detector import Detector
from models.io.find import BUNDLED
from models.io.weights import load_weights
from tests.helpers import ROOT, command, python, write
from tests.squares import write_clip
from utils.images import read_image
from utils.messages import InputError


@pytest.fixture(scope="module")
def onnx(trained, tmp_path_factory):
    path = tmp_path_factory.mktemp("onnx") / "model.onnx"
    assert yolov1.export(trained, str(path)) == path
    return path


def test_it_predicts_and_scores_as_pytorch(capsys, onnx, trained, shapes):
    photos = sorted(shapes.glob("JPEGImages/*"))[:3]
    for ours, theirs in zip(*(Detector.load(w)(photos) for w in (trained, onnx)), strict=True):
        torch.testing.assert_close(ours.boxes, theirs.boxes, atol=0.01, rtol=0)
        assert ours.names == theirs.names != []
    out = command(capsys, "evaluate", "--data", shapes, "--weights", onnx, "--json").out
    assert json.loads(out)["map"] == pytest.approx(trained.map, abs=1e-3)
    assert str(ROOT).encode() not in onnx.read_bytes()


def test_the_free_axes_are_named():
    [images] = onnx_files.load(yolov1.export("voc-tiny", size=320)).graph.input
    axes = [axis.dim_param or axis.dim_value for axis in images.type.tensor_type.shape.dim]
    assert axes == ["batch", 3, "height", "width"]


def test_it_keeps_the_size_for_tracking_unless_it_is_given_one(here):
    weights = load_weights(BUNDLED["voc-tiny"])
    weights.track_size = 512
    weights.save(here / "w.safetensors")
    for size, expected in ((None, 512), (320, None)):
        exported = yolov1.export("w.safetensors", f"{size}.onnx", size=size)
        assert Detector.load(exported).description.track_size == expected


def test_int8_without_data_is_refused_before_tracing(capsys, trained, monkeypatch):
    monkeypatch.setattr("engine.export.checked.save_onnx", None)
    for name in ("m.onnx", "m.xml", "m.tflite"):
        flags = "--weights", trained.folder, "--out", name, "--int8"
        assert "--int8 needs --data" in command(capsys, "export", *flags).err


def test_a_missing_converter_is_named_before_any_work(capsys, trained, shapes, monkeypatch):
    monkeypatch.setitem(sys.modules, "litert_torch", None)
    flags = "--weights", trained.folder, "--out", "m.tflite", "--data", shapes
    status, _, err = command(capsys, "export", *flags)
    assert status == 2 and "pip install litert_torch" in err and "scoring" not in err


@pytest.mark.parametrize("suffix", [".onnx", ".xml"])
@pytest.mark.parametrize(("conf", "iou"), [(0.02, 0.3), (1, 0.5)])
def test_nms_in_the_file_gives_what_detector_gives(trained, shapes, suffix, conf, iou):
    path = yolov1.export(trained, "m" + suffix, nms=True, conf=conf, iou=iou)
    photos = [cv2.resize(read_image(shapes / f"JPEGImages/000{n}.jpg"), (64, 64)) for n in range(3)]
    images = np.float32(photos).transpose(0, 3, 1, 2).copy() / 255
    assert b"Hardmax" not in path.read_bytes()  # which TensorRT refuses
    (batch,) = Detector.load(path, precision="float32").backend.compute(images, ["detections"])
    assert batch.shape == (3, 300, 6) and batch.any() == (conf < 1)
    for rows, result in zip(batch, Detector.load(trained)(photos, conf, iou), strict=True):
        found = result.numpy()
        expected = np.column_stack([found.boxes / 64, found.scores, found.labels])
        np.testing.assert_allclose(rows[: len(result)], expected, atol=1e-4)
        assert not rows[len(result) :].any()


def test_nms_that_differs_from_detectors_is_not_kept(trained, monkeypatch):
    monkeypatch.setattr(onnx_graph, "add_nms", partial(_without_suppression, onnx_graph.add_nms))
    with pytest.raises(InputError, match="detections differ from Detector's"):
        yolov1.export(trained, nms=True, iou=0.05)
    assert not list(Path().iterdir())


def _without_suppression(add_nms, source, out, conf, iou):
    add_nms(source, out, conf, 1)


def edited(onnx, **changes):
    """A copy with other metadata. None removes a key."""
    model = onnx_files.load(onnx)
    values = {entry.key: entry.value for entry in model.metadata_props} | changes
    onnx_files.helper.set_model_props(model, {k: v for k, v in values.items() if v is not None})
    onnx_files.save(model, "edited.onnx")
    return "edited.onnx"


def test_opencv_runs_it(onnx, trained, shapes):
    result = Detector.load(trained)(shapes / "JPEGImages/0000.jpg")
    network = cv2.dnn.readNetFromONNX(str(onnx))
    network.setInput(cv2.dnn.blobFromImage(cv2.resize(result.image, (64, 64)), 1 / 255))
    assert network.forward("grid")[0] == pytest.approx(result.outputs.grid, abs=1e-3)


@pytest.mark.parametrize("suffix", [".onnx", ".xml"])
def test_predicting_needs_no_torch_and_sends_no_telemetry(trained, shapes, suffix):
    yolov1.export(trained, "m" + suffix)
    script = """if True:
        import sys
        sys.modules["torch"] = None  # importing it now fails
        import predict, yolov1
        assert predict.main(sys.argv[1:]) == 0
        detector = yolov1.Detector.load(sys.argv[3], track=True)
        *_, result = detector.stream("clip.mp4")
        best = result[result.scores >= result.numpy().scores.max()]
        assert [found.track for found in best] == [1] and result.draw().size == (96, 72)
        assert not [name for name in sys.modules if name.startswith("openvino_telem")]
    """
    photo = shapes / "JPEGImages/0000.jpg"
    write_clip("clip.mp4", [read_image(photo)] * 4)
    status, out, err = python("-c", script, photo, "--weights", "m" + suffix, "--json", "--explain")
    assert status == 0, err
    labels = [found["label"] for found in json.loads(out)["detections"]]
    assert sorted(labels) == sorted(Detector.load(trained)(photo).names)


def test_one_openvino_detector_serves_four_threads(trained, shapes):
    detector = Detector.load(yolov1.export(trained, "m.xml"))
    photos = [read_image(path) for path in shapes.glob("JPEGImages/*")]
    expected = [detector(photo).outputs.grid for photo in photos]
    with ThreadPoolExecutor(4) as threads:
        grids = [result.outputs.grid for result in threads.map(detector, photos * 10)]
    np.testing.assert_array_equal(grids, expected * 10)


@pytest.mark.parametrize("suffix", [".onnx", ".xml"])
def test_int8_is_smaller_and_is_scored(capsys, onnx, trained, shapes, suffix):
    flags = "--weights", trained.folder, "--out", "m" + suffix, "--int8"
    flags += "--data", shapes, "--split", "train", "--max-drop", 10
    status, _, err = command(capsys, "export", *flags)
    assert status == 0 and re.search(r"mAP is [\d.]+ exported and [\d.]+ in PyTorch", err), err
    weights = Path("m.bin" if suffix == ".xml" else "m.onnx")
    assert weights.stat().st_size < 0.6 * onnx.stat().st_size
    assert Detector.load("m" + suffix).conf == Detector.load(trained).conf


def test_onnx_runtime_starts_without_telemetry_and_the_environment_stays(monkeypatch):
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY", raising=False)
    with onnx_runtime("this test"):
        assert os.environ["ORT_DISABLE_TELEMETRY"] == "1"
    assert "ORT_DISABLE_TELEMETRY" not in os.environ


def test_a_drop_in_accuracy_keeps_the_old_file(capsys, trained, shapes, monkeypatch):
    def spoil(source, out, _):
        """The class names in another order."""
        names = Detector.load(trained).classes
        shutil.move(edited(source, classes=json.dumps([*names[1:], names[0]])), out)

    monkeypatch.setattr(onnx_backend, "quantise", spoil)
    flags = "--weights", trained.folder, "--int8", "--data", shapes, "--split", "train"
    status, _, err = command(capsys, "export", *flags)
    assert status == 2 and "over --max-drop 0.5" in err and not Path("model.onnx").exists()


@pytest.mark.parametrize("arguments", ["export --out mine/a.onnx", "evaluate", "check"])
def test_what_is_the_users_is_never_overwritten(capsys, shapes, arguments):
    old = write("mine/a.onnx", "old")
    flags = [] if "--out" in arguments else ["--out", "mine"]
    status, _, err = command(capsys, *arguments.split(), "--data", shapes, *flags)
    assert status == 2 and "nothing is overwritten" in err and old.read_text() == "old"


def test_a_version_1_file_has_no_threshold_or_record(onnx, trained, shapes):
    old = Detector.load(
        edited(onnx, conf=None, tile=None, provenance=None, shortest=None, multiple=None)
    )
    assert (old.conf, old.tile, old.description.provenance, old.resize) == (
        0.25,
        None,
        None,
        Detector.load(trained).resize,
    )
    new = Detector.load(edited(onnx, conf="0.13", tile="64", provenance='{"a": 1}'))
    assert (new.conf, new.tile, new.description.provenance) == (0.13, 64, {"a": 1})


def test_metadata_is_read_as_it_is_written(onnx):
    text = {"classes": '["<a & \\"b\\">", "犬", "c"]', "resize": "letterbox", "enlarge": "false"}
    detector = Detector.load(edited(onnx, **text, added_by_a_tool="not JSON"))
    assert detector.classes == ['<a & "b">', "犬", "c"]
    assert detector.resize == Resize(64, 16, "letterbox", False)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"classes": None}, "classes"),
        ({"classes": "[cat"}, "classes must be a valid list"),
        ({"classes": '["one"]'}, "do not fit the output"),
        ({"num_boxes": "0"}, "num_boxes"),
        ({"image_size": "128"}, "image_size is not the input's"),
        ({"stride": "0"}, "stride"),
        ({"resize": "squash"}, "resize"),
        ({"resize": "rectangle"}, "an input of any shape"),
        ({"conf": "NaN"}, "conf"),
        ({"version": "9"}, "upgrade"),
        ({"format": None}, "not made by"),
    ],
)
def test_damaged_metadata(onnx, changes, message):
    with pytest.raises(InputError, match=f"edited.onnx: .*{message}"):
        Detector.load(edited(onnx, **changes))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("export --split test", "--split needs --data"),
        ("export --max-drop 0", "--max-drop needs --data"),
        ("export --cfg a.cfg", "--cfg is for darknet"),
        ("export --out a.pt", "ends in .onnx"),
        ("export --out site", "--web writes a folder"),
        ("export --web --out a.onnx", "--web writes a folder"),
        ("export --python --out a.tflite", "--python writes a folder"),
        ("export --python --web", "not both"),
        ("export --nms --out a.tflite", "--nms is for .onnx"),
        ("export --web --out .", "nothing is overwritten"),
        ("export --weights m.xml", "already exported"),
        ("predict m.onnx --weights m.onnx --device mps", "runs on cpu"),
        ("predict m.onnx --weights m.xml", "needs m.bin"),
    ],
)
def test_flags_that_cannot_take_effect(capsys, arguments, message):
    write("m.onnx"), write("m.xml")
    status, _, err = command(capsys, *arguments.split())
    assert status == 2 and message in err
