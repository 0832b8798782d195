import csv
import json
import os
import shutil
import sys
from pathlib import Path

import pytest
from PIL import Image

from tests.helpers import command, contents, photo, read, write
from tests.squares import scene, use_squares, write_clip
from tools.shapes import draw_shapes
from utils.messages import InputError


@pytest.fixture
def squares(capsys, monkeypatch):
    use_squares(monkeypatch)
    return lambda *arguments: command(capsys, "predict", *arguments)


@pytest.fixture
def predict(capsys, trained):
    return lambda *arguments: command(capsys, "predict", *arguments, "--weights", trained.folder)


def test_json_and_the_newest_run_by_default(capsys, trained, shapes):
    shutil.copytree(trained.folder, "runs/train-1")
    shutil.copy(shapes / "JPEGImages/0000.jpg", "img.jpg")
    status, out, err = command(capsys, "predict", "img.jpg", "--json")
    line = json.loads(out)
    assert status == 0 and "train-1" in err and Path("runs/predict-1/img.jpg").exists()
    assert (line["image"], line["width"], line["height"]) == ("img.jpg", 96, 72)
    assert {found["label"] for found in line["detections"]} == dict(
        draw_shapes(0, (96, 72))[1]
    ).keys()
    assert set(line["detections"][0]) == {"label", "score", "box"}


def test_a_mistyped_format_leaves_the_earlier_table(squares):
    image = save("a.png", (10, 10, 20))
    assert squares(image, "--csv", "a.csv", "--flip", "--tile", 64).status == 0
    assert squares(image, "--csv", "a.csv", "--save-labels", "vco").status == 2
    assert len(rows_of("a.csv")) == 1


def test_an_earlier_table_stays_until_a_source_has_been_read(squares):
    assert squares(save("a.png", (10, 10, 20)), "--csv", "a.csv").status == 0
    for arguments in ([write("b.jpg")], [write("b.mp4", "x")], ["a.png", "--out", "a.png"]):
        assert squares(*arguments, "--csv", "a.csv").status == 2
        assert [row["image"] for row in rows_of("a.csv")] == ["a.png"]
    assert squares(save("empty.png"), "--csv", "a.csv").status == 0 and rows_of("a.csv") == []


def test_precision_reaches_the_network(predict):
    assert "bfloat16" in predict(photo("a.jpg"), "--precision", "bfloat16").err


def test_namesakes_overwrite_neither_each_other_nor_an_input(predict):
    inputs = [photo(path) for path in ("a/x.jpg", "b/x.jpg", "c/X.jpg")]
    before = [path.read_bytes() for path in inputs]
    assert predict("a/x.jpg", "b", "c/*.jpg", "--out", "a").status == 0
    assert len(list(Path("a").iterdir())) == 4
    assert [path.read_bytes() for path in inputs] == before


def test_a_bad_file_is_named_and_the_rest_are_done(predict):
    bad = [write("a.jpg"), write("b.mp4", "no video"), "missing.png"]
    status, out, err = predict(*bad, photo("c.jpg"), "--json")
    assert status == 2 and all(f"error: {name}" in err for name in bad)
    assert json.loads(out)["image"] == "c.jpg"


@pytest.mark.parametrize("format", ["voc", "yolo", "coco", "tfrecord"])
def test_detections_saved_as_labels_read_back(predict, shapes, format):
    out = predict(shapes / "JPEGImages/0000.jpg", "--save-labels", format, "--json").out
    near = 0.505 if format == "voc" else 0.02
    found = [(d["label"], pytest.approx(d["box"], abs=near)) for d in json.loads(out)["detections"]]
    assert found and contents(read(f"runs/predict-1/labels-{format}")) == {"0000": found}


def test_explain_and_show_without_a_display(predict):
    status, _, err = predict(photo("a.jpg"), "--explain", "--show")
    assert status == 0 and "no display" in err
    assert min(Image.open("runs/predict-1/a-explained.png").size) > 2 * 448


def save(path, *squares, **options):
    Image.fromarray(scene(*squares, **options)).save(write(path))
    return path


def rows_of(path):
    assert Path(path).read_bytes().startswith(b"\xef\xbb\xbf")
    with open(path, encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_a_run_ends_with_its_classes_and_counts_has_a_row_for_each_photo_and_frame(squares):
    scenes = [(10, 10, 20), (60, 10, 20), (100, 50, 20, 1)], [], [(10, 10, 20)]
    for number, objects in enumerate(scenes):
        save(f"in/{number}.png", *objects)
    clip = write_clip("a.mp4", [scene(*objects) for objects in scenes], 10)
    err = squares(clip, "in", "--counts", "counts.csv").err
    assert "a.mp4: 3 frames, with red in 2 (up to 2 at once), green in 1 →" in err
    assert err.endswith("\n3 photos: 3 red, 1 green; nothing in 1 of them\n")
    rows = rows_of("counts.csv")
    assert [(row["red"], row["green"]) for row in rows] == [("2", "1"), ("0", "0"), ("1", "0")] * 2
    assert rows[1] == {"image": "a.mp4", "frame": "1", "time": "0.1", "red": "0", "green": "0"}


def test_counts_keeps_names_as_text_and_replaces_only_its_own_kind(capsys, monkeypatch):
    use_squares(monkeypatch, ["time", '=кот, "a"' * 30])
    arguments = "predict", save("a.png", (10, 10, 20)), "--counts"
    assert [command(capsys, *arguments, "a.csv").status for _ in range(2)] == [0, 0]
    assert "other columns" in command(capsys, *arguments, "a.csv", "--classes", "time").err
    (row,) = rows_of("a.csv")
    assert [*row.items()][3:] == [("time (class)", "1"), ("'" + '=кот, "a"' * 30, "0")]
    assert command(capsys, *arguments, "b.csv", "--classes", "time").status == 0
    assert len(rows_of("b.csv")[0]) == 4


@pytest.mark.parametrize(
    ("arguments", "model"),
    [
        ("a.png", "voc"),
        ("a.png --explain", "voc-paper"),
        ("a.png b.mp4", "voc-tiny"),
        ("b.mp4 --explain", "voc-tiny"),
        ("0", "voc-tiny"),
        ("rtsp://127.0.0.1", "voc-tiny"),
        ("b.mp4 --weights voc", "voc"),
    ],
)
def test_which_bundled_model_is_the_default(capsys, monkeypatch, arguments, model):
    def name_it(path, *_):  # which ends the run before a source is opened
        raise InputError(path.stem)

    monkeypatch.setattr("engine.predict.detector.open_backend", name_it)
    save("a.png"), write("b.mp4")
    assert command(capsys, "predict", *arguments.split()).err == f"error: {model}\n"


def test_a_near_miss_is_mentioned_once(squares):
    photos = [save("a.png"), *(save(f"{n}.png", (10, 10, 20, 1, 0.2)) for n in "bc")]
    notes = [line for line in squares(*photos).err.splitlines() if line.startswith("note")]
    assert len(notes) == 1 and "--conf 0.25, but green scores 0.2;" in notes[0]


def test_prelabels_are_whole_pixels_in_a_new_folder_with_the_doubtful_first(squares):
    for name, score in (("sure", 1), ("unsure", 0.3), ("fair", 0.6)):
        save(f"in/{name}.png", (10, 10, 30, 0, score), size=(150, 112))
    corrected = write("out/labels-voc/Annotations/sure.xml", "corrected")
    assert squares("in", "--save-labels", "voc", "--out", "out").status == 0
    assert corrected.read_text() == "corrected"
    ((_, box),) = contents(read("out/labels-voc-2"))["sure"]
    assert box == pytest.approx([10, 10, 40, 40], abs=1) and all(v == int(v) for v in box)
    assert [row["saved_as"] for row in rows_of("out/review.csv")] == ["unsure", "fair", "sure"]


def test_csv_keeps_names_as_text_and_replaces_only_its_own_kind(capsys, monkeypatch):
    use_squares(monkeypatch, ["=1+1", 'кот, "a"'])
    image = save("@a.png", (10, 10, 20), (100, 50, 20, 1, 0.6))
    for _ in range(2):
        assert command(capsys, "predict", image, "--csv", "new/found.csv").status == 0
    first, second = rows_of("new/found.csv")
    assert (first["image"], first["label"], second["label"]) == ("'@a.png", "'=1+1", 'кот, "a"')
    assert [float(second[key]) for key in ("score", "x1", "y2")] == [0.6, 100, 70]
    labels = write("labels.csv", "filename,xmin\n")
    assert "not overwritten" in command(capsys, "predict", image, "--csv", labels).err
    assert labels.read_text() == "filename,xmin\n"


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
@pytest.mark.parametrize("format", ["voc", "yolo", "coco"])
def test_odd_names_and_shapes_end_nothing(squares, format):
    names = ["x" * 240 + ".png", "two\nlines.png", os.fsdecode(b"caf\xe9.png"), "я" * 125 + ".png"]
    paths = sorted(save(os.path.join("in", name), (10, 10, 20)) for name in names)
    strip = save("strip.tif", size=(70_000, 10))
    flags = "--json", "--csv", "a.csv", "--save-labels", format, "--out", "out"
    status, out, err = squares(strip, "in", *flags)
    assert status == 0, err
    assert [json.loads(line)["image"] for line in out.splitlines()] == [strip, *paths]
    assert [row["image"] for row in rows_of("a.csv")][:2] == ["in/caf%E9.png", "in/two\nlines.png"]
    labels = read(f"out/labels-{format}")
    assert (len(labels), len(labels.labels), labels.readable.all()) == (5, 4, True)
    assert Image.open("out/strip.png").size == (70_000, 10)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("a.jpg --cfg a.cfg", "--cfg is for darknet"),
        ("a.jpg --track", "--track needs a video"),
        ("a.jpg --count-line 1,2,3,4", "--count-line needs a video"),
        ("a.jpg --zone 1,2,30,4,5,60", "--zone needs a video, a folder of frames"),
        ("b.mp4 --zone 1,2,3,4", "three or more corners"),
        ("b.mp4 --count-line 1,2,3,4 --point top", "centre or bottom"),
        ("b.mp4 --track --max-hidden -1", "must be 0 to 86400 seconds"),
        ("a.jpg --ignore 1,2,3", "two corners or a polygon's"),
        ("a.jpg --classes people", "know no 'people'; the choices are "),
        ("b.mp4 --every 0", "at least 1"),
        ("a.jpg --save-labels xml", "must be one of voc, yolo"),
        ("b.mp4 --count-line 1,2,3", "four numbers"),
        ("b.mp4 --count-line 1,2,3,nan", "four numbers"),
        ("b.mp4 --count-line left", "like 320,0,320,480"),
        ("b.mp4 --count-line 5,5,5,5", "the same point"),
        ("a.jpg --tile 8", "32 whole pixels or more"),
        ("a.jpg --size 128", "--size 128: these weights take inputs of one fixed size"),
        ("a.jpg --precision half", "--precision half: should be one of"),
        ("a.jpg --tile -64", "32 whole pixels or more"),
        ("a.jpg --classes sqare", "did you mean 'square'"),
    ],
)
def test_a_flag_that_cannot_take_effect_is_refused(predict, flags, message):
    photo("a.jpg"), write("b.mp4")
    status, _, err = predict(*flags.split())
    assert status == 2 and message in err and not Path("runs").exists()


def test_half_written_labels_never_have_a_datasets_name(squares, monkeypatch):
    seen = []

    def interrupt(writer, index, folder):
        seen.extend(path.name for path in Path("out").glob("[!.]*"))  # what `kill -9` would leave
        raise KeyboardInterrupt

    monkeypatch.setattr("data.formats.common.writing.DatasetWriter.save_image", interrupt)
    assert squares(save("a.png"), "--save-labels", "yolo", "--out", "out").status == 130
    assert seen == os.listdir("out") == ["a.png"]
