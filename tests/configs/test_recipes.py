import pytest
import yaml

from configs.conflicts import check_keys
from configs.recipes import FOLDER, dump_recipe, load_recipe, parse_settings
from configs.schema import Recipe
from engine.train.optim import learning_rate
from tests.helpers import write
from utils.messages import InputError


def test_default_yaml_explains_every_key():
    assert set(yaml.safe_load((FOLDER / "default.yaml").read_bytes())) == {
        "version",
        *Recipe.model_fields,
    }


@pytest.mark.parametrize("name", ["paper", "voc-fast", "voc", "voc-large", "voc-paper"])
def test_the_recipes_for_voc_have_the_papers_input_and_grid(name):
    recipe = load_recipe(name)
    assert (recipe.image_size, recipe.grid, recipe.num_boxes) == (448, (7, 7), 2)
    assert load_recipe(write("saved.yaml", dump_recipe(recipe.model_dump()))) == recipe


def test_the_paper_recipe_follows_section_2_2():
    recipe = load_recipe("paper")
    assert (recipe.epochs, recipe.batch_size, recipe.momentum) == (135, 64, 0.9)
    assert (recipe.optimizer, recipe.weight_decay, recipe.loss) == ("sgd", 0.0005, "paper")
    epochs = [0, 10, 74.9, 75, 104.9, 105, 134.9]
    rates = [learning_rate(recipe, round(100 * epoch), 13500) for epoch in epochs]
    assert rates == pytest.approx([1e-3, 1e-2, 1e-2, 1e-3, 1e-3, 1e-4, 1e-4], rel=0.1)


def test_keys_override_the_file_which_overrides_the_default():
    path = write("mine.yaml", "\ufeffepochs: 3\r\nlr: 1e-4\r\npretrained: no\r\n")
    recipe = load_recipe(path, parse_settings(["epochs=5", "keep_classes=no,007", "limit=null"]))
    assert (recipe.epochs, recipe.lr, recipe.pretrained, recipe.flip) == (5, 1e-4, False, 0)
    assert (recipe.keep_classes, recipe.limit) == (["no", "007"], None)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("mosiac=1", "did you mean 'mosaic'"),
        ("epochs=0", "epochs must be greater than or equal to 1"),
        ("lr=nan", "lr must be a finite number"),
        ("resize=pad", "'stretch', 'letterbox', 'rectangle' or 'shortest'"),
        ("image_size=500", "try 512"),
        ("epochs", "KEY=VALUE"),
        ("backbone=paper multi_scale=0.2", "fully connected"),
        ("backbone=fast resize=rectangle", "fully connected"),
        ("backbone=paper stitcher=batch", "fully connected"),
        ("backbone=paper stride=32", "raise image_size"),
    ],
)
def test_a_mistake_is_named(settings, message):
    with pytest.raises(InputError, match=message):
        check_keys(
            load_recipe("voc-paper", {"cell_patches": None} | parse_settings(settings.split()))
        )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("version: 4", "version 4"),
        ("epoch: 1", "mine.yaml.*'epochs'"),
        ("a: [", "not valid"),
        ("- 1", "key: value"),
    ],
)
def test_a_bad_file_is_named(text, message):
    with pytest.raises(InputError, match=message):
        load_recipe(write("mine.yaml", text))


def test_a_recipe_extends_a_file_beside_it_or_a_named_one():
    write("mine/base.yaml", "extends: paper\nlr: 0.5\nepochs: 2")
    recipe = load_recipe(write("mine/top.yaml", "extends: base.yaml\nepochs: 3"))
    assert (recipe.backbone, recipe.lr, recipe.epochs) == ("paper", 0.5, 3)
    write("mine/base.yaml", "extends: top.yaml")
    with pytest.raises(InputError, match="extends itself"):
        load_recipe("mine/top.yaml")
