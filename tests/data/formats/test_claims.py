"""A photo answers to one record, in every format."""

import os

import pytest

from configs.recipes import load_recipe
from data.reading.labels import open_sources
from tests.data.formats.label_files import FORMATS, MANY_IMAGES, coco, csv, write_labels
from tests.helpers import DOG, contents, photo, problems, read, write
from utils.files import shown
from utils.messages import InputError

ANT = ("ant", [1, 2, 30, 40])


def photos(paths):
    for path in paths.split():
        photo(f"set/{path}.jpg")


def labelled(split="all"):
    """{photo: [class, …]}, and the problems."""
    (source,) = open_sources(["set"], load_recipe())
    images = source.subset(source.rows(split))
    found = {
        shown(file).replace(os.sep, "/")[4:-4]: [
            images.classes[k - 1] for k in images.objects(row)[1]
        ]
        for row, file in enumerate(images.image_files.tolist())
    }
    assert len(found) == len(images)
    return found, problems(images)


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("objects", [[ANT], [DOG]], ids=["other boxes", "the same boxes"])
def test_a_missing_photos_boxes_stay_off_its_namesake(format, objects):
    photos("cam1/0001")
    write_labels(format, "", [("cam2/0001.jpg", objects), ("cam1/0001.jpg", [DOG])])
    found, said = labelled()
    assert found == {"cam1/0001": ["dog"]} and "cam2/0001" in said


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("is_labelled", [True, False])
def test_and_off_one_in_the_test_split(format, is_labelled):
    photos("train/1 test/2 test/3")
    write_labels(format, "train", [("1.jpg", [DOG]), ("3.jpg", [ANT])])
    write_labels(format, "test", [("2.jpg", [DOG]), ("3.jpg", [DOG])][: 1 + is_labelled])
    found, said = labelled()
    expected = ["train/1", "test/2", "test/3"][: 2 + is_labelled]
    assert found == {path: ["dog"] for path in expected} and "no image" in said


def test_a_folder_that_is_gone_is_not_replaced_by_one_that_other_rows_name():
    photos("cam1/1 cam1/2")
    write_labels("csv", "", [("cam1/1.jpg", [DOG]), ("cam2/2.jpg", [ANT])])
    found, said = labelled()
    assert found == {"cam1/1": ["dog"]} and "cam2/2.jpg: has no image" in said


def test_paths_from_two_machines_find_their_photos_in_one_folder():
    photos("images/1 images/2")
    write_labels("csv", "", [("images/1.jpg", [DOG]), ("/data/upload/7/2.jpg", [ANT])])
    assert labelled() == ({"images/1": ["dog"], "images/2": ["ant"]}, "")


def test_a_date_is_no_prefix_of_an_upload():
    photos("001 002")
    write_labels("csv", "", [("20240517-001.jpg", [ANT]), ("002.jpg", [DOG])])
    assert labelled()[0] == {"002": ["dog"]}


def test_the_files_of_several_folds_give_a_photo_once_to_each_split():
    photos("a b c")
    for held in "abc":
        write(f"set/fold_{held}_val.json", coco([(f"{held}.jpg", [DOG])]))
        write(
            f"set/fold_{held}_train.json", coco([(f"{n}.jpg", [DOG]) for n in "abc" if n != held])
        )
    assert labelled("train")[0] == {name: ["dog"] for name in "abc"}


def test_a_yolo_list_does_not_train_on_a_namesake():
    photos("train/1 test/3")
    write_labels("yolo", "", [(f"{p}.jpg", [DOG]) for p in ("train/1", "train/3", "test/3")])
    write("set/train.txt", "train/1.jpg\ntrain/3.jpg"), write("set/test.txt", "test/3.jpg")
    assert list(labelled("train")[0]) == ["train/1"] and list(labelled("test")[0]) == ["test/3"]


@pytest.mark.parametrize(("others", "expected"), [("", "123"), ("val/1", "12")])
def test_photos_may_be_dealt_into_new_splits_unless_their_names_repeat(others, expected):
    photos(f"train/1 train/2 val/3 val/4 {others}")
    write("set/train.csv", csv([(f"{n}.jpg", [DOG]) for n in "123"]))
    write("set/val.csv", csv([("4.jpg", [DOG])]))
    assert "".join(path[-1] for path in labelled("train")[0]) == expected


@pytest.mark.parametrize("format", FORMATS)
def test_two_uploads_of_one_name_are_both_left_out(format):
    photos("images/IMG_1 images/IMG_2")
    uploads = {
        "aaaaaaa1-IMG_1.jpg": [DOG],
        "bbbbbbb2-IMG_1.jpg": [ANT],
        "ccccccc3-IMG_2.jpg": [DOG],
    }
    write_labels(format, "", list(uploads.items()))
    found, said = labelled()
    assert found == {"images/IMG_2": ["dog"]}
    assert "aaaaaaa1-IMG_1" in said and "bbbbbbb2-IMG_1" in said


@pytest.mark.parametrize("format", FORMATS)
def test_an_upload_is_matched_though_label_studio_renamed_it(format):
    photo("set/images/IMG 2 (1).jpg"), photo("set/images/IMG_1.jpg")
    write_labels(format, "", [("aaaaaaa1-IMG_2_1.jpg", [DOG]), ("bbbbbbb2-IMG_1.jpg", [ANT])])
    assert labelled()[0] == {"images/IMG 2 (1)": ["dog"], "images/IMG_1": ["ant"]}
    photo("set/images/IMG_2_1.jpg")
    assert "could be" in labelled()[1] and list(labelled()[0]) == ["images/IMG_1"]


@pytest.mark.parametrize("format", FORMATS)
def test_two_exports_must_agree(format):
    photos("images/a images/b")
    write_labels(format, "january", [("a.jpg", [DOG, ANT])])
    write_labels(format, "march", [("a.jpg", [ANT, DOG]), ("b.jpg", [DOG])])
    assert {k: sorted(v) for k, v in labelled()[0].items()} == {
        "images/a": ["ant", "dog"],
        "images/b": ["dog"],
    }
    write_labels(format, "march", [("a.jpg", [ANT]), ("b.jpg", [DOG])])
    with pytest.raises(InputError, match=r"january.*disagrees with set.march.* about .*a\.jpg; "):
        labelled()
    if format in MANY_IMAGES:
        assert [box for _, box in contents(read(f"set/march/{MANY_IMAGES[format][0]}"))["a"]] == [
            ANT[1]
        ]


def test_one_path_in_two_spellings_is_one_record():
    photos("x/a")
    write_labels("csv", "", [("./x/a.jpg", [DOG]), ("x\\a.jpg", [ANT])])
    assert labelled() == ({"x/a": ["dog", "ant"]}, "")


def test_rows_of_one_photo_in_two_splits_are_left_out():
    photos("a b")
    write("set/train.csv", csv([("a.jpg", [DOG]), ("b.jpg", [DOG])]))
    write("set/val.csv", csv([("a.jpg", [ANT])]))
    found, said = labelled()
    assert found == {"b": ["dog"]} and "2 records in train and val" in said


SCORED = coco([("a.jpg", [ANT])])
SCORED["annotations"][0]["score"] = 0.3
PREDICTIONS = {
    "found.csv": "image,frame,time,label,score,x1,y1,x2,y2,track\na.jpg,,,ant,0.3,1,2,30,40,\n",
    "found.json": SCORED,
}


@pytest.mark.parametrize("name", PREDICTIONS)
def test_predictions_are_labels_only_if_they_are_named(name):
    photos("a")
    path = write(f"set/{name}", PREDICTIONS[name])
    with pytest.raises(InputError, match=f"{name} has scores.* --data"):
        read()
    write_labels("csv", "", [("a.jpg", [DOG])])
    assert (contents(read()), contents(read(path))) == ({"a": [DOG]}, {"a": [ANT]})


def test_a_confidence_of_one_is_a_label():
    photos("a")
    write("set/a.csv", "ImageID,LabelName,Confidence,XMin,XMax,YMin,YMax\na,dog,1,.1,.5,.25,.75")
    assert contents(read()) == {"a": [DOG]}


def test_a_yolo_background_photo_does_not_take_the_label_of_one_in_no_split():
    photos("images/train/a images/train/b images/spare/b")
    write_labels("yolo", "labels", [("train/a.jpg", [DOG]), ("spare/b.jpg", [ANT])])
    write("set/data.yaml", "train: images/train\nnames: [ant, bee, dog]")
    assert contents(read(unlabelled_as_background=True)) == {"a": [DOG], "b": []}
