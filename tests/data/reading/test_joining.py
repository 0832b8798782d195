import shutil

import pytest
from PIL import Image, ImageDraw

from configs.recipes import load_recipe
from data.reading.labels import read_split
from data.reading.ledger import by_class
from data.reading.splits import training_splits
from tests.helpers import contents, photo, voc_set, voc_xml, write

BOX = [10, 20, 50, 60]


def yolo_set(root, classes, *names):
    """Each photo has one object of the first class."""
    write(f"{root}/classes.txt", "\n".join(classes))
    for name in names:
        photo(f"{root}/images/{name}.jpg")
        write(f"{root}/labels/{name}.txt", "0 0.3 0.5 0.4 0.5")
    return root


def known(*data, **keys):
    images = read_split(data, "all", load_recipe(changes=keys))
    return {
        name: [each for each, is_known in zip(images.classes, row, strict=True) if is_known]
        for name, row in zip(images.ids.tolist(), images.known, strict=True)
    }


def test_a_class_that_a_set_does_not_list_is_unknown_in_its_photos(capsys):
    data = yolo_set("apples", ["apple", "pear"], "a"), yolo_set("bananas", ["banana", "pear"], "b")
    assert known(*data) == {"a": ["apple", "pear"], "b": ["pear", "banana"]}
    said = "apples does not label banana; bananas does not label apple: in those photos"
    assert capsys.readouterr().err.count(said) == 1
    every = ["apple", "pear", "banana"]
    assert known(*data, completely_labelled=True) == {"a": every, "b": every}
    assert known(*data, class_map={"banana": "apple"})["b"] == ["apple", "pear"]
    assert known(*data, single_class=True) == {"a": ["object"], "b": ["object"]}
    assert "does not label" not in capsys.readouterr().err


def test_a_set_without_a_list_labels_the_classes_that_it_holds():
    data = [voc_set(name, **{name: voc_xml((name, BOX))}) for name in ("apple", "banana")]
    data.append(voc_set("lawn", lawn=voc_xml()))
    classes = write("classes.json", ["apple", "banana", "pear"])
    assert known(*data, classes=str(classes)) == {
        "apple": ["apple", "pear"],  # no set labels pears, so none is taken to lack them
        "banana": ["banana", "pear"],
        "lawn": ["apple", "banana", "pear"],
    }


def test_what_is_known_follows_its_photo_and_its_class():
    data = yolo_set("apples", ["apple"], "a"), yolo_set("bananas", ["banana"], "b")
    images = read_split(data, "all", load_recipe()).take([1, 0])
    assert images.known.tolist() == [[False, True], [True, False]]
    turned = images.relabel(["banana", "new", "apple"], [3, 1])
    assert turned.known.tolist() == [[True, True, False], [False, True, True]]


@pytest.mark.parametrize("size", [(100, 80), (200, 160)])
def test_a_photo_in_two_sets_is_one_photo_with_the_labels_of_both(size):
    """The set that has splits decides them, though it is named second."""
    apple, banana, scale = ("apple", BOX), ("banana", [70, 10, 78, 18]), size[0] // 100
    splits = {"train": "a", "val": "b"}
    voc_set("apples", splits, a=voc_xml(apple), b=voc_xml(apple))
    for name, objects in (("a", [banana]), ("b", [banana, ("apple", [12, 20, 50, 62])])):
        scaled = [(each, [scale * x for x in box]) for each, box in objects]
        write(f"both/{name}2.xml", voc_xml(*scaled, size=size))
        shutil.copy(f"apples/JPEGImages/{name}.jpg", f"both/{name}2.jpg")
        if scale > 1:
            Image.open(f"both/{name}2.jpg").resize(size).save(f"both/{name}2.jpg")
    run = training_splits(load_recipe(changes={"data": ["both", "apples"]}))
    assert contents(run.train) == {"a": [apple, banana]} and run.train.known.all()
    assert contents(run.val) == {"b": [apple, banana]} and run.val.known.all()
    assert by_class(run.ledger) == {
        "apple": {"trained on": 1, "validated on": 1, "doubled": 1},
        "banana": {"trained on": 1, "validated on": 1},
    }


def test_two_exports_of_a_still_camera_share_no_photo():
    ground = Image.open(photo("ground.png", (640, 480)))
    for name, x, quality in (("a", 100, 95), ("b", 400, 60)):
        box, picture = [x, 200, x + 5, 205], ground.copy()
        ImageDraw.Draw(picture).rectangle(box, fill="red")
        write(f"{name}/{name}.xml", voc_xml(("ant", box), size=(640, 480)))
        picture.save(f"{name}/{name}.jpg", quality=quality)
    assert read_split(["a", "b"], "all", load_recipe()).ids.tolist() == ["a", "b"]


def test_a_set_of_empty_label_files_is_background_for_every_class():
    photo("lawns/lawn.jpg"), write("lawns/lawn.txt")
    assert known(yolo_set("apples", ["apple"], "a"), "lawns") == {"a": ["apple"], "lawn": ["apple"]}


def test_pre_labels_do_not_take_a_photo_out_of_validation():
    apple = "apple", BOX
    voc_set("own", {"train": "a", "val": "b"}, a=voc_xml(apple), b=voc_xml(apple))
    voc_set("predicted", {"default": "b"}, b=voc_xml(apple))
    shutil.copy("own/JPEGImages/b.jpg", "predicted/JPEGImages")
    run = training_splits(load_recipe(changes={"data": ["predicted", "own"]}))
    assert (contents(run.train), contents(run.val)) == ({"a": [apple]}, {"b": [apple]})
