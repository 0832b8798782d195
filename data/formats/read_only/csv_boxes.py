"""CSV with a header and a row for each box, as VoTT, makesense.ai and many others write it."""

import re
from collections.abc import Sequence
from difflib import get_close_matches
from functools import lru_cache
from typing import NamedTuple

from data.formats.common.collect import Collector
from data.formats.common.files import Files, stem
from data.formats.common.records import SPLIT, RawLabels, Record, number, split_name
from data.formats.common.shapes import CORNER_AND_SIZE, envelope
from utils.messages import InputError, suggestion

TITLE = "CSV"
SPLITS = ("train", "val", "test", "trainval", "validation")
CORNERS = ("xmin", "ymin", "xmax", "ymax")
BOXES = (CORNERS, ("x", "y", "w", "h"), ("bbox",))  # the last holds `[x, y, w, h]`
SPLIT_HEADING = re.compile(
    r".*split.*|(sub|data|image)?set(name|type)?|partition|phase|stage|usage"
)
# What a column holds → its usual headings, in lower case and without spaces or underscores.
HEADINGS = {
    "image": ("filename", "image", "imagename", "imagepath", "filepath", "file", "path", "imageid"),
    "class": (
        "classname",
        "class",
        "labelname",
        "label",
        "category",
        "name",
        "classid",
        "categoryid",
    ),
    "xmin": ("xmin", "x1"),
    "ymin": ("ymin", "y1"),
    "xmax": ("xmax", "x2"),
    "ymax": ("ymax", "y2"),
    "score": ("score", "scores", "conf", "confidence", "probability"),
    "x": ("bboxx",),
    "y": ("bboxy",),
    "w": ("bboxwidth", "bboxw"),
    "h": ("bboxheight", "bboxh"),
    "bbox": ("bbox",),
    "width": ("imagewidth", "width"),
    "height": ("imageheight", "height"),
    "difficult": ("difficult", "isgroupof"),
}


class Header(NamedTuple):
    """A CSV's row of headings."""

    line_number: int
    delimiter: str
    headings: list[str]
    box: tuple[str, ...]  # one of BOXES, and then any further corners of a polygon


def find(files: Files, root: str) -> list[str]:
    return [root] if any(_header(files, path) for path in files.below(root, ".csv")) else []


def read(files: Files, path: str, names: Sequence[str], wanted: Sequence[str]) -> RawLabels:
    headers = {p: header for p in files.below(path, ".csv") if (header := _header(files, p))}
    if not headers:
        example = "filename,class,xmin,ymin,xmax,ymax"
        raise InputError(
            f"{path}: is no CSV of boxes, which is UTF-8 with a header such as {example}"
        )
    collector = Collector(files, path, list(headers))
    shown_as = _descriptions(files, collector.root)
    unsplit = []
    for label in collector.labels:
        header = headers[label]
        columns = _columns(header, label)
        is_open_images = {"imageid", "labelname"} <= set(header.headings)
        table = [row for row in files.table(label, header.delimiter) if row[0] > header.line_number]
        columns |= _split_column(header, [cells for _, cells in table])
        rows = {}
        for line_number, cells in table:
            row = {key: cells[i] if i < len(cells) else "" for key, i in columns.items()}
            if _plain(row[header.box[0]]) in HEADINGS[header.box[0]]:  # of files that were joined
                continue
            if not row["image"] or any(cells[len(header.headings) :]):
                fault = "has more cells than the header" if row["image"] else "names no image"
                raise InputError(f"{label}: line {line_number}: {fault}")
            rows[line_number] = row
        if collector.skips(label, (r.get("score") for r in rows.values() if r[header.box[0]])):
            continue
        # A row without a split takes that of its image's other rows.
        splits = {r["image"]: split for r in rows.values() if (split := _split(r.get("split", "")))}
        if "xmin" not in header.box:
            collector.raw.convention = CORNER_AND_SIZE
        if "class" not in columns:
            collector.raw.notes.append(
                f"{stem(label)} has no column `class`, so it has one: object"
            )
        for line_number, row in rows.items():
            split = _split(cell := row.get("split", "")) or splits.get(row["image"])
            record = collector.row(label, row["image"], split)
            if "split" in row and not split:
                unsplit.append((record, line_number, cell))
            record.relative = is_open_images
            if row.get("class") in shown_as:
                row["class"] = shown_as[row["class"]]
            try:
                _read_row(row, record, header)
            except ValueError as error:
                raise InputError(f"{label}: line {line_number}: {error}") from error
    raw = collector.finish()
    placed = {id(raw.records[row]) for own in raw.splits.values() for row in own}
    for record, line_number, cell in unsplit:
        if (cell or id(record) not in placed) and not record.reason:
            fault = f"the split {cell!r} ({suggestion(cell, SPLITS)})"
            record.leave_out(
                "unknown split", f"line {line_number} has {fault if cell else 'no split'}"
            )
    return raw


def _plain(heading: str) -> str:
    return re.sub(r"[\W_]", "", heading).lower()


def _header(files: Files, path: str) -> Header | None:
    """It may stand below a title, and a spreadsheet may have saved it with semicolons or tabs."""
    for line_number, line in enumerate(files.peek(path, 4096).splitlines()[:10], 1):
        for delimiter in ",;\t":
            headings = [_plain(cell) for cell in line.split(delimiter)]
            for box in BOXES if len(headings) > 1 else ():
                if all(set(HEADINGS[key]) & set(headings) for key in box):
                    corners = (axis + str(n) for n in range(3, len(headings)) for axis in "xy")
                    more = [key for key in corners if key in headings and "xmin" not in headings]
                    return Header(
                        line_number, delimiter, headings, (*box, *more * (box == CORNERS))
                    )
    return None


def _columns(header: Header, path: str) -> dict[str, int]:
    columns = {key: header.headings.index(key) for key in header.box[4:]}
    for key, usual in HEADINGS.items():
        if found := [header.headings.index(name) for name in usual if name in header.headings]:
            columns[key] = found[0]
        elif key == "image" or (key == "class" and "xmin" in header.box):
            raise InputError(f"{path}: has no column for the {key}; head it `{usual[1]}`")
    return columns


def _split_column(header: Header, rows: list[list[str]]) -> dict[str, int]:
    """Its cells must name splits too, as a column `dataset` may say where the photos came from."""
    for i, heading in enumerate(header.headings):
        cells = (cell for row in rows for cell in row[i : i + 1])
        if SPLIT_HEADING.fullmatch(heading) and any(SPLIT.fullmatch(c.lower()) for c in cells):
            return {"split": i}
    return {}


@lru_cache
def _split(cell: str) -> str | None:
    """None if the cell is blank or misspelt. Any other word is a split of the user's own."""
    name = "val" if cell.lower() in ("dev", "eval", "validate") else split_name(cell.lower())
    is_misspelt = name not in SPLITS and name.isalpha() and get_close_matches(name, SPLITS)
    return None if is_misspelt else name or None


def _read_row(row: dict[str, str], record: Record, header: Header) -> None:
    def value(text: str) -> float:
        if header.delimiter == "," and re.fullmatch(r"[1-9]\d{0,2},\d{3}", text):
            raise ValueError(f"{text} may be thousands or decimals; write it without the comma")
        return number(text.replace(",", "."))

    if row.get("width") and row.get("height"):
        record.size = value(row["width"]), value(row["height"])
    cells = [row[key] for key in header.box]
    if len(cells) == 1:
        cells = re.findall(r"[^][(),\s]+", cells[0])
    if row.get("class") or any(cells):  # else it is a background image
        if len(cells) != max(4, len(header.box)):
            raise ValueError("`bbox` should be one box: [x, y, width, height]")
        x1, y1, x2, y2, *more = map(value, cells)
        if "xmin" not in header.box:
            x2, y2 = x1 + x2, y1 + y2
        elif more:
            x1, y1, x2, y2 = envelope([x1, y1, x2, y2, *more])
        difficult = row.get("difficult", "").lower() in ("1", "1.0", "true")
        record.add_named((x1, y1, x2, y2), row.get("class", "object"), difficult)


def _descriptions(files: Files, root: str) -> dict[str, str]:
    """Open Images' `/m/01yrx` → `Cat`."""
    paths = [path for path in files.below(root, ".csv") if "class" in stem(path).lower()]
    rows = (cells for path in paths if "/m/" in files.peek(path) for _, cells in files.table(path))
    return {cells[0]: cells[1] for cells in rows if len(cells) == 2}
