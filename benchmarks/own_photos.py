"""Train and score the plain command on people's own photos, and print the table of results.md.

    python -m benchmarks.own_photos FOLDER [--sets NAME…] [--out DIR] [more flags for train.py]

FOLDER holds the sets by the names below. A set that is done is skipped, and one that was cut
short is resumed. Features are computed anew for each --out, as they are for a new user.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from pathlib import Path
from statistics import mean
from typing import Any

from configs.recipes import load_recipe
from utils.files import write_whole

ROOT = Path(__file__).parents[1]
# Each set's name, and the split that is scored. Two have no validation split, only a test one.
SETS = {
    "aquarium": "val",
    "chess": "val",
    "NEU-DET": "test",
    "football": "val",
    "BCCD": "val",
    "cards": "test",
    "raccoon": "val",
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--sets", nargs="+", choices=SETS, default=list(SETS))
    parser.add_argument("--out", type=Path, default=Path("runs/own-photos"))
    args, flags = parser.parse_known_args()
    os.environ["YOLOV1_CACHE"] = str(args.out / "cache")

    rows = {}
    for name in args.sets:
        done = args.out / f"{name}.json"
        if not done.exists():
            row = measure(args.folder / name, SETS[name], args.out / name, flags)
            write_whole(done, json.dumps(row))
        rows[name] = json.loads(done.read_bytes())
        if rows[name]["flags"] != flags:
            sys.exit(f"error: {done} was made with other flags; choose another --out")
    print(table(rows))


def measure(data: Path, split: str, run: Path, flags: list[str]) -> dict[str, Any]:
    is_resumed, started = (run / "last.pt").exists(), time.perf_counter()
    own = ["--resume", str(run)] if is_resumed else ["--data", str(data), "--out", str(run), *flags]
    training = subprocess.Popen([sys.executable, ROOT / "train.py", *own])
    _, status, usage = os.wait4(training.pid, 0)
    seconds = time.perf_counter() - started
    if status:
        sys.exit(f"error: training on {data} failed")

    score = [sys.executable, str(ROOT / "evaluate.py"), "--data", str(data), "--split", split]
    score += ["--weights", str(run), "--metric", "voc12", "--out", str(run / "scores"), "--json"]
    scores = json.loads(subprocess.run(score, check=True, stdout=subprocess.PIPE).stdout)
    recipe = load_recipe(run / "config.yaml")
    keys = ("image_size", "stride", "crop", *["context_stride"] * recipe.uses_context, "epochs")
    return {
        "flags": flags,
        "map": scores["map"],
        "chosen": ", ".join(str(getattr(recipe, key) or "none") for key in keys),
        "minutes": None if is_resumed else seconds / 60,
        "cpu_minutes": None if is_resumed else (usage.ru_utime + usage.ru_stime) / 60,
        "peak_gb": usage.ru_maxrss / (1e9 if sys.platform == "darwin" else 1e6),
    }


def table(rows: dict[str, dict[str, Any]]) -> str:
    lines = ["| set | mAP | chosen | minutes | CPU minutes | peak GB |", "|---" * 6 + "|"]
    for name, row in rows.items():
        costs = [row[key] and f"{row[key]:.1f}" for key in ("minutes", "cpu_minutes", "peak_gb")]
        cells = [name, f"{100 * row['map']:.1f}", row["chosen"], *(c or "resumed" for c in costs)]
        lines.append(f"| {' | '.join(cells)} |")
    average = 100 * mean(row["map"] for row in rows.values())
    return "\n".join([*lines, f"| mean | {average:.1f} | | | | |"])


if __name__ == "__main__":
    main()
