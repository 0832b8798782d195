"""CSV with a header and a row for each box, as TensorFlow's scripts, VoTT and Open Images write."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from data.formats.common.files import Files, stem
from data.formats.common.records import Collector, RawLabels, Record, number
from utils.messages import InputError

TITLE = "CSV"
CORNERS = ("xmin", "ymin", "xmax", "ymax")
# What a column holds → its usual headings, in lower case and without spaces or underscores.
HEADINGS = {
    "image": ("filename", "image", "imagename", "imagepath", "filepath", "file", "path", "imageid"),
    "class": ("classname", "class", "labelname", "label", "category", "name"),
    "xmin": ("xmin", "x1"),
    "ymin": ("ymin", "y1"),
    "xmax": ("xmax", "x2"),
    "ymax": ("ymax", "y2"),
    "width": ("imagewidth", "width"),
    "height": ("imageheight", "height"),
    "difficult": ("difficult", "isgroupof"),
}


class Header(NamedTuple):
    """A CSV's row of headings."""

    line_number: int
    delimiter: str
    headings: list[str]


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
        for line_number, cells in files.table(label, header.delimiter):
            if line_number <= header.line_number:
                continue
            row = {key: cells[i] if i < len(cells) else "" for key, i in columns.items()}
            if _plain(row["xmin"]) in HEADINGS["xmin"]:  # of files that were joined
                continue
            if not row["image"] or any(cells[len(header.headings) :]):
                fault = "has more cells than the header" if row["image"] else "names no image"
                raise InputError(f"{label}: line {line_number}: {fault}")
            record = collector.record(label, row["image"])
            record.relative = is_open_images
            row["class"] = shown_as.get(row["class"], row["class"])
            try:
                _read_row(row, record, header.delimiter)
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
            if all(set(HEADINGS[corner]) & set(headings) for corner in CORNERS):
                return Header(line_number, delimiter, headings)
    return None


def _columns(header: Header, path: str) -> dict[str, int]:
    columns = {}
    for key, usual in HEADINGS.items():
        if found := [header.headings.index(name) for name in usual if name in header.headings]:
            columns[key] = found[0]
        elif key in ("image", "class"):
            raise InputError(f"{path}: has no column for the {key}; head it `{usual[1]}`")
    return columns


def _read_row(row: dict[str, str], record: Record, delimiter: str) -> None:
    def value(key: str) -> float:
        text = row[key]
        if delimiter == "," and re.fullmatch(r"[1-9]\d{0,2},\d{3}", text):
            raise ValueError(f"{text} may be thousands or decimals; write it without the comma")
        return number(text.replace(",", "."))

    if row.get("width") and row.get("height"):
        record.size = value("width"), value("height")
    if any(row[key] for key in ("class", *CORNERS)):  # else it is a background image
        x1, y1, x2, y2 = map(value, CORNERS)
        difficult = row.get("difficult", "").lower() in ("1", "1.0", "true")
        record.add_named((x1, y1, x2, y2), row["class"], difficult)


def _descriptions(files: Files, root: str) -> dict[str, str]:
    """Open Images' `/m/01yrx` → `Cat`."""
    paths = [path for path in files.below(root, ".csv") if "class" in stem(path).lower()]
    rows = (cells for path in paths if "/m/" in files.peek(path) for _, cells in files.table(path))
    return {cells[0]: cells[1] for cells in rows if len(cells) == 2}
