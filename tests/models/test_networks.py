import socket

import huggingface_hub
import pytest
import timm
import torch
from safetensors.torch import save_file
from torch import nn

from models.giou_loss import GIoULoss
from models.heads.fpn import FPN
from models.io import hub
from utils.boxes import iou
from utils.messages import InputError
from yolov1 import YoloLoss, YOLOv1, decode_output, encode


def layers(model, kind):
    return [module for module in model.modules() if isinstance(module, kind)]


def test_the_papers_network_is_figure_3():
    with torch.device("meta"):
        model = YOLOv1()
        assert model(torch.empty(2, 3, 448, 448)).shape == (2, 7, 7, 30)
        assert model.network.backbone(torch.empty(1, 3, 448, 448)).shape == (1, 1024, 7, 7)
        assert len(layers(YOLOv1(batch_norm=True), nn.BatchNorm2d)) == 24
    assert (len(layers(model, nn.Conv2d)), len(layers(model, nn.BatchNorm2d))) == (24, 0)
    assert [layer.weight.shape for layer in layers(model, nn.Linear)] == [
        (4096, 50176),
        (1470, 4096),
    ]
    assert {layer.negative_slope for layer in layers(model, nn.LeakyReLU)} == {0.1}
    assert [layer.p for layer in layers(model, nn.Dropout)] == [0.5]


def test_fast_yolo_has_as_many_numbers_as_darknets_tiny_weights():
    with torch.device("meta"):
        state = YOLOv1(backbone="fast").state_dict()
    assert 16 + 4 * sum(t.numel() for t in state.values() if t.is_floating_point()) == 108_399_816


@pytest.mark.parametrize(
    ("backbone", "stride", "grid"),
    [
        ("resnet18", 64, (5, 7)),
        ("resnet18", 32, (10, 14)),
        ("resnet18", 16, (20, 28)),
        ("test_efficientnet", 64, (5, 7)),
        ("test_vit", 64, (5, 7)),
        ("dinov2-small", 64, (5, 7)),
    ],
)
def test_a_convolutional_heads_grid_is_the_input_over_the_stride(backbone, stride, grid):
    model = YOLOv1(3, 1, backbone, pretrained=False, stride=stride, head_width=8).eval()
    with torch.no_grad():
        output = model(torch.rand(1, 3, 320, 448))
    assert output.shape == (1, *grid, 8)
    torch.testing.assert_close(output[..., 5:].sum(-1), torch.ones(1, *grid))


def test_an_fpn_keeps_any_shape_and_a_thing_moves_with_the_image():
    model = YOLOv1(
        3, 1, "test_resnet", pretrained=False, stride=16, head="fpn", head_width=8
    ).eval()
    images = torch.rand(1, 3, 48, 1056)
    whole, moved = model.network(images), model.network(images[..., 32:])
    assert whole.shape == (1, 3, 66, 8)
    torch.testing.assert_close(moved[:, :, 28:34], whole[:, :, 30:36], atol=1e-5, rtol=1e-5)


def test_an_fpns_cell_sees_its_own_fine_feature_and_the_coarse_one_above_it():
    head = FPN({16: 1, 32: 1}, 1, 1).eval()
    for layer in layers(head, nn.Conv2d):  # 1×1 convolutions pass on; the residual ones add nothing
        nn.init.constant_(layer.weight, float(layer.kernel_size == (1, 1)))
    fine, coarse = torch.tensor([[[[1.0, 2, 3]]]]), torch.tensor([[[[10.0, 20]]]])
    assert head({16: fine, 32: coarse}).flatten().tolist() == pytest.approx([11, 12, 23], rel=1e-4)


@pytest.mark.parametrize(("stride", "side"), [(16, 14), (32, 7), (56, 4)])
def test_the_grid_changes_while_the_input_and_its_features_stay(stand_in, stride, side):
    model = YOLOv1(backbone="dinov2-small", image_size=224, stride=stride, head_width=8)
    images = torch.rand(2, 3, 224, 224)
    assert model.network.backbone(images).shape[2:] == (14, 14)
    assert model(images).shape == (2, side, side, 30)


def test_a_backbone_normalises_by_imagenets_mean_and_spread():
    backbone, seen = YOLOv1(backbone="resnet18", pretrained=False).network.backbone.eval(), []
    backbone.model.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    backbone(torch.ones(1, 3, 32, 32))
    expected = [0.515 / 0.229, 0.544 / 0.224, 0.594 / 0.225]
    assert seen[0][0, :, 0, 0].tolist() == pytest.approx(expected)


def test_fully_connected_layers_refuse_another_size():
    with pytest.raises(InputError, match="fit 128×128 images only, not 192×128"):
        YOLOv1(backbone="fast", image_size=128, width=0.1)(torch.rand(1, 3, 128, 192))


@pytest.mark.parametrize("loss", [YoloLoss(), GIoULoss()], ids=["paper", "giou"])
@pytest.mark.parametrize("backbone", ["paper", "fast", "test_resnet"])
def test_each_network_overfits_one_batch_with_each_loss(backbone, loss):
    activation = "linear" if isinstance(loss, YoloLoss) else "sigmoid"
    keys = {"pretrained": False, "image_size": 128, "width": 1 / 16, "head_width": 32}
    model = YOLOv1(3, 2, backbone, activation=activation, **keys)
    images = nn.functional.interpolate(torch.rand(2, 3, 4, 4), 128)
    boxes = torch.tensor([[[0.1, 0.1, 0.5, 0.6]], [[0.4, 0.5, 0.9, 0.9]]])
    target = encode(boxes, [[1], [3]], (2, 2), 2, 3)
    optimizer = torch.optim.Adam(
        model.parameters(), 5e-4 if backbone == "paper" else 3e-3, fused=True
    )
    if backbone == "paper":
        model.network.head.eval()  # its dropout is there to prevent exactly this
    for _ in range(120):
        optimizer.zero_grad()
        loss(model.network(images), target).backward()
        optimizer.step()
    for found, box, label in zip(decode_output(model.eval()(images)), boxes, [1, 3], strict=True):
        assert found.labels[0] == label and iou(found.boxes[0], box) > 0.6


def test_a_backbone_from_a_local_file():
    donor = timm.create_model("test_resnet")
    save_file(donor.state_dict(), "backbone.safetensors")
    model = YOLOv1(backbone="test_resnet", pretrained="backbone.safetensors")
    assert torch.equal(
        model.network.backbone.model.layer1[0].conv1.weight, donor.layer1[0].conv1.weight
    )
    for backbone in ("test_vit", "dinov2-small"):
        with pytest.raises(InputError, match=r"backbone\.safetensors: "):
            YOLOv1(backbone=backbone, pretrained="backbone.safetensors")


def test_an_unknown_backbone_names_the_nearest():
    with pytest.raises(InputError, match="did you mean 'resnet18'"):
        YOLOv1(backbone="resnet-18")


def test_no_network_gives_the_local_file_way_without_retrying(monkeypatch):
    with socket.socket() as closed:  # bound, but not listening
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}/model"
        monkeypatch.setattr(huggingface_hub, "hf_hub_url", lambda *_: url)
        monkeypatch.setattr(huggingface_hub, "hf_hub_download", lambda *_: pytest.fail("retries"))
        with pytest.raises(InputError, match="--set pretrained=FILE"):
            hub.fetch("timm/not-cached")


def test_a_backbone_whose_features_miss_the_grid_is_refused():
    with torch.device("meta"), pytest.raises(InputError, match="12 features a side, not 14"):
        YOLOv1(backbone="inception_v3", pretrained=False).network.backbone(
            torch.empty(2, 3, 448, 448)
        )


def test_timm_fetches_weights_that_are_not_on_the_hub(monkeypatch, here):
    config = timm.get_pretrained_cfg("test_resnet")
    monkeypatch.setattr(config, "hf_hub_id", None)
    monkeypatch.setattr(config, "url", (here / "weights.pth").as_uri())
    monkeypatch.setattr(timm.models._registry, "deepcopy", lambda value: value)
    monkeypatch.setitem(timm.models._registry._model_pretrained_cfgs, "test_resnet", config)
    donor = timm.create_model("test_resnet").state_dict()
    torch.save(donor, "weights.pth")
    monkeypatch.setenv("TORCH_HOME", "torch")
    model = YOLOv1(backbone="test_resnet").network.backbone.model
    assert model.layer1[0].conv1.weight.equal(donor["layer1.0.conv1.weight"])


@pytest.mark.parametrize("backbone", ["paper", "test_resnet"])
def test_the_last_layer_computes_in_float32(backbone):
    model = YOLOv1(backbone=backbone, pretrained=False, image_size=128, width=0.03, head_width=8)
    with torch.autocast("cpu", torch.bfloat16):
        assert model.network(torch.rand(2, 3, 128, 128)).dtype == torch.float32
