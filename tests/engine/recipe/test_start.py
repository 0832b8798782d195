"""For each way of asking: the start, the network, and the tensors that do not come from it."""

from pathlib import Path

import pytest
import torch

from configs.recipes import load_recipe, parse_settings, voc_classes
from engine.recipe.resolve import resolve
from models.io.find import find_weights
from models.io.weights import FINER, load_weights
from tests.helpers import DOG, FIXTURES, command, read, voc_set, voc_xml, write
from utils.messages import InputError
from yolov1 import train

CPU = torch.device("cpu")
SMALL = "mobilenetv4_conv_small.e2400_r224_in1k", "fpn"
OLD = FIXTURES / "version_1"
OWN = "backbone: test_resnet\npretrained: false"
# --config (or the text of a file), keys → the start, and its backbone and head.
STARTS = [
    (None, "", "voc-tiny", SMALL),
    ("default", "stride=16", "voc-tiny", SMALL),
    ("epochs: 10", "stride=32", "voc-tiny", SMALL),
    ("version: 2\nweights: auto", "stride=8", "voc-tiny", SMALL),
    (None, "blocks=12", "voc-tiny", SMALL),  # which has no effect
    ("voc-tiny", "weights=voc-tiny", "voc-tiny", SMALL),
    (None, f"weights={OLD}", str(OLD), ("test_efficientnet", "convolutional")),
    (None, "weights=null pretrained=false", None, SMALL),
    ("voc-tiny", "pretrained=false", None, SMALL),
    ("context: null\nhead: fpn", "", "voc-tiny", SMALL),
    ("pretrained: false", "", None, SMALL),
    (OWN, "", None, ("test_resnet", "fpn")),
    (f"extends: tiny\n{OWN}", "", None, ("test_resnet", "fpn")),
    ("paper", "width=0.03", None, ("paper", "fpn")),
]
# Keys → what the error says, and the recipe that it names.
MISFITS = [
    ("head_width=64", "head_width=64 does not fit the weights voc-tiny", "voc-tiny"),
    ("backbone=resnet50", "whose backbone is mobilenetv4", "voc-tiny"),
    ("num_boxes=3", "whose num_boxes is 2", "voc-tiny"),
    ("context=dinov2-small", "whose context is None", "voc-tiny"),
    ("backbone=paper", "backbone=paper does not fit", "paper"),
    ("backbone=dinov2-base", "backbone=dinov2-base does not fit", "voc-large"),
    ("backbone=mine.py:net", "does not fit", "voc-paper"),
    ("head=attention", "whose head is fpn", "voc"),
    ("loss=paper", "whose outputs mean something else", "voc-paper"),
    (f"weights={FIXTURES / 'version_3'} stride=16", "network.output.weight untrained", "voc-tiny"),
]


class Built(Exception):
    pass


def built(way, data, config, words, capsys, monkeypatch):
    """The model and the recipe, just before the first step."""

    def stop(model, criterion, recipe, *_):
        raise Built(model, recipe)

    monkeypatch.setattr("engine.train.train.TrainStep", stop)
    config = write("mine.yaml", config) if ":" in (config or "") else config
    words = [*words.split(), "device=cpu"]
    with pytest.raises(Built) as stopped:
        if way == "python":
            train(data, config, **parse_settings(words))
        flags = ["--config", config] if config else []
        raise InputError(command(capsys, "train", "--data", data, *flags, "--set", *words).err)
    return stopped.value.args


@pytest.mark.parametrize("way", ["python", "command"])
@pytest.mark.parametrize(("config", "words", "start", "network"), STARTS)
def test_a_run_starts_from_one_thing(
    shapes, capsys, monkeypatch, way, config, words, start, network
):
    model, recipe = built(way, shapes, config, words, capsys, monkeypatch)
    assert (recipe.weights, (recipe.backbone, recipe.head)) == (start, network)
    if start:
        stored = load_weights(find_weights(start)).state
        for key, tensor in model.state_dict().items():
            old = stored.get(FINER + key if recipe.stride == 8 else key, stored.get(key))
            rows = slice(10) if key.startswith("network.output.") else ...  # the boxes' outputs
            assert tensor[rows].equal(old[rows].to(tensor.dtype)), key


@pytest.mark.parametrize("way", ["python", "command"])
@pytest.mark.parametrize(("words", "fault", "cure"), MISFITS)
def test_a_key_never_changes_the_start(shapes, capsys, monkeypatch, way, words, fault, cure):
    with pytest.raises(InputError, match=f"{fault}.*--config {cure}$"):
        built(way, shapes, None, words, capsys, monkeypatch)
    assert not Path("runs").exists()


@pytest.mark.parametrize("config", [None, "default", "ten.yaml"])
@pytest.mark.parametrize(("device", "width"), [("cpu", 128), ("mps", 192)])
def test_voc_keeps_the_papers_input_and_grid(config, device, width):
    write("ten.yaml", "epochs: 10")
    every = read(voc_set("mine", a=voc_xml(*((name, DOG[1]) for name in voc_classes()))))
    plan = resolve(config, {}, every, torch.device(device))
    recipe = plan.recipe
    assert (recipe.image_size, recipe.grid, recipe.num_boxes) == (448, (7, 7), 2)
    assert (recipe.head_width, recipe.weights) == (width, None) and "PASCAL VOC" in plan.notes[0]


def test_voc_is_known_by_its_contents_and_not_by_its_path():
    dogs = voc_set("my-VOC2012-pets", a=voc_xml(DOG))
    assert resolve(None, {"data": dogs}, read(dogs), CPU).recipe.weights == "voc-tiny"
    whole = voc_set("mine", **{name: voc_xml((name, DOG[1])) for name in voc_classes()})
    sample = read(whole).take(slice(1))
    assert resolve(None, {"data": whole, "limit": 1}, sample, CPU).recipe.head == "attention"


def test_old_names_are_no_aliases_but_lead_to_the_new_ones():
    with pytest.raises(InputError, match="that recipe is now voc-paper"):
        load_recipe("frozen")
    with pytest.raises(InputError, match="did you mean 'voc-paper'"):
        find_weights("paper")
    assert load_recipe(write("old.yaml", "extends: best")) == load_recipe("voc-large")


@pytest.mark.parametrize("weights", ["auto", "voc-fine"])
def test_a_stored_recipe_with_a_context_starts_from_all_of_voc_fine(shapes, weights):
    text = f"version: 2\nweights: {weights}\ncontext: dinov2-small\nblocks: [6, 9, 12]"
    recipe = resolve(write("old.yaml", text), {}, read(shapes), CPU).recipe
    assert (recipe.weights, recipe.context, recipe.blocks) == ("voc-fine", "dinov2-small", [])
