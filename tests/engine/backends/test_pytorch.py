from copy import deepcopy

import numpy as np
import pytest
import torch
from torch import nn

from engine.backends.pytorch import Graphed, TorchBackend, fold_batch_norm
from models.yolo import YOLOv1
from tests.simulated import accelerator, simulated
from tests.simulated_graphs import Stream

PIXELS = np.random.default_rng(0).integers(0, 256, (4, 2, 64, 64, 3), dtype=np.uint8)


@pytest.fixture(params=["paper", "test_vit"])
def model(request):
    keys = {"width": 0.05} if request.param == "paper" else {"stride": 32, "head_width": 16}
    return YOLOv1(3, 2, request.param, pretrained=False, image_size=64, **keys).eval()


@torch.no_grad()
def plain(model, pixels):
    return model(torch.from_numpy(pixels).permute(0, 3, 1, 2) / 255).numpy()


def test_bfloat16_is_near_float32_and_its_last_layer_is_not_rounded(model):
    network = TorchBackend(deepcopy(model), torch.device("cpu"), "bfloat16")
    grid = network(PIXELS[0]).grid
    np.testing.assert_allclose(grid, plain(model, PIXELS[0]), atol=0.03)
    assert (grid != plain(model, PIXELS[0])).any()
    assert network.model.network.output.weight.dtype == torch.float32
    assert not torch.from_numpy(grid).bfloat16().float().equal(torch.from_numpy(grid))


def test_each_shape_gets_a_graph_that_follows_its_input(model):
    batches = [*PIXELS, *PIXELS[:, :1], *PIXELS]
    expected = [plain(model, pixels) for pixels in batches]
    with accelerator("cuda"):
        network = TorchBackend(model, torch.device("cuda", 0), "float32")
        grids = [network(pixels).grid for pixels in batches]
    assert [shape[0] for shape in network.from_pixels.graphs] == [2, 1]
    for grid, plain_grid in zip(grids, expected, strict=True):
        np.testing.assert_allclose(grid, plain_grid, atol=2e-3)


@pytest.mark.parametrize(("capability", "half"), [(9, torch.bfloat16), (7, torch.float16)])
def test_cuda_computes_in_half_precision_and_waits_once(capability, half):
    model = YOLOv1(3, 2, "fast", image_size=64, width=0.4)
    with simulated("cuda", capability=(capability, 0)) as machine:
        network = TorchBackend(model, torch.device("cuda", 0))
        network(PIXELS[0]), network(PIXELS[1])
        machine.waits.clear()
        assert np.isfinite(network(PIXELS[2]).grid).all()
        assert len(machine.waits) == 1 and network.precision == half


def test_graphs_share_one_stream_and_are_not_captured_in_inference_mode():
    with simulated("cuda"), torch.inference_mode():
        double = Graphed(lambda batch: 2 * batch, torch.device("cuda", 0))
        sums = [double(torch.full([n], 3.0)).sum().item() for n in (1, 2) * 3]
    first, second = (graph for graph, *_ in double.graphs.values())
    assert sums == [6, 12] * 3 and first.stream is second.stream
    assert not first.in_inference_mode and not second.in_inference_mode


def test_a_failed_capture_goes_on_without_a_graph_on_the_default_stream(capsys):
    with simulated("cuda"):
        scaled = Graphed(lambda batch: batch * batch.sum().item(), torch.device("cuda", 0))
        results = [scaled(torch.ones(2)).tolist() for _ in range(3)]
    assert results == [[2, 2]] * 3 and not scaled.graphs and Stream.current is None
    assert capsys.readouterr().err.count("without a CUDA graph") == 1


class NormAfterRelu(nn.ModuleDict):
    """Declares a norm right after a convolution, but calls a ReLU between them."""

    def __init__(self):
        super().__init__({"conv": nn.Conv2d(3, 4, 64, 64), "norm": nn.BatchNorm2d(4)})
        self["skip"] = nn.Sequential(nn.Conv2d(4, 4, 1), nn.BatchNorm2d(4))

    def forward(self, images):
        features = self["norm"](self["conv"](images).relu())
        return self["skip"](features) + self["skip"][0](features)


@pytest.mark.parametrize(
    ("backbone", "norms_left"),
    [
        ("fast", 0),
        ("test_resnet", 1),  # its stem is a Sequential, and then a norm
        ("test_efficientnet", 0),
        ("mobilenetv4_conv_small_035", 0),
        (NormAfterRelu, 2),
    ],
)
@torch.no_grad()
def test_folding_batch_norm_changes_nothing(backbone, norms_left):
    def norms():
        return [module for module in model.modules() if isinstance(module, nn.BatchNorm2d)]

    backbone = backbone if isinstance(backbone, str) else backbone()
    model = YOLOv1(backbone=backbone, pretrained=False, image_size=128, width=0.1, head_width=8)
    images = torch.rand(4, 3, 128, 128)
    for norm in norms():
        norm.weight.uniform_(0.5, 1.5), norm.bias.uniform_(-0.5, 0.5)
        norm.momentum = 1  # so that the image still shows in the output
    model(images)
    before = model.eval().network(images)
    fold_batch_norm(model)
    torch.testing.assert_close(model.network(images), before, atol=1e-3, rtol=1e-3)
    assert len(norms()) == norms_left and (before[0] - before[1]).abs().max() > 0.01
