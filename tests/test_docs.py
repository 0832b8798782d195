"""Every snippet of the manual runs; or if it needs more than is here, parses and resolves."""

import argparse
import re
import shlex
import shutil

import numpy as np
import pytest
import torch
from PIL import Image

from engine.recipe.resolve import resolve
from engine.train.criterion import LOSSES
from models.io.find import BUNDLED
from tests.helpers import ROOT, command, read, write
from tests.squares import write_clip
from tools.cli import Parser, changes_from

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^```(sh|python)\n(.*?)^```", re.MULTILINE | re.DOTALL)
COMMAND = re.compile(r"(?:python -m yolov1|python|yolov1|torchrun \S+ \d) (\w+)(?:\.py)?(.*)")
NEEDS_MORE = {
    "a dataset": r"--data|--resume|--photos|my-photos|My_Dataset\(|benchmarks[./]",
    "a network": r"^(pip|git|python3 quickstart)|rtsp:"
    r"|\bvoc(-fast|-paper)?\b(?![-\w])(?<!labels voc)",
    "a camera": r"predict\.py 0",
    "darknet's weights": r"\.weights\b",
    "a run of its own": r"yolov1 compare",
}


def snippets(page, needing_more=False):
    """A block of Python, or one command."""
    for language, text in BLOCK.findall(page.read_text(encoding="utf-8")):
        commands = (
            [
                shlex.join(shlex.split(line, comments=True))
                for line in text.replace("\\\n", "").splitlines()
            ]
            if language == "sh"
            else [text]
        )
        for code in commands:
            if code and any(re.search(p, code) for p in NEEDS_MORE.values()) == needing_more:
                yield language, code


@pytest.fixture
def files():
    """What the snippets name. `voc-tiny` stands in for the reader's own run."""
    photo = Image.open(ROOT / "docs/photo.jpg")
    for name in (
        "img.jpg",
        "docs/photo.jpg",
        "photos/a.jpg",
        "new-photos/a.jpg",
        "trip/a/b.png",
        "aerial.jpg",
    ):
        photo.save(write(name))
    write_clip("clip.mp4", [np.asarray(photo.resize((768, 576)))] * 3)
    shutil.copy(BUNDLED["voc-tiny"], write("runs/train-1/best.safetensors"))


@pytest.mark.parametrize("page", [p for p in PAGES if any(snippets(p))], ids=lambda page: page.name)
def test_the_snippets_run(page, files, capsys):
    names = {}
    for language, code in snippets(page):
        if language == "python":
            exec(code, names)
        else:
            name, arguments = COMMAND.fullmatch(code).groups()
            status, _, err = command(capsys, name, *shlex.split(arguments))
            assert status == 0, f"{code}\n{err}"


class Parsed(Exception):
    pass


OTHERS = [
    found.groups()
    for page in PAGES
    for language, code in snippets(page, needing_more=True)
    if language == "sh" and (found := COMMAND.fullmatch(code))
]


@pytest.mark.parametrize(("name", "arguments"), OTHERS)
def test_the_other_commands_parse_and_resolve_their_recipe(
    shapes, capsys, monkeypatch, name, arguments
):
    def stopping(parser, argv):
        raise Parsed(argparse.ArgumentParser.parse_args(parser, argv))

    monkeypatch.setattr(Parser, "parse_args", stopping)
    with pytest.raises(Parsed) as parsed:
        command(capsys, name, *shlex.split(arguments.replace("KEYS", "flip=0.5")))
    args = parsed.value.args[0]
    if "set" in args:
        keys = changes_from(
            args, None, ("epochs", "batch_size", "lr", "weights") * (name == "train")
        )
        if keys.get("weights", "voc") not in BUNDLED:
            keys["weights"] = None if args.config else "voc-tiny"  # for the reader's own
        recipe = resolve(args.config, keys, read(shapes), torch.device("cpu")).recipe
        assert recipe.loss in LOSSES and "warning" not in capsys.readouterr().err


def test_the_readmes_own_are_among_them():
    assert [language for language, _ in snippets(PAGES[0])] == ["sh", "sh", "sh", "python"]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for file, anchor in re.findall(
        r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")
    ):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w\- ]", "", t).lower().replace(" ", "-") for t in titles]
