"""The accelerators' paths against the CPU's: on the real device if there is one, else simulated."""

import json

import pytest
import torch

from data.grid import encode
from engine.device import choose_device, choose_precision
from engine.predict.detector import Detector
from engine.train.criterion import Criterion
from engine.train.train import train
from engine.train.trainer import Trainer
from tests.helpers import PLAIN, SHIPPED, TINY, command, contents, read
from tests.simulated import accelerator, simulated
from tools.benchmark.timing import Stopwatch

AUGMENTED = {"mosaic": 0.5, "mixup": 0.5, "rotate": 10, "cutout": 0.5, "hue": 0.1}
ON_CUDA = TINY | {"device": "cuda", "precision": "auto"}


@pytest.fixture(autouse=True)
def no_charts(monkeypatch):
    """They take longer than these small trainings, and never touch the device."""
    monkeypatch.setattr("utils.plots.precision_recall", lambda *curves: b"")


@pytest.fixture(params=["cuda", "mps"])
def device(request):
    with accelerator(request.param):
        yield request.param


@pytest.fixture
def cuda():
    with accelerator("cuda"):
        yield
        torch.cuda.set_sync_debug_mode("default")


def test_the_last_object_takes_a_shared_cell(device):
    boxes = torch.rand(8, 500, 2, 2, generator=torch.manual_seed(0)).sort(2).values.flatten(2)
    labels = torch.randint(1, 21, (8, 500))
    ours = encode(boxes.to(device), labels.to(device))
    torch.testing.assert_close(ours.cpu(), encode(boxes, labels))


@pytest.mark.parametrize(
    "keys",
    [TINY | AUGMENTED, PLAIN | {"cache_features": True}, SHIPPED["default"]],
    ids=["pixels", "features", "crops"],
)
def test_batches_equal_the_cpus(stand_in, shapes, device, keys, monkeypatch):
    batches, step = {device: [], "cpu": []}, Trainer.step

    def keeping(trainer, batch):
        batches[batch.images.device.type].append([part.cpu() for part in batch if part is not None])
        step(trainer, batch)

    monkeypatch.setattr(Trainer, "step", keeping)
    for name in batches:
        monkeypatch.setenv("YOLOV1_CACHE", name)  # so that each computes its own features
        train(shapes, **keys | {"device": name})
    assert len(batches[device]) >= 3
    torch.testing.assert_close(batches[device], batches["cpu"], atol=1e-2, rtol=1e-2)


@pytest.mark.parametrize(
    "keys",
    [
        TINY | AUGMENTED | {"compile": True, "resize": "stretch"},
        TINY | {"cache": "ram", "precision": "float16", "accumulate": 2},
        PLAIN | {"cache": "none", "workers": 0, "loss": "paper", "optimizer": "sgd"},
        *(keys | {"config": name} for name, keys in SHIPPED.items()),
    ],
    ids=["compiled", "ram", "uncached", *SHIPPED],
)
def test_a_step_never_waits_for_the_device(stand_in, shapes, cuda, keys, capsys, monkeypatch):
    """From the end of one step to the end of the next, so fetching the batch counts too."""
    step, watched = Trainer.step, []

    def watching(trainer, batch):
        step(trainer, batch)
        watched.append(torch.cuda.get_sync_debug_mode() == 2)
        # The first epoch allocates and compiles, and an epoch's end reads the loss.
        more_follow = trainer.state.epoch > 0 and trainer.state.step < trainer.loader.steps
        torch.cuda.set_sync_debug_mode("error" if more_follow else "default")

    monkeypatch.setattr(Trainer, "step", watching)
    precision = "float16" if keys["precision"] == "float16" else "auto"
    train(shapes, **keys | {"epochs": 2, "device": "cuda", "precision": precision})
    err = capsys.readouterr().err
    assert "device: cuda:0" in err and "without torch.compile" not in err
    assert watched == [False] * 4 + [True] * 2


@pytest.mark.parametrize("precision", ["auto", "float16"])
def test_it_learns_and_resumes_on_the_cpu(shapes, cuda, precision):
    run = train(shapes, **ON_CUDA | {"precision": precision, "epochs": 6, "validate_every": 6})
    assert run.history[-1]["loss"] < run.history[0]["loss"]
    resumed = train(resume=run.folder, device="cpu", epochs=7, precision="float32")
    assert len(resumed.history) == 7


def test_the_papers_recipe_trains_in_float16(shapes, cuda):
    """The scaler skips the first steps, before which SGD has no momentum."""
    keys = {"image_size": 192, "width": 0.03, "batch_size": 4, "epochs": 2}
    run = train(shapes, "paper", device="cuda", precision="float16", **keys)
    assert all(0 < row["loss"] < 1000 for row in run.history)


@pytest.mark.parametrize(
    ("name", "precision"),
    [
        ("NVIDIA GeForce GTX 1660 SUPER", torch.float32),
        ("Quadro T1000", torch.float32),
        ("NVIDIA T400 4GB", torch.float32),
        ("Tesla T4", torch.float16),
        ("NVIDIA GeForce RTX 2060", torch.float16),
    ],
)
def test_cards_that_give_nan_in_float16_get_float32(name, precision):
    with simulated(capability=(7, 5)), pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch.cuda, "get_device_name", lambda _: name)
        assert choose_precision("auto", torch.device("cuda")) == precision


def test_a_cpu_gets_float32_if_torch_drops_its_private_check(monkeypatch):
    monkeypatch.delattr(torch.cpu, "_is_avx512_bf16_supported", raising=False)
    assert choose_precision("auto", torch.device("cpu")) == torch.float32


def test_the_simulated_mps_refuses_batch_norms_gradient_in_channels_last():
    with simulated("mps"), pytest.raises(RuntimeError, match="wrong gradient"):
        images = torch.rand(2, 3, 4, 4, device="mps").contiguous(memory_format=torch.channels_last)
        torch.nn.BatchNorm2d(3).to("mps")(images).sum().backward()


@pytest.mark.parametrize("recipe", ["default", "voc-fast", "voc-paper"])
def test_each_head_trains_on_mps(stand_in, shapes, recipe):
    with accelerator("mps"):
        run = train(shapes, recipe, **SHIPPED[recipe] | {"device": "mps"})
    assert run.history[0]["loss"] > 0


def test_the_second_card_leaves_the_first_alone(shapes):
    with simulated() as machine:
        train(shapes, **ON_CUDA | {"device": "cuda:1", "cache": "ram"})
    assert machine.opened == {torch.device("cuda:1")}


def test_a_rank_and_the_stopwatch_keep_to_their_own_card(monkeypatch):
    monkeypatch.setenv("LOCAL_RANK", "1")
    with simulated() as machine:
        Stopwatch(choose_device(), rounds=1).time("nothing", lambda: None)
    assert machine.opened == {torch.device("cuda:1")}


def test_the_network_takes_its_memory_before_the_cache_is_sized(shapes, monkeypatch):
    events, terms = [], Criterion.forward
    monkeypatch.setattr(Criterion, "forward", lambda *a: events.append("step") or terms(*a))
    with simulated(), monkeypatch.context() as patch:
        patch.setattr(torch.cuda, "mem_get_info", lambda _: events.append("free?") or (2**33,) * 2)
        train(shapes, **ON_CUDA)
    assert events[:2] == ["step", "free?"]


def test_the_rehearsal_has_the_padding_of_the_most_crowded_batch(shapes, monkeypatch):
    shapes_of_boxes, terms = [], Criterion.forward

    def noting(criterion, raw, features, batch):
        shapes_of_boxes.append(batch.boxes.shape)
        return terms(criterion, raw, features, batch)

    monkeypatch.setattr(Criterion, "forward", noting)
    with simulated():
        train(shapes, **ON_CUDA | {"mosaic": 1, "epochs": 2})
    most = max(map(len, contents(read(shapes, "train")).values()))
    assert shapes_of_boxes[0] == (4, 4 * most, 4) == max(shapes_of_boxes)


def test_the_best_device_is_chosen_and_scores_as_the_cpu_does(shapes, trained, device, capsys):
    arguments = "evaluate", "--data", shapes, "--split", "train", "--weights", trained.folder
    chosen = command(capsys, *arguments, "--json")
    assert f"device: {device}" in chosen.err
    cpus = command(capsys, *arguments, "--json", "--device", "cpu")
    assert json.loads(chosen.out)["map"] == pytest.approx(json.loads(cpus.out)["map"], abs=0.05)


def test_predicting_equals_the_cpus(shapes, trained, device):
    ours, cpus = (Detector.load(trained, name) for name in (device, "cpu"))
    for photo in sorted(shapes.glob("JPEGImages/*"))[:4]:  # enough for a graph to be replayed
        torch.testing.assert_close(ours(photo).grid, cpus(photo).grid, atol=0.05, rtol=0)
