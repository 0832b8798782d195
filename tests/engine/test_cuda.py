"""The CUDA path against the CPU's."""

import pytest
import torch

from configs.recipes import load_recipe
from data.dataset import My_Dataset
from data.grid import encode
from data.loading.image_cache import ImageCache
from data.loading.loader import TrainLoader
from data.resize import Resize
from engine.predict.detector import Detector
from engine.train import settings
from engine.train.distributed import Distributed
from engine.train.step import TrainStep
from engine.train.training import train
from tests.helpers import TINY, read

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
RECIPE = load_recipe(changes=TINY | {"mosaic": 0.5, "mixup": 0.5, "rotate": 10, "cutout": 0.5})


def batches(shapes, device):
    dataset = My_Dataset.fitted(read(shapes), Resize.of(RECIPE))
    cache = ImageCache(dataset, torch.device(device), "auto")
    cache.fill()
    return TrainLoader(cache, RECIPE, 4).epoch(0)


def test_the_last_object_takes_a_shared_cell():
    boxes = torch.rand(8, 500, 2, 2, generator=torch.manual_seed(0)).sort(2).values.flatten(2)
    labels = torch.randint(1, 21, (8, 500))
    torch.testing.assert_close(encode(boxes.cuda(), labels.cuda()).cpu(), encode(boxes, labels))


def test_batches_equal_the_cpus(shapes):
    for ours, cpus in zip(batches(shapes, "cuda"), batches(shapes, "cpu"), strict=True):
        torch.testing.assert_close(ours, cpus, atol=2e-3, rtol=0, check_device=False)


def test_a_step_never_waits_for_the_device(shapes):
    model = settings.new_model(RECIPE, "abc", None).cuda()
    train_step = TrainStep(model, RECIPE, torch.device("cuda"), Distributed())
    try:
        for step, batch in enumerate(batches(shapes, "cuda")):
            train_step.gradient(batch.images, batch.targets)
            train_step.update(1e-3, step)
            torch.cuda.set_sync_debug_mode("error")  # after the first step, which allocates
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert step == 4


@pytest.mark.parametrize(
    "keys",
    [{"precision": "auto"}, {"precision": "float16"}, {"compile": True}, {"cache_features": True}],
    ids=str,
)
def test_it_learns_and_resumes_on_the_cpu(shapes, keys, capsys):
    run = train(shapes, **TINY | {"device": "cuda", "epochs": 10} | keys)
    assert run.history[-1]["loss"] < run.history[0]["loss"]
    assert "without torch.compile" not in capsys.readouterr().err
    resumed = train(resume=run.folder, device="cpu", epochs=11, precision="auto", compile=False)
    assert len(resumed.history) == 11


def test_predicting_equals_the_cpus(shapes, trained):
    ours, cpus = (
        Detector.load(trained, device)(shapes / "JPEGImages/0000.jpg") for device in ("cuda", "cpu")
    )
    torch.testing.assert_close(ours.grid, cpus.grid, atol=1e-2, rtol=0)
