"""`export --web`, and the manual's snippet. Each must give the boxes of `Detector` in PyTorch."""

import hashlib
import json
import re
from base64 import b64decode
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageOps

from engine.predict.detector import Detector
from engine.web import site as web
from tests.helpers import ROOT, command, write

MANUAL = (ROOT / "docs/web.md").read_text("utf-8")
SNIPPET = re.search(r"```html\n(.*?)```", MANUAL, re.S)[1]
CONF = 0.1
BOXES_ON_SHOW = """() => {
    const canvas = document.querySelector("canvas"), photo = canvas.getBoundingClientRect();
    return [...document.querySelectorAll("#boxes div")].reverse().map((element) => {
        const { left, top, right, bottom } = element.getBoundingClientRect();
        const box = [left - photo.x, top - photo.y, right - photo.x, bottom - photo.y];
        const [, label, score] = element.textContent.match(/(.*) (.*)/);
        return { label, score: +score, box: box.map((side) => side * canvas.width / photo.width) };
    });
}"""


@pytest.fixture(scope="module")
def detector():
    return Detector.load("voc-tiny", "cpu", precision="float32", size=320, conf=CONF)


def assert_same(found, result, prefix="<b>犬 ", score=0.001, pixels=0.1):
    assert [each["label"] for each in found] == [prefix + name for name in result.names] != []
    np.testing.assert_allclose([each["score"] for each in found], result.scores, atol=score)
    np.testing.assert_allclose([each["box"] for each in found], result.boxes, atol=pixels)


def assert_shown(tab, result):
    """A caption has two decimals."""
    assert_same(tab.evaluate(BOXES_ON_SHOW), result, score=0.006)


def test_the_folder_holds_its_settings_and_no_path(capsys, monkeypatch):
    write("my site/.partial-abcd1234/yolov1.lock")  # of an export that was killed
    flags = "export", "--weights", "voc-tiny", "--web", "--out", "my site", "--size", 320
    status, out, err = command(capsys, *flags, "--conf", 0.3, "--iou", 0.6)
    assert (status, out) == (0, "") and "warning" not in err and "voc-tiny, and" not in err
    assert re.search(r"tracing.*checking.*http\.server .*--directory .my site.", err, re.S)
    settings = json.loads(Path("my site/model.json").read_text())
    assert (settings["conf"], settings["iou"], settings["classes"][11]) == (0.3, 0.6, "dog")
    tested = json.loads((ROOT / "tests/package.json").read_text())["devDependencies"]
    assert f"/onnxruntime-web@{tested['onnxruntime-web']}/" in settings["runtime"]
    assert not any(str(ROOT).encode() in file.read_bytes() for file in Path("my site").iterdir())
    assert "nothing is overwritten" in command(capsys, *flags).err

    monkeypatch.setattr(web, "LARGE", 1e6)
    err = command(capsys, *flags[:4], "--nms").err
    assert "nms has no effect" in err and "start training from voc-tiny" in err
    assert Path("web/index.html").is_file()


def test_a_failed_check_leaves_no_file(capsys, monkeypatch):
    monkeypatch.setattr("engine.export.checked.TOLERANCE", -1)
    status, _, err = command(capsys, "export", "--weights", "voc-tiny", "--web")
    assert status == 2 and "differs from PyTorch" in err and not list(Path("web").iterdir())


def test_detect_js_gives_detectors_boxes(tab, served, detector, photos):
    folder, address = served
    write(folder / "own.html", SNIPPET)
    tab.goto(address + "own.html")
    with tab.expect_console_message(lambda message: "person" in message.text):
        tab.set_input_files("input", photos / "upright.jpg")

    script = """async ([settings, names, conf]) => {
        const { detect } = await (await import("./detect.js")).load(settings);
        const find = async (name) => detect(await (await fetch(`photos/${name}`)).blob(), { conf });
        return Promise.all(names.map(find));
    }"""
    settings = json.loads((folder / "model.json").read_text())
    cases = [
        ({}, None, [photo.name for photo in photos.iterdir()]),
        ({"resize": "stretch", "size": 224}, None, ["wide.jpg"]),
        ({"resize": "letterbox", "size": 224, "enlarge": False}, None, ["small.jpg"]),
        ({"resize": "shortest", "shortest": 170, "multiple": 96}, None, ["tall.jpg"]),
        ({"size": 192}, 280, ["wide.jpg"]),
    ]
    for number, (changes, tile, names) in enumerate(cases):
        ours = replace(detector, resize=detector.resize._replace(**changes), tile=tile)
        write(folder / f"{number}.json", settings | {"input": ours.resize._asdict(), "tile": tile})
        answers = tab.evaluate(script, [f"{number}.json", names, CONF])
        for name, found in zip(names, answers, strict=True):
            assert_same(found, ours(photos / name))


def test_detect_js_follows_a_new_export_its_options_and_odd_photos(tab, served, detector, photos):
    """The host lets the browser cache everything."""
    folder, address = served
    settings = json.loads((folder / "model.json").read_text())
    model = (folder / "model.onnx").read_bytes()
    assert settings["model"] == f"model.onnx?sha256={hashlib.sha256(model).hexdigest()}"
    tab.goto(address + "photos/")
    load = """() => import("../detect.js").then(({ load }) => load("../new.json"))
        .then((detector) => (window.detector = detector).classes[0], (error) => error.message)"""
    write(folder / "new.json", settings | {"classes": ["cat", "dog"]})
    assert tab.evaluate(load).startswith("model.json names 2 classes, but the model has 20")
    # As the first release wrote it, with no hash.
    write(folder / "new.json", settings | {"model": "model.onnx", "classes": detector.classes})
    assert tab.evaluate(load) == "aeroplane"

    find = """async ([name, conf]) => detector.detect(await (await fetch(name)).blob(), { conf })
        .catch((error) => error.message)"""
    conf = {"person": 1, "*": CONF}
    found = tab.evaluate(find, ["wide.jpg", conf])
    assert_same(found, detector(photos / "wide.jpg", conf), prefix="")
    assert len(found) < len(detector(photos / "wide.jpg"))
    assert 'knows no "people"' in tab.evaluate(find, ["wide.jpg", {"people": 0.5}])
    assert "from 0 to 1" in tab.evaluate(find, ["wide.jpg", "0.5"])
    Image.fromarray(np.arange(4096, dtype=np.uint16).reshape(64, 64)).save(folder / "12-bit.png")
    assert "16-bit PNG uses under a quarter" in tab.evaluate(find, ["../12-bit.png", CONF])

    pixels = """async (name) => {
        const { bitmapOf } = await import("../detect.js");
        const bitmap = await bitmapOf(await (await fetch(name)).blob());
        const context = new OffscreenCanvas(3, 3).getContext("2d");
        context.drawImage(bitmap, 0, 0);
        return [...context.getImageData(0, 0, bitmap.width, bitmap.height).data];
    }"""
    for orientation in range(1, 9):
        exif, path = Image.Exif(), folder / f"{orientation}.webp"
        exif[ExifTags.Base.Orientation] = orientation
        Image.fromarray(np.uint8([[1, 2, 3], [4, 5, 6]])).save(path, exif=exif, lossless=True)
        upright = ImageOps.exif_transpose(Image.open(path)).convert("RGBA")
        assert bytes(tab.evaluate(pixels, f"../{path.name}")) == upright.tobytes()


def test_another_photo_cancels_a_tiled_one_under_the_manuals_policy(tab, served, detector, photos):
    folder, address = served
    settings = json.loads((folder / "model.json").read_text())
    tab.context.route("**/model.json", lambda route: route.fulfill(json=settings | {"tile": 400}))
    Image.new("RGB", (20_200, 200)).save("long.jpg")  # 100 tiles
    policy = re.search(r"Content-Security-Policy: (.*)", MANUAL)[1]
    try:
        write(folder / "policy.txt", policy.replace(" 'wasm-unsafe-eval'", ""))
        tab.goto(address)
        error = tab.wait_for_selector("#error").inner_text()
        assert "could not start" in error and "'wasm-unsafe-eval'" in error
        write(folder / "policy.txt", policy)
        tab.goto(address)
        tab.wait_for_selector("#loading", state="hidden")
    finally:
        (folder / "policy.txt").unlink()

    # The worker's answer for the long photo says whether it was finished.
    tab.evaluate("() => { const own = detect; detect = (p) => (window.answer = own(p)) }")
    with tab.context.expect_event("requestfinished", lambda request: "tiles.js" in request.url):
        tab.set_input_files("#file", "long.jpg")
    first = tab.evaluate_handle("[answer]")
    tab.set_input_files("#file", photos / "upright.jpg")
    tab.wait_for_selector("#boxes div")
    assert "abort" in first.evaluate("([answer]) => answer")["error"] and tab.is_hidden("#error")
    assert_shown(tab, detector(photos / "upright.jpg", settings["conf"]))


def test_the_page_draws_a_photos_and_the_cameras_boxes(tab, served, detector, photos):
    asked = []
    tab.context.on("request", lambda request: asked.append((request.method, request.url)))
    tab.goto(served[1])
    tab.set_input_files("#file", photos / "turned.jpg")  # while the model loads
    tab.wait_for_selector("#boxes div")
    own = Detector.load("voc-tiny").conf
    assert_shown(tab, detector(photos / "turned.jpg", own))
    assert tab.is_hidden("#loading") and "<b>犬 person × 1" in tab.inner_text("#summary")
    assert tab.evaluate("document.documentElement.scrollWidth") == 360
    assert {(how, url.removeprefix("blob:")[:17]) for how, url in asked} == {
        ("GET", "http://127.0.0.1:")
    }
    asked.clear()
    tab.fill("#conf", str(CONF))
    assert_shown(tab, detector(photos / "turned.jpg"))

    drop = """() => {
        const dataTransfer = new DataTransfer();
        dataTransfer.items.add(new File(["text"], "<i>notes.jpg"));
        document.body.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true }));
    }"""
    tab.evaluate(drop)
    tab.wait_for_selector("#error:has-text('<i>notes.jpg is not an image')")
    tab.click("#camera")
    tab.wait_for_selector("#error:has-text('The camera was refused')")

    tab.context.grant_permissions(["camera"])
    tab.click("#camera")
    tab.wait_for_selector("main.live #summary:has-text(' s)')")  # a frame's, not the photo's
    track = tab.evaluate_handle("stream.getTracks()[0]")
    tab.click("text=Stop the camera")
    frame = b64decode(tab.evaluate("document.querySelector('canvas').toDataURL()").split(",")[1])
    assert_shown(tab, detector(write("frame.png", frame)))
    assert track.evaluate("track => track.readyState") == "ended" and tab.is_hidden("#error")
    assert not asked


def test_the_page_says_why_it_cannot_start(tab, served):
    folder, address = served
    tab.goto((folder / "index.html").as_uri())
    assert "python -m http.server" in tab.inner_text("#error") and tab.is_hidden("main")

    # A comment after the script changes nothing but its hash.
    altered = (folder / "ort.wasm.bundle.min.mjs").read_bytes() + b"//"
    for name, answer, message in [
        ("*.mjs", {"body": altered}, "ONNX Runtime could not be loaded"),
        ("model.onnx*", {"status": 404}, "model.onnx could not be loaded (status 404)"),
        ("model.onnx*", {"body": "x" * 99}, "model.onnx is cut short, or is not the file that"),
        ("model.json", {"body": "{,}"}, "model.json is not valid JSON"),
        ("model.json", {"json": {"model": "model.onnx"}}, 'model.json has no valid "runtime"'),
    ]:
        tab.context.route(f"**/{name}", lambda route, _, answer=answer: route.fulfill(**answer))
        tab.goto(address)
        assert message in tab.wait_for_selector("#error").inner_text() and tab.is_hidden("#loading")
        tab.context.unroute_all()
