import json
import os
import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import save_file

from configs import migrate
from configs.backbones import TRANSFORMERS
from configs.schema import Recipe
from engine.train.model import copy_into
from models.backbones import dinov2
from models.io import hub
from models.io.find import BUNDLED, find_weights
from models.io.weights import load_weights
from tests.helpers import FIXTURES, ROOT, write
from utils.messages import InputError
from yolov1 import Detector, YOLOv1, export, save_weights, train

RELEASED = FIXTURES / "version_1"


@pytest.mark.parametrize("name", ["best.safetensors", "last.pt", ""])
@pytest.mark.parametrize("run", ["version_1", "version_2"])
def test_each_version_gives_what_it_gave_when_it_was_released(run, name):
    expected = json.loads((FIXTURES / run / "expected.json").read_bytes())
    detector = Detector.load(FIXTURES / run / name, "cpu", conf=expected["conf"])
    result = detector(RELEASED / "photo.png")
    torch.testing.assert_close(result.grid, torch.tensor(expected["grid"]), atol=1e-4, rtol=0)
    torch.testing.assert_close(result.boxes, torch.tensor(expected["boxes"]), atol=0.01, rtol=0)
    assert result.names == expected["names"]


@pytest.mark.parametrize("run", ["version_1", "version_2"])
def test_each_version_resumes_and_its_recipe_trains(shapes, run):
    shutil.copytree(FIXTURES / run, "run")
    history = train(shapes, resume="run", epochs=41).history
    assert len(history) == 41 and history[-1]["loss"] < history[0]["loss"] / 1.5
    assert len(train(shapes, FIXTURES / run / "config.yaml", epochs=1).history) == 1


@pytest.mark.parametrize("name", ["2_cpu", "2_tiny", "3", "3_context"])
def test_a_half_done_run_ends_where_its_release_ended_it(shapes, name, monkeypatch):
    """Whatever the defaults are now. The teacher's weights are those in the other run."""
    sizes = TRANSFORMERS["dinov2-small"]._replace(channels=12)
    state = load_weights(FIXTURES / "version_2_cpu/best.safetensors").state
    save_file({k.partition(".vit.")[2]: v for k, v in state.items() if ".vit." in k}, "hub")
    monkeypatch.setitem(TRANSFORMERS, "dinov2-small", sizes)
    monkeypatch.setattr(dinov2, "to_timm", dict)
    monkeypatch.setattr(hub, "fetch", lambda _: "hub")

    folder = shutil.copytree(FIXTURES / f"version_{name}", Path("run"))
    expected = json.loads((folder / "expected.json").read_bytes())
    if "stored_row" in expected:
        for weights in (folder, export(folder) if "context" in name else folder / "last.pt"):
            grid = Detector.load(weights, "cpu")(RELEASED / "photo.png").grid
            torch.testing.assert_close(
                grid[0], torch.tensor(expected["stored_row"]), atol=1e-3, rtol=0
            )
        assert len(train(shapes, folder / "config.yaml", epochs=1).history) == 1
    run = train(shapes, resume=folder, device="cpu")
    losses = [row["loss"] for row in run.history]
    # Those releases taught a box that the warp had cut off as background; it is now ignored.
    assert losses[1] == pytest.approx(expected["losses"][1], rel=1e-3)
    if name == "3_context":  # that release warped cached features, which are now computed anew
        assert losses == pytest.approx(expected["losses"], rel=0.05)
        return
    assert losses == pytest.approx(expected["losses"], rel=0.01)
    grid = Detector.load(run.last, "cpu")(RELEASED / "photo.png").grid
    torch.testing.assert_close(grid[0], torch.tensor(expected["first_row"]), atol=0.02, rtol=0)


def test_what_old_files_imply_covers_every_key():
    assert {*migrate.RECIPE_1} == {*Recipe.model_fields}


class Payload:
    def __reduce__(self):
        return os.mkdir, ("ran",)


@pytest.mark.parametrize(
    ("name", "make", "message"),
    [
        ("a.pt", lambda p: torch.save({"conv.weight": torch.ones(1)}, p), "another project's"),
        ("a.pt", lambda p: torch.save({"model": Payload()}, p), "pickled code, which is never run"),
        ("a.pt", lambda p: torch.save({"format": "yolov1", "version": 5}, p), "version 5, newer"),
        ("a.pt", lambda p: write(p, (RELEASED / "last.pt").read_bytes()[:-99]), "cut short"),
        ("a.pt", lambda p: write(p, "<html>"), "no weight file"),
        ("a.safetensors", lambda p: save_file({"w": torch.ones(1)}, p), "another project's"),
        (
            "a.safetensors",
            lambda p: save_file({"w": torch.ones(1)}, p, {"format": "yolov1", "version": "5"}),
            "newer",
        ),
        (
            "a.safetensors",
            lambda p: write(p, (RELEASED / "best.safetensors").read_bytes()[:-9]),
            "cut short",
        ),
        ("a.onnx", lambda p: write(p, "<html>"), "no ONNX model"),
        ("gone", lambda p: None, "no such file"),
    ],
)
def test_what_cannot_be_opened_says_why(name, make, message):
    make(name)
    with pytest.raises(InputError, match=f"{name}: .*{message}"):
        Detector.load(name)
    assert not Path("ran").exists()


def test_the_default_is_the_newest_run_or_else_the_bundled_model():
    assert find_weights(None) == BUNDLED["voc"]
    for name, time in (("train-9", 200), ("train-10", 100)):
        os.utime(write(f"runs/{name}/best.safetensors"), (time, time))
    assert (find_weights(None).parent.name, find_weights("voc")) == ("train-9", BUNDLED["voc"])


@pytest.mark.parametrize(
    ("name", "size"),
    [*((f"voc{n}", "small") for n in ("", "-fast", "-fine", "-paper")), ("voc-large", "base")],
)
def test_a_bundled_model_is_small_and_checks_its_backbone(name, size, monkeypatch):
    path = BUNDLED[name]
    weights = load_weights(path)
    assert path.stat().st_size < 6e6
    assert (len(weights.classes), weights.classes[11]) == (20, "dog")
    monkeypatch.setattr(hub, "fetch", lambda _: str(write("other.safetensors", "changed")))
    with pytest.raises(InputError, match=f"is not the facebook/dinov2-{size}"):
        weights.build()


def test_voc_tiny_is_small_needs_no_hub_and_finds_the_person_and_the_cat(monkeypatch):
    monkeypatch.setattr(hub, "fetch", lambda _: pytest.fail("asked the hub"))
    assert BUNDLED["voc-tiny"].stat().st_size < 5e6
    result = Detector.load("voc-tiny", "cpu")(ROOT / "docs/photo.jpg")
    assert max(result.grid.shape[:2]) == 28 and result.grid.shape[2] == 30
    assert sorted(result.names[:2]) == ["cat", "person"]


@pytest.mark.parametrize("backbone", ["fast", "test_resnet"])
def test_new_classes_keep_all_but_their_own_outputs(backbone):
    keys = {"pretrained": False, "image_size": 128, "width": 0.1, "head_width": 8}
    old, new = (
        YOLOv1(classes, 2, backbone, activation="linear", **keys).eval() for classes in (3, 2)
    )
    assert copy_into(new, old, old_labels=[0, 3]) == []
    images = torch.rand(1, 3, 128, 128)
    torch.testing.assert_close(
        new(images)[..., [*range(10), 11]], old(images)[..., [*range(10), 12]]
    )


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        ({"image_size": 0}, "size must be greater"),
        ({"image_size": 65}, "multiple of the stride"),
        ({"image_size": 16000}, "image_size must be less"),
        ({"stride": "wide"}, "stride must be"),
        ({"depth": 3}, "depth is unknown"),
        ({"num_classes": 4}, "needs 4 different class names"),
        ({"head_width": 8}, "do not fit their network"),
        ({"activation": "relu"}, "activation must be one of"),
        ({"backbone": "os:system"}, "run only if you name it"),
        ({"classes": ["a"]}, "needs 3 different class names"),
        ({"classes": "abc"}, "classes must be"),
        ({"settings": None}, "settings must be"),
        ({"resize": "crop"}, "resize must be"),
        ({"conf": 7}, "conf must be"),
        ({"hub_backbone": {}, "enlarge": "perhaps"}, "enlarge must be"),
        ({"averaged": {"w": torch.tensor(torch.nan)}}, "w holds nan"),
    ],
    ids=str,
)
def test_an_edited_file_gets_a_message(edit, message):
    saved = torch.load(RELEASED / "last.pt", weights_only=True)
    (saved if set(edit) & {*saved, "conf"} else saved["settings"]).update(edit)
    torch.save(saved, "edited.pt")
    with pytest.raises(InputError, match=message):
        Detector.load("edited.pt")


def test_a_model_from_a_users_own_loop_is_saved_whole():
    model = YOLOv1(2, backbone="fast", image_size=64, width=0.1).eval()
    save_weights(model, {"dog": 2, "cat": 1}, "new/mine.safetensors")
    detector, images = (
        Detector.load("new/mine.safetensors", precision="float32"),
        torch.rand(1, 3, 64, 64),
    )
    assert detector.classes == ["cat", "dog"]
    torch.testing.assert_close(detector.backend.run(images), model(images))
    with pytest.raises(InputError, match="needs 2 different class names"):
        save_weights(model, ["cat"], "mine.safetensors")
