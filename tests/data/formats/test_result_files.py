"""Detections in every format that is read. The dog of `a` is found, and that of `b` missed."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from data.annotations import TEXT
from data.formats.result_files import read_results, split_in, write_results
from engine.evaluate.scoring import evaluate
from tests.helpers import DOG, photo, read, voc_set, voc_xml, write
from utils.detections import Detections
from utils.messages import InputError

HIT = {"image_id": "a", "category_id": 12, "bbox": [10, 20, 40, 40], "score": 0.9}  # VOC's dog
SEEN = {"label": "dog", "score": 0.9, "box": DOG[1]}
CSV = "image,frame,time,label,score,x1,y1,x2,y2,track\r\n"


def line(image, *detections, **more):
    """As `predict.py --json` prints it."""
    return json.dumps({"image": image, **more, "detections": detections}) + "\n"


def found(files, data=None):
    data = data or voc_set(splits={"val": "a\nb"}, a=voc_xml(DOG), b=voc_xml(DOG))
    for name, content in files.items():
        write(f"found/{name}", content)
    return evaluate(None, data, detections="found", metric="voc12")


@pytest.mark.parametrize(
    "files",
    [
        {"comp4_det_val_dog.txt": "a 0.9 10 20 50 60\nelsewhere 0.9 1 2 3 4"},
        {"a.txt": "dog 0.9 10 20 50 60\n", "b.txt": "", "classes.txt": "dog"},
        {"a.txt": "\ufeffDog\t10 20 50 60 0.9\r\n\r\nsea lion 1 2 3 4 0.5\r\n"},
        {"results.json": [HIT, HIT | {"image_id": "elsewhere"}], "losses.csv": "epoch,loss"},
        {"r.csv": f"\ufeff{CSV}set/JPEGImages/a.jpg,,,dog,0.9,10,20,50,60,\r\n,,,,,,,,,\r\n"},
        {"r.jsonl": line("C:\\photos\\a.jpg", SEEN) + line("b.jpg") + line("other.jpg", SEEN)},
    ],
    ids=["devkit", "rows", "rows with the score last", "coco", "--csv", "--json"],
)
def test_each_format_gives_the_same(files):
    scores = found(files)
    own = scores.detections
    assert [part.tolist() for part in vars(own).values()] == [[DOG[1]], [12], [0.9], [0]]
    assert (scores.map, scores.precision["dog"], scores.recall["dog"]) == (0.5, 1, 0.5)


def test_coco_results_use_the_ids_of_the_labels_own_file():
    photo("set/x/1.jpg"), photo("set/y/1.jpg")
    labels = {
        "images": [{"id": 7, "file_name": "x/1.jpg"}, {"id": 1, "file_name": "y/1.jpg"}],
        "categories": [{"id": 90, "name": "dog"}, {"id": 0, "name": "cat"}],
        "annotations": [HIT | {"id": 1, "image_id": 1, "category_id": 90, "score": None}],
    }
    write("set/instances_val.json", labels)
    results = write("results.json", [HIT | {"image_id": 1, "category_id": 90}])
    assert evaluate(None, "set", detections=results).ap == {"cat": None, "dog": 1}


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.txt": "dog 10 20 50 60"}, "a.txt: line 1: should be `name score x1"),
        ({"a.txt": "dog 0,9 10 20 50 60"}, "points in decimals"),
        ({"a.txt": "0 0.3 0.5 0.4 0.5 0.9"}, "its boxes are fractions"),
        ({"a.txt": "dog 0.9 50 60 10 20"}, "x y width height"),
        ({"a.txt": "11 0.9 10 20 50 60"}, r"its classes \(11\) are none of the data's"),
        ({"notes.md": ""}, "holds no comp4_det"),
        ({"r.json": {"annotations": []}}, "COCO results are a list"),
        ({"r.json": [HIT | {"bbox": [1, 2, 3]}]}, "a bbox of four numbers"),
        ({"r.json": [HIT | {"score": None}]}, "a score"),
        ({"r.json": [HIT | {"category_id": 0}]}, "no category_id 0; its ids run from 1 to 20"),
        ({"r.json": [HIT | {"image_id": 5}]}, "none of its image ids is in this split"),
        ({"r.csv": CSV.replace(",", ";")}, "is not as predict.py --csv writes it"),
        ({"r.csv": f"{CSV}a.jpg,,,dog,0.9,10,20"}, "is not as predict.py --csv writes it"),
        ({"r.csv": f"{CSV}a.mp4,0,0,dog,0.9,1,2,3,4,"}, "frames of a video"),
        ({"r.json": line("a.jpg") + '{"image": "b'}, r"--json prints it.*\(after a.jpg\)"),
        ({"r.json": line("a.jpg") * 2}, "lists a.jpg twice"),
        ({"r.json": line("x/a.jpg") + line("y/a.jpg")}, "are one image of the data"),
        ({"r.json": line("c.jpg", SEEN)}, "none of its photos is in the data, such as c.jpg"),
    ],
)
def test_what_is_ambiguous_or_broken_is_named(files, message):
    with pytest.raises(InputError, match=message):
        found(files)


def test_a_predicted_photo_is_never_taken_for_its_namesake():
    for split in ("train", "val"):
        photo(f"set/{split}/=1.jpg"), write(f"set/{split}/=1.xml", voc_xml(DOG))

    def scored(image):
        scores = found({"r.csv": f"{CSV}{image},,,dog,0.9,10,20,50,60,"}, "set")
        return scores.scored.split, scores.map

    assert scored("/moved/train/=1.jpg") == ("train", 1)
    with pytest.raises(InputError, match=r"=1\.jpg may be .* or "):
        scored("'=1.jpg")
    write("=1.jpg", Path("set/val/=1.jpg").read_bytes())
    assert scored("'=1.jpg") == ("val", 1)
    photo("=1.jpg")
    with pytest.raises(InputError, match="none of its photos is in the data"):
        scored("'=1.jpg")


def test_names_survive_result_files():
    classes = ("a%20b", "a b", "A B", "../x", "犬" * 200, "犬" * 201, "end.")
    ids = ["a%20b", "a\nb", "a\u2028b", "A", "a", "a", "a-2"]
    images = read(voc_set(a=voc_xml(DOG))).take(np.zeros(7, int))
    images = replace(images, classes=classes, ids=np.array(ids, TEXT), labels=np.arange(1, 8))
    written = Detections(np.ones((7, 4)), np.arange(1, 8), np.ones(7), np.arange(7))
    Path("out").mkdir()
    write_results(written, images, "night_2", Path("out"))

    assert len({path.name.casefold() for path in Path("out").iterdir()}) == 7
    assert split_in(Path("out"), ["train", "night_2"]) == "night_2"
    again = read_results(Path("out"), images, "night_2")
    assert sorted(zip(again.images, again.labels, strict=True)) == [(k, k + 1) for k in range(7)]
