"""Each box of a damaged dataset is read, or is counted under the reason for its damage."""

import random
from collections import Counter

import numpy as np
import pytest
import torch
from torchvision.ops import box_iou

from configs.recipes import load_recipe
from data.reading.labels import open_sources
from data.reading.ledger import TRAINED, ledger_of
from tests.data.formats.label_files import (
    FORMATS,
    NAMES,
    ONE_IMAGE,
    coco,
    cvat,
    label_studio,
    write_labels,
)
from tests.helpers import DOG, photo, problems, read, voc_set, voc_xml, write

BOX_FAULTS = {
    "no area": lambda x: [x, 10, x, 30],
    "outside the image": lambda x: [102 + x / 10, 10, 120, 30],
    "doubled": lambda x: [x + 0.1, 10, x + 8, 30],
}
RECORD_FAULTS = ["missing", "namesake", "two uploads", "second export"]


def random_objects(rng, fault):
    """Boxes side by side, each with the ledger's row that it must end in."""
    objects = []
    for x in range(0, 10 * rng.randint(1, 4), 10):
        name = rng.choice(NAMES)
        objects.append((name, [x, 10, x + 8, 30], fault or TRAINED))
        if rng.random() < 0.3:
            reason = rng.choice([*BOX_FAULTS])
            objects.append((name, BOX_FAULTS[reason](x), fault or reason))
    rng.shuffle(objects)
    return objects


def damaged_set(format, rng):
    """Writes `set`, and returns how many boxes each (class, row) must have."""
    files = {"": [], "copy": []}
    for n in range(8):
        fault = rng.choice([None, *RECORD_FAULTS]) if n > 1 else None
        if fault != "missing":
            photo(f"set/cam1/p{n}.jpg")
        if fault == "two uploads":
            for upload, top in (("aaaaaaa1", 40), ("bbbbbbb2", 50)):
                objects = random_objects(rng, "ambiguous record")
                objects.append(("ant", [1, top, 9, 70], "ambiguous record"))
                files[""].append((f"cam1/{upload}-p{n}.jpg", objects))
            continue
        objects = random_objects(rng, "no image" * (fault == "missing"))
        files[""].append((f"cam1/p{n}.jpg", objects))
        if fault == "namesake":
            files[""].append((f"cam2/p{n}.jpg", random_objects(rng, "no image")))
        if fault == "second export":
            # A file of one image that lies beside its photo leaves none for its copy.
            row = "no image" if format in ONE_IMAGE else "doubled"
            files["copy"].append((f"cam1/p{n}.jpg", [(*o[:2], row) for o in objects]))
    for folder, records in files.items():
        rng.shuffle(records)
        if records:
            write_labels(format, folder, [(p, [o[:2] for o in own]) for p, own in records])
    every = [o for records in files.values() for _, own in records for o in own]
    return Counter((name, row) for name, _, row in every)


def ledger():
    (source,) = open_sources(["set"], load_recipe())
    return ledger_of([source], {TRAINED: source.subset(source.rows("all"))})


@pytest.mark.parametrize("format", FORMATS)
def test_the_rows_sum_to_the_boxes_written(format, here, monkeypatch):
    for seed in range(5):
        monkeypatch.chdir(write(here / f"{seed}/a/b/seed").parent)
        expected = damaged_set(format, random.Random(f"{format} {seed}"))
        assert ledger() == expected, seed


@pytest.mark.parametrize("format", ["voc", "yolo"])
def test_files_that_no_list_names_are_counted(format):
    photo("set/a.jpg"), photo("set/b.jpg")
    box = [10, 20, 50, 60]
    write_labels(format, "", [("a.jpg", [("ant", box)]), ("b.jpg", [("ant", box), ("bee", box)])])
    write("set/train.txt", "a.jpg")
    assert ledger() == {("ant", TRAINED): 1, ("ant", "in no split"): 1, ("bee", "in no split"): 1}


TAGGED = cvat([("a.jpg", [DOG, ("", DOG[1])])]).replace("<box", '<tag label="day"/><box', 1)
STRAYS = coco([("a.jpg", [DOG] * 3)])
STRAYS["annotations"][0]["image_id"] = STRAYS["annotations"][1]["category_id"] = 9
REDONE = label_studio([("a.jpg", [("ant", DOG[1])]), ("a.jpg", [DOG])])
REDONE[0]["annotations"] += REDONE.pop()["annotations"]
SPLIT = "image,class,x1,y1,x2,y2,set\na,dog,10,20,50,60,train\nb,ant,1,1,9,9,vall\na,bee,1,,9,9,"


@pytest.mark.parametrize(
    ("files", "left_out"),
    [
        ({"a.xml": voc_xml(DOG, ("", DOG[1]))}, [("", "no class")]),
        ({"x.xml": TAGGED}, [("", "no class"), ("day", "not a box")]),
        ({"x.json": STRAYS}, [("", "no class"), ("dog", "no image")]),
        ({"x.json": REDONE}, [("ant", "superseded")]),
        ({"x.csv": SPLIT}, [("ant", "unknown split"), ("bee", "unreadable")]),
        (
            {"a.txt": "0 .3 .5 .4 .5\n" * 2 + "0 nan 1 1 1", "classes.txt": "dog"},
            [("dog", "doubled"), ("dog", "unreadable")],
        ),
    ],
)
def test_what_only_some_formats_can_hold_is_counted(files, left_out):
    photo("set/a.jpg"), photo("set/b.jpg")
    for name, content in files.items():
        write(f"set/{name}", content)
    assert ledger() == Counter([("dog", TRAINED), *left_out])


def test_doubles_are_those_that_comparing_every_pair_finds():
    rng = np.random.default_rng(0)
    boxes = rng.uniform([10, 10, 50, 50], [20, 20, 60, 60], (60, 4)).round(2)
    boxes = boxes[np.argsort(boxes[:, :2].sum(axis=1), kind="stable")]
    repeats = (box_iou(torch.tensor(boxes), torch.tensor(boxes)).tril(-1) >= 0.9).any(dim=1)
    images = read(voc_set(a=voc_xml(*(("dog", box) for box in boxes), ("cat", boxes[0]))))
    assert images.boxes.tolist() == [*boxes[~repeats.numpy()].tolist(), boxes[0].tolist()]
    assert 10 < problems(images).count("is labelled twice") == repeats.sum() < 50
