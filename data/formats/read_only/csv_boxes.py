"""CSV with a header and a row for each box, as VoTT, makesense.ai and many others write it."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from data.formats.common.files import Files, stem
from data.formats.common.records import SPLIT, Collector, RawLabels, Record, number, split_name
from data.formats.common.shapes import CORNER_AND_SIZE
from utils.messages import InputError

TITLE = "CSV"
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
    box: tuple[str, ...]  # one of BOXES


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
    for label in collector.labels:
        header = headers[label]
        columns = _columns(header, label)
        is_open_images = {"imageid", "labelname"} <= set(header.headings)
        table = [row for row in files.table(label, header.delimiter) if row[0] > header.line_number]
        columns |= _split_column(header, [cells for _, cells in table])
        if header.box != CORNERS:
            collector.raw.convention = CORNER_AND_SIZE
        if "class" not in columns:
            collector.raw.notes.append(
                f"{stem(label)} has no column `class`, so it has one: object"
            )
        for line_number, cells in table:
            row = {key: cells[i] if i < len(cells) else "" for key, i in columns.items()}
            if _plain(row[header.box[0]]) in HEADINGS[header.box[0]]:  # of files that were joined
                continue
            if not row["image"] or any(cells[len(header.headings) :]):
                fault = "has more cells than the header" if row["image"] else "names no image"
                raise InputError(f"{label}: line {line_number}: {fault}")
            record = collector.record(label, row["image"], _split(row.get("split", "")))
            record.relative = is_open_images
            if row.get("class") in shown_as:
                row["class"] = shown_as[row["class"]]
            try:
                _read_row(row, record, header)
            except ValueError as error:
                raise InputError(f"{label}: line {line_number}: {error}") from error
    return collector.finish()


def _plain(heading: str) -> str:
    return re.sub(r"[\W_]", "", heading).lower()


def _header(files: Files, path: str) -> Header | None:
    """It may stand below a title, and a spreadsheet may have saved it with semicolons or tabs."""
    for line_number, line in enumerate(files.peek(path, 4096).splitlines()[:10], 1):
        for delimiter in ",;\t":
            headings = [_plain(cell) for cell in line.split(delimiter)]
            for box in BOXES if len(headings) > 1 else ():
                if all(set(HEADINGS[key]) & set(headings) for key in box):
                    return Header(line_number, delimiter, headings, box)
    return None


def _columns(header: Header, path: str) -> dict[str, int]:
    columns = {}
    for key, usual in HEADINGS.items():
        if found := [header.headings.index(name) for name in usual if name in header.headings]:
            columns[key] = found[0]
        elif key == "image" or (key == "class" and header.box == CORNERS):
            raise InputError(f"{path}: has no column for the {key}; head it `{usual[1]}`")
    return columns


def _split_column(header: Header, rows: list[list[str]]) -> dict[str, int]:
    """Its cells must name splits too, as a column `dataset` may say where the photos came from."""
    for i, heading in enumerate(header.headings):
        cells = (cell for row in rows for cell in row[i : i + 1])
        if SPLIT_HEADING.fullmatch(heading) and any(SPLIT.fullmatch(c.lower()) for c in cells):
            return {"split": i}
    return {}


def _split(cell: str) -> str:
    return "val" if cell.lower() in ("dev", "eval", "validate") else split_name(cell.lower())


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
        if len(cells) != 4:
            raise ValueError("`bbox` should be one box: [x, y, width, height]")
        x1, y1, x2, y2 = map(value, cells)
        if header.box != CORNERS:
            x2, y2 = x1 + x2, y1 + y2
        difficult = row.get("difficult", "").lower() in ("1", "1.0", "true")
        record.add_named((x1, y1, x2, y2), row.get("class", "object"), difficult)


def _descriptions(files: Files, root: str) -> dict[str, str]:
    """Open Images' `/m/01yrx` → `Cat`."""
    paths = [path for path in files.below(root, ".csv") if "class" in stem(path).lower()]
    rows = (cells for path in paths if "/m/" in files.peek(path) for _, cells in files.table(path))
    return {cells[0]: cells[1] for cells in rows if len(cells) == 2}
