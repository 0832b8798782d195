"""Compare runs: their curves in one picture, and the recipe keys that differ beside the scores."""

import csv
import json
import math
from pathlib import Path
from typing import Any, NamedTuple

from tools.cli import Parser
from utils.files import (
    output_folder,
    percent_encode,
    read_text,
    read_yaml,
    unused_name,
    write_whole,
)
from utils.messages import InputError, aligned, say
from utils.plots import compared_curves

COLUMNS = ("epoch", "loss", "val_loss", "map", "seconds")  # of metrics.csv
NOTHING = "-"


class RunRecord(NamedTuple):
    """What a run's folder says of it."""

    recipe: dict[str, str]  # each value as it is shown
    history: list[dict[str, float]]  # an epoch has only the columns that were measured in it


def main(argv: list[str] | None = None) -> int:
    parser = Parser(description=__doc__)
    parser.add_argument("runs", nargs="+", metavar="RUN", help="two or more folders of train.py")
    parser.add_out("compare")
    args = parser.parse_args(argv)
    runs = {percent_encode(str(folder)): read_run(folder) for folder in map(Path, args.runs)}
    if len(runs) < 2:
        raise InputError("name two or more different runs, such as runs/train-1 runs/train-2")

    say(comparison(runs))
    out = output_folder(args.out, "compare")
    figure = out / f"{unused_name('compare', {file.stem.casefold() for file in out.iterdir()})}.png"
    histories = {name: run.history for name, run in runs.items()}
    experiments = [run.recipe | {"seed": ""} for run in runs.values()]
    write_whole(figure, compared_curves(histories, [experiments.index(e) for e in experiments]))
    say(f"figure: {figure}")
    return 0


def read_run(folder: Path) -> RunRecord:
    config, metrics = folder / "config.yaml", folder / "metrics.csv"
    if not config.is_file():
        raise InputError("is not a run's folder, as it has no config.yaml", folder)
    if not metrics.is_file():
        raise InputError("has no metrics.csv; it comes when the first epoch ends", folder)
    recipe = read_yaml(config)
    if not isinstance(recipe, dict):
        raise InputError("a recipe is lines of `key: value`", config)
    try:
        rows = csv.DictReader(read_text(metrics).splitlines())
        history = [{key: float(row[key]) for key in COLUMNS if row.get(key)} for row in rows]
    except (ValueError, csv.Error) as error:
        raise InputError(f"is not a table of numbers ({error})", metrics) from error
    history = [{k: value for k, value in row.items() if math.isfinite(value)} for row in history]
    if not history or not all("epoch" in row for row in history):
        raise InputError("should have a row for each epoch, with its number as `epoch`", metrics)
    return RunRecord({_as_text(key): _as_text(value) for key, value in recipe.items()}, history)


def _as_text(value: Any) -> str:
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
    return percent_encode(text)


def comparison(runs: dict[str, RunRecord]) -> str:
    """A table with a run a row or a run a column, whichever is narrower."""
    recipes = [run.recipe for run in runs.values()]
    keys = dict.fromkeys(key for recipe in recipes for key in recipe)
    differing = [key for key in keys if len({recipe.get(key) for recipe in recipes}) > 1]
    scores = [scores_of(run.history) for run in runs.values()]
    rows = [["run", *differing, *scores[0]]]
    for name, recipe, own in zip(runs, recipes, scores, strict=True):
        rows.append([name, *(recipe.get(key, NOTHING) for key in differing), *own.values()])
    layouts = (aligned(each, 0).split("\n") for each in (rows, zip(*rows, strict=True)))
    lines = min(layouts, key=lambda lines: len(lines[0]))
    return "\n".join(lines if differing else [*lines, "note: their recipes are the same"])


def scores_of(history: list[dict[str, float]]) -> dict[str, str]:
    scored = [row for row in history if "map" in row] or [{}]
    best = max(reversed(scored), key=lambda row: row.get("map", 0))  # a tie goes to the later
    scores = {
        "best mAP": (best.get("map"), ".3f"),
        "at epoch": (best.get("epoch"), ".0f"),
        "last mAP": (scored[-1].get("map"), ".3f"),
        "epochs done": (history[-1]["epoch"], ".0f"),
        "seconds": (sum(row.get("seconds", 0) for row in history), ",.0f"),
    }
    return {name: NOTHING if n is None else format(n, form) for name, (n, form) in scores.items()}
