import os
import tarfile
from pathlib import Path

import pytest

# Before anything imports the libraries that read these once. Subprocesses inherit them.
os.environ.update(HF_HUB_OFFLINE="1", ORT_DISABLE_TELEMETRY="1", MPLBACKEND="agg")
if "PYTEST_XDIST_WORKER" in os.environ:  # the other workers have the other cores
    os.environ.setdefault("OMP_NUM_THREADS", "1")

import torch
from safetensors.torch import save_file

from configs.backbones import TRANSFORMERS
from engine.train.train import train
from models.backbones import dinov2
from models.io import hub
from models.io.find import BUNDLED
from models.io.weights import load_weights
from tests.helpers import STILL, TINY, saving_only_at_the_end
from tools.shapes import write_shapes
from utils import plots


@pytest.fixture(autouse=True, scope="session")
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("YOLOV1_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(autouse=True, scope="session")
def draw_curves():
    """A run's chart takes longer than a small run, so it is blank. This gives the real function."""
    real = plots.training_curves
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(plots, "training_curves", lambda history: b"")
        yield real


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    """Each test works in an empty folder of its own, two below any other test's files."""
    folder = tmp_path / "a" / "work"
    folder.mkdir(parents=True)
    monkeypatch.chdir(folder)
    return folder


@pytest.fixture(autouse=True)
def seeded():
    """No test's random numbers depend on the tests before it. Module-level code is not covered."""
    torch.manual_seed(0)


@pytest.fixture
def stand_in(here, monkeypatch):
    """DINOv2 with 48 channels and random weights, which the hub serves."""
    sizes = TRANSFORMERS["dinov2-small"]._replace(channels=48)
    for name in TRANSFORMERS:
        monkeypatch.setitem(TRANSFORMERS, name, sizes)
    torch.manual_seed(0)
    save_file(dinov2.VisionTransformer(sizes).state_dict(), "hub.safetensors")
    monkeypatch.setattr(dinov2, "to_timm", dict)
    monkeypatch.setattr(hub, "fetch", lambda _: str(here / "hub.safetensors"))
    monkeypatch.setitem(BUNDLED, "voc-fast", here / "bundled.safetensors")


@pytest.fixture(scope="session")
def shapes(tmp_path_factory):
    return write_shapes(tmp_path_factory.mktemp("data") / "shapes", 12, 5, size=(96, 72))


@pytest.fixture(scope="session")
def trained(shapes, tmp_path_factory):
    """A run that has learnt its training images by heart, whatever the seed and the rounding."""
    keys = TINY | {"epochs": 80, "lr": 0.02, "batch_size": 12, "validate_every": 80}
    with saving_only_at_the_end():
        run = train(shapes, out=tmp_path_factory.mktemp("trained"), **keys, **STILL)
    # It knows nothing of its validation images, so the threshold that they gave is a random one.
    weights = load_weights(run.best)
    weights.conf = 0.25
    weights.save(run.best)
    return run


@pytest.fixture(scope="session")
def published(tmp_path_factory):
    """Unpacks one of the archives that docs/development.md lists."""
    if not os.environ.get("YOLOV1_TEST_DATA"):
        pytest.skip("YOLOV1_TEST_DATA is not set")
    folder = tmp_path_factory.mktemp("published")
    done = set()

    def unpack(name):
        if name not in done:
            with tarfile.open(Path(os.environ["YOLOV1_TEST_DATA"]) / name) as archive:
                archive.extractall(folder, filter="data")
            done.add(name)
        return folder

    return unpack
