import pytest

from configs.recipes import load_recipe
from data.reading.labels import read_split
from tests.helpers import DOG, contents, photo, problems, read, write
from utils.messages import InputError

ROW = "1 0.3 0.5 0.4 0.5\n"  # DOG, in a 100×80 image
NAMES = "cat\ndog\n"

LAYOUTS = {
    "beside": ("set", "a.jpg", {"a.txt": ROW, "classes.txt": NAMES}),
    "folders": ("set", "images/a.jpg", {"labels/a.txt": ROW, "labels/classes.txt": NAMES}),
    "any folders": ("set", "pics/a.jpg", {"boxes/a.txt": ROW, "obj.names": NAMES}),
    "names as a list": (
        "set",
        "images/train/a.jpg",
        {"labels/train/a.txt": ROW, "data.yaml": "train: images/train\nnames: [no, dog]"},
    ),
    "names as a map": (
        "set/mine.yml",
        "images/train/a.jpg",
        {
            "labels/train/a.txt": ROW,
            "mine.yml": "path: /gone\ntrain: [images/train]\nval:\nnames:\n  1: dog\n  0: cat",
        },
    ),
    "roboflow": (
        "set",
        "train/images/a.jpg",
        {"train/labels/a.txt": ROW, "data.yaml": "train: ../train/images\nnames: ['cat', 'dog']"},
    ),
    "images twice": (
        "set",
        "images/x/images/a.jpg",
        {"images/x/labels/a.txt": ROW, "data.yaml": "train: images/x/images\nnames: [cat, dog]"},
    ),
    "darknet": (
        "set",
        "obj/a.jpg",
        {
            "obj/a.txt": ROW,
            "obj.data": "classes = 2\ntrain = data/train.txt\nnames = data/obj.names",
            "train.txt": "data/obj/a.jpg\r\n",
            "obj.names": NAMES,
        },
    ),
    "list file": (
        "set/mine.txt",
        "images/a.jpg",
        {"labels/a.txt": ROW, "mine.txt": "C:\\old\\images\\a.jpg", "classes.txt": NAMES},
    ),
    "class JSON": ("set", "a.jpg", {"a.txt": ROW, "pascal_voc_classes.json": ["cat", "dog"]}),
}


@pytest.mark.parametrize(("root", "image", "files"), LAYOUTS.values(), ids=LAYOUTS)
def test_layouts(root, image, files):
    photo(f"set/{image}")
    for path, content in files.items():
        write(f"set/{path}", content)
    images = read(root)
    assert (contents(images), images.labels.tolist(), problems(images)) == ({"a": [DOG]}, [2], "")


def labelled(rows, name="a"):
    photo(f"set/{name}.jpg")
    write(f"set/{name}.txt", rows)
    write("set/classes.txt", NAMES)
    return "set"


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ("\ufeff1\t0.3  0.5 0.4 0.5 \r\n\r\n", [DOG]),
        ("1.0 3e-1 .5 0.4 0.5", [DOG]),
        ("1 0.3 0.5 0.4 0.5 0.97", [DOG]),
        (ROW * 2, [DOG]),
        ("1 0.1 0.25 0.5 0.4 0.3 0.75\n0 0.5 0.5 1 1", [DOG, ("cat", [0, 0, 100, 80])]),
        ("1 0.9 0.5 0.22 1.01", [("dog", [79, 0, 100, 80])]),
        ("", []),
    ],
)
def test_rows(rows, expected):
    images = read(labelled(rows, "x_jpg.rf.1a2b"))
    assert (contents(images), problems(images)) == ({"x_jpg.rf.1a2b": expected}, "")


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("1 30 40 40 40", "line 2: looks like pixels"),
        ("2 0.3 0.5 0.4 0.5", "line 2: class id 2 is past the 2 names"),
        ("1 0,3 0,5 0,4 0,5", "line 2: has commas"),
        ("dog 0.3 0.5 0.4 0.5", "line 2: starts with 'dog'"),
        ("1 0.3 0.5", "line 2: a row is"),
        ("1 0.3 0.5 x 0.5", "line 2: .*'x'"),
    ],
)
def test_a_bad_row_names_its_file_and_line(row, message):
    with pytest.raises(InputError, match=rf"a\.txt: {message}"):
        read_split([labelled(ROW + row)], "all", load_recipe())


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le"])
def test_other_encodings_are_not_guessed(encoding):
    with pytest.raises(InputError, match=r"a\.txt: .*UTF-8"):
        read_split([labelled(ROW.encode(encoding))], "all", load_recipe())


def test_an_image_without_a_label_is_background():
    labelled(ROW)
    photo("set/bare.jpg")
    write("set/lonely.txt", ROW)
    write("set/README.txt", "made by hand")
    images = read()
    assert (contents(images), len(images.problems)) == ({"a": [DOG], "bare": []}, 2)
    assert "lonely.txt: has no image" in problems(images)


def test_one_label_for_two_images_is_reported():
    labelled(ROW, "b")
    labelled(ROW)
    photo("set/a.png")
    images = read()
    assert list(contents(images)) == ["b"] and "a.txt: a could be" in problems(images)


def test_without_names_the_ids_are_the_names():
    photo("set/a.jpg")
    write("set/a.txt", ROW)
    assert (read().classes, read().labels.tolist()) == (("0", "1"), [2])


def test_each_folder_may_have_its_own_order_of_names():
    for split, names, label in (("train", NAMES, "1"), ("val", "dog\ncat", "0")):
        photo(f"set/{split}/{split}1.jpg")
        write(f"set/{split}/{split}1.txt", label + ROW[1:])
        write(f"set/{split}/classes.txt", names)
    assert contents(read()) == {"train1": [DOG], "val1": [DOG]}


def test_a_photo_of_a_train_is_no_split_list():
    photo("set/train1.jpg")
    write("set/train1.txt", ROW)
    write("set/classes.txt", NAMES)
    assert contents(read()) == {"train1": [DOG]}
