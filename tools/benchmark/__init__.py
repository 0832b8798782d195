"""Time reading labels, training and predicting on this machine."""

import json
import tempfile
from pathlib import Path

import torch

from configs.keys import benchmark_keys
from configs.recipes import load_recipe
from engine.device import choose_device, describe
from tools.benchmark.jobs import Jobs
from tools.benchmark.timing import Row, Stopwatch
from tools.cli import Parser, changes_from, within
from tools.shapes import write_shapes
from utils.messages import say

PARTS = ("labels", "training", "predicting")
NEED_IMAGES = ("training", "predicting")
LINE = "{:42} {:>11}  {:15} {:>11} {:>8} {:>8}"


def main(argv: list[str] | None = None) -> int:
    parser = Parser(description=__doc__)
    add = parser.add_argument
    parser.add_data(required=False)
    add("--split", default="all", help="default: every split; without --data, generated shapes")
    add("--only", nargs="+", choices=PARTS, default=PARTS, help="time only these parts")
    add("--rounds", type=within(int, 1), default=5, help="the median of this many (default: 5)")
    add("--weights", help="predict with these (default: the recipe's network, untrained)")
    parser.add_recipe()
    parser.add_device()
    parser.add_json()
    args = parser.parse_args(argv)
    if args.weights and "predicting" not in args.only:
        say("warning: --weights has no effect without the part `predicting`")
    changes = changes_from(args, benchmark_keys())
    recipe = load_recipe(args.config, changes)
    device, rows = choose_device(recipe.device), []

    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        data = recipe.data or [str(write_shapes(scratch / "shapes", train=256, val=0))]
        watch = Stopwatch(device, args.rounds)
        jobs = Jobs(args.config, changes | {"data": data}, args.weights, args.split, watch, scratch)
        recipe = jobs.recipe
        say(f"device: {describe(device)}, torch {torch.__version__}, backbone: {recipe.backbone}")
        say(LINE.format("job", "ours", "baseline", "", "ratio", "peak GB"))
        for part in args.only:
            if part in NEED_IMAGES and not jobs.images.readable.any():
                say(f"{part} is not timed: the data has no images")
                continue
            for row in getattr(jobs, part)():
                rows.append(row)
                say(_line(row))

    if args.json:
        table = [row._asdict() | {"ratio": row.ratio} for row in rows]
        print(json.dumps({"device": describe(device), "torch": torch.__version__, "rows": table}))
    return 0


def _line(row: Row) -> str:
    ours, theirs = (f"{1000 * s:,.2f} ms" if s else "" for s in (row.seconds, row.baseline_seconds))
    ratio = f"{row.ratio:.2f}×" if row.ratio else ""
    peaks = " + ".join(f"{gb:.1f}" for gb in (row.peak_gb, row.device_peak_gb) if gb)
    return LINE.format(row.job, ours, row.baseline, theirs, ratio, peaks)
