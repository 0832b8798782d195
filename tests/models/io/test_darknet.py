import shutil
import struct
from pathlib import Path

import numpy as np
import pytest
import torch

from models.io.weights import open_weights
from tests.helpers import FIXTURES, write
from utils.messages import InputError
from yolov1 import Detector, YOLOv1, train

MINI = FIXTURES / "darknet"
CFG = (MINI / "mini.cfg").read_text()
STORED = (MINI / "mini.weights").read_bytes()
BODY = STORED[20:]


def old_transposed_file():
    """Versions over 1000 store a connected layer as [inputs, outputs]."""
    values = np.frombuffer(BODY, "<f4").copy()
    values[-882 * 98 :] = values[-882 * 98 :].reshape(882, 98).T.ravel()
    return struct.pack("<4i", 1001, 0, 0, 0) + values.tobytes()


@pytest.mark.parametrize(
    "content",
    [STORED, struct.pack("<4i", 0, 1, 0, 7) + BODY, old_transposed_file()],
    ids=["version 0.2", "version 0.1", "transposed"],
)
def test_the_output_is_darknets(content):
    saved = np.load(MINI / "mini.npz")
    detector = Detector.load(write("a.weights", content), "cpu", cfg=MINI / "mini.cfg")
    grid = detector(torch.from_numpy(saved["image"])).grid.numpy().reshape(49, 18)
    classes, confidences, boxes = np.split(saved["output"].ravel(), [49 * 3, 49 * 6])
    np.testing.assert_allclose(grid[:, 15:].ravel(), classes, atol=1e-4)
    np.testing.assert_allclose(grid[:, 4:15:5].ravel(), confidences, atol=1e-4)
    np.testing.assert_allclose(grid[:, :15].reshape(49, 3, 5)[..., :4].ravel(), boxes, atol=1e-4)


@pytest.mark.parametrize(
    ("content", "cfg", "message"),
    [
        (STORED[:-4], CFG, "has 369,408 bytes and a.cfg needs 369,412: it is cut short"),
        (STORED + bytes(4), CFG, "it is for another network"),
        (b"", CFG, "cut short"),
        (STORED, None, "needs its network's .cfg"),
        (STORED, CFG.replace("[dropout]", "[shortcut]"), r"a.cfg: \[shortcut\] is not one of"),
        (STORED, CFG.replace("[detection]", "[yolo]"), r"a.cfg: .* is not one of"),
        (STORED, CFG.replace("classes=3", "classes=4"), "a.cfg: the last"),
        (STORED, CFG.replace("sqrt=1", "sqrt=0"), "sqrt=1"),
        (STORED, CFG.replace("stride=2", "stride=0"), "a.cfg: "),
    ],
    ids=range(9),
)
def test_a_mismatch_is_refused_with_its_cause(content, cfg, message):
    if cfg:
        write("a.cfg", cfg)
    with pytest.raises(InputError, match=message):
        Detector.load(write("a.weights", content))


def test_names_and_fine_tuning(shapes):
    shutil.copytree(MINI, "mini")
    assert Detector.load("mini/mini.weights").classes == ["0", "1", "2"]
    write("mini/obj.names", "cat\nsquare\ndog\n")
    before = Detector.load("mini/mini.weights")
    assert before.classes == ["cat", "square", "dog"]

    keys = {"epochs": 1, "lr": 1e-9, "freeze_batch_norm": True}
    run = train(shapes, weights="mini/mini.weights", **keys)
    shutil.rmtree("mini")
    after, image = Detector.load(train(resume=run, epochs=2)), shapes / "JPEGImages/0000.jpg"
    kept = [*range(15), 16]  # the boxes, and the class that both have
    torch.testing.assert_close(
        after(image).grid[..., kept], before(image).grid[..., kept], atol=1e-3, rtol=0
    )


@pytest.mark.parametrize("batch_norm", [True, False])
def test_a_classifier_starts_the_papers_network(batch_norm):
    layer = "[convolutional]\nbatch_normalize=1\npad=1\nactivation=leaky\n"
    layer += "filters={}\nsize={}\nstride={}\n"
    pool = "[maxpool]\nsize=2\nstride=2\n"
    write(
        "a.cfg",
        "[net]\n"
        + layer.format(4, 7, 2)
        + pool
        + layer.format(12, 3, 1)
        + layer.format(99, 1, 1)
        + "[avgpool]\n[softmax]",
    )
    count = 4 * (4 + 3 * 49) + 12 * (4 + 4 * 9) + 99 * (4 + 12)
    write(
        "a.weights",
        bytes(16) + np.random.default_rng(0).uniform(0.01, 0.1, count).astype("<f4").tobytes(),
    )
    classifier = open_weights(Path("a.weights"))
    model = YOLOv1(image_size=64, width=1 / 16, batch_norm=batch_norm).eval()
    assert classifier.copy_into(model) == 2

    images = torch.rand(1, 3, 64, 64)
    theirs = classifier.blocks[1](torch.max_pool2d(classifier.blocks[0](images), 2))
    ours = model.network.backbone[:3](2 * images - 1)
    torch.testing.assert_close(ours[..., 2:-2, 2:-2], theirs[..., 2:-2, 2:-2])  # padding differs
    with pytest.raises(InputError, match="can only start a training"):
        Detector.load("a.weights")


@pytest.mark.parametrize(("option", "scale", "shift"), [("", 2, -1), ("noadjust=1", 1, 0)])
def test_crop_takes_the_middle_and_centres_it(option, scale, shift):
    size = Detector.load(MINI / "mini.weights").resize.size
    crop = f"[crop]\ncrop_width={size}\ncrop_height={size}\nflip=1\n{option}\n[convolutional]"
    cfg = CFG.replace(f"={size}", f"={size + 7}", 2).replace("[convolutional]", crop, 1)
    images, outputs = torch.rand(1, 3, size + 7, size + 7), []
    for text, given in ((cfg, images), (CFG, scale * images[..., 3:-4, 3:-4] + shift)):
        weights = open_weights(MINI / "mini.weights", write("a.cfg", text))
        model = YOLOv1(**weights.settings)
        model.load_state_dict(weights.state)
        outputs.append(model.eval()(given))
    torch.testing.assert_close(*outputs)
