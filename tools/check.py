"""Count a dataset, list what is wrong with it, and say what becomes of each box."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from configs.keys import GRID_KEYS, LABEL_KEYS
from configs.recipes import load_recipe
from configs.schema import Recipe
from data.annotations import Annotations, Ledger, Problem, join
from data.formats.common.files import in_threads
from data.reading.background import with_background
from data.reading.copies import leak, twins
from data.reading.crowding import best_possible_map, lost_objects
from data.reading.labels import open_sources
from data.reading.ledger import USED, by_class, ledger_of, lost_classes
from data.reading.parsed_dataset import ParsedDataset, select
from data.reading.splits import Splits, divide, untrained_classes
from data.resize import Resize
from engine.device import choose_device
from engine.recipe.resolve import resolve
from tools.cli import KEY_FLAGS, Parser, changes_from
from utils.files import output_folder, refuse_if_taken, shown, write_whole
from utils.images import ImageFile, decode_image
from utils.messages import InputError, aligned, count, say
from utils.plots import dataset_overview

SPLIT_KEYS = ("train_split", "val_split", "val_data", "hold_out", "limit")
KEYS = (*LABEL_KEYS, *SPLIT_KEYS, *GRID_KEYS, "weights", "tile", "metric")


def main(argv: list[str] | None = None) -> int:
    parser = Parser(description=__doc__)
    parser.add_data()
    parser.add_argument("--split", default="all", help="default: every split")
    parser.add_argument(
        "--background", nargs="+", metavar="FOLDER", help="photos with none of the classes"
    )
    parser.add_recipe()
    parser.add_out("check")
    parser.add_json()
    args = parser.parse_args(argv)
    keys = changes_from(args, KEYS, (*KEY_FLAGS, "background"))
    if args.out:
        refuse_if_taken(Path(args.out))

    asked = load_recipe(args.config, keys | {"data": args.data})
    wanted = [args.split, asked.train_split, asked.val_split]
    opened = open_sources(asked.data, asked, wanted, asked.val_data)
    sources = opened[: len(asked.data)]
    images = with_background(select(sources, args.split), asked.background)
    splits = (
        splits_of(sources) if args.split == "all" else {args.split: images.take(~images.background)}
    )
    decoded, damaged = decode_all(images)
    problems = [*images.problems, *damaged, *find_leaks(splits, decoded)]
    if train := splits.get("train") or splits.get("trainval"):
        problems += [Problem(sources[0].path, text) for text in untrained_classes(train, splits)]
    if images.difficult.all() or (images.has_image.any() and not decoded):
        problems.append(Problem(sources[0].path, "has nothing to train on", fatal=True))
    run = training_on(opened, asked)
    ledger = run.ledger if run else ledger_of(opened)
    problems += [Problem(sources[0].path, text, fatal=True) for text in lost_classes(ledger)]

    if asked.background:
        splits["background"] = images.take(images.background)
    say(count_table(splits if len(splits) == 1 else splits | {"all": images}))
    if unlisted := sum(source.unlisted for source in sources):
        say(f"not read: {count(unlisted, 'file')} in no split")
    say(ledger_table(ledger))
    if run and run.neighbours:
        say(
            f"{run.neighbours:,} of the {count(sum(~run.val.background), 'validation image')} are "
            "near frames or mirror images of training images, so new photos will score lower"
        )
    train = run.train.take(~run.train.background) if run else images
    recipe = resolve(args.config, keys, train, choose_device(quiet=True)).recipe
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
            "background": int(images.background.sum()),
            "ledger": by_class(ledger),
            "neighbours": run.neighbours if run else 0,
            "lost_to_grid": int(lost.sum()),
            "problems": [{"file": file, "message": message} for file, message, _ in problems],
        }
        print(json.dumps(summary))
    return 2 if any(problem.fatal for problem in problems) else 0


def training_on(sources: list[ParsedDataset], recipe: Recipe) -> Splits | None:
    """None for a dataset that lacks the recipe's splits, as one that is only for testing does."""
    try:
        return divide(sources, recipe)
    except InputError as error:
        say(f"train.py would stop: {error}")
        return None


def decode_all(images: Annotations) -> tuple[set[ImageFile], list[Problem]]:
    """The images that can be decoded, and what is wrong with any."""
    files = list(dict.fromkeys(images.take(images.readable).files()))
    decoded, problems = set(), []
    results = in_threads(_decode, files, "decoding images")
    for file, (is_read, fault) in zip(files, results, strict=True):
        if is_read:
            decoded.add(file)
        if fault:
            problems.append(Problem(file.path, fault).for_printing())
    return decoded, problems


def _decode(file: ImageFile) -> tuple[bool, str]:
    try:
        return True, decode_image(file)[1]
    except InputError as error:
        return False, error.reason


def find_leaks(splits: dict[str, Annotations], decoded: set[ImageFile]) -> list[Problem]:
    """Images of val or test that train too, and images of test that choose the best weights."""
    training = [name for name in ("train", "trainval") if name in splits][:1]
    tests = [name for name in splits if "test" in name.lower()]
    pairs = [("train", "val")] if {"train", "val"} <= splits.keys() else []
    pairs += [
        (earlier, test) for test in tests for earlier in [*training, "val"] if earlier in splits
    ]
    problems = []
    for earlier, later in pairs:
        first, second = splits[earlier], splits[later]
        files, others = second.files(), first.files()
        found = dict(twins(second, first))
        namesakes = {name: row for row, name in enumerate(first.ids.tolist())}
        for row, name in enumerate(second.ids.tolist()):  # without pixels, the name must do
            if name in namesakes and not {files[row], others[namesakes[name]]} <= decoded:
                found.setdefault(row, namesakes[name])
        for row, twin in sorted(found.items()):
            same_file = others[twin] == files[row]
            where = earlier if same_file else f"{earlier}, as {shown(first.image_files[twin])}"
            problems.append(leak(second, row, where, later))
    return problems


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
    rows = zip(titles, *columns, strict=True)
    return table(["", *splits], [row for row in rows if any(row[1:]) or row[0][0] != " "])


def ledger_table(ledger: Ledger) -> str:
    """A line for each class, which ends with the reasons for which its boxes are left out."""
    rows, reasons = [], [""]
    for name, own in by_class(ledger).items():
        used = [own.pop(row, 0) for row in USED]
        left_out = sum(own.values())
        rows.append((f"  {name or '(no class)'}", sum(used) + left_out, *used, left_out))
        reasons.append(", ".join(f"{reason} ({boxes:,})" for reason, boxes in own.items()))
    lines = table(["in train.py", "boxes", *USED, "left out"], rows).split("\n")
    return "\n".join(f"{line}  {why}".rstrip() for line, why in zip(lines, reasons, strict=True))


def table(heads: list[str], rows: Sequence[tuple[Any, ...]]) -> str:
    cells = [heads, *([title, *(f"{n:,}" for n in numbers)] for title, *numbers in rows)]
    return aligned(cells, 8)


def grid_report(images: Annotations, lost: np.ndarray, recipe: Recipe) -> str:
    side, tiles = recipe.grid[0], f" in tiles of {recipe.tile}" if recipe.tile else ""
    report = (
        f"grid: train.py would use {side}×{side} cells on {recipe.image_size} pixels{tiles}, which "
        f"lose {count(lost.sum(), 'object')} ({lost.sum() / max(1, sum(~images.difficult)):.1%})"
    )
    if lost.any() and (ceiling := best_possible_map(images, lost, recipe.metric)) is not None:
        report += f"; a perfect fit to their targets scores mAP {ceiling:.3f} ({recipe.metric})"
    return report
