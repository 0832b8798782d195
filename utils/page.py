"""A self-contained HTML page. All text goes in through lxml, so it always stays text."""

import base64
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from lxml import html
from lxml.html.builder import E

STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; max-width: 1100px; margin: 2em auto; padding: 0 1em }
h1 { font-size: 1.4em; overflow-wrap: anywhere } h2 { margin-top: 1.8em } img { max-width: 100% }
div { overflow-x: auto } table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: 2px 8px; text-align: right; border-bottom: 1px solid #ddd }
th:first-child, td:first-child { text-align: left }
.matrix { font-size: 12px } .matrix td { padding: 2px 4px; min-width: 24px }
.matrix th:not(:first-child) { writing-mode: vertical-rl; padding: 4px 2px }
.warning { background: #fff3cd; padding: 0.6em 1em } figcaption { overflow-wrap: anywhere }
figure { display: inline-block; width: 340px; margin: 0 12px 12px 0; vertical-align: top }
div + div > table { margin-top: 1.2em }
.bars { display: flex; gap: 3px; font-size: 11px; text-align: center }
.bin { flex: 1; max-width: 110px; overflow: visible }
.bin p { display: flex; align-items: end; height: 140px; margin: 0; border-bottom: 1px solid #888 }
.bin span { flex: 1 } .bin i { display: block } .key i { padding: 0 8px; margin-right: 4px }
"""
COLOURS = "#1e78dc", "#e68a00"


def page(title: str, *body: Any) -> bytes:
    viewport = E.meta(name="viewport", content="width=device-width")
    head = E.head(E.meta(charset="utf-8"), viewport, E.title(plain(title)), E.style(STYLE))
    root = E.html(head, E.body(E.h1(plain(title)), *body), lang="en")
    return html.tostring(root, doctype="<!doctype html>", encoding="utf-8")


def section(title: str, text: str, *content: Any) -> Any:
    return E.section(E.h2(title), E.p(text), *content)


def paragraph(text: str, style: str = "") -> Any:
    return E.p(plain(text), {"class": style} if style else {})


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> Any:
    lines = (E.tr(*(E.td(plain(value)) for value in row)) for row in rows)
    return E.div(E.table(E.tr(*(E.th(plain(name)) for name in header)), *lines))


def heat_table(corner: str, names: Sequence[str], counts: Sequence[Sequence[int]]) -> Any:
    """A square table whose cells darken with their share of their row."""
    rows = [E.tr(E.th(corner), *(E.th(plain(name)) for name in names))]
    for name, row in zip(names, counts, strict=True):
        shades = (f"background: rgba(30, 120, 220, {0.7 * n / max(1, sum(row)):.2f})" for n in row)
        cells = (E.td(str(n or ""), style=shade) for n, shade in zip(row, shades, strict=True))
        rows.append(E.tr(E.td(plain(name)), *cells))
    return E.div(E.table({"class": "matrix"}, *rows))


def bar_chart(labels: Sequence[str], series: Mapping[str, Sequence[int]]) -> Any:
    """One or two series side by side, each bar with its number."""
    tallest = max(1, *map(max, series.values()))
    colours = dict(zip(series, COLOURS, strict=False))
    bins = []
    for place, label in enumerate(labels):
        bars = E.p()
        for name, values in series.items():
            style = f"height: {120 * values[place] / tallest:.1f}px; background: {colours[name]}"
            tip = plain(f"{label}, {name}: {values[place]}")
            bars.append(E.span(str(values[place] or ""), E.i(style=style), title=tip))
        bins.append(E.div({"class": "bin"}, bars, plain(label)))
    keys = [E.span(E.i(style=f"background: {colours[n]}"), plain(n), " ") for n in series]
    legend = [E.p({"class": "key"}, *keys)] if len(keys) > 1 else []
    return E.div(*legend, E.div({"class": "bars"}, *bins))


def picture(content: bytes, kind: str, description: str) -> Any:
    source = f"data:image/{kind};base64,{base64.b64encode(content).decode()}"
    return E.img(src=source, alt=plain(description))


def figure(content: bytes, caption: str) -> Any:
    return E.figure(picture(content, "jpeg", caption), E.figcaption(plain(caption)))


def plain(value: object) -> str:
    """Without the control characters that HTML can't hold."""
    return "".join(letter if letter.isprintable() else "\ufffd" for letter in str(value))
