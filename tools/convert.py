"""Write a dataset in another label format, into a new folder."""

from pathlib import Path

import numpy as np

from configs.keys import LABEL_KEYS
from configs.recipes import load_recipe
from configs.schema import LabelOptions
from data.annotations import join
from data.formats.common.writing import DatasetWriter
from data.formats.recognise import WRITERS
from data.reading.labels import announce, open_sources
from data.reading.ledger import TRAINED, ledger_of, left_out_line
from data.reading.locate import find_dataset
from tools.cli import Parser, changes_from
from utils.files import PathLike, output_folder, refuse_if_taken, written_aside
from utils.messages import InputError, count, say


def main(argv: list[str] | None = None) -> int:
    parser = Parser(description=__doc__)
    parser.add_data()
    parser.add_argument("--to", choices=list(WRITERS), required=True)
    parser.add_recipe()
    parser.add_out("convert")
    args = parser.parse_args(argv)
    keys = changes_from(args, [key for key in LABEL_KEYS if key != "background"])
    convert(args.data, args.to, args.out, load_recipe(args.config, keys))
    return 0


def convert(data: list[PathLike], to: str, out: PathLike | None, options: LabelOptions) -> Path:
    if out is not None:
        _refuse_unsafe(Path(out), data)
    writer = gather(data, options)
    out = output_folder(out, "convert")

    with written_aside(out) as aside, writer.bar:
        try:
            notes = WRITERS[to].write(writer, aside)
        except InputError:
            raise
        except ValueError as error:  # lxml refuses control characters
            raise InputError(f"a name can't be written as {WRITERS[to].TITLE}: {error}") from error
    for note in [*notes, *writer.notes()]:
        say(f"note: {note}")
    images = writer.annotations
    say(f"{count(len(images), 'image')} and {count(len(images.labels), 'box')} → {out}")
    return out


def gather(data: list[PathLike], options: LabelOptions) -> DatasetWriter:
    sources = open_sources(data, options)
    # CVAT, and our own writers, call a dataset's only part `default`.
    divided = [source.splits.keys() - {"default"} for source in sources]
    has_splits = any(divided)
    splits: dict[str, np.ndarray] = {}
    parts, start = [], 0
    for source, is_divided in zip(sources, divided, strict=True):
        rows = source.usable(source.rows("all"))
        parts.append(source.subset(source.rows("all")))
        place = np.zeros(len(source.annotations), dtype=np.int64)
        place[rows] = start + np.arange(len(rows))
        whole = {"train": rows} if has_splits else {}
        own = source.every_split() if is_divided else whole
        for name, members in own.items():
            splits[name] = np.append(splits.get(name, place[:0]), place[source.usable(members)])
        start += len(rows)
    images = join(parts)
    announce(images.problems)
    if left_out := left_out_line(ledger_of(sources, {TRAINED: images})):
        say(f"note: {left_out}")
    if not images.known.all():
        say(
            "note: the sets label different classes, which no format can say; in the new set, "
            "a class that was not labelled in a photo counts as absent from it"
        )

    unsized = (images.sizes == 1).all(axis=1) & ~images.readable
    if unsized.all():
        raise InputError(f"{sources[0].path}: its boxes are fractions of images that are missing")
    kept = np.cumsum(~unsized) - 1  # a damaged image of unknown size was reported above
    return DatasetWriter(
        images.take(~unsized), {s: kept[rows[~unsized[rows]]] for s, rows in splits.items()}
    )


def _refuse_unsafe(out: Path, data: list[PathLike]) -> None:
    refuse_if_taken(out)
    for source in map(find_dataset, data):
        if out.resolve().is_relative_to(source.resolve()):
            raise InputError(f"--out {out}: lies inside {source}, which must stay as it is")
