import json
import re
import shutil
from pathlib import Path

import pytest
import torch

from engine.predict.detector import Detector
from engine.train.training import train
from tests.helpers import ROOT, TINY, command, python, write
from tools import export


@pytest.fixture(scope="module")
def onnx(trained, tmp_path_factory):
    path = tmp_path_factory.mktemp("onnx") / "model.onnx"
    assert export.main(["--weights", str(trained.folder), "--out", str(path)]) == 0
    return path


def test_it_predicts_and_scores_as_pytorch(capsys, onnx, trained, shapes):
    photos = sorted(shapes.glob("JPEGImages/*"))[:3]
    for ours, theirs in zip(*(Detector.load(w)(photos) for w in (trained, onnx)), strict=True):
        torch.testing.assert_close(ours.boxes, theirs.boxes, atol=0.01, rtol=0)
        assert ours.names == theirs.names != []
    out = command(capsys, "evaluate", "--data", shapes, "--weights", onnx, "--json").out
    assert json.loads(out)["map"] == pytest.approx(trained.map, abs=1e-3)
    assert str(ROOT).encode() not in onnx.read_bytes()


def test_the_docs_consumer_needs_no_torch(onnx, trained, shapes):
    code = re.search(r"```python\n(.*?)```", (ROOT / "docs/deployment.md").read_text(), re.S)[1]
    shutil.copy(onnx, "model.onnx")
    shutil.copy(shapes / "JPEGImages/0000.jpg", "img.jpg")
    status, out, err = python(
        write("use.py", code + "import sys\nassert 'torch' not in sys.modules")
    )
    assert status == 0, err
    result, rows = Detector.load(trained)("img.jpg"), [line.split() for line in out.splitlines()]
    assert [row[0] for row in rows] == result.names
    boxes = torch.tensor([[float(value) for value in row[2:]] for row in rows])
    torch.testing.assert_close(boxes, result.boxes, atol=1, rtol=0)


def test_rectangles_keep_a_free_shape_and_a_failed_check_leaves_no_file(
    capsys, shapes, monkeypatch
):
    run = train(shapes, resize="rectangle", **TINY)
    assert command(capsys, "export", "--weights", run.folder).status == 0
    assert Detector.load("model.onnx")(shapes / "JPEGImages/0000.jpg").grid.shape == (3, 4, 13)
    monkeypatch.setattr(export, "TOLERANCE", -1)
    status, _, err = command(capsys, "export", "--weights", run.folder, "--out", "new/model.onnx")
    assert status == 2 and "differs from PyTorch" in err and not list(Path("new").iterdir())
