"""Count a dataset, list what is wrong with it, and say what the grid would lose."""

import json
from pathlib import Path

import numpy as np

from configs.keys import GRID_KEYS, LABEL_KEYS
from configs.recipes import load_recipe
from configs.schema import Recipe
from data.annotations import Annotations, Problem, join
from data.reading.copies import decode_all, find_leaks
from data.reading.crowding import best_possible_map, lost_objects
from data.reading.labels import open_sources
from data.reading.parsed_dataset import ParsedDataset
from data.reading.splits import untrained_classes
from data.resize import Resize
from engine.device import choose_device
from engine.recipe.resolve import resolve
from tools.cli import Parser, changes_from
from utils.files import output_folder, refuse_if_taken, write_whole
from utils.messages import count, say
from utils.plots import dataset_overview

KEYS = (*LABEL_KEYS, *GRID_KEYS, "weights", "tile", "metric")


def main(argv: list[str] | None = None) -> int:
    parser = Parser(description=__doc__)
    parser.add_data()
    parser.add_argument("--split", default="all", help="default: every split")
    parser.add_recipe()
    parser.add_out("check")
    parser.add_json()
    args = parser.parse_args(argv)
    keys = changes_from(args, KEYS)
    if args.out:
        refuse_if_taken(Path(args.out))

    sources = open_sources(args.data, load_recipe(args.config, keys), [args.split])
    images = join([source.select(args.split) for source in sources])
    splits = splits_of(sources) if args.split == "all" else {args.split: images}
    fingerprints, damaged = decode_all(images)
    problems = [*images.problems, *damaged]
    problems += find_leaks(splits, fingerprints)
    if train := splits.get("train") or splits.get("trainval"):
        problems += [Problem(sources[0].path, text) for text in untrained_classes(train, splits)]
    if images.difficult.all() or (images.has_image.any() and not fingerprints):
        problems.append(Problem(sources[0].path, "has nothing to train on", fatal=True))

    say(count_table(splits if len(splits) == 1 else splits | {"all": images}))
    if unlisted := sum(source.unlisted for source in sources):
        say(f"not read: {count(unlisted, 'file')} in no split")
    recipe = resolve(args.config, keys, train or images, choose_device(quiet=True)).recipe
    lost = lost_objects(images, Resize.of(recipe), recipe.tile, recipe.assignment)
    say(grid_report(images, lost, recipe))
    say(count(len(problems), "problem") + (":" if problems else ""))
    for problem in sorted(problems, key=lambda problem: problem.fatal):
        say(f"  {'error: ' * problem.fatal}{problem}")
    figure = output_folder(args.out, "check") / "labels.png"
    boxes = images.boxes / np.tile(images.sizes[images.owners], 2)
    write_whole(figure, dataset_overview(images.classes, images.class_counts(), boxes))
    say(f"figure: {figure}")

    if args.json:
        summary = {
            "images": len(images),
            "objects": len(images.labels),
            "difficult": int(images.difficult.sum()),
            "classes": dict(zip(images.classes, images.class_counts().tolist(), strict=True)),
            "lost_to_grid": int(lost.sum()),
            "problems": [{"file": file, "message": message} for file, message, _ in problems],
        }
        print(json.dumps(summary))
    return 2 if any(problem.fatal for problem in problems) else 0


def splits_of(sources: list[ParsedDataset]) -> dict[str, Annotations]:
    parts: dict[str, list[Annotations]] = {}
    for source in sources:
        for name, rows in (source.every_split() or {"all": source.rows("all")}).items():
            parts.setdefault(name if source.splits else "unsplit", []).append(source.subset(rows))
    order = sorted(parts, key=lambda name: (name != "train", name != "val", name))
    return {name: join(parts[name]) for name in order}


def count_table(splits: dict[str, Annotations]) -> str:
    classes = next(iter(splits.values())).classes
    titles = ["images", "  with no objects", "objects", "  difficult", *(f"  {c}" for c in classes)]
    columns = [
        [len(s), sum(np.diff(s.offsets) == 0), len(s.labels), sum(s.difficult), *s.class_counts()]
        for s in splits.values()
    ]
    width = max(map(len, titles))
    lines = [" " * width + "".join(f" {name:>9}" for name in splits)]
    for title, *numbers in zip(titles, *columns, strict=True):
        if any(numbers) or not title.startswith(" "):
            lines.append(f"{title:{width}}" + "".join(f" {number:9,}" for number in numbers))
    return "\n".join(lines)


def grid_report(images: Annotations, lost: np.ndarray, recipe: Recipe) -> str:
    side, tiles = recipe.grid[0], f" in tiles of {recipe.tile}" if recipe.tile else ""
    report = (
        f"grid: train.py would use {side}×{side} cells on {recipe.image_size} pixels{tiles}, which "
        f"lose {count(lost.sum(), 'object')} ({lost.sum() / max(1, sum(~images.difficult)):.1%})"
    )
    if lost.any() and (ceiling := best_possible_map(images, lost, recipe.metric)) is not None:
        report += f"; a perfect fit to their targets scores mAP {ceiling:.3f} ({recipe.metric})"
    return report
