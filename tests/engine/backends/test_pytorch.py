from copy import deepcopy

import numpy as np
import pytest
import torch
from engine.runtime.dinov2 import fold_dinov2

from engine.backends.pytorch import TorchNetwork
from models.yolo import YOLOv1
from tests.simulated import accelerator, simulated

PIXELS = np.random.default_rng(0).integers(0, 256, (4, 2, 64, 64, 3), dtype=np.uint8)


@pytest.fixture(params=["paper", "test_vit"])
def model(request):
    torch.manual_seed(0)
    keys = {"width": 0.05} if request.param == "paper" else {"stride": 32, "head_width": 16}
    return YOLOv1(3, 2, request.param, pretrained=False, image_size=64, **keys).eval()


@torch.no_grad()
def plain(model, pixels):
    return model(torch.from_numpy(pixels).permute(0, 3, 1, 2) / 255).numpy()


def test_bfloat16_is_near_float32_and_its_last_layer_is_not_rounded(model):
    network = TorchNetwork(deepcopy(model), torch.device("cpu"), "bfloat16")
    grid = network(PIXELS[0])
    np.testing.assert_allclose(grid, plain(model, PIXELS[0]), atol=0.03)
    assert (grid != plain(model, PIXELS[0])).any()
    assert network.model.network.output.weight.dtype == torch.float32
    assert not torch.from_numpy(grid).bfloat16().float().equal(torch.from_numpy(grid))


def test_each_shape_gets_a_graph_that_follows_its_input(model):
    batches = [*PIXELS, *PIXELS[:, :1], *PIXELS]
    expected = [plain(model, pixels) for pixels in batches]
    with accelerator("cuda"):
        network = TorchNetwork(model, torch.device("cuda", 0), "float32")
        grids = [network(pixels) for pixels in batches]
    assert [shape[0] for shape in network.from_pixels.graphs] == [2, 1]
    for grid, plain_grid in zip(grids, expected, strict=True):
        np.testing.assert_allclose(grid, plain_grid, atol=2e-3)


@pytest.mark.parametrize(("capability", "half"), [(9, torch.bfloat16), (7, torch.float16)])
def test_cuda_computes_in_half_precision_and_waits_once(capability, half):
    model = YOLOv1(3, 2, "fast", image_size=64, width=0.4)
    with simulated("cuda", capability=(capability, 0)) as machine:
        network = TorchNetwork(model, torch.device("cuda", 0))
        network(PIXELS[0]), network(PIXELS[1])
        machine.waits.clear()
        assert np.isfinite(network(PIXELS[2])).all()
        assert len(machine.waits) == 1 and network.precision == half


@pytest.mark.parametrize("plain_attention", [False, True])
def test_folding_dinov2_changes_no_output(plain_attention):
    keys = {"image_size": 128, "cell_patches": 2, "blocks": [1, 2], "head_width": 8}
    model = YOLOv1(3, 2, "dinov2-small", pretrained=False, **keys).eval().requires_grad_(False)
    for name, values in model.named_parameters():
        if name.endswith("gamma"):
            values.uniform_(-1, 1)
    images, backbone = torch.rand(2, 3, 56, 56), model.network.backbone
    expected = backbone(images)
    fold_dinov2(model, size_varies=False, plain_attention=plain_attention)
    torch.testing.assert_close(backbone(images), expected, atol=1e-4, rtol=0)
