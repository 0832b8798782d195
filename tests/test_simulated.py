"""The pretend device catches planted faults. On a real card, these check the pretence itself."""

import copy
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn
from torch.nn import functional as F

from tests.simulated import accelerator, no_waits, simulated


@pytest.fixture
def x():
    with accelerator("cuda"):
        yield torch.arange(4.0, device="cuda")


MISTAKES = {
    "a tensor made without a device": lambda x: x + torch.arange(4),
    "a model left behind": lambda x: nn.Linear(4, 1)(x),
    "joined with the CPU's": lambda x: torch.cat([x, x.cpu()]),
    "summed into the CPU's": lambda x: torch.zeros(()).add_(x.sum()),
    "the CPU's indexed from the device": lambda x: torch.ones(4)[x.long()],
    "numpy": lambda x: x.numpy(),
    "pinned": lambda x: x.pin_memory(),
    "in a thread": lambda x: ThreadPoolExecutor(1).submit(x.add, torch.ones(4)).result(),
}
WAITS = {
    "item": lambda x: x.sum().item(),
    "if": lambda x: 1 if x.isfinite().all() else 0,
    "tolist": lambda x: x.tolist(),
    "cpu": lambda x: x.cpu(),
    "nonzero": lambda x: x.nonzero(),
    "a mask": lambda x: x[x > 1],
    "a list as index": lambda x: x[[0, 2]],
    "a constant sent each time": lambda x: torch.tensor([1.0, 2.0], device=x.device),
    "a blocking copy": lambda x: x.copy_(torch.ones(4)),
    "a slice by a tensor": lambda x: x[: x.argmax()],
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_tensor_in_the_wrong_place_is_refused(x, mistake):
    with pytest.raises((RuntimeError, TypeError), match=r"device|CPU tensors"):
        MISTAKES[mistake](x)


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
@pytest.mark.parametrize("wait", WAITS)
def test_a_wait_is_noticed(x, wait, mode):
    WAITS[wait](x)
    with pytest.raises(RuntimeError, match="synchronizing"), no_waits(), mode():
        WAITS[wait](x)


def test_sound_code_passes_and_stays_on_the_device(x):
    model = copy.deepcopy(nn.Sequential(nn.Linear(4, 2), nn.BatchNorm1d(2)).cuda())
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    with no_waits():
        batch = x * torch.rand(3, 4).pin_memory().to("cuda", non_blocking=True) * torch.tensor(2)
        batch[batch > 9] = 0
        with torch.autocast("cuda", torch.bfloat16):
            output = model(batch + F.one_hot(x.long(), 4)[:3])
        output[:, 0].sum().backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
    assert output.dtype == torch.bfloat16
    assert all(tensor.is_cuda for tensor in (output, model[0].weight.grad, *model.buffers()))


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_a_graph_replays_from_its_static_input(x, mode):
    graph, factor = torch.cuda.CUDAGraph(), 2
    with mode(), torch.cuda.graph(graph):
        result = (x * factor).view(2, 2).add_(1).half().sum(1)
    factor = 100  # Python does not run again
    graph.replay()
    assert result.tolist() == [4, 12]
    x.fill_(5)
    graph.replay()
    assert result.tolist() == [22, 22]


def test_what_a_card_leaves_undefined_is_nan():
    with simulated():
        x = torch.ones(2, device="cuda")
        with torch.cuda.graph(torch.cuda.CUDAGraph()):
            never_replayed = x + 1
        compiled = torch.compile(torch.sin, mode="reduce-overhead")
        overwritten, _ = compiled(x), compiled(x)
        assert torch.cat([torch.empty_like(x), never_replayed, overwritten]).isnan().all()


def test_a_graph_cannot_hold_a_wait_nor_a_sum_two_cards():
    with simulated():
        x = torch.ones(2, device="cuda")
        graph = torch.cuda.CUDAGraph()
        with pytest.raises(RuntimeError, match="capturing"), torch.cuda.graph(graph):
            x.nonzero()
        with pytest.raises(RuntimeError, match="cuda:0 and cuda:1"):
            x + x.to("cuda:1")


@pytest.mark.parametrize(
    "call",
    [
        lambda rows: rows.double(),
        lambda rows: rows.clone().scatter_reduce_(1, rows, rows, "amax"),
        lambda rows: F.embedding_bag(rows, rows.float()),
    ],
)
def test_mps_refuses_what_torch_lacks_there(call):
    with simulated("mps"), pytest.raises((RuntimeError, TypeError), match=r"MPS|int64"):
        call(torch.zeros(2, 2, dtype=torch.int64, device="mps"))
