"""`export --web`, and the manual's snippet. Each must give the boxes of `Detector` in PyTorch."""

import json
import re
import shutil
from base64 import b64decode
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import yolov1
from engine.predict.detector import Detector
from engine.web import site as web
from tests.helpers import ROOT, command, write
from tools import export

MANUAL = "".join((ROOT / f"docs/{page}.md").read_text("utf-8") for page in ("deployment", "web"))
SNIPPETS = {
    kind: re.search(rf"```{kind}\n(.*?)```", MANUAL, re.S)[1] for kind in ("python", "html")
}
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
    assert "nms has no effect" in err and "train with --weights voc-tiny" in err
    assert Path("web/index.html").is_file()


def test_a_failed_check_leaves_no_file(capsys, monkeypatch):
    monkeypatch.setattr(export, "TOLERANCE", -1)
    status, _, err = command(capsys, "export", "--weights", "voc-tiny", "--web")
    assert status == 2 and "differs from PyTorch" in err and not list(Path("web").iterdir())


def test_the_manuals_python_gives_detectors_boxes(capsys, detector, photos):
    yolov1.export("voc-tiny", nms=True, size=320, conf=CONF)
    for photo in photos.glob("*.jpg"):
        shutil.copy(photo, "img.jpg")
        exec(SNIPPETS["python"], {})
        rows = [line.split() for line in capsys.readouterr().out.splitlines()]
        found = [{"label": r[0], "score": float(r[1]), "box": np.float32(r[2:])} for r in rows]
        assert_same(found, detector(photo), prefix="")


def test_detect_js_gives_detectors_boxes(tab, served, detector, photos):
    folder, address = served
    write(folder / "own.html", SNIPPETS["html"])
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
        ("model.onnx", {"status": 404}, "model.onnx could not be loaded (status 404)"),
    ]:
        tab.context.route(f"**/{name}", lambda route, _, answer=answer: route.fulfill(**answer))
        tab.goto(address)
        assert message in tab.wait_for_selector("#error").inner_text() and tab.is_hidden("#loading")
        tab.context.unroute_all()
