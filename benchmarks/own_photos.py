"""Train and score the plain command on people's own photos, and print the tables of results.md.

    python -m benchmarks.own_photos FOLDER [--sets NAME…] [--out DIR] [more flags for train.py]

FOLDER holds the sets by the names below, and for the rows of few photos, `kangaroo` and `VOC2007`.
A row that is done is skipped, and one that was cut short is resumed.
"""

import argparse
import json
import os
import random
import shutil
import subprocess
import sys
import time
from pathlib import Path
from statistics import mean
from typing import Any

from configs.recipes import load_recipe
from utils.files import write_whole
from yolov1 import Detector, evaluate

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
# Three draws of kangaroo photos, each without and with background photos.
FEW = [f"{kind}-{draw}" for kind in ("few", "background") for draw in range(3)]
PHOTOS, BACKGROUND, WITHOUT_KANGAROOS = 20, 20, 100

Row = dict[str, Any]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--sets", nargs="+", choices=[*SETS, *FEW], default=[*SETS, *FEW])
    parser.add_argument("--out", type=Path, default=Path("runs/own-photos"))
    args, flags = parser.parse_known_args()

    rows = {}
    for name in args.sets:
        done, measure = args.out / f"{name}.json", whole_set if name in SETS else few_photos
        if not done.exists():
            row = measure(args.folder, args.out / name, flags)
            write_whole(done, json.dumps({"flags": flags} | row))
        rows[name] = json.loads(done.read_bytes())
        if rows[name].pop("flags") != flags:
            sys.exit(f"error: {done} was made with other flags; choose another --out")
    for start in ("few", "background", tuple(SETS)):
        if some := {name: row for name, row in rows.items() if name.startswith(start)}:
            print(table(some), end="\n\n")


def whole_set(folder: Path, run: Path, flags: list[str]) -> Row:
    data, split = folder / run.name, SETS[run.name]
    costs = train(run, ["--data", str(data), *flags])
    scores = {name: evaluate(run, data, split, metric=name).map for name in ("voc12", "coco")}
    return {name: 100 * (score or 0) for name, score in scores.items()} | costs


def few_photos(folder: Path, run: Path, flags: list[str]) -> Row:
    """The other kangaroo photos are scored. A false alarm is a VOC test photo that gets a box."""
    kind, _, draw = run.name.partition("-")
    data, shuffler = run.with_name(f"{run.name}-data"), random.Random(int(draw))
    photos = sorted(folder.glob("kangaroo/images/*"))
    for place, photo in enumerate(shuffler.sample(photos, len(photos))):
        labels = folder / f"kangaroo/annots/{photo.stem}.xml"
        _copy([photo, labels], data / ("own" if place < PHOTOS else "others"))
    if kind == "background":
        _copy(shuffler.sample(_voc(folder, "trainval"), BACKGROUND), data / "background")
        flags = ["--background", str(data / "background"), *flags]
    costs = train(run, ["--data", str(data / "own"), *flags])

    scores, detector = evaluate(run, data / "others", "all", metric="voc12"), Detector.load(run)
    alarms = sum(len(detector(photo)) > 0 for photo in _voc(folder, "test")[:WITHOUT_KANGAROOS])
    shares = {"AP": scores.map, "recall": scores.recall["kangaroo"]}
    row = {name: 100 * (share or 0) for name, share in shares.items()}
    return row | {"false alarms": alarms, "threshold": f"{detector.conf}"} | costs


def _voc(folder: Path, split: str) -> list[Path]:
    names = (folder / f"VOC2007/ImageSets/Main/{split}.txt").read_text().split()
    return [folder / f"VOC2007/JPEGImages/{name}.jpg" for name in names]


def _copy(files: list[Path], folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for file in files:
        shutil.copy(file, folder)


def train(run: Path, flags: list[str]) -> Row:
    """In a process of its own, whose costs are known unless it was resumed."""
    is_resumed, started = (run / "last.pt").exists(), time.perf_counter()
    flags = ["--resume", str(run)] if is_resumed else ["--out", str(run), *flags]
    training = subprocess.Popen([sys.executable, ROOT / "train.py", *flags])
    _, status, usage = os.wait4(training.pid, 0)
    if status:
        sys.exit(f"error: the training of {run} failed")
    recipe = load_recipe(run / "config.yaml")
    keys = ("image_size", "stride", "crop", "epochs")
    chosen = {", ".join(keys): ", ".join(str(getattr(recipe, key) or "none") for key in keys)}
    costs = {
        "minutes": (time.perf_counter() - started) / 60,
        "CPU minutes": (usage.ru_utime + usage.ru_stime) / 60,
        "peak GB": usage.ru_maxrss / (1e9 if sys.platform == "darwin" else 1e6),
    }
    return chosen | (dict.fromkeys(costs, "resumed") if is_resumed else costs)


def table(rows: dict[str, Row]) -> str:
    columns = {key: [row[key] for row in rows.values()] for key in next(iter(rows.values()))}
    means = {key: "" if str in map(type, cells) else mean(cells) for key, cells in columns.items()}
    lines = [["set", *columns], ["---"] * (1 + len(columns))]
    for name, row in (rows | {"mean": means}).items():
        lines.append([name, *(f"{x:.1f}" if type(x) is float else str(x) for x in row.values())])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


if __name__ == "__main__":
    main()
