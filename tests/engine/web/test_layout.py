"""Each of the four pages on a phone and on a desktop, and two of them on paper."""

from pathlib import Path

import numpy as np
import pytest

from engine.evaluate.report import write_report
from engine.explain.page import PageWriter
from tests.counts import counts_page
from tests.helpers import ROOT, voc_set, voc_xml, write
from yolov1 import Detector, evaluate

PAPER = 680  # CSS pixels between the margins of an A4 page
FAULTS = """() => {
    const faults = [], width = document.documentElement.clientWidth;
    const fault = (node, what) => faults.push(`${what}: ${node.outerHTML.slice(0, 150)}`);
    for (const node of document.querySelectorAll("body *")) {
        const box = node.getBoundingClientRect(), style = getComputedStyle(node);
        if (!box.width || !box.height) continue;
        if (box.left < -1 || box.right > width + 1) fault(node, "off the page");
        const { scrollWidth, clientWidth, scrollHeight, clientHeight } = node;
        const hidden = Math.max(scrollWidth - clientWidth, scrollHeight - clientHeight);
        const clips = style.overflow !== "visible" && style.textOverflow !== "ellipsis";
        if (clips && hidden > 1 && !node.matches("input, select")) fault(node, "cut off");
        if (node.matches("svg text") && box.height < 9) fault(node, "too small to read");
        const isPainted = style.backgroundColor !== "rgba(0, 0, 0, 0)";
        if (matchMedia("print").matches && isPainted && style.printColorAdjust !== "exact") {
            fault(node, "not printed");
        }
    }
    return document.documentElement.scrollWidth > width ? ["scrolls sideways", ...faults] : faults;
}"""


@pytest.fixture
def report(monkeypatch):
    """Of 40 classes, one with a very long name, each of which is also taken for another."""
    monkeypatch.setattr("utils.plots.precision_recall", lambda *_: b"")
    names = ["W" * 70, *(f"class {number}" for number in range(39))]
    boxes = [(x, y, x + 9, y + 9) for x in range(0, 100, 10) for y in range(0, 80, 10)]
    data = voc_set(**{"photo" * 20: voc_xml(*zip(names * 2, boxes, strict=True))})
    rows = zip([*names, *np.roll(names, 1)], boxes, strict=True)
    lines = (
        f"{name} {0.9 - n / 1000} {a} {b} {c} {d}\n" for n, (name, (a, b, c, d)) in enumerate(rows)
    )
    write(f"found/{'photo' * 20}.txt", "".join(lines))
    monkeypatch.setattr("engine.evaluate.pictures.MISTAKES", 2)
    write_report(evaluate(None, data, "all", detections="found", conf=0.5), Path())
    return Path("report.html")


def test_no_figure_is_cut_off(tab, served, photos, report):
    def check(name, *sizes):
        for width, media in [(360, "screen"), (1280, "screen"), *sizes]:
            tab.set_viewport_size({"width": width, "height": 700})
            tab.emulate_media(media=media)
            assert not tab.evaluate(FAULTS), f"{name} at {width} pixels"

    for path in (report, counts_page()):
        tab.goto(path.resolve().as_uri())
        check(path.name, (PAPER, "print"))

    detector = Detector.load("voc-tiny", "cpu", size=224)
    detector.description.settings["activation"] = "linear"  # so that the page has its loss too
    detector.description.trained_by = None
    PageWriter(detector)(detector(ROOT / "docs/photo.jpg"), Path("explained.html"))
    tab.goto(Path("explained.html").resolve().as_uri())
    tab.wait_for_selector("#numbers table")
    tab.evaluate("() => { for (let n = 0; n < 12; n++) choose(addTruth()) }")
    for part in ("cell", "loss", "detections"):
        tab.click(f"[data-part={part}]")
        check(part)

    tab.goto(served[1])
    tab.set_input_files("#file", photos / "wide.jpg")
    tab.wait_for_selector("#boxes div")
    check("the exported page")
