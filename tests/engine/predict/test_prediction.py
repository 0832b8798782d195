import json
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image

from engine.predict.detector import Detector
from tests.helpers import command, contents, photo, read, write
from tools.shapes import draw_shapes


@pytest.fixture
def predict(capsys, trained):
    return lambda *arguments: command(capsys, "predict", *arguments, "--weights", trained.folder)


@pytest.fixture
def clip():
    writer = cv2.VideoWriter("clip.mp4", cv2.VideoWriter.fourcc(*"mp4v"), 12, (96, 72))
    for _ in range(6):
        writer.write(np.array(draw_shapes(0, (96, 72))[0])[..., ::-1])
    writer.release()
    return Path("clip.mp4")


def played(path):
    """The frame rate, the number of frames and their shape."""
    video = cv2.VideoCapture(str(path))
    frames = []
    while (frame := video.read()[1]) is not None:
        frames.append(frame)
    return video.get(cv2.CAP_PROP_FPS), len(frames), frames[0].shape[:2]


def test_json_and_the_newest_run_by_default(capsys, trained, shapes):
    shutil.copytree(trained.folder, "runs/train-1")
    shutil.copy(shapes / "JPEGImages/0000.jpg", "img.jpg")
    status, out, err = command(capsys, "predict", "img.jpg", "--json")
    line = json.loads(out)
    assert status == 0 and "train-1" in err and Path("runs/predict-1/img.jpg").exists()
    assert (line["image"], line["width"], line["height"]) == ("img.jpg", 96, 72)
    assert {found["label"] for found in line["detections"]} == dict(
        draw_shapes(0, (96, 72))[1]
    ).keys()
    assert set(line["detections"][0]) == {"label", "score", "box"}


def test_namesakes_overwrite_neither_each_other_nor_an_input(predict):
    inputs = [photo(path) for path in ("a/x.jpg", "b/x.jpg", "c/X.jpg")]
    before = [path.read_bytes() for path in inputs]
    assert predict("a/x.jpg", "b", "c/*.jpg", "--out", "a").status == 0
    assert len(list(Path("a").iterdir())) == 4
    assert [path.read_bytes() for path in inputs] == before


def test_a_bad_file_is_named_and_the_rest_are_done(predict):
    bad = [write("a.jpg"), write("b.mp4", "no video"), "missing.png"]
    status, out, err = predict(*bad, photo("c.jpg"), "--json")
    assert status == 2 and all(f"error: {name}" in err for name in bad)
    assert json.loads(out)["image"] == "c.jpg"


@pytest.mark.parametrize("format", ["voc", "yolo", "coco", "tfrecord"])
def test_detections_saved_as_labels_read_back(predict, shapes, format):
    out = predict(shapes / "JPEGImages/0000.jpg", "--save-labels", format, "--json").out
    found = [(d["label"], pytest.approx(d["box"], abs=0.02)) for d in json.loads(out)["detections"]]
    assert found and contents(read(f"runs/predict-1/labels-{format}")) == {"0000": found}


def test_explain_and_show_without_a_display(predict):
    status, _, err = predict(photo("a.jpg"), "--explain", "--show")
    assert status == 0 and "no display" in err
    assert min(Image.open("runs/predict-1/a-explained.png").size) > 2 * 448


def test_a_video_keeps_its_rate_and_gives_a_line_a_frame(predict, clip):
    status, out, _ = predict(clip, "--json")
    assert status == 0 and [json.loads(line)["frame"] for line in out.splitlines()] == [*range(6)]
    assert played("runs/predict-1/clip.mp4") == (12, 6, (72, 96))


def test_a_phones_clip_comes_out_upright(predict, clip):
    """ISO 14496-12 keeps the turn as a matrix of 16.16 numbers, 44 bytes after `tkhd`."""
    content = bytearray(clip.read_bytes())
    at = content.index(b"tkhd") + 44
    content[at : at + 20] = (np.array([0, 1, 0, -1, 0]) << 16).astype(">i4").tobytes()
    assert predict(write("phone.mov", bytes(content))).status == 0
    assert played("runs/predict-1/phone.mp4") == (12, 6, (96, 72))


def test_ctrl_c_leaves_a_playable_video(predict, clip, monkeypatch):
    calls, result = [], Detector._result

    def interrupted(*arguments):
        calls.append(1)
        if len(calls) == 4:
            raise KeyboardInterrupt
        return result(*arguments)

    monkeypatch.setattr(Detector, "_result", interrupted)
    assert predict(clip).status == 130
    assert played("runs/predict-1/clip.mp4") == (12, 3, (72, 96))


def test_a_number_is_a_camera(predict, clip, monkeypatch):
    with monkeypatch.context() as patch:
        capture, cameras = cv2.VideoCapture, {0: str(clip), 1: "none.mp4"}
        patch.setattr(cv2, "VideoCapture", lambda number: capture(cameras[number]))
        assert predict(0).status == 0
        assert "camera 1: was not found" in predict(1).err
    assert played("runs/predict-1/camera-0.mp4")[1] == 6
