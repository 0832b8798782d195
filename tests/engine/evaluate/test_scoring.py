import json
import os
import shutil
import sys
from dataclasses import replace
from pathlib import Path

import lxml.html
import pytest
from PIL import Image

import yolov1
from engine.backends.pytorch import TorchBackend
from engine.evaluate import calibration, detections
from engine.predict.detector import Detector
from models.io.weights import load_weights
from tests.helpers import DOG, command, contents, photo, read, voc_set, voc_xml, write


@pytest.fixture(autouse=True)
def no_chart(request, monkeypatch):
    """It takes longer than all the rest, so only one test draws it."""
    if "stands_alone" not in request.node.name:
        monkeypatch.setattr("utils.plots.precision_recall", lambda *_: b"")


def evaluate(capsys, *arguments):
    status, out, err = command(capsys, "evaluate", "--json", "--data", *arguments)
    assert status == 0, err
    return json.loads(out)


def test_weights_their_result_files_and_training_agree(capsys, shapes, trained):
    scored = evaluate(capsys, shapes, "--weights", trained.folder, "--out", "out")
    assert scored["metric"] == "voc07" and scored["map"] == pytest.approx(trained.map)
    assert Path("out/comp4_det_val_circle.txt").exists()
    assert Path("out/precision_recall.png").exists()
    assert evaluate(capsys, shapes, "--detections", "out")["ap"] == pytest.approx(scored["ap"])


@pytest.mark.parametrize(
    ("metric", "expected"),
    # One of two dogs, at IoU 0.775: that passes 6 of COCO's 10 thresholds, at 51 of 101 recalls.
    [("voc07", 6 / 11), ("voc12", 1 / 2), ("coco", 0.6 * 51 / 101)],
)
def test_each_metric_by_hand(capsys, metric, expected):
    data = voc_set(splits={"val": "a\nb"}, a=voc_xml(DOG), b=voc_xml(DOG))
    write("found/comp4_det_val_dog.txt", "a 0.9 10 20 50 51\n")
    scored = evaluate(capsys, data, "--detections", "found", "--metric", metric)
    assert scored["map"] == scored["ap"]["dog"] == pytest.approx(expected)
    assert scored["ap"]["cat"] is None


def test_classes_are_matched_by_name(capsys, shapes, trained):
    arguments = shapes, "--split", "train", "--weights", trained.folder
    classes = write("classes.json", ["triangle", "star", "square", "circle"])
    usual = evaluate(capsys, *arguments)
    assert usual["map"] > 0.9
    assert evaluate(capsys, *arguments, "--classes", classes)["ap"] == usual["ap"] | {"star": None}


def test_a_damaged_images_objects_count_as_missed(capsys, shapes, trained):
    arguments = "--split", "train", "--weights", trained.folder, "--metric", "voc12"
    write(shutil.copytree(shapes, Path("set")) / "JPEGImages/0000.jpg", b"")
    damaged, whole = (evaluate(capsys, data, *arguments)["map"] for data in ("set", shapes))
    assert damaged < whole - 0.03


def test_the_report_stands_alone_and_names_stay_text(capsys, shapes, trained):
    for path in shutil.copytree(shapes, Path("set")).glob("Annotations/*"):
        text = path.read_text().replace("circle", "&lt;b&gt;x&lt;/b&gt;")
        path.write_text(text.replace("square", "../../$_$"))
    evaluate(capsys, "set", "--weights", trained.folder, "--out", "out")
    page = lxml.html.parse("out/report.html").getroot()
    assert "<b>x</b>" in page.text_content() and not page.xpath("//b")
    assert len(page.xpath("//img")) > 1
    assert all(link.startswith("data:") for link in page.xpath("//@src | //@href"))
    assert {path.parent for path in Path("..").rglob("comp4*")} == {Path("../work/out")}


@pytest.mark.parametrize(
    ("flags", "keywords"),
    [([], {}), (["--conf", 0.02], {"conf": 0.02}), (["--flip"], {"flip": True})],
)
def test_precision_and_recall_are_those_of_predicting(capsys, shapes, trained, flags, keywords):
    detector, names = Detector.load(trained, **keywords), []
    for path in sorted(shapes.glob("JPEGImages/*")):
        names += detector(path).names
    scored = evaluate(capsys, shapes, "--split", "all", "--weights", trained.folder, *flags)
    assert scored["conf"] == detector.conf
    objects = "".join(path.read_text() for path in shapes.glob("Annotations/*"))
    for name, precision in scored["precision"].items():  # both give the number of true detections
        assert precision * names.count(name) == pytest.approx(
            scored["recall"][name] * objects.count(f">{name}<")
        )


def test_the_report_shows_a_missing_and_a_wrong_label(capsys):
    labels = {"right": voc_xml(DOG), "missing": voc_xml(), "wrong": voc_xml(("cat", DOG[1]))}
    for name in labels:
        write(f"found/{name}.txt", "dog 0.9 10 20 50 60")
    evaluate(capsys, voc_set(**labels), "--split", "all", "--detections", "found", "--out", "out")
    page = lxml.html.parse("out/report.html").getroot()
    figures = page.xpath("//section[h2='Likely label mistakes']//figure[img]")
    assert [figure.text_content().partition(" in set")[0] for figure in figures] == [
        "missing: dog (0.90) at 10, 20, 50, 60 has no label",
        "wrong: dog (0.90) at 10, 20, 50, 60 is labelled cat",
    ]


def report(xpath):
    page = lxml.html.parse("out/report.html").getroot()
    return [element.text_content() for element in page.xpath(xpath)]


def test_the_report_opens_with_the_weakest_classes(capsys):
    cat = ("cat", DOG[1])
    data = voc_set("pets", **dict.fromkeys("abcd", voc_xml(DOG)), e=voc_xml(cat))
    rows = ["dog 0.9 10 20 50 60", "cat 0.8 10 20 50 60", "dog 0.2 10 20 50 60"]
    rows += ["dog 0.7 10 20 20 60\ndog 0.6 70 0 90 10", "cat 0.9 10 20 50 60"]
    for name, text in zip("abcde", rows, strict=True):
        write(f"found/{name}.txt", text)
    evaluate(capsys, data, "--split", "all", "--detections", "found", "--conf", 0.5, "--out", "out")
    assert report("//h1") == ["found on pets (all, 5 images)"]
    assert "it finds 2 of 5 objects, and has 3 false positives" in report("//section[1]/p")[0]
    assert report("//section[1]//li") == [
        "dog (AP 0.409): 3 of 4 objects missed (1 taken for cat; 1 found, but with a score under "
        "the threshold; 1 with no box of this class that fits), and 2 false positives (1 loose or "
        "repeated; 1 on the background).",  # (3 × 1 + 3 × 2/4) / 11
        "cat (AP 1.000): 0 of 1 object missed, and 1 false positive (1 on an object of another "
        "class).",
    ]


def test_cocos_cap_is_raised_for_a_crowd_and_curves_have_the_ap_of_their_iou(capsys):
    boxes = [(x, y, x + 9, y + 9) for x in range(0, 150, 10) for y in range(0, 100, 10)]
    photo("set/a.jpg", (150, 100))
    write("set/a.xml", voc_xml(*(("dog", box) for box in boxes), size=(150, 100)))
    # Each has an IoU of 0.78, which passes 6 of the 10 thresholds.
    write("found/a.txt", "".join(f"dog 0.9 {a} {b} {c} {d - 2}\n" for a, b, c, d in boxes))
    flags = "--split", "all", "--detections", "found", "--metric", "coco", "--out", "out"
    err = command(capsys, "evaluate", "--data", "set", *flags).err
    assert "mAP (coco)  0.6000" in err and "raised to 300" in err
    assert report("//figure[@class='curve']/figcaption") == ["dog: 1.000"]
    assert "raised to 300" in report("//section[1]")[0]


@pytest.mark.parametrize("metric", ["voc07", "coco"])
def test_a_class_that_a_set_does_not_label_has_no_false_positives_there(
    capsys, metric, monkeypatch
):
    for name in ("apple", "banana"):
        voc_set(name, **{name: voc_xml((name, DOG[1]))})
    write("found/apple.txt", "apple 0.6 10 20 50 60\nbanana 0.9 60 0 90 30")
    write("found/banana.txt", "banana 0.6 10 20 50 60\napple 0.9 60 0 90 30")
    flags = "apple", "banana", "--split", "all", "--detections", "found", "--metric", metric
    scored = evaluate(capsys, *flags, "--out", "out")
    assert (scored["map"], scored["precision"]["apple"]) == pytest.approx((1, 1))
    assert "has 0 false positives" in report("//section[1]/p")[0] and not report("//img")
    assert evaluate(capsys, *flags, "--set", "completely_labelled=true")["map"] == 0.5

    # The same in training's validation: the false ones would lower the threshold and be fitted.
    scores = yolov1.evaluate(None, ["apple", "banana"], "all", detections="found")
    images, found = scores.scored.images, scores.predicted
    monkeypatch.setattr(calibration, "FEWEST", 1)
    assert calibration.fit(found, images) is None
    assert detections.voc_ap(found, images, "voc12") == [1, 1]
    assert (
        detections.voc_ap(found, replace(images, known=images.known | True), "voc12") == [0.5] * 2
    )


def test_false_alarms_are_counted_in_each_background_photo(capsys):
    data = voc_set(splits={"test": "a"}, a=voc_xml(DOG))
    empty = [str(photo(f"empty/{name}.jpg")) for name in "xyz"]
    write("found/a.txt", "dog 0.8 10 20 50 60")
    write("found/x.txt", "dog 0.9 1 2 30 40\ncat 0.6 1 2 30 40\ndog 0.3 50 50 60 60")
    flags = "--detections", "found", "--background", "empty", "--conf", 0.5, "--out", "out"
    scored = evaluate(capsys, data, *flags)
    assert scored["false_alarms"] == dict(zip(empty, [2, 0, 0], strict=True))
    assert (scored["map"], scored["precision"]["dog"]) == (0.5, 0.5)
    assert (
        "2 false alarms in 3 background photos at conf 0.5: 0.67 for" in report("//section[1]")[0]
    )
    assert report("//section[starts-with(h2, 'False alarms')]//td") == ["x", "2", "dog 0.900"]
    assert not report("//section[h2='Likely label mistakes']//figure")


@pytest.mark.parametrize("kind", ["csv", "json"])
def test_predicts_own_output_scores_as_the_weights_do(capsys, shapes, trained, kind):
    ids = read(shapes, "train").ids.tolist()
    photos = [shapes / f"JPEGImages/{name}.jpg" for name in ids]
    flags = "--weights", trained.folder, "--conf", 0.25
    printed = command(capsys, "predict", *photos, *flags, "--csv", "r.csv", "--json").out
    write("r.json", printed)
    own = evaluate(capsys, shapes, "--split", "train", *flags)
    again = evaluate(capsys, shapes, "--detections", f"r.{kind}", "--conf", 0.25)
    assert again["map"] > 0.5
    assert all(again[key] == own[key] for key in ("images", "precision", "recall"))


def test_tiles_find_what_is_too_small_in_the_whole_photo(capsys, shapes, trained):
    """A training image in the corner of a sheet 16 times as large."""
    sheet = Image.new("RGB", (384, 384), "grey")
    sheet.paste(Image.open(shapes / "JPEGImages/0000.jpg").resize((96, 96)))
    sheet.save(write("set/a.png"))
    objects = contents(read(shapes, "train"))["0000"]
    stretched = [(name, (x1, y1 * 4 / 3, x2, y2 * 4 / 3)) for name, (x1, y1, x2, y2) in objects]
    write("set/a.xml", voc_xml(*stretched, size=sheet.size))
    arguments = "set", "--split", "all", "--weights", trained.folder
    whole = evaluate(capsys, *arguments)
    tiled = evaluate(capsys, *arguments, "--set", "tile=96")
    assert tiled["map"] > whole["map"] + 0.2

    weights = load_weights(trained.best)
    weights.tile = 96
    weights.save(Path("tiled.safetensors"))
    arguments = *arguments[:-1], "tiled.safetensors"
    assert evaluate(capsys, *arguments) == tiled
    assert evaluate(capsys, *arguments, "--set", "tile=null") == whole


def test_a_photo_with_too_many_tiles_is_named_and_the_rest_are_scored(capsys, shapes, trained):
    for name, size in (("strip", (70_000, 10)), ("plain", (64, 64))):
        Image.new("RGB", size).save(write(f"set/{name}.tif"))
        write(f"set/{name}.xml", voc_xml(("circle", [1, 1, 9, 9]), size=size))
    flags = "--split", "all", "--weights", trained.folder, "--set", "tile=32"
    status, _, err = command(capsys, "evaluate", "--data", "set", *flags)
    assert status == 0 and "strip.tif: 70000×10 pixels make over" in err


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
def test_long_and_odd_file_names_stop_neither_scoring_nor_drawing(capsys, shapes, trained):
    for number, name in enumerate(["n" * 251, "two\nlines", "a%20b", "caf\udce9"]):
        for folder, suffix in (("JPEGImages", "jpg"), ("Annotations", "xml")):
            shutil.copy(shapes / folder / f"000{number}.{suffix}", write(f"set/{name}.{suffix}"))
    data = "set", "--split", "all"
    scored = evaluate(capsys, *data, "--weights", trained.folder, "--out", "out")
    assert scored["map"] > 0.3
    assert evaluate(capsys, *data, "--detections", "out")["ap"] == pytest.approx(scored["ap"])
    assert command(capsys, "draw_boxes", "--data", *data, "--out", "drawn").status == 0
    assert len(list(Path("drawn").iterdir())) >= 3


def test_size_sets_the_networks_input(capsys, shapes, trained, monkeypatch):
    shapes_seen, run = set(), TorchBackend.__call__

    def spy(self, pixels):
        shapes_seen.add(max(pixels.shape[1:3]))
        return run(self, pixels)

    monkeypatch.setattr(TorchBackend, "__call__", spy)
    arguments = "--data", shapes, "--size", 96, "--weights"
    status, _, err = command(capsys, "evaluate", *arguments, trained.folder)
    assert status == 2 and "--size 96" in err and "fixed size" in err
    weights = load_weights(trained.best)
    weights.input["resize"] = "rectangle"
    weights.save(Path("any.safetensors"))
    assert command(capsys, "evaluate", *arguments, "any.safetensors").status == 0
    assert shapes_seen == {96}


def test_flags_for_weights_get_a_warning_with_result_files(capsys):
    data = voc_set(splits={"val": "a"}, a=voc_xml(DOG))
    write("found/a.txt", "dog 0.9 10 20 50 60")
    flags = "--detections", "found", "--flip", "--size", 64, "--conf", 0.95, "--json"
    status, out, err = command(capsys, "evaluate", "--data", data, *flags)
    assert status == 0 and "--flip has no effect" in err and "--size has no effect" in err
    assert (json.loads(out)["map"], json.loads(out)["recall"]["dog"]) == (1, 0)


def test_without_weights_it_takes_the_newest_run_on_these_classes(capsys, shapes, trained):
    weights = load_weights(trained.best)
    for number, classes in enumerate([weights.classes, ["circle", "b", "c"], ["a", "b", "c"]]):
        weights.classes, path = classes, write(f"runs/train-{number}/best.safetensors")
        weights.save(path)
        os.utime(path, (number, number))
    assert "train-0" in command(capsys, "evaluate", "--data", shapes).err


def test_it_starts_no_process_so_a_script_needs_no_main_guard(shapes, trained, monkeypatch):
    monkeypatch.setattr("multiprocessing.Process.start", lambda _: pytest.fail("a process"))
    assert yolov1.evaluate(trained, shapes, workers=2).map == pytest.approx(trained.map)
