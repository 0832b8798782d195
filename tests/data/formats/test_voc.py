import os
import unicodedata

import pytest

from configs.recipes import load_recipe
from data.reading.labels import read_split
from tests.helpers import DOG, contents, photo, problems, read, voc_object, voc_set, voc_xml, write
from utils.messages import InputError

PLAIN = voc_xml(DOG)
BOX = "<bndbox><xmin>10</xmin><ymin>20</ymin><xmax>50</xmax><ymax>60</ymax></bndbox>"
PART = "<part><name>head</name><bndbox><xmin>1</xmin><ymin>1</ymin><xmax>2</xmax><ymax>2</ymax></bndbox></part>"  # noqa: E501


def declared(encoding):
    text = f'<?xml version="1.0" encoding="{encoding}"?>' + voc_xml(
        DOG, extra="<folder>狗</folder>"
    )
    return text.encode(encoding)


SAME_DOG = {
    "UTF-8": declared("UTF-8"),
    "GBK": declared("GBK"),
    "UTF-16": declared("UTF-16"),
    "BOM": "\ufeff" + PLAIN,
    "comments": voc_xml(("d<!-- o -->og", DOG[1]), extra="<!-- <object/> -->"),
    "tag order": (
        "<annotation><object><bndbox><ymax>60</ymax><xmax>50</xmax><ymin>20</ymin><xmin>10</xmin>"
        "</bndbox><name>dog</name></object><size><height>80</height><width>100</width></size>"
        "</annotation>"
    ),
    "unknown tags": voc_xml(voc_object(*DOG, "<mood><name>cat</name></mood>"), extra="<x/>"),
    "part first": voc_xml(voc_object(*DOG, PART)),
    "part last": voc_xml(f"<object><name>dog</name>{BOX}{PART}</object>"),
    "spaces": voc_xml((" Dog\n", [" 10 ", "20.0\n", "5e1", "\t60"])),
    "empty difficult": voc_xml(voc_object(*DOG, "<difficult/>")),
    "unspecified difficult": voc_xml(voc_object(*DOG, "<difficult>Unspecified</difficult>")),
    "wrong filename": voc_xml(DOG, extra="<filename>z.jpg</filename><path>C:\\z.jpg</path>"),
}


@pytest.mark.parametrize("xml", SAME_DOG.values(), ids=SAME_DOG)
def test_the_same_box_however_it_was_saved(xml):
    images = read(voc_set(a=xml))
    assert (contents(images), problems(images)) == ({"a": [DOG]}, "")


@pytest.mark.parametrize(
    ("box", "expected", "problem"),
    [
        ([10.5, 20.25, 50, 60], [10.5, 20.25, 50, 60], ""),
        ([-5, 20, 130, 81], [0, 20, 100, 80], "1 box up to 30 pixels past the border"),
        ([-1, 20, 101, 81], [0, 20, 100, 80], ""),
        ([10, 20, 10, 60], None, "has no area"),
        ([50, 20, 10, 60], None, "maximum below its minimum"),
        (["nan", 20, 50, 60], None, "not a number"),
        ([10, 20, "inf", 60], None, "not a number"),
        (["10,5", 20, 50, 60], None, "decimals need a point"),
        ([110, 20, 150, 60], None, "outside the image"),
    ],
)
def test_boxes_are_clipped_or_dropped_but_never_swapped(box, expected, problem):
    images = read(voc_set(a=voc_xml(("dog", box))))
    assert contents(images) == {"a": [("dog", expected)] if expected else []}
    assert problem in problems(images) and ("a.xml" in problems(images)) == bool(problem)


@pytest.mark.parametrize("size", [None, (0, 0), (33, 500), ("", "x")])
def test_a_wrong_size_gives_way_to_the_images(size):
    images = read(voc_set(a=voc_xml(DOG, size=size)))
    assert (contents(images), images.sizes.tolist()) == ({"a": [DOG]}, [[100, 80]])
    assert "a.xml" in problems(images)


def test_spellings_of_one_class():
    names = ["Café", unicodedata.normalize("NFD", "café "), "traffic light", "Ant"]
    images = read(
        voc_set(a=voc_xml(*((name, [n, n, n + 5, n + 5]) for n, name in enumerate(names))))
    )
    assert images.classes == ("Ant", "café", "traffic light")
    assert images.labels.tolist() == [2, 2, 3, 1]


def test_classes_come_from_all_splits():
    root = voc_set(
        a=voc_xml(("b", DOG[1])), b=voc_xml(("a", DOG[1])), splits={"train": "a", "val": "b"}
    )
    assert read(root, "train").labels.tolist() == [2]


@pytest.mark.parametrize(
    "classes",
    [{"dog": 2, "zebra": 1}, {"zebra": 0, "dog": 1}, ["zebra", "dog"], {"1": "dog", "0": "zebra"}],
)
def test_a_class_json_sets_the_order(classes):
    root = voc_set(a=PLAIN)
    assert read(root, classes=write("mine.json", classes)).labels.tolist() == [2]
    write("set/pascal_voc_classes.json", classes)
    assert read(root).classes == ("zebra", "dog")


@pytest.mark.parametrize(
    "text", ['{"a": 1, "b": 3}', '["a", "a "]', "[]", "{", "[1]", "[]".encode("utf-16")]
)
def test_a_bad_class_json_is_named(text):
    with pytest.raises(InputError, match=r"mine\.json"):
        read(voc_set(a=PLAIN), classes=write("mine.json", text))


def test_a_name_that_the_class_json_lacks():
    write("set/pascal_voc_classes.json", ["cat", "dog"])
    with pytest.raises(InputError, match=r"a\.xml: the class 'dgo' .* did you mean 'dog'"):
        read_split([voc_set(a=voc_xml(("dgo", DOG[1])))], "all", load_recipe())


def test_split_lists_as_people_write_them():
    names = ["a", "b.v2", "c d", "e 1", "f", "g", "h", "i"]
    text = "\ufeffa\r\n\r\n a \r\nb.v2\nc d.jpg\ne 1\nf  1\ng 0\nh -1\nJPEGImages/i.jpg\nghost\n"
    images = read(voc_set(splits={"train": text}, **dict.fromkeys(names, PLAIN)), "train")
    assert images.ids.tolist() == ["a", "b.v2", "c d", "e 1", "f", "g", "i"]
    assert "train.txt: line 11: ghost has no label and no image" in problems(images)


def test_per_class_lists_are_read_only_on_request():
    lists = {"train": "a", "val": "b", "trainval": "a\nb", "dog_train": "a -1\nc 1"}
    root = voc_set(a=PLAIN, b=PLAIN, c=PLAIN, splits=lists)
    assert sorted(read(root).ids.tolist()) == ["a", "b"]
    assert read(root, "dog_train").ids.tolist() == ["c"]


@pytest.mark.parametrize(
    ("label", "image", "root"),
    [
        ("set/annotations/a.xml", "set/images/a.JPG", "set"),
        ("set/annots/a.XML", "set/images/a.jpeg", "set"),
        ("set/a.xml", "set/a.png", "set"),
        ("set/train/a.xml", "set/train/a.jpg", "set"),
        ("VOCdevkit/VOC2012/Annotations/a.xml", "VOCdevkit/VOC2012/JPEGImages/a.jpg", "VOCdevkit"),
        (
            "datasets/VOCdevkit/VOC2012/Annotations/a.xml",
            "datasets/VOCdevkit/VOC2012/x/a.jpg",
            "VOC2012",
        ),
        ("set/Annotations/a.xml", "set/JPEGImages/a.jpg", "set/Annotations"),
        ("мои фото/a.xml", "мои фото/a.jpg", "мои фото"),
    ],
)
def test_layouts(label, image, root):
    write(label, PLAIN)
    photo(image)
    images = read(root)
    assert (contents(images), images.image_files.tolist()) == (
        {"a": [DOG]},
        [os.path.abspath(image)],
    )


def test_the_filename_tag_is_the_second_try_and_steals_nothing():
    voc_set(b=PLAIN)
    photo("set/JPEGImages/real name.jpg")
    write("set/Annotations/a.xml", voc_xml(DOG, extra="<filename>real name</filename>"))
    write("set/Annotations/copy.xml", voc_xml(extra="<filename>b.jpg</filename>"))
    images = read()
    assert contents(images) == {"a": [DOG], "b": [DOG]}
    assert "copy.xml: its image" in problems(images)


def test_one_stem_twice_is_settled_by_the_tag_or_the_folder_or_reported():
    for path in (
        "train/a.jpg",
        "valid/a.jpg",
        "train/b.jpg",
        "train/b.png",
        "train/c.jpg",
        "train/c.png",
    ):
        photo(f"set/{path}")
    for path, extra in (
        ("train/a", ""),
        ("valid/a", ""),
        ("train/b", "<filename>b.png</filename>"),
        ("train/c", ""),
    ):
        write(f"set/{path}.xml", voc_xml(DOG, extra=extra))
    train, val = read(split="train"), read(split="val")
    assert train.image_files.tolist() == [
        os.path.abspath(f"set/train/{n}") for n in ("a.jpg", "b.png")
    ]
    assert val.image_files.tolist() == [os.path.abspath("set/valid/a.jpg")]
    assert "c.xml: c could be" in problems(train)


def test_unpaired_and_stray_files():
    voc_set(a=PLAIN)
    photo("set/JPEGImages/bare.jpg")
    photo("set/SegmentationClass/a.png")
    write("set/Annotations/lonely.xml", PLAIN)
    for stray in ("Annotations/._a.xml", "__MACOSX/a.xml", "JPEGImages/Thumbs.db", "notes.txt"):
        write(f"set/{stray}", b"\0\5junk")
    write("set/project.xml", "<project/>")
    images = read()
    assert (contents(images), len(images.problems)) == ({"a": [DOG]}, 2)
    assert "bare.jpg: has no labels" in problems(images)
    assert "lonely.xml: has no image" in problems(images)
    assert contents(read(unlabelled_as_background=True)) == {"a": [DOG], "bare": []}


def test_labels_alone_trust_their_size(capsys):
    write("set/a.xml", voc_xml(("dog", [10, 20, 500, 60])))
    assert contents(read()) == {"a": [("dog", [10, 20, 100, 60])]}
    assert "sizes in its labels are trusted" in capsys.readouterr().err


def test_entities_are_never_resolved(here):
    secret = write(here / "secret.txt", "cat")
    doctype = f'<!DOCTYPE annotation SYSTEM "missing.dtd" [<!ENTITY x SYSTEM "{secret.as_uri()}">]>'
    images = read(voc_set(a=doctype + voc_xml(DOG, ("&x;", [1, 1, 9, 9]))))
    assert contents(images) == {"a": [DOG]}
    assert "no plain <name>" in problems(images)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (voc_xml(("café", DOG[1])).encode("cp1252"), "UTF-8"),
        (PLAIN[:-9], "not valid XML"),
        ("", "not valid XML"),
        (PLAIN + " " * 2**24, "limit of 16 MiB"),
    ],
    ids=["cp1252", "cut", "empty", "huge"],
)
def test_a_file_that_cannot_be_read_is_named(content, message):
    with pytest.raises(InputError, match=rf"b\.xml: .*{message}"):
        read_split([voc_set(a=PLAIN, b=content)], "all", load_recipe())


def test_cvats_tag_lists_are_no_splits():
    root = voc_set(a=PLAIN, b=PLAIN, splits={"default": "a\nb", "cat_default": "a  1\nb -1"})
    assert sorted(read(root).ids.tolist()) == ["a", "b"]
    with pytest.raises(InputError, match="it has default, all"):
        read(root, "other")


def test_csv_files_of_images_and_labels_are_the_splits():
    voc_set(a=PLAIN, b=PLAIN)
    write("set/train.csv", "image,label\na.jpg,a.xml")
    write("set/test.csv", "image,label\nb.jpg,b.xml")
    assert (contents(read(split="test")), problems(read())) == ({"b": [DOG]}, "")


def test_a_class_json_may_tell_two_spellings_apart():
    root = voc_set(a=voc_xml(("a", DOG[1]), ("A", DOG[1]), ("b", DOG[1])))
    assert read(root, classes=write("mine.json", ["A", "a", "B"])).labels.tolist() == [2, 1, 3]
