"""Opening datasets of any format, with their classes joined by name."""

import os
import time
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from configs.schema import LabelOptions
from data.annotations import Annotations, Problem, printable
from data.classes import CLASS_FILE, classes_for, distinct, joined, labels_in, read_classes, tidy
from data.formats.common.files import Files
from data.formats.common.records import DOUBLED, RawLabels, Record
from data.formats.recognise import READERS, Place, read_places, recognise
from data.reading import label_cache
from data.reading.archives import unpacked
from data.reading.background import with_background
from data.reading.copies import report_copies
from data.reading.joining import mark_unknown, merge_shared, say_unknown
from data.reading.ledger import UNWANTED
from data.reading.locate import find_dataset
from data.reading.parsed_dataset import ParsedDataset, select
from data.reading.skipped_frames import skipped_frames
from data.reading.validate import doubles, validate
from utils.files import PathLike, shown
from utils.memory import garbage_collection_paused
from utils.messages import InputError, count, say, shell_quote, suggestion

AS_BACKGROUND = "--set unlabelled_as_background=true"


def read_split(data: Sequence[PathLike], split: str, options: LabelOptions) -> Annotations:
    """One split of one or more datasets. Refuses it if a problem is fatal, and counts the rest."""
    images = select(open_sources(data, options, [split]), split)
    images = with_background(images, options.background, split)
    announce(images.problems)
    return images


def open_sources(
    data: Sequence[PathLike],
    options: LabelOptions,
    splits: Sequence[str] = (),
    val_data: Sequence[PathLike] = (),
) -> list[ParsedDataset]:
    """Each dataset, then each of `val_data`, all with the same classes.

    `splits` may name VOC's per-class lists.
    """
    given = read_classes(options.classes) if options.classes else None
    paths = [unpacked(os.path.abspath(find_dataset(name))) for name in [*data, *val_data]]
    wanted = sorted({split.removesuffix(".txt") for split in splits if "_" in split})
    opened = {path: _open(path, given, options, wanted) for path in dict.fromkeys(paths)}
    _warn_if_unmapped(options.class_map, [name for _, names in opened.values() for name in names])
    sources = [source for source, _ in opened.values()]

    listed = [s.annotations.classes for s in sources if s.lists_classes]
    found = [name for s in sources if not s.lists_classes for name in s.annotations.classes_of()]
    classes = joined([*listed, distinct(sorted(found))]) if listed else classes_for(found)
    kept, first = _kept(classes, options.keep_classes), 0
    for source in sources:
        source.annotations = replace(source.annotations, serials=first + source.annotations.serials)
        first += len(source.annotations)
        _renumber(source, classes, kept, options)
    if not (options.completely_labelled or options.single_class):
        mark_unknown(sources)
    own = len(set(paths[: len(data)]))
    merge_shared(sources[:own])  # a training photo in `val_data` is a leak, and not more labels
    merge_shared(sources[own:])
    say_unknown(sources)
    return [opened[path][0] for path in paths]


def _renumber(
    source: ParsedDataset, classes: list[str], kept: list[str], options: LabelOptions
) -> None:
    """Its boxes get the labels of the `kept` classes, and those left out get their names."""
    images, labels = source.annotations, labels_in(kept, source.annotations.classes)
    left_out = images.tally(np.array([1, *labels])[images.labels] == 0, UNWANTED)
    for (written, reason), boxes in source.left_out.items():
        (name,) = _mapped([printable(tidy(written))], options.class_map)
        name = classes[label - 1] if (label := labels_in(classes, [name])[0]) else name
        if name and options.keep_classes and name not in kept:
            reason = UNWANTED
        elif name and options.single_class:
            name = "object"
        left_out[name, reason] += boxes
    if options.single_class:
        kept, labels = ["object"], np.sign(labels).tolist()
    images = images.relabel(kept, labels)
    if options.single_class or options.class_map:  # one object may have had both names
        doubled = doubles(images, ~images.difficult)
        left_out += images.tally(doubled, DOUBLED)
        images = images.keep_objects(~doubled)
    source.annotations, source.left_out = images, left_out


def announce(problems: Sequence[Problem]) -> None:
    """Raise the first fatal problem, or else say how many there are."""
    serious = [problem for problem in problems if problem.fatal]
    others = len(serious or problems) - 1
    more = f" (and {others:,} more; `yolov1 check` lists them)" if others > 0 else ""
    if serious:
        raise InputError(f"{serious[0]}{more}")
    if problems:
        say(f"warning: {count(len(problems), 'problem')} in the data: {problems[0]}{more}")


def _open(
    path: str, given: list[str] | None, options: LabelOptions, wanted: list[str]
) -> tuple[ParsedDataset, list[str]]:
    """The dataset, and the names of its classes before `class_map`."""
    class_file = options.classes or _own_class_file(path)
    classes = given or (read_classes(class_file) if class_file else [])
    masks = bool(getattr(options, "copy_paste", 0))  # only a training recipe has the key
    choices = options.format, options.unlabelled_as_background, masks
    cache = label_cache.cache_file(path, os.getcwd(), choices, classes, wanted)
    source = label_cache.load(cache)
    if source is None:
        files, started = Files(), time.time_ns()
        with garbage_collection_paused():
            source = _read(files, path, classes, options, wanted, masks)
            label_cache.save(cache, source, files, started)

    others = ", or ".join(source.others[:3])
    unread = others and f"; it also fits {others}, whose boxes are neither read nor compared"
    say(f"{source.path}: {READERS[source.format].TITLE}{unread}")
    for note in source.notes:
        say(f"note: {source.path}: {note}")
    if not source.annotations.has_image.any():
        say(f"{source.path}: has no images, so the sizes in its labels are trusted")
    written = list(source.annotations.classes)
    if options.class_map:
        names = _mapped(written, options.class_map)
        merged, classes = joined([names]), joined([_mapped(classes, options.class_map)])
        source.annotations = source.annotations.relabel(merged, labels_in(merged, names))
    # `--classes` lists the model's classes, and not what each dataset's labeller looked for.
    has_list = source.lists_classes and written != given
    source.own_classes = (
        [*source.annotations.classes] if has_list else source.annotations.classes_of()
    )
    return _with_classes(source, classes, class_file) if classes else source, written


def _mapped(names: list[str], class_map: dict[str, str]) -> list[str]:
    """A new name that is another spelling of a class that stays takes that class's spelling."""
    if not all(new.strip() for new in class_map.values()):
        raise InputError("class_map: each class needs a new name; keep_classes leaves classes out")
    old = dict(zip(labels_in(names, class_map), class_map.values(), strict=True))
    new = [old.get(label, name) for label, name in enumerate(names, 1)]
    staying = [name for label, name in enumerate(names, 1) if label not in old]
    return [staying[k - 1] if k else n for n, k in zip(new, labels_in(staying, new), strict=True)]


def _warn_if_unmapped(class_map: dict[str, str], names: list[str]) -> None:
    for name, label in zip(class_map, labels_in(names, class_map), strict=True):
        if not label:
            say(f"warning: class_map: no class is {name!r}; {suggestion(name, names)}")


def _own_class_file(path: str) -> str:
    """In the dataset's root, which may lie one folder down, as in `VOCdevkit`."""
    if not os.path.isdir(path):
        return ""
    with os.scandir(path) as entries:
        inner = [entry.path for entry in entries if entry.name.startswith("VOC")]
    files = (os.path.join(folder, CLASS_FILE) for folder in [path, *sorted(inner)[:1]])
    return next(filter(os.path.isfile, files), "")


def _read(
    files: Files,
    path: str,
    classes: list[str],
    options: LabelOptions,
    wanted: list[str],
    masks: bool,
) -> ParsedDataset:
    raw, place, others = read_places(files, recognise(files, path, options.format), classes, wanted)
    raw.classes = raw.classes or classes
    report_copies(raw)
    if raw.omits_empty and not options.unlabelled_as_background:
        _take_as_background(raw)
    annotations = validate(raw, files, masks)
    if not annotations.labelled.any():
        first = f": {raw.problems[0]}" if raw.problems else ""
        raise InputError(f"{place.path}: has no labelled images{first}")

    if options.unlabelled_as_background:
        annotations = replace(annotations, labelled=annotations.labelled | annotations.has_image)
    elif (skipped := skipped_frames(annotations)).any():
        annotations = replace(annotations, labelled=annotations.labelled & ~skipped)
        raw.notes.append(
            f"left out {count(skipped.sum(), 'frame')} with no boxes, such as "
            f"{annotations.ids[skipped][0]}: the objects of the labelled frames beside them are "
            f"still there, so they are taken as not labelled ({AS_BACKGROUND} uses them)"
        )

    has_images = bool(annotations.has_image.any())
    for record in raw.records:
        _report_unpaired(record, has_images, options.unlabelled_as_background)
    to_find = annotations.classes_of(~annotations.difficult)
    for name in [name for name in annotations.classes_of() if name not in to_find]:
        message = f"every {name} is marked difficult or a crowd, so none is trained on or scored"
        raw.problems.append(Problem(place.path, message))
    problems = [(-1, problem) for problem in raw.problems]
    problems += [(row, p) for row, record in enumerate(raw.records) for p in record.problems]
    in_splits = {row for rows in raw.splits.values() for row in rows}
    return ParsedDataset(
        path=printable(shown(place.path)),
        format=place.format,
        others=[_flags_for(other, path) for other in others],
        notes=[printable(note) for note in raw.notes],
        unlisted=raw.unlisted + (len(annotations) - len(in_splits) if raw.splits else 0),
        lists_classes=bool(raw.classes),
        annotations=annotations,
        left_out=raw.left_out,
        splits={name: np.array(rows, dtype=np.int64) for name, rows in raw.splits.items()},
        problems=[(row, problem.for_printing()) for row, problem in problems],
    )


def _take_as_background(raw: RawLabels) -> None:
    """Images without a label file, unless a split has so many that its labelling is unfinished."""
    background, unfinished = set(), set()
    for split, rows in (raw.splits or {"the dataset": [*range(len(raw.records))]}).items():
        images = [row for row in rows if raw.records[row].image_file]
        bare = [row for row in images if not raw.records[row].label_file]
        if 10 * len(bare) <= len(images):
            background.update(bare)
        else:
            unfinished.update(bare)
            raw.notes.append(
                f"left out {len(bare):,} of the {count(len(images), 'image')} of {split}: with so "
                "many lacking a label file, they are taken as not yet labelled"
            )
    for record in (raw.records[row] for row in background - unfinished):
        record.label_file = record.image_file
        record.report("has no label file; used as a background image")


def _report_unpaired(record: Record, has_images: bool, background: bool) -> None:
    if record.image_file and not record.label_file and not background:
        record.report(f"has no labels; left out ({AS_BACKGROUND} uses it)")
    elif record.label_file and not record.image_file and has_images:
        record.report_image("has no image; left out")


def _flags_for(place: Place, path: str) -> str:
    if place.path == path:
        return f"{READERS[place.format].TITLE} (--set format={place.format})"
    return f"{READERS[place.format].TITLE} (--data {shell_quote(shown(place.path))})"


def _with_classes(source: ParsedDataset, classes: list[str], class_file: str) -> ParsedDataset:
    """Renumber by a class JSON. A name that it lacks is a fatal problem of its label file."""
    annotations = source.annotations
    labels = labels_in(classes, annotations.classes)
    unknown = np.array([1, *labels])[annotations.labels] == 0
    problems = list(source.problems)
    for row, label in zip(annotations.owners[unknown], annotations.labels[unknown], strict=True):
        name = annotations.classes[label - 1]
        message = f"the class {name!r} is not in {shown(class_file)}; {suggestion(name, classes)}"
        problems.append((row, Problem(shown(annotations.label_files[row]), message, fatal=True)))
    annotations = annotations.relabel(classes, labels)
    return replace(source, annotations=annotations, problems=problems, lists_classes=True)


def _kept(classes: list[str], keep: list[str]) -> list[str]:
    labels = labels_in(classes, keep)
    if 0 in labels:
        name = keep[labels.index(0)]
        raise InputError(f"keep_classes: no class is {name!r}; {suggestion(name, classes)}")
    return [classes[label - 1] for label in sorted(set(labels))] or classes
