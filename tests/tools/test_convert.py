import json
import os
import sys
from pathlib import Path

import numpy as np
import pytest
import yaml
from PIL import Image
from pycocotools.coco import COCO
from torchvision.datasets import ImageFolder, VOCDetection

from tests.helpers import DOG, command, contents, photo, read, voc_object, voc_set, voc_xml, write
from utils.images import read_image

FORMATS = ["voc", "yolo", "coco", "tfrecord"]
CLASSES = ["zebra", "traffic light", "no", "007", "<b>é</b>", "it's: #1", "unused"]
HARD = voc_object(*DOG, "<difficult>1</difficult>")


def convert(capsys, data, to, out):
    status, _, err = command(capsys, "convert", "--data", data, "--to", to, "--out", out)
    assert status == 0, err
    return err


@pytest.mark.parametrize("seed", range(6))
def test_any_chain_keeps_boxes_splits_classes_and_backgrounds(capsys, seed):
    random, expected = np.random.default_rng(seed), {"train": {}, "val": {}}
    for i in range(5):
        size = random.integers(20, 4000), random.integers(20, 60)
        boxes = (np.sort(random.random((i, 2, 2)), axis=1) * size).reshape(-1, 4)
        objects = [(CLASSES[random.integers(6)], box.tolist()) for box in boxes]
        escaped = [(name.replace("<", "&lt;"), box) for name, box in objects]
        photo(f"0/JPEGImages/a {i}.png", size)
        write(f"0/Annotations/a {i}.xml", voc_xml(*escaped, size=size))
        near = [(name, pytest.approx(box, abs=0.01)) for name, box in objects]
        expected["train" if i < 3 else "val"][f"a {i}"] = near
    write("0/pascal_voc_classes.json", CLASSES)
    for split, images in expected.items():
        write(f"0/ImageSets/Main/{split}.txt", "\n".join(images))

    for number, format in enumerate([*random.permutation(FORMATS), *random.choice(FORMATS, 2)], 1):
        convert(capsys, number - 1, format, number)
        for split, images in expected.items():
            converted = read(str(number), split)
            assert contents(converted) == images and list(converted.classes) == CLASSES, format


@pytest.mark.parametrize("format", FORMATS)
def test_difficult_objects_are_kept_or_it_says_so(capsys, format):
    err = convert(capsys, voc_set(a=voc_xml(HARD, DOG)), format, "out")
    kept = contents(read("out")) == {"a": [(*DOG, True), DOG]}
    assert kept == (format != "yolo") and ("difficult" in err) == (format in ("yolo", "coco"))


def test_other_programs_load_the_output(capsys):
    data = voc_set(splits={"train": "a"}, a=voc_xml(DOG))
    convert(capsys, data, "coco", "coco")
    coco = COCO(next(Path("coco").rglob("*train*.json")))
    (found,) = coco.anns.values()
    assert (coco.cats[found["category_id"]]["name"], found["bbox"]) == ("dog", [10, 20, 40, 40])

    convert(capsys, data, "voc", "VOCdevkit/VOC2012")
    ((image, target),) = VOCDetection(".", "2012", "train")
    (found,) = target["annotation"]["object"]
    assert (image.size, found["name"], found["bndbox"]["xmax"]) == ((100, 80), "dog", "50")


def test_darknets_files_and_the_label_map(capsys):
    data = voc_set(splits={"train": "a"}, a=voc_xml(DOG))
    convert(capsys, data, "yolo", "yolo")
    for pattern in ("data.yaml", "*.data", "train.txt"):
        assert contents(read(next(Path("yolo").glob(pattern)))) == {"a": [DOG]}
    convert(capsys, data, "tfrecord", "records")
    assert "aeroplane" in next(Path("records").glob("*.pbtxt")).read_text()


@pytest.mark.parametrize("out", ["set", "set/new", "taken"])
def test_nothing_is_overwritten_and_the_source_stays(capsys, here, out):
    data = voc_set(a=voc_xml(DOG))
    write("taken/notes.txt")
    before = set(here.rglob("*"))
    assert command(capsys, "convert", "--data", data, "--to", "yolo", "--out", out).status == 2
    assert set(here.rglob("*")) == before


def test_what_cvat_labelimg_and_ultralytics_need(capsys):
    data = voc_set(a=voc_xml(("ant", DOG[1])))
    for format in ("voc", "coco", "yolo"):
        convert(capsys, data, format, format)
    assert Path("voc/ImageSets/Main/default.txt").read_text() == "a\n"
    assert json.loads(Path("voc/dataset_meta.json").read_text()) == {"labels": ["ant"]}
    (entry,) = COCO("coco/annotations/instances_default.json").anns.values()
    assert entry["segmentation"] == []

    assert Path("yolo/train.txt").read_text() == "./images/default/a.jpg\n"
    assert Path("yolo/labels/default/a.txt").read_text() == "0 0.3 0.5 0.4 0.5\n"
    assert Path("yolo/labels/default/classes.txt").read_text() == "ant\n"
    description = yaml.safe_load(Path("yolo/data.yaml").read_text())
    assert description["val"] == description["train"] == "images/default"
    assert json.loads(command(capsys, "check", "--data", "yolo", "--json").out)["problems"] == []


def test_yolo_keeps_the_layout_that_programs_rely_on(capsys):
    splits = {"train": "a", "val": "b", "night": "c"}
    data = voc_set(**dict.fromkeys(splits.values(), voc_xml(DOG)))
    expected = {"data.yaml", "obj.data", "obj.names"}
    for split, name in splits.items():
        write(f"set/ImageSets/Main/{split}.txt", name)
        expected |= {f"{split}.txt", f"images/{split}/{name}.jpg"}
        expected |= {f"labels/{split}/{name}.txt", f"labels/{split}/classes.txt"}
    convert(capsys, data, "yolo", "out")

    files = [path.relative_to("out") for path in Path("out").rglob("*") if path.is_file()]
    assert {path.as_posix() for path in files} == expected
    description = yaml.safe_load(Path("out/data.yaml").read_text())
    assert description.keys() == {*splits, "nc", "names"}
    assert "valid = val.txt" in Path("out/obj.data").read_text().splitlines()
    for split, name in splits.items():
        assert description[split] == f"images/{split}"
        assert contents(read("out", split)) == {name: [DOG]}


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
@pytest.mark.parametrize("format", FORMATS)
def test_any_file_name_survives(capsys, format):
    names = ["a\nb", os.fsdecode(b"caf\xe9"), "é" * 125, "é" * 124 + "x", "a%20b"]
    convert(capsys, voc_set(**dict.fromkeys(names, voc_xml(DOG))), format, "out")
    images = read("out")
    assert list(contents(images).values()) == [[DOG]] * 5 and images.readable.all()
    assert {"a%0Ab", "caf%E9", "a%20b"} < set(images.ids.tolist())


def test_crops_are_an_image_folder(capsys):
    picture = Image.new("RGB", (100, 80))
    picture.paste("red", DOG[1])
    picture.save(write("set/train/a.png"))
    write("set/train/a.xml", voc_xml(DOG, HARD, ("../up", [0.5, 0, 5.5, 9])))
    assert "left out 1 difficult object" in convert(capsys, "set", "crops", "out")
    folder = ImageFolder("out/train")
    (up, _), (dog, _) = folder
    assert folder.classes == ["..%2Fup", "dog"]
    assert (up.size, dog.getcolors()) == ((6, 9), [(40 * 40, (255, 0, 0))])


def test_a_key_without_effect_gets_a_warning(capsys):
    arguments = "--data", voc_set(a=voc_xml(DOG)), "--to", "voc", "--set", "image_size=64"
    status, _, err = command(capsys, "convert", *arguments)
    assert status == 0 and "image_size has no effect" in err


def test_a_jpeg_without_its_last_bytes_is_written_so_that_others_open_it(capsys):
    data = voc_set(a=voc_xml(DOG))
    write("set/JPEGImages/a.jpg", Path("set/JPEGImages/a.jpg").read_bytes()[:-9])
    convert(capsys, data, "voc", "out")
    with Image.open("out/JPEGImages/a.jpg") as picture:
        assert np.asarray(picture).shape == (80, 100, 3)


@pytest.mark.parametrize(
    ("name", "options"),
    [("a.jpg", {}), ("a.jpg", {"progressive": True}), ("a.png", {}), ("a.webp", {})],
)
def test_of_a_photos_metadata_only_its_turn_and_colours_are_shared(capsys, name, options):
    exif = Image.Exif()
    exif[0x0112], exif[0x013B], exif[0x8825] = 6, "Ann Secret", {1: "N", 2: (52.0, 1.0, 2.0)}
    private = {"exif": exif, "xmp": b"<x>Secret</x>", "comment": "Secret"}
    source = photo(f"set/{name}", (80, 100), icc_profile=b"a profile", **private, **options)
    write(source, source.read_bytes() + b"a phone's Secret second picture")
    write("set/a.xml", voc_xml(DOG))
    convert(capsys, "set", "voc", "out")
    (copy,) = Path("out/JPEGImages").iterdir()
    assert b"Secret" not in copy.read_bytes() and contents(read("out")) == {"a": [DOG]}
    np.testing.assert_array_equal(read_image(copy), read_image(source))
    with Image.open(copy) as picture:
        assert picture.info["icc_profile"] == b"a profile"
        assert dict(picture.getexif()) == ({} if name == "a.webp" else {0x0112: 6})


def test_what_a_killed_run_left_is_no_dataset_and_blocks_nothing(capsys):
    left = write("out/.partial-a1b2c3d4/yolov1.lock").with_name("files")
    voc_set(left, a=voc_xml(DOG))
    assert "is unfinished" in command(capsys, "check", "--data", left).err
    convert(capsys, voc_set(b=voc_xml(DOG)), "voc", "out")
    assert contents(read("out")) == {"b": [DOG]} and not list(Path("out").glob(".*"))


def test_what_is_left_out_is_counted(capsys):
    data = voc_set(a=voc_xml(DOG, DOG), b=voc_xml(DOG), splits={"train": "a"})
    flags = "--data", data, "--to", "voc", "--set", "background=empty"
    status, _, err = command(capsys, "convert", *flags)
    assert status == 0 and "left out 2 of 3 boxes" in err and "in no split (1)" in err
    assert any("warning" in line and "background" in line for line in err.splitlines())


def test_it_says_that_unknown_classes_become_absent(capsys):
    data = voc_set("dogs", a=voc_xml(DOG)), voc_set("cats", b=voc_xml(("cat", DOG[1])))
    flags = "--data", *data, "--to", "voc"
    assert "counts as absent" in command(capsys, "convert", *flags).err
    complete = command(capsys, "convert", *flags, "--set", "completely_labelled=true")
    assert complete.status == 0 and "counts as absent" not in complete.err
