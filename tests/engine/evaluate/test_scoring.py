import json
import shutil
from pathlib import Path

import lxml.html
import pytest

from tests.helpers import DOG, command, voc_set, voc_xml, write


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
