"""The page in Chromium: its arithmetic against ours, and what a reader does with it."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
import torch

from engine.explain.page import STATIC, PageWriter
from tests.helpers import ROOT, photo, voc_set, voc_xml
from yolov1 import Detector, YoloLoss, YOLOv1, decode_output, encode, save_weights

PHOTO = ROOT / "docs/photo.jpg"
SHAPES = [(7, 7, 2, 20), (3, 5, 1, 1), (6, 4, 3, 4)]  # rows, columns, boxes and classes
# In a photo of 100×80, the first two have their centres in cell (3, 2).
OBJECTS = [("dog", [10, 20, 60, 60]), ("cat", [26, 30, 46, 50]), ("bus", [70, 0, 100, 20])]


@pytest.fixture
def calculate(tab):
    """Runs the body of a function of `grid` and `given`, beside arithmetic.js."""
    arithmetic = (STATIC / "arithmetic.js").read_text(encoding="utf-8")

    def run(body, output, num_boxes, given):
        grid = dict(zip(("rows", "cols", "depth"), output.shape, strict=True), numBoxes=num_boxes)
        grid = f"{{ ...{json.dumps(grid)}, values: new Float32Array({output.flatten().tolist()}) }}"
        call = f"((grid, given) => {{ {arithmetic}; {body} }})({grid}, {json.dumps(given)})"
        return json.loads(tab.evaluate(f"JSON.stringify({call})"))  # long lists pass slowly

    return run


def page_of(weights, image, data=None, **flags):
    detector, path = Detector.load(weights, "cpu", **flags), Path("page.html")
    result = detector(image)
    PageWriter(detector, data)(result, path)
    return path, result


def numbers(page, selector):
    texts = page.locator(selector).all_text_contents()
    return [float(text.replace("−", "-")) for text in texts]


def text(page, selector):
    return " ".join(page.text_content(selector).split())


def place(page, x, y):
    """Where a point in 0..1 of the input is on the screen."""
    stage = page.locator("#stage").bounding_box()
    return stage["x"] + x * stage["width"], stage["y"] + y * stage["height"]


def drag(page, start, end):
    page.mouse.move(*place(page, *start))
    page.mouse.down()
    page.mouse.move(*place(page, *end))
    page.mouse.up()


@pytest.mark.parametrize(("rows", "cols", "num_boxes", "classes"), SHAPES)
def test_targets_and_terms_equal_ours(calculate, rows, cols, num_boxes, classes):
    output = torch.rand(rows, cols, 5 * num_boxes + classes) * 1.2 - 0.2
    output[::2, :, : 5 * num_boxes] *= 0.1  # boxes too small to touch their object
    ends = torch.rand(30, 2, 2, dtype=torch.float64)
    ends[:10] = (ends[:10] * 14).round() / 14  # centres on the borders of cells, and at 1
    boxes = torch.cat([ends.amin(1), ends.amax(1)], 1)
    labels = torch.randint(1, classes + 1, (30,))
    objects = [{"box": b, "label": k} for b, k in zip(boxes.tolist(), labels.tolist(), strict=True)]
    body = """const target = encode(grid, given), weights = { lambdaCoord: 3, lambdaNoobj: 0.2 };
        const terms = (cell) => cellLoss(grid, target, cell, weights).terms;
        return [[...target.values], range(grid.rows * grid.cols).map(terms)]"""
    values, terms = calculate(body, output, num_boxes, objects)

    target = encode(boxes, labels, (rows, cols), num_boxes, classes)
    loss = YoloLoss(num_boxes, lambda_coord=3, lambda_noobj=0.2)
    cells = torch.stack(list(loss.cells(output[None], target[None]).values()), -1)
    totals = [term.item() for term in loss.terms(output[None], target[None]).values()]
    assert values == pytest.approx(target.flatten().tolist(), abs=1e-6)
    assert np.ravel(terms) == pytest.approx(cells.flatten().numpy(), abs=1e-4)
    assert np.sum(terms, 0) == pytest.approx(totals, rel=1e-5)


@pytest.mark.parametrize(("rows", "cols", "num_boxes", "classes"), SHAPES)
def test_nms_of_every_class_equals_decode_output(calculate, rows, cols, num_boxes, classes):
    output = torch.rand(rows, cols, 5 * num_boxes + classes) * 1.4 - 0.4
    body = """const { candidates, kept } = detect(scoreBoxes(grid), { ...given, everyClass: true });
        return [candidates.length, kept.map((found) => [...found.box, found.label, found.score])]"""
    for conf, iou in [(0, 0.05), (0.4, 0.5)]:
        candidates, kept = calculate(body, output, num_boxes, {"conf": conf, "maxIou": iou})
        (found,) = decode_output(output[None], conf, iou, num_boxes)
        expected = torch.column_stack([found.boxes, found.labels, found.scores])
        assert np.ravel(kept) == pytest.approx(expected.flatten().numpy(), abs=1e-6)
        assert kept and (conf or candidates > len(kept))


def test_a_cell_shows_its_numbers_and_where_they_lead(visit, paper_weights):
    path, result = page_of(paper_weights, photo("a.jpg"))
    page, cell = visit(path), result.grid.numpy()[2, 4]
    page.mouse.move(*place(page, 3.5 / 7, 1.5 / 7))
    assert [page.input_value("#row"), page.input_value("#col")] == ["1", "3"]
    page.keyboard.press("ArrowRight")
    page.keyboard.press("ArrowDown")
    assert numbers(page, "#numbers .number, #classes span") == pytest.approx(cell, abs=5.1e-4)
    x, y, w, h = cell[:4]
    pixels = [(4 + x) / 7 * 100, (2 + y) / 7 * 80, w**2 * 100, h**2 * 80]
    assert numbers(page, "#decoded dd .number:last-child")[:4] == pytest.approx(pixels, abs=0.51)
    page.hover("#numbers .number >> nth=7")
    assert text(page, "#hint").startswith("output[2, 4, 7] = ")


def test_true_boxes_are_loaded_edited_and_give_our_loss(visit, paper_weights):
    data = voc_set(a=voc_xml(*OBJECTS))
    path, result = page_of(paper_weights, data / "JPEGImages/a.jpg", [data])
    page = visit(path)
    page.click("[data-part=loss]")

    def check(boxes, labels, within, **weights):
        target = encode(np.divide(boxes, [100, 80, 100, 80]), labels)
        terms = [*map(float, YoloLoss(**weights).terms(result.grid[None], target[None]).values())]
        shown = numbers(page, "#equation td:last-child")
        assert shown == pytest.approx([*terms, sum(terms)], abs=within)

    check([box for _, box in OBJECTS], [12, 8, 6], within=1e-3)
    assert "the later one, “2. cat”, takes it" in text(page, "#truths li:first-child")

    page.click("#truths li:last-child button")
    drag(page, (0.36, 0.5), (0.66, 0.5))  # the cat, by its centre
    drag(page, (0.76, 0.625), (0.8, 0.75))  # and by its corner
    drag(page, (0.1, 0.8), (0.3, 1))  # a new box
    page.select_option("#class-2", label="person")
    page.fill("[data-state=lambdaCoord]", "1")
    page.fill("[data-state=lambdaNoobj]", "2")
    boxes = [OBJECTS[0][1], [56, 30, 80, 60], [10, 64, 30, 80]]
    check(boxes, [12, 8, 15], within=0.03, lambda_coord=1, lambda_noobj=2)
    assert "Lost" not in text(page, "#truths")


@pytest.mark.parametrize(
    ("weights", "flags"),
    [
        (None, {}),
        (None, {"agnostic_nms": True, "classes": ["bird", "2"], "iou": 0.2}),
        ("voc-tiny", {"size": 1232, "conf": 0.02}),  # padded, and so fine that cells are rounded
    ],
)
def test_the_detections_are_the_detectors(visit, paper_weights, weights, flags):
    path, result = page_of(weights or paper_weights, PHOTO, **flags)
    page = visit(path)
    page.click("[data-part=detections]")
    assert text(page, "#printed") == f"This is what predict.py gave: {len(result)} detections."
    scores = numbers(page, "#kept > li > .number")
    assert scores == pytest.approx(result.found.scores[:30], abs=5.1e-4)
    assert page.evaluate("data.lowestConf > 0") == bool(weights)
    page.click("[data-part=cell]")
    assert ("outside its cell" in page.inner_text("#cell")[:900]) == bool(weights)


def test_stepping_and_each_fate_on_a_grid_made_by_hand(visit, paper_weights):
    """Boxes 0.4 wide and a cell apart have an IoU of (0.4 − 1/7) / (0.4 + 1/7) = 0.474."""
    dog = ("dog", [30, 24, 70, 56])
    data = voc_set(a=voc_xml(dog, ("cat", dog[1]), ("bus", [0, 0, 5, 5])))
    detector = Detector.load(paper_weights, "cpu", iou=0.4)
    result, path = detector(data / "JPEGImages/a.jpg"), Path("page.html")
    result.grid.numpy()[:] = 0
    for col, confidence in ((3, 0.9), (4, 0.6), (5, 0.2)):
        result.grid.numpy()[3, col, :5] = 0.5, 0.5, 0.4**0.5, 0.4**0.5, confidence
        result.grid.numpy()[3, col, [9 + 12, 9 + 8]] = 1, 0.5  # dog and cat
    PageWriter(detector, [data])(result, path)
    page = visit(path)
    page.click("[data-part=detections]")

    def funnel():
        return re.findall(r"\d+", text(page, "#funnel"))

    assert funnel() == ["98", "2", "1"] and "result differs" in text(page, "#printed")
    page.click("#next")
    page.click("#next")
    assert text(page, "#kept .chosen").startswith("Step 1 keeps dog 0.900 box 1 of cell (3, 3)")
    assert text(page, "#kept li li") == "removes dog 0.600 box 1 of cell (3, 4), IoU 0.474"
    for col, fate in ((3, "NMS kept it"), (4, "removed it in step 1"), (5, "not over the thresh")):
        page.mouse.move(*place(page, (col + 0.5) / 7, 0.5))
        assert fate in text(page, "#hint")
    for n, fate in enumerate(
        ["NMS kept it", "best class, here dog", "no box has an IoU of 0.5"], 1
    ):
        assert fate in text(page, f"#verdicts > :nth-child({n})")

    page.fill("[data-state=maxIou]", "0.48")
    page.fill("#conf", "0.15")
    assert funnel() == ["98", "3", "3"]
    page.check("[data-state=everyClass]")
    assert funnel() == ["98", "20", "5", "5"]  # the cats score 0.45, 0.3 and 0.1


def by_hand(weights, boxes, truths=(), **flags):
    """A page whose grid has only these boxes, by row and column: size, confidence and label."""
    data = voc_set(a=voc_xml(*truths))
    detector, grid = Detector.load(weights, "cpu", **flags), torch.zeros(7, 7, 30)
    for cell, (side, confidence, label) in boxes.items():
        grid[cell][:5] = torch.tensor([0.5, 0.5, side**0.5, side**0.5, confidence])
        grid[cell][9 + label] = 1
    detector.backend.from_pixels = lambda _: grid[None]
    PageWriter(detector, [data])(detector(data / "JPEGImages/a.jpg"), Path("page.html"))
    return Path("page.html")


def test_a_drawn_box_has_its_centres_class_and_keeps_its_result(visit, paper_weights):
    """The cat's box is 0.5 wide about 13/14, so 9/28 of the photo's width is left of it."""
    others = [("dog", [n, n, n + 9, n + 9]) for n in range(1, 12)]
    page = visit(by_hand(paper_weights, {(2, 4): (0.1, 0.9, 5), (3, 6): (0.5, 0.8, 8)}, others))
    page.set_viewport_size({"width": 1280, "height": 500})
    page.click("[data-part=loss]")
    drag(page, (19 / 28, 0.25), (0.999, 0.75))  # from the bottle's cell; the centre is in (3, 5)
    assert text(page, "#target p").startswith("box 1 is responsible for “12. aeroplane”")
    page.keyboard.press("Delete")
    drag(page, (0.75, 0.25), (0.999, 0.75))
    page.mouse.move(*place(page, 0.99, 0.9))
    assert text(page, "#target p").startswith("box 1 is responsible for “12. cat”")
    row = page.locator("#truths li:last-child").bounding_box()
    assert (
        page.evaluate(
            "(at) => document.elementFromPoint(...at).closest('li')?.className",
            [row["x"] + 5, row["y"] + 5],
        )
        == "chosen"
    )

    whole, clipped = map(float, re.findall(r"\d\.\d+", text(page, "#target p.quiet")))
    assert (whole, clipped) == pytest.approx((0.25 / 0.5, 0.25 / (9 / 28)), abs=0.02)
    assert numbers(page, "#target tr:last-child .number")[0] == whole
    page.click("[data-part=detections]")
    assert f"IoU {clipped:.3f}" in text(page, "#verdicts > :last-child")
    assert "past the input's edge" in text(page, "#verdicts > :last-child")

    page.click("[data-part=loss]")
    page.locator("#class-0").press_sequentially("cat")
    assert page.evaluate("state.truths[0].label") == 8


def test_the_page_follows_thresholds_by_class_and_the_wanted_classes(visit, paper_weights):
    person, dog, cat, bus = (0.1, 0.5, 15), (0.1, 0.15, 12), (0.1, 0.9, 8), (0.1, 0.2, 6)
    boxes = {(1, 1): person, (1, 5): dog, (5, 1): cat, (5, 5): bus}
    flags = {"conf": {"person": 0.6, "dog": 0.1}, "classes": ["person", "dog"]}
    page = visit(by_hand(paper_weights, boxes, **flags))
    page.click("[data-part=detections]")
    assert text(page, "#printed") == "This is what predict.py gave: 1 detection."
    stages = ["98 boxes", "2 over the threshold", "1 in --classes", "1 after NMS"]
    assert page.locator("#funnel li").all_text_contents() == stages
    assert text(page, "#misses").startswith("person 0.500") and "bus" not in text(page, "#misses")
    page.mouse.move(*place(page, 1.5 / 7, 1.5 / 7))
    assert "not over the threshold of person, 0.6" in text(page, "#hint")


def test_on_a_dark_phone_a_finger_draws_and_names_stay_text(visit):
    name = "</script><b id=injected>$style & " + "w" * 60
    save_weights(YOLOv1(1, backbone="fast", width=0.1), [name], "odd.safetensors")
    path, _ = page_of("odd.safetensors", photo("&amp; $data.jpg"))
    page = visit(path, width=360, scheme="dark")
    assert page.title().startswith("&amp; $data.jpg") and text(page, "#classes bdi") == name
    background = page.evaluate("getComputedStyle(document.body).backgroundColor")
    assert max(map(int, re.findall(r"\d+", background))) < 50

    page.tap("[data-part=loss]")
    finger = page.context.new_cdp_session(page)
    for kind, share in (("Start", 0.2), ("Move", 0.5), ("Move", 0.8), ("End", None)):
        points = [dict(zip("xy", place(page, share, share), strict=True))] if share else []
        finger.send("Input.dispatchTouchEvent", {"type": f"touch{kind}", "touchPoints": points})
    assert text(page, "#truths a") == "cell (3, 3)"
    for part in ("cell", "detections", "loss"):
        page.click(f"[data-part={part}]")
        assert page.evaluate("document.documentElement.scrollWidth") == 360
        assert not page.locator("#injected").count()
