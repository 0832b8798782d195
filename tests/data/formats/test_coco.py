import pytest
from PIL import Image

from tests.helpers import DOG, contents, photo, problems, read, write
from utils.messages import InputError


def coco(categories, file_name="a.jpg", image_id=1, **entry):
    dog = next(number for number, name in categories.items() if name == "dog")
    return {
        "images": [{"id": image_id, "file_name": file_name, "width": 100, "height": 80}],
        "annotations": [
            {"image_id": image_id, "category_id": dog, "bbox": [10, 20, 40, 40]} | entry
        ],
        "categories": [{"id": number, "name": name} for number, name in categories.items()],
    }


def test_categories_are_matched_by_name_across_splits():
    for split, categories in (
        ("train2017", {0: "cat", 17: "dog"}),
        ("val2017", {1: "dog", 2: "cat"}),
    ):
        photo(f"set/{split}/a.jpg")
        write(f"set/annotations/instances_{split}.json", coco(categories))
        write(f"set/annotations/captions_{split}.json", {"images": [], "annotations": []})
    for split in ("train", "val"):
        images = read(split=split)
        assert (images.classes, contents(images)) == (("cat", "dog"), {"a": [DOG]})
        assert f"{split}2017" in images.image_files[0]


def test_roboflows_parent_category_is_left_out():
    content = coco({0: "pets", 1: "cat", 2: "dog"})
    for category in content["categories"]:
        category["supercategory"] = "pets" if category["id"] else "none"
    photo("set/valid/a.jpg")
    write("set/valid/_annotations.coco.json", content)
    assert read(split="val").classes == ("cat", "dog")


@pytest.mark.parametrize("file_name", ["D:\\export\\a.jpg", "/home/x/a.JPG", "../up/a.jpg", "a"])
def test_foreign_paths_and_string_ids(file_name):
    photo("set/images/a.jpg")
    path = write("set/labels.json", coco({1: "dog"}, file_name, image_id="first"))
    assert contents(read()) == contents(read(path)) == {"a": [DOG]}


@pytest.mark.parametrize(
    ("flags", "difficult"),
    [({}, False), ({"iscrowd": None}, False), ({"iscrowd": 1}, True), ({"ignore": True}, True)],
)
def test_crowds_are_difficult(flags, difficult):
    photo("set/a.jpg")
    write("set/labels.json", coco({1: "dog"}, **flags))
    assert read().difficult.tolist() == [difficult]


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"category_id": 9}, "unknown category_id 9"),
        ({"bbox": [1, 2, -3, 4]}, "a: the dog"),
        ({"bbox": []}, "missing"),
    ],
)
def test_a_bad_annotation_is_dropped_and_reported(entry, message):
    photo("set/a.jpg")
    write("set/labels.json", coco({1: "dog"}, **entry))
    assert contents(read()) == {"a": []} and message in problems(read())


@pytest.mark.parametrize("name", [None, "", " "])
def test_a_category_with_no_name_is_reported_and_keeps_its_boxes(name):
    photo("set/a.jpg")
    write("set/labels.json", coco({1: "dog", 2: name}, category_id=2))
    images = read()
    assert images.labels.tolist() == [2] and "category 2 has no name" in problems(images)


@pytest.mark.parametrize(
    ("path", "content", "message"),
    [
        ("a.json", [{"label": [{"rectanglelabels": ["dog"]}]}], "Label Studio"),
        ("via.json", {"a.jpg": {"regions": [{"shape_attributes": {}}]}}, "VGG"),
        ("annotations.xml", "<annotations><track/></annotations>", "CVAT for images"),
        ("labels.json", '{"images": [', "not valid"),
        ("labels.json", "{}".encode("utf-16"), "UTF-8"),
        ("labels.json", {"images": []}, "lacks 'categories'"),
    ],
)
def test_what_is_not_read_is_named(path, content, message):
    photo("set/a.jpg")
    write(f"set/{path}", content)
    with pytest.raises(InputError, match=f"{path}: .*{message}"):
        read()


@pytest.mark.parametrize("name", ["shapes", "coordinates"])
def test_a_categorys_name_does_not_hide_the_format(name):
    for split in ("train", "val"):
        photo(f"set/{split}/a.jpg")
        write(f"set/{split}/labels.json", coco({1: name, 2: "dog"}))
    assert len(read()) == 2 and "val" in read(split="val").image_files[0]


@pytest.mark.parametrize(
    "entry",
    [
        {"bbox": [30, 40, 60, 80]},
        # Its polygons are percentages of the upright photo, times the stored size.
        {"bbox": [40, 30, 80, 60], "segmentation": [[40, 30, 120, 30, 120, 90]]},
    ],
)
def test_label_studio_states_the_stored_size_but_draws_upright(entry):
    exif = Image.Exif()
    exif[0x0112] = 6
    photo("set/a.jpg", (400, 300), exif=exif)
    content = coco({0: "dog"}, **entry) | {"info": {"contributor": "Label Studio"}}
    content["images"][0] |= {"width": 400, "height": 300}
    write("set/result.json", content)
    assert (contents(read()), problems(read())) == ({"a": [("dog", [30, 40, 90, 120])]}, "")


def test_two_corners_in_place_of_a_size_are_reported_as_that():
    photo("set/a.jpg")
    write("set/labels.json", coco({1: "dog"}, bbox=[50, 20, 90, 70]))
    assert "labels.json: 1 of 1 box" in problems(read()) and "two corners" in problems(read())
