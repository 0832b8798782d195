from pathlib import Path

import pytest
from PIL import Image

from tests.helpers import command, write
from tools import compare
from utils import plots

HEADER = "epoch,lr,loss,val_loss,map,seconds\n"
EPOCHS = HEADER + "1,0.1,9,8,0.5,10\n2,0.1,7,,,10\n3,0.1,6,7,0.5,10\n4,0.1,5,nan,0.25,10.4\n"


def run(name, recipe="seed: 0", metrics=EPOCHS):
    write(f"{name}/config.yaml", recipe)
    write(f"{name}/metrics.csv", metrics)
    return name


def test_the_table_has_the_keys_that_differ_and_the_scores(capsys):
    first = run("_a $x^$", "lr: 0.1\nlambda_noobj: 0.5\nblocks: [6, 12]")
    second = run("b", "lr: 0.1\nlambda_noobj: 1", HEADER + "1,0.1,9,,,3\n")
    mine = write("out/compare.png", "mine")
    status, out, err = command(capsys, "compare", first, second, "--out", "out")
    assert (status, out) == (0, "")
    assert err.splitlines() == [
        "run           _a $x^$  b",
        "lambda_noobj      0.5  1",
        "blocks        [6, 12]  -",
        "best mAP        0.500  -",
        "at epoch            3  -",  # a tie goes to the later epoch, as in training
        "last mAP        0.250  -",
        "epochs done         4  1",
        "seconds            40  3",
        f"figure: {Path('out/compare-2.png')}",
    ]
    assert mine.read_text() == "mine" and Image.open("out/compare-2.png").width > 1000


def test_many_runs_are_rows_and_seeds_share_a_colour(capsys, monkeypatch):
    figures = []
    monkeypatch.setattr(plots, "to_png", lambda figure: figures.append(figure) or b"")
    runs = [run(f"stride-{n}-{s}", f"stride: {n}\nseed: {s}") for n in (16, 32, 64) for s in (0, 1)]
    lines = command(capsys, "compare", *runs).err.splitlines()
    assert lines[2].split() == ["stride-16-1", "16", "1", "0.500", "3", "0.250", "4", "40"]
    curves = figures[0].axes[2].lines
    colours = [curve.get_color() for curve in curves]
    assert colours[::2] == colours[1::2] and len(set(colours)) == 3
    assert curves[0].get_xydata().tolist() == [[1, 0.5], [3, 0.5], [4, 0.25]]


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("config.yaml", None, "b: is not a run's folder"),
        ("config.yaml", "- a list", "a recipe is lines of"),
        ("metrics.csv", None, "b: has no metrics.csv"),
        ("metrics.csv", HEADER, "a row for each epoch"),
        ("metrics.csv", "loss\n3", "a row for each epoch"),
        ("metrics.csv", HEADER + "1,0.1,high", "not a table of numbers"),
    ],
)
def test_a_damaged_run_is_named(capsys, file, content, message):
    runs = run("a"), run("b")
    Path("b", file).unlink()
    if content:
        write(f"b/{file}", content)
    status, _, err = command(capsys, "compare", *runs)
    assert status == 2 and message in err and not Path("runs").exists()


def test_one_run_is_too_few_and_equal_recipes_are_said_to_be(capsys):
    assert "two or more different runs" in command(capsys, "compare", run("a"), "a/").err
    runs = {name: compare.read_run(Path(run(name))) for name in "ab"}
    assert compare.comparison(runs).endswith("their recipes are the same")
