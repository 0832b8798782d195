"""YOLO txt: a file for each image with rows of `class cx cy w h`, classes from 0, the rest 0..1."""

import math
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

import yaml

from data.annotations import Annotations, Problem
from data.classes import joined
from data.formats.common.files import Files, stem
from data.formats.common.match_images import Index, find_images, listed_pairs, written_stem
from data.formats.common.records import NO_SPLIT, RawLabels, Record, number, sample, split_of_folder
from data.formats.common.shapes import CENTRE_AND_SIZE, NO_BOX, centred
from data.formats.common.text_files import NAME_FILES, Names, class_of, is_label, read_names
from data.formats.common.writing import DatasetWriter, decimal, write_lines
from data.formats.read_only.box_lists import is_box_list, read_lists
from data.formats.read_only.named_rows import starts_with_name
from data.formats.yolo_layout import Layout, describes_dataset, read_layout
from utils.messages import InputError, progress

TITLE = "YOLO txt"
OVERSHOOT = 0.5  # further outside 0..1 than this, the numbers are not fractions at all


def find(files: Files, root: str) -> list[str]:
    """The YOLO datasets in `root`: each `data.yaml` or `.data` file, or else `root` itself."""
    if not os.path.isdir(root):
        lists = [path for path in files.below(root, ".txt") if not is_box_list(files, path)]
        lists += [path for path in files.below(root, ".csv") if listed_pairs(files, path)]
        return lists + files.below(root, ".yaml", ".yml", ".data")
    found = [p for p in files.below(root, ".yaml", ".yml", ".data") if describes_dataset(files, p)]
    twins = {os.path.dirname(path) for path in found if not path.endswith(".data")}
    if found:
        return [p for p in found if not (p.endswith(".data") and os.path.dirname(p) in twins)]
    if not (texts := files.below(root, ".txt")):
        return []
    images = find_images(files, root)
    labels = [path for path in texts if is_label(path, images)]
    if any(_starts_with_row(files, path) for path in sample(labels)):
        return [root]
    paired = any(images.by_stem(stem(path), root) for path in labels)  # empty, or damaged
    return [root] if paired and not any(starts_with_name(files, p) for p in sample(labels)) else []


def read(files: Files, path: str, names: Sequence[str], wanted: Sequence[str]) -> RawLabels:
    layout = read_layout(files, path)
    raw = RawLabels(problems=layout.problems, notes=layout.notes, convention=CENTRE_AND_SIZE)
    raw.omits_empty = True
    known = layout.names or dict(enumerate(names or map(str, range(layout.num_classes))))
    if layout.box_lists:
        listed = read_lists(files, path, layout.box_lists, known)
        listed.notes.append("its lists hold the boxes, as corners in pixels")
        listed.problems += layout.problems
        return listed
    texts = Index(p for p in files.below(layout.root, ".txt") if is_label(p, layout.images))

    entries = {image: None for images in layout.splits.values() for image in images}
    labels = {image: layout.labels.get(image) or _label_in_place(files, image) for image in entries}
    records = {image: [_pair(files, image, label, layout)] for image, label in labels.items()}
    _report_shared_labels([own[0] for own in records.values()])
    images = Index({*layout.images.paths, *entries})
    for text in sorted(set(texts.paths).difference(labels.values())):  # kept in any other folder
        found = sorted(images.by_stem(stem(text), os.path.dirname(text)))
        if bare := [image for image in found if labels.get(image) == ""]:
            record = Record(stem(bare[0]), text, relative=True)
            record.pair([image for image in found if files.is_file(image)])
            for image in bare:
                records[image] = [other for other in records[image] if other.label_file]
            records[bare[0]].append(record)

    rows = {}
    for image, rivals in records.items():
        rows[image] = range(len(raw.records), len(raw.records) + len(rivals))
        raw.records += rivals
    raw.splits = {s: [r for i in own for r in rows[i]] for s, own in layout.splits.items() if s}
    _add_orphans(files, raw, layout, texts, known)
    if layout.by_folder:
        raw.settle_folders()

    orders: dict[str, Names] = {}  # LabelImg writes a classes.txt into every folder
    for record in progress(raw.records, "reading labels"):
        if record.label_file:
            folder = os.path.dirname(record.label_file)
            if folder not in orders:
                orders[folder] = _names_in(files, folder, layout) or known
            _read_rows(files, record, orders[folder], layout.keypoint_values)

    named = joined([list(order.values()) for order in [known, *orders.values()]])
    raw.classes = named or raw.numbered_classes()
    return raw


def _names_in(files: Files, folder: str, layout: Layout) -> Names:
    """Those of the folder's own classes.txt, unless the dataset's description gives the names."""
    own = next((n for n in files.listing(folder).files if n.lower() == NAME_FILES[0]), "")
    names = read_names(files, os.path.join(folder, own)) if own else {}
    if not layout.described:
        return names
    if layout.names and not names.items() <= layout.names.items():
        message = "is not read, and differs from the dataset's own list of names; make them agree"
        layout.problems.append(Problem(os.path.join(folder, own), message))
    return {}


def _starts_with_row(files: Files, path: str) -> bool:
    words = files.read(path, first=200).removeprefix(b"\xef\xbb\xbf").partition(b"\n")[0].split()
    return len(words) >= 5 and words[0].isdigit()


def _label_in_place(files: Files, image: str) -> str:
    """The label under `labels` where the image is under `images`, or else beside the image."""
    parts = os.path.dirname(image).split(os.sep)
    folders = [
        os.sep.join([*parts[:i], "labels", *parts[i + 1 :]])
        for i in reversed(range(len(parts)))
        if parts[i].lower() in ("images", "jpegimages")
    ]
    for folder in [*folders, os.path.dirname(image)]:
        for suffix in (".txt", ".TXT"):
            path = os.path.join(folder, written_stem(image) + suffix)
            if files.is_file(path) and os.path.basename(path).lower() != NAME_FILES[0]:
                return path
    return ""


def _pair(files: Files, image: str, label: str, layout: Layout) -> Record:
    record = Record(written_stem(image), label, relative=True)
    if files.is_file(image):
        record.image_file = image
    else:
        record.pair(layout.images.by_name(image, os.path.dirname(label or image)))
    if not label and not record.image_file:
        record.label_file = image
        record.report("is listed, but there is no such image or label; left out")
        record.label_file = ""
    return record


def _report_shared_labels(records: list[Record]) -> None:
    """`a.jpg` beside `a.png`: nothing in `a.txt` says which one it describes."""
    sharing: dict[str, list[Record]] = {}
    for record in records:
        sharing.setdefault(record.label_file, []).append(record)
    for label, rivals in sharing.items():
        images = sorted({record.image_file for record in rivals} - {""})
        if label and len(images) > 1:
            for record in rivals:
                record.image_file = ""
                record.pair(images)


def _add_orphans(files: Files, raw: RawLabels, layout: Layout, texts: Index, names: Names) -> None:
    """Labels that no image claimed. Where lists choose the images, these are only counted."""
    claimed = {record.label_file for record in raw.records}
    splits = {
        os.path.dirname(raw.records[row].label_file): split
        for split, rows in raw.splits.items()
        for row in rows
    }
    for path in texts.paths:
        folder = os.path.dirname(path)
        if path not in claimed and _starts_with_row(files, path):
            record = Record(stem(path), path, relative=True)
            if layout.listed or (layout.described and splits and folder not in splits):
                raw.unlisted += 1
                _read_rows(files, record, names, layout.keypoint_values)
                raw.count_out(record, NO_SPLIT)
            else:
                raw.add(record, splits.get(folder) or split_of_folder(folder, layout.root))


def _read_rows(files: Files, record: Record, names: Names, keypoint_values: int) -> None:
    try:
        lines = files.lines(record.label_file)
    except InputError as error:
        record.fail(error)
        return
    for line_number, line in (row for row in lines if not row[1].startswith("#")):
        try:
            name, values = _parse_row(line, names, keypoint_values)
        except ValueError as error:
            record.drop("", "unreadable")
            if not any(problem.fatal for problem in record.problems):
                record.report(f"line {line_number}: {error}", fatal=True)
            continue
        if not all(map(math.isfinite, values)):
            record.add(NO_BOX, name)
        elif len(values) == 4:
            record.add(centred(*values), name)
        else:
            record.add_shape([values], name)


def _parse_row(line: str, names: Names, keypoint_values: int) -> tuple[str, tuple[float, ...]]:
    """The class, and the box's four numbers or the polygon's."""
    if "," in line:
        raise ValueError("has commas; write decimals with a point and separate them by spaces")
    first, *words = line.split()
    if math.isnan(number(first)):
        raise ValueError(f"starts with {first[:40]!r}, not with a class id counted from 0")
    if len(words) < 4:
        raise ValueError("a row is `class cx cy w h`, or a class and a polygon's points")
    if keypoint_values and len(words) > 5:
        if len(words) - keypoint_values not in (4, 5):
            expected = f"`kpt_shape` makes it {5 + keypoint_values}"
            raise ValueError(f"has {len(words) + 1} numbers, but {expected}")
        words = words[:4]
    values = [float(word) for word in words]
    values = values[: len(values) // 2 * 2]  # an odd one at the end is a confidence
    if any(math.isfinite(v) and not -1 <= v <= 1 + OVERSHOOT for v in values):
        if all(0 <= v <= 1 for v in values[:4]):
            raise ValueError("looks like a box with keypoints; give `kpt_shape` in a data.yaml")
        raise ValueError("looks like pixels; rows in pixels are not read: YOLO txt holds 0 to 1")
    return class_of(first, names), tuple(values)


def write(writer: DatasetWriter, out: Path) -> list[str]:
    """`images/<split>/` and `labels/<split>/`, described for ultralytics and for darknet."""
    classes = list(writer.annotations.classes)
    folders: dict[str, str] = {}
    darknet = [f"classes = {len(classes)}", "names = obj.names", "backup = backup/"]
    for split, rows in writer.each_split():
        # Other trainers need a `train` key, so that is what a dataset with no splits becomes.
        key = "train" if split == "default" and "train" not in writer.splits else split
        folder, labels = f"images/{split}", out / "labels" / split
        images = [writer.save_image(index, out / folder) for index in rows]
        for index in rows:
            lines = _rows(writer.annotations, index)
            write_lines(labels / f"{writer.stems[index]}.txt", lines)
        write_lines(labels / NAME_FILES[0], classes)  # for LabelImg
        write_lines(out / f"{key}.txt", (f"./{folder}/{image}" for image in images))
        folders[key] = folder if writer.annotations.has_image.any() else f"{key}.txt"
        darknet.append(f"{'valid' if key == 'val' else key} = {key}.txt")

    lost = int(writer.annotations.difficult.sum())
    notes = [f"{TITLE} has no difficult or crowd flag: {lost:,} became plain objects"][:lost]
    description: dict[str, object] = dict(folders)
    if stand_ins := [key for key in ("train", "val") if key not in folders]:
        split = next(key for key in ("train", "trainval", *folders) if key in folders)
        description |= dict.fromkeys(stand_ins, folders[split]) | {"stand_ins": stand_ins}
        notes.append(f"ultralytics needs {' and '.join(stand_ins)}, so data.yaml repeats {split}")
    description |= {"nc": len(classes), "names": dict(enumerate(classes))}
    text = yaml.safe_dump(description, sort_keys=False, allow_unicode=True)
    write_lines(out / "data.yaml", text.splitlines())
    write_lines(out / "obj.names", classes)
    write_lines(out / "obj.data", darknet)
    return notes


def _rows(annotations: Annotations, index: int) -> Iterator[str]:
    boxes, labels, _ = annotations.objects(index)
    for box, label in zip(boxes, labels, strict=True):
        low, high = box.reshape(2, 2) / annotations.sizes[index]
        values = [*(low + high) / 2, *high - low]
        yield " ".join([str(label - 1), *(decimal(value, 8) for value in values)])
