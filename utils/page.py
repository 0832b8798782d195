"""A self-contained HTML page. All text goes in through lxml, so it always stays text."""

import base64
from collections.abc import Iterable, Sequence
from typing import Any

from lxml import html
from lxml.html.builder import E

STYLE = """
html { print-color-adjust: exact; -webkit-print-color-adjust: exact }
body { font: 15px/1.5 system-ui, sans-serif; max-width: 1100px; margin: 2em auto; padding: 0 1em }
h1, h2, p, li, figcaption { overflow-wrap: anywhere } h1 { font-size: 1.4em } li { margin: 0.4em 0 }
h2 { margin-top: 1.8em } h2, h2 + p { break-after: avoid } img { max-width: 100% }
.warning { background: #fff3cd; padding: 0.6em 1em }
.figures { display: flex; flex-wrap: wrap; gap: 12px } figure, tr { break-inside: avoid }
.figures figure { width: min(340px, 100%); margin: 0 } .figures .curve { width: 150px }
@media print { .figures figure { width: 48% } }
.curve svg { width: 100%; font-size: 9px }
.table { container-type: inline-size } .table + .table { margin-top: 18px }
.table table { font-size: 15px; border-collapse: collapse; font-variant-numeric: tabular-nums }
.table :is(th, td) { padding: 2px 8px; text-align: right; border-bottom: 1px solid #ddd }
.table tr > :first-child { text-align: left; overflow-wrap: anywhere }
.table .matrix { font-size: 12px } .table .matrix :is(th, td) { padding: 2px 4px }
.matrix th:not(:first-child) { writing-mode: vertical-rl; max-height: 20em; white-space: nowrap }
/* A .table's font size is the width that it needs. With less, each row becomes a labelled card. */
@container (width < 1em) {
  .table :is(table, thead, tbody) { display: block }
  .table tr { display: flex; flex-wrap: wrap; padding: 4px 0; border-bottom: 1px solid #ddd }
  .table :is(td:empty, th:not(:first-child)) { display: none }
  .table :is(th, td) { border: 0; padding: 0 12px 0 0; text-align: left; overflow-wrap: anywhere }
  .table tr > :first-child { width: 100%; font-weight: 600 }
  .table td[data-name]::before { content: attr(data-name) ": "; color: #555 }
}
"""
LETTER = 0.64  # the width of a digit, or of an average letter, in a wide font of size 1


def page(title: str, *body: Any, style: str = "") -> bytes:
    """`style` is CSS to add."""
    viewport = E.meta(name="viewport", content="width=device-width")
    head = E.head(E.meta(charset="utf-8"), viewport, E.title(plain(title)), E.style(STYLE + style))
    root = E.html(head, E.body(E.h1(plain(title)), *body), lang="en")
    return html.tostring(root, doctype="<!doctype html>", encoding="utf-8")


def section(title: str, text: str, *content: Any) -> Any:
    return E.section(E.h2(plain(title)), paragraph(text), *content)


def paragraph(text: str, style: str = "") -> Any:
    return E.p(plain(text), {"class": style} if style else {})


def bullets(texts: Iterable[str]) -> Any:
    return E.ul(*(E.li(plain(text)) for text in texts))


def table(header: Sequence[str], rows: Iterable[Sequence[object]], is_matrix: bool = False) -> Any:
    """It is never cut off: where it doesn't fit, each of its rows is shown as a card."""
    header, cells = [*map(plain, header)], [[*map(plain, row)] for row in rows]
    lines = [E.thead(E.tr(*map(E.th, header)))]  # which is printed again on each page
    for name, *values in cells:
        named = zip(values, header[1:], strict=True)
        lines.append(E.tr(E.td(name), *(E.td(text, {"data-name": key}) for text, key in named)))

    # The first column can wrap anywhere, and the others' headings at spaces or they stand upright.
    headings = ["00" if is_matrix else max(name.split(" "), key=len) + "0" for name in header]
    first, *others = (max(map(len, column)) for column in zip(headings, *cells, strict=True))
    size, padding = (12, 12) if is_matrix else (15, 16)
    width = (min(first, 12) + sum(others)) * LETTER * size + padding * len(header)
    content = E.table({"class": "matrix"} if is_matrix else {}, *lines)
    return E.div({"class": "table", "style": f"font-size: {width:.0f}px"}, content)


def heat_table(names: Sequence[str], counts: Sequence[Sequence[int]]) -> Any:
    """A square table whose cells darken with their share of their row."""
    rows = ([name, *(n or "" for n in row)] for name, row in zip(names, counts, strict=True))
    matrix = table(["", *names], rows, is_matrix=True)
    for line, row in zip(matrix.findall(".//tr")[1:], counts, strict=True):
        for cell, n in zip(line[1:], row, strict=True):
            cell.set("style", f"background: rgba(30, 120, 220, {0.7 * n / max(1, sum(row)):.2f})")
    return matrix


def curve(points: Iterable[tuple[float, float]], across: str, up: str, caption: str) -> Any:
    """A small chart whose axes both run from 0 to 1."""
    path = " L".join(f"{100 * x:.1f},{100 - 100 * y:.1f}" for x, y in points)
    chart = E.svg(
        E.path(d="M0,0h100v100h-100zM50,0v100M0,50h100", fill="none", stroke="#ccc"),
        E.path(d=path and f"M{path}", fill="none", stroke="#1e78dc", style="stroke-width: 2"),
        *(
            E.text(text, x=x, y=y)
            for text, x, y in [
                ("0", "-9", "111"),
                ("1", "96", "111"),
                ("1", "-9", "6"),
                (across, "38", "111"),
            ]
        ),
        E.text(up, transform="translate(-5 72) rotate(-90)"),
        viewBox="-14 -3 117 117",
    )
    return E.figure({"class": "curve"}, E.figcaption(plain(caption)), chart)


def figures(parts: Iterable[Any]) -> Any:
    """Side by side, as many as fit."""
    return E.div({"class": "figures"}, *parts)


def picture(content: bytes, kind: str, description: str) -> Any:
    source = f"data:image/{kind};base64,{base64.b64encode(content).decode()}"
    return E.img(src=source, alt=plain(description))


def figure(content: bytes, caption: str) -> Any:
    return E.figure(picture(content, "jpeg", caption), E.figcaption(plain(caption)))


def plain(value: object) -> str:
    """Without the control characters that HTML can't hold."""
    return "".join(letter if letter.isprintable() else "\ufffd" for letter in str(value))
