"""What labelling tools and dataset sites hand out, as it comes."""

import json

import pytest

from configs.recipes import load_recipe
from data.reading.labels import read_split
from tests.helpers import DOG, command, contents, photo, problems, read, voc_set, voc_xml, write
from utils.messages import InputError

ROW = "0 0.3 0.5 0.4 0.5"  # DOG, in a 100×80 image
NOTES = {"categories": [{"id": 0, "name": "dog"}]}
BOX = {"x": 10, "y": 25, "width": 40, "height": 50}
CARD = """---
dataset_info:
  features:
  - name: label
    dtype:
      class_label:
        names: [day, night]
  - name: objects
    sequence:
    - name: category
      dtype:
        class_label:
          names:
            '0': no
            '1': dog
---
# Pets
"""


def task(address, *values, **annotation):
    size = {"original_width": 100, "original_height": 80}
    results = [size | {"id": "r", "value": value} for value in values]
    return {"id": 1, "annotations": [{"result": results, **annotation}], "data": {"img": address}}


def metadata(objects):
    return json.dumps({"file_name": "images/a.jpg", "objects": objects}) + "\n"


EXPORTS = {
    "Label Studio's YOLO": {"labels/1a2b3c4d-a.txt": ROW, "notes.json": NOTES},
    "the same from a cloud": {"labels/1a2b3c4d__a.txt": ROW, "notes.json": NOTES},
    "Classes.txt": {"images/a.txt": ROW, "images/Classes.txt": "dog"},
    "an upload": {"p.json": [task("/data/upload/1/5e6f7a8b-a.jpg", BOX | {"labels": ["dog"]})]},
    "a shape and its label apart": {
        "p.json": [task("/data/local-files/?d=my%20set/a.jpg", BOX, {"labels": ["dog"]})]
    },
    "a quarter turn about the corner": {
        "p.json": [
            task(
                "https://host/a.jpg?token=1",
                BOX | {"x": 50, "rotation": 90, "rectanglelabels": ["dog"]},
            )
        ]
    },
    "a polygon": {
        "p.json": [
            task("s3://b/a.jpg", {"points": [[10, 25], [50, 30], [20, 75]], "labels": ["dog"]})
        ]
    },
    "Hugging Face": {"metadata.jsonl": metadata({"bbox": [[10, 20, 40, 40]], "category": ["dog"]})},
    "with ids": {
        "metadata.jsonl": metadata([{"bbox": [10, 20, 40, 40], "categories": 1}]),
        "classes.txt": "cat\ndog",
    },
    "with a card, and its column's name": {
        "metadata.jsonl": metadata({"bbox": [[10, 20, 40, 40]], "category": [1]}).replace(
            "file_name", "image_file_name"
        ),
        "README.md": CARD,
    },
    "beside a text that is no address": {
        "p.json": [
            task("", BOX | {"labels": ["dog"]})
            | {"data": {"see": "http://[see wiki]", "i": "a.jpg"}}
        ]
    },
    "makesense.ai": {
        "a.csv": "label_name,bbox_x,bbox_y,bbox_width,bbox_height,image_name,image_width,"
        "image_height\ndog,10,20,40,40,a.jpg,100,80"
    },
    "Kaggle": {"a.csv": 'image_id,bbox,label\na,"[10.0, 20.0, 40.0, 40.0]",dog'},
    "converted from VisDrone": {
        "annotations/a.txt": "10,20,40,40,1,4,0,0",
        "labels/a.txt": ROW,
        "classes.txt": "dog",
    },
}


def export(files):
    photo("set/images/a.jpg")
    for path, content in files.items():
        write(f"set/{path}", content)
    return read_split(["set"], "all", load_recipe())


@pytest.mark.parametrize("files", EXPORTS.values(), ids=EXPORTS)
def test_each_gives_the_dog(files):
    images = export(files)
    assert (contents(images), problems(images)) == ({"a": [DOG]}, "")


def test_a_csv_without_classes_has_one():
    images = export({"train.csv": 'image_id,width,height,bbox\na,100,80,"[10, 20, 40, 40]"'})
    assert contents(images) == {"a": [("object", DOG[1])]}


def test_predictions_and_skipped_tasks_are_not_labels():
    photo("set/images/b.jpg"), photo("set/images/c.jpg")
    skipped = task("b.jpg", BOX | {"labels": ["dog"]}, was_cancelled=True)
    guessed = task("c.jpg") | {"annotations": [], "predictions": skipped["annotations"]}
    assert contents(export({"p.json": [task("a.jpg"), skipped, guessed]})) == {"a": []}


def test_label_studios_export_without_photos_says_where_they_go():
    write("set/labels/1a2b3c4d-a.txt", ROW), write("set/notes.json", NOTES)
    with pytest.raises(InputError, match=r"no photos; copy .* into .*set.images$"):
        read()


@pytest.mark.parametrize("flag", [{"difficult": True}, {"flags": {"difficult": True}}])
def test_labelmes_difficult(flag):
    shape = {"label": "dog", "points": [[10, 20], [50, 60]], "shape_type": "rectangle"}
    images = export({"a.json": {"shapes": [shape | flag, shape]}})
    assert contents(images) == {"a": [(*DOG, True), DOG]}


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("Car 0.00 0 -1.58 10.0 20.0 50.0 60.0 1.65 1.67 3.64 -0.65 1.71 46.70 -1.59\n", "KITTI"),
        ("10.0 20.0 50.0 20.0 50.0 60.0 10.0 60.0 plane 0\r\n", "DOTA"),
        ("imagesource:GoogleEarth\ngsd:0.14\n10 20 50 20 50 60 10 60 plane 0", "DOTA"),
        ("10,20,40,40,1,4,0,0\n", "VisDrone"),
        ("0--Parade/a.jpg\n1\n10 20 40 40 0 0 0 0 0 0 \n", "WIDER FACE"),
        ("100 40 140 80 1\n", "rows in pixels"),
    ],
)
def test_a_format_that_is_not_read_is_named(text, name):
    with pytest.raises(InputError, match=rf"a\.txt: .*{name}.* not read"):
        export({"labels/a.txt": text})


@pytest.mark.parametrize("declared", [None, ["cat", "dog", "puppy"], ["cat", "dog"]])
def test_class_map_renames_and_merges(capsys, declared):
    data = voc_set(a=voc_xml(("Puppy", [1, 2, 30, 40]), DOG, ("cat", DOG[1])))
    if declared:
        write("set/pascal_voc_classes.json", declared)
    setting = "class_map={puppy: Dog, cat: ant, dgo: x}"
    status, _, err = command(capsys, "convert", "--data", data, "--to", "voc", "--set", setting)
    assert status == 0 and "no class is 'dgo'; did you mean 'dog'" in err
    images = read("runs/convert-1")
    assert images.classes == ("ant", "dog")
    assert contents(images) == {"a": [("dog", [1, 2, 30, 40]), DOG, ("ant", DOG[1])]}
