import random
import re
from pathlib import Path

import pytest

from configs.recipes import load_recipe
from data.reading.labels import read_split
from tests.data.formats.test_read_only import SAME_PART, dataset
from tests.helpers import DOG, voc_set, voc_xml, write
from tools.convert import convert
from utils.messages import InputError

WORDS = [b"", b"9" * 30, *b'nan -1 1e999 null [] {} "" \xff \0 .. \n true'.split(b" ")]


def mutate(content, rng):
    at, end = sorted(rng.choices(range(len(content) + 1), k=2))
    words = list(re.finditer(rb'"[^"]*"|\[[^\[\]]*\]|[\w.]+', content))
    kind = rng.randrange(6)
    if kind < 3 and words:
        word = rng.choice(words)
        return content[: word.start()] + rng.choice(WORDS) + content[word.end() :]
    middle = [b"", content[at:end] * 2, rng.randbytes(1) + content[at + 1 : end]][kind % 3]
    return content[:at] + middle + content[end:]


@pytest.mark.parametrize("format", ["voc", "yolo", "yolo/obj.data", "coco", "tfrecord"])
def test_a_mutated_file_gives_a_result_or_a_message_that_names_a_file(format):
    recipe, rng = load_recipe(), random.Random(0)
    xml = voc_xml(DOG, ("ant", [1, 2, 30, 40]))
    source = voc_set(a=xml, b=xml, splits={"train": "a", "val": "b"})
    folder = convert([source], format.split("/")[0], format.split("/")[0], recipe)
    files = sorted(p for p in folder.rglob("*") if p.is_file() and p.suffix != ".jpg")
    refusals = 0
    for _ in range(300):
        path = rng.choice(files)
        original = path.read_bytes()
        path.write_bytes(mutate(original, rng))
        try:
            images = read_split([format], "all", recipe)
            assert (images.boxes[:, 2:] > images.boxes[:, :2]).all() and images.labels.all()
        except InputError as error:
            refusals += 1
            assert Path(str(error).partition(": ")[0]).exists(), error
        path.write_bytes(original)
    assert 0 < refusals < 300


@pytest.mark.parametrize(("path", "content"), SAME_PART.values(), ids=SAME_PART)
def test_so_does_a_mutated_file_of_any_other_tool(path, content):
    recipe, rng = load_recipe(changes={"copy_paste": 0.5}), random.Random(0)
    root = dataset({path: content})
    original = Path(root, path).read_bytes()
    for _ in range(15):
        write(Path(root, path), mutate(original, rng))
        try:
            images = read_split([root], "all", recipe)
            assert (images.boxes[:, 2:] > images.boxes[:, :2]).all() and images.labels.all()
        except InputError as error:
            assert Path(str(error).partition(": ")[0]).exists(), error
