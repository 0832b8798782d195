import os
import tarfile
from pathlib import Path

import pytest

from engine.train.training import train
from models.io.weights import load_weights
from tests.helpers import STILL, TINY
from tools.shapes import write_shapes


@pytest.fixture(autouse=True, scope="session")
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("YOLOV1_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("HF_HUB_OFFLINE", "1")
        patch.setenv("ORT_DISABLE_TELEMETRY", "1")
        patch.setenv("MPLBACKEND", "agg")
        yield


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    """Each test works in an empty folder of its own, two below any other test's files."""
    folder = tmp_path / "a" / "work"
    folder.mkdir(parents=True)
    monkeypatch.chdir(folder)
    return folder


@pytest.fixture(scope="session")
def shapes(tmp_path_factory):
    return write_shapes(tmp_path_factory.mktemp("data") / "shapes", 12, 5, size=(96, 72))


@pytest.fixture(scope="session")
def trained(shapes, tmp_path_factory):
    """A run that has learnt its training images by heart, whatever the seed and the rounding."""
    keys = TINY | {"epochs": 80, "lr": 0.08, "batch_size": 12, "validate_every": 80}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("utils.plots.training_curves", lambda history: b"")  # slower than an epoch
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
