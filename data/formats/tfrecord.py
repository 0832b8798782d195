"""TFRecord files with the keys of the TensorFlow Object Detection API. Boxes are in 0..1."""

import codecs
import math
import os
import re
import struct
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from data.classes import distinct, joined
from data.formats.common.files import Files, stem
from data.formats.common.match_images import find_images, written_stem
from data.formats.common.records import RawLabels, Record, folder_of, split_of_file
from data.formats.common.writing import DatasetWriter, write_lines
from utils.files import decode_text
from utils.messages import InputError, import_extra

TITLE = "TFRecord"
FILE_NAME = re.compile(r"(.*)\.(tf)?records?(-\d+-of-\d+)?$", re.IGNORECASE)
CORNERS = [f"image/object/bbox/{name}" for name in ("xmin", "ymin", "xmax", "ymax")]
IMAGES_PER_SHARD = 1000


def find(files: Files, root: str) -> list[str]:
    return [root] if _record_files(files, root) else []


def read(files: Files, path: str, names: Sequence[str], wanted: Sequence[str]) -> RawLabels:
    root = folder_of(path)
    paths = _record_files(files, root) if root == path else [path]
    has_splits = root == path and any(split_of_file(file, root) for file in paths)
    images = find_images(files, root)
    label_map, shown_as = _label_map(files, root)
    label_map = label_map or dict(enumerate(names, 1))
    raw = RawLabels()
    seen: set[tuple[int, str]] = set()
    for file in paths:
        files.note(file)
        name = FILE_NAME.sub(r"\1", os.path.basename(file))
        split = (split_of_file(file, root) or name) if has_splits else None
        for index, (example, span) in enumerate(_examples(file)):
            try:
                record, written, labels = _record(example, file, label_map)
            except (TypeError, ValueError, AttributeError) as error:
                raise InputError(f"{file}: record {index + 1}: {error}") from error
            record.names = [shown_as.get(text, text) for text in record.names]
            record.id = written_stem(written) or f"{name}-{len(raw.records)}"
            if span[1]:
                record.image_file, record.span = file, span
            else:
                record.written = written or record.id
                record.pair(images.by_name(written, os.path.dirname(file)))
            seen.update(zip(labels, record.names, strict=False))
            raw.add(record, split)
    if label_map or seen:
        declared = [name for _, name in sorted(label_map.items())]
        numbered = [name for _, name in sorted(seen)]
        has_one_name_an_id = len(seen) == len(dict(seen))
        raw.classes = joined([declared, numbered if has_one_name_an_id else distinct(numbered)])
    return raw


def _record_files(files: Files, root: str) -> list[str]:
    return files.below(root, *filter(FILE_NAME.match, files.by_suffix(root)))


def _examples(path: str) -> Iterator[tuple[dict[str, list[Any]], tuple[int, int]]]:
    """Each record's features, and where in the file its image lies.

    The library's own iterator checks no checksum and gives no offsets, so the frames are read
    here: a length, its checksum, the content, its checksum.
    """
    library = import_extra("tfrecord", "reading TFRecords")
    checksum = library.TFRecordWriter.masked_crc
    with open(path, "rb") as file:
        end = os.fstat(file.fileno()).st_size
        while header := file.read(12):
            start = file.tell()
            if len(header) == 12 and checksum(header[:8]) != header[8:]:
                zipped = start == 12 and header.startswith(b"\x1f\x8b")
                fault = "is compressed; gunzip it" if zipped else "is damaged, or is no TFRecord"
                raise InputError(f"{path}: {fault}")
            (length,) = struct.unpack("<Q", header[:8].ljust(8))
            if start + length + 4 > end:
                raise InputError(f"{path}: is cut short")
            content = file.read(length)
            if checksum(content) != file.read(4):
                raise InputError(f"{path}: is damaged near byte {start:,}")
            try:
                features = library.example_pb2.Example.FromString(content).features.feature
            except Exception as error:  # protobuf's DecodeError
                raise InputError(f"{path}: its records are not tf.train.Example") from error
            example = {
                key: list(getattr(feature, feature.WhichOneof("kind") or "bytes_list").value)
                for key, feature in features.items()
            }
            image = next(iter(example.get("image/encoded", [])), b"")
            yield example, (start + content.find(image), len(image))


def _record(
    example: dict[str, list[Any]], path: str, label_map: dict[int, str]
) -> tuple[Record, str, list[int]]:
    """The record, its image's file name, and its objects' class ids."""

    def first(*keys: str, default: Any) -> Any:
        return next((value for key in keys for value in example.get(key, [])), default)

    if not any(key in example for key in ("image/encoded", "image/filename")):
        raise ValueError("lacks the Object Detection keys, such as image/encoded")
    size = float(first("image/width", default=0)), float(first("image/height", default=0))
    record = Record("", path, size=size if any(size) else None, relative=True)
    boxes = list(zip(*(example.get(key, []) for key in CORNERS), strict=True))
    if any(math.isfinite(value) and value > 1.5 for box in boxes for value in box):
        raise ValueError("its boxes look like pixels; they must be fractions of the image")
    labels = [int(label) for label in example.get("image/object/class/label", [])]
    names = [text.decode() for text in example.get("image/object/class/text", [])]
    if not names or not all(names):
        names = [label_map.get(label, str(label)) for label in labels]
    if len(names) != len(boxes):
        raise ValueError(f"has {len(boxes)} boxes but {len(names)} classes")
    flags = [example.get(f"image/object/{key}", []) for key in ("difficult", "is_crowd")]
    for i, (box, name) in enumerate(zip(boxes, names, strict=True)):
        record.add(box, name, any(any(flag[i : i + 1]) for flag in flags))
    return record, first("image/filename", "image/source_id", default=b"").decode(), labels


def _label_map(files: Files, root: str) -> tuple[dict[int, str], dict[str, str]]:
    """Ids → classes, and names → display names, from the `.pbtxt` that is no graph."""
    paths = files.below(root, ".pbtxt")
    maps = [path for path in paths if re.search(r"^\s*item\b", files.peek(path), re.MULTILINE)]
    maps += [path for path in paths if re.search("label|map", stem(path))]  # a damaged one
    label_map, shown_as = {}, {}
    for path in maps[:1]:
        for item in _items(decode_text(files.read(path), path)):
            try:
                name = _unquote(item.get("display_name") or item["name"])
                label_map[int(item["id"])] = shown_as[_unquote(item.get("name", ""))] = name
            except (KeyError, ValueError) as error:
                raise InputError(f"{path}: each item needs an id and a UTF-8 name") from error
        if not label_map:
            raise InputError(f"{path}: holds no `item {{ id: 1 name: 'cat' }}`")
    return label_map, shown_as


def _items(text: str) -> Iterator[dict[str, str]]:
    """The fields of each `item { id: 1 name: 'cat' }`, without those of its keypoints."""
    quoted = r"""(?:"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*')"""
    item: dict[str, str] = {}
    depth = 0
    for key, value, brace in re.findall(rf"#.*|\b(\w+)\s*:\s*({quoted}|\d+)|([{{}}])", text):
        depth += {"{": 1, "}": -1}.get(brace, 0)
        if depth == 1:
            item[key] = value
        elif brace == "}" and depth == 0:
            yield item
            item = {}


def _unquote(quoted: str) -> str:
    return codecs.escape_decode(quoted[1:-1])[0].decode()


def write(writer: DatasetWriter, out: Path) -> list[str]:
    library = import_extra("tfrecord", "writing TFRecords")
    for split, rows in writer.each_split():
        starts = range(0, max(len(rows), 1), IMAGES_PER_SHARD)
        for shard, start in enumerate(starts):
            name = f"{split}.tfrecord-{shard:05}-of-{len(starts):05}"
            shard_file = library.TFRecordWriter(str(out / name))
            for index in rows[start : start + IMAGES_PER_SHARD]:
                shard_file.write(_example(writer, index))
            shard_file.close()
    escaped = (re.sub(r"(['\\])", r"\\\1", name) for name in writer.annotations.classes)
    items = (f"item {{\n  id: {i}\n  name: '{name}'\n}}" for i, name in enumerate(escaped, 1))
    write_lines(out / "label_map.pbtxt", items)
    return []


def _example(writer: DatasetWriter, index: int) -> dict[str, tuple[Any, str]]:
    annotations = writer.annotations
    name, content = writer.image(index, upright=True)  # TensorFlow ignores EXIF
    width, height = annotations.sizes[index].tolist()
    boxes, labels, difficult = annotations.objects(index)
    corners = (boxes / [width, height, width, height]).T.tolist()
    return {
        "image/filename": (name.encode(), "byte"),
        "image/source_id": (str(index).encode(), "byte"),
        "image/encoded": (content, "byte"),
        "image/format": (b"png" if name.endswith(".png") else b"jpeg", "byte"),
        "image/width": (width, "int"),
        "image/height": (height, "int"),
        **{key: (values, "float") for key, values in zip(CORNERS, corners, strict=True)},
        "image/object/class/label": (labels.tolist(), "int"),
        "image/object/class/text": ([annotations.classes[k - 1].encode() for k in labels], "byte"),
        "image/object/difficult": (difficult.astype(int).tolist(), "int"),
    }
