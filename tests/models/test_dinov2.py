import pytest
import timm
import torch

from configs.backbones import TRANSFORMERS
from models.backbones import dinov2
from models.io import hub
from models.io.find import BUNDLED
from models.io.weights import load_weights
from tests.helpers import ROOT
from utils.messages import InputError
from yolov1 import Detector, YOLOv1


def test_it_is_timms_network():
    keys = {"img_size": 392, "dynamic_img_size": True, "init_values": 0.3, "weight_init": "skip"}
    theirs = timm.create_model("vit_small_patch14_dinov2", **keys).eval()
    theirs.apply(lambda layer: isinstance(layer, torch.nn.Linear) and layer.reset_parameters())
    for table in (theirs.pos_embed, theirs.cls_token):
        torch.nn.init.normal_(table)
    ours = dinov2.Dinov2(TRANSFORMERS["dinov2-small"], None, [6, 12])
    ours.vit.load_state_dict(theirs.state_dict())
    images = torch.randn(1, 3, 42, 56)
    maps = theirs.forward_intermediates(images, [5, 11], norm=True, intermediates_only=True)
    torch.testing.assert_close(ours(images)[0], torch.cat(maps, dim=1), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("shape", [(1, 3), (14, 14), (28, 9), (40, 64)])
def test_positions_are_resized_as_torch_resizes_with_antialiasing(shape):
    vit = dinov2.VisionTransformer(TRANSFORMERS["dinov2-small"]._replace(channels=6, blocks=1))
    grid = vit.pos_embed[:, 1:].mT.unflatten(2, (28, 28))
    expected = torch.nn.functional.interpolate(grid, shape, mode="bicubic", antialias=True)
    torch.testing.assert_close(vit.positions(*shape)[:, 1:], expected.flatten(2).mT)


@pytest.mark.parametrize("size", ["small", "base"])
def test_the_table_has_timms_sizes(size):
    theirs = timm.create_model(f"vit_{size}_patch14_dinov2", img_size=392, weight_init="skip")
    with torch.device("meta"):
        ours = dinov2.VisionTransformer(TRANSFORMERS[f"dinov2-{size}"])
    shapes = [{key: t.shape for key, t in model.state_dict().items()} for model in (ours, theirs)]
    assert shapes[0] == shapes[1] and ours.blocks[0].heads == theirs.blocks[0].attn.num_heads


def test_the_published_names_become_timms():
    layer = "encoder.layer.3"
    original = {
        "embeddings.mask_token": torch.zeros(1),
        "embeddings.cls_token": torch.zeros(1),
        "embeddings.position_embeddings": torch.cat(
            [torch.zeros(1, 1, 2), torch.ones(1, 37**2, 2)], 1
        ),
        "embeddings.patch_embeddings.projection.bias": torch.zeros(1),
        f"{layer}.attention.attention.value.bias": torch.tensor([3]),
        f"{layer}.attention.attention.query.bias": torch.tensor([1]),
        f"{layer}.attention.attention.key.bias": torch.tensor([2]),
        f"{layer}.attention.output.dense.bias": torch.zeros(1),
        f"{layer}.layer_scale2.lambda1": torch.zeros(1),
        "layernorm.weight": torch.zeros(1),
    }
    state = dinov2.to_timm(original)
    in_block = {f"blocks.3.{name}" for name in ("attn.qkv.bias", "attn.proj.bias", "ls2.gamma")}
    assert set(state) == {
        "cls_token",
        "pos_embed",
        "patch_embed.proj.bias",
        "norm.weight",
        *in_block,
    }
    assert state["blocks.3.attn.qkv.bias"].tolist() == [1, 2, 3]
    assert state["pos_embed"][0, :, 0].tolist() == pytest.approx([0] + [1] * 28**2, abs=1e-5)


def test_the_network_takes_448_pixels_or_the_size_that_its_backbone_sees():
    keys = {"pretrained": False, "head": "attention", "head_width": 8, "cell_patches": 1}
    model = YOLOv1(backbone="dinov2-small", blocks=[1], **keys).eval()
    large, small = (model(torch.full((1, 3, side, side), 0.3)) for side in (448, 98))
    assert large.shape == (1, 7, 7, 30)
    torch.testing.assert_close(large, small, atol=1e-4, rtol=0)


@pytest.mark.parametrize("name", ["voc", "voc-fast", "voc-large", "voc-paper"])
def test_a_bundled_model_finds_the_person_and_the_cat(name):
    try:
        hub.fetch(load_weights(BUNDLED[name]).hub_backbone["repository"])
    except InputError:
        pytest.skip("needs DINOv2 from the model hub")
    result = Detector.load(name, "cpu")(ROOT / "docs/photo.jpg")
    assert result.grid.shape == (7, 7, 30) and sorted(result.names) == ["cat", "person"]
    person, cat = (result.boxes[result.names.index(each)] for each in ("person", "cat"))
    assert person[2] < cat[2] and person[0] < cat[0]  # she is on the left
