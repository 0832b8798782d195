import pytest
from PIL import Image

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


def test_a_few_images_without_a_label_are_background_and_more_are_unfinished(capsys):
    for n in range(9):
        labelled(ROW, n)
    photo("set/bare.jpg")
    write("set/lonely.txt", ROW)
    write("set/README.txt", "made by hand")
    images = read()
    assert (len(images), contents(images)["bare"], len(images.problems)) == (10, [], 2)
    assert "lonely.txt: has no image" in problems(images)
    photo("set/later.jpg")
    assert list(contents(read())) == [*"012345678"]
    assert "left out 2 of the 11 images" in capsys.readouterr().err
    assert len(read(unlabelled_as_background=True)) == 11


def test_each_split_is_finished_or_not_by_itself():
    for n in range(20):
        labelled(ROW, f"train/{n}")
    labelled(ROW, "val/a"), photo("set/val/bare.jpg"), photo("set/train/lawn.jpg")
    assert (len(read(split="train")), list(contents(read(split="val")))) == (21, ["a"])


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


def described(text, rows=ROW):
    photo("set/images/train/a.jpg")
    write("set/labels/train/a.txt", rows)
    write("set/data.yaml", f"train: images/train\n{text}")
    return read_split(["set"], "all", load_recipe())


@pytest.mark.parametrize(
    ("shape", "points"),
    [("2, 2", ".2 .3 .4 .6"), ("1, 3", ".2 .3 2"), ("2, 3", "0 0 0 .2 .3 1 .9")],
)
def test_pose_rows_give_their_box(shape, points):
    images = described(f"names: [cat, dog]\nkpt_shape: [{shape}]", f"{ROW.strip()} {points}")
    assert contents(images) == {"a": [DOG]}


def test_a_declared_list_is_taken_as_written():
    images = described("names: [A, a, B]", ROW + "0 .5 .5 1 1")
    assert (images.classes, images.labels.tolist()) == (("A", "a", "B"), [2, 1])


@pytest.mark.parametrize(
    ("text", "rows", "message"),
    [
        (
            "nc: 3\nnames: [cat dog, bird]",
            ROW,
            "data.yaml: `nc` is 3 .* comma missing in 'cat dog'",
        ),
        ("nc: 3", "7 .5 .5 1 1", "a.txt: line 1: class id 7 is past the 3"),
        ("nc: 2\nkpt_shape: [2, 3]", "1 .5 .5 1 1 .1 .1", "line 1: has 7 numbers, but `kpt_shape`"),
        ("nc: 2", "1 .5 .5 1 1 .1 .1 2 .2 .2 2", "line 1: .* give `kpt_shape`"),
    ],
)
def test_a_yaml_that_disagrees_with_itself_or_its_rows(text, rows, message):
    with pytest.raises(InputError, match=message):
        described(text, rows)


def test_another_machines_path_gets_a_note(capsys):
    assert contents(described("names: [cat, dog]\npath: /home/someone/data")) == {"a": [DOG]}
    assert "/home/someone/data, is not here" in capsys.readouterr().err


@pytest.mark.parametrize("start", ["configs", ".", "datasets", "../datasets", "elsewhere"])
def test_path_starts_wherever_ultralytics_would_start_it(start, here, monkeypatch):
    monkeypatch.setenv("YOLO_CONFIG_DIR", str(here))
    write("Ultralytics/settings.json", {"datasets_dir": str(here / "elsewhere")})
    photo(f"{start}/pets/images/a.jpg")
    write(f"{start}/pets/labels/a.txt", ROW)
    path = write("configs/pets.yaml", "path: pets\ntrain: images\nnames: [cat, dog]")
    assert contents(read(path)) == {"a": [DOG]}


def test_label_studios_ids_are_in_its_notes(capsys):
    photo("set/images/a.jpg")
    write("set/labels/a.txt", "3" + ROW[1:])
    write("set/classes.txt", "dog\ncat")
    write("set/notes.json", {"categories": [{"id": 3, "name": "dog"}, {"id": 1, "name": "cat"}]})
    assert (read().classes, contents(read())) == (("cat", "dog"), {"a": [DOG]})
    assert "COCO" not in capsys.readouterr().err


@pytest.mark.parametrize("header", ["", "image,label\n"])
def test_csv_files_of_images_and_labels_are_the_splits(header):
    for split, name in (("train", "a"), ("test", "b")):
        photo(f"set/images/{name}.jpg")
        write(f"set/labels/for {name}.txt", ROW)
        write(f"set/{split}.csv", f"{header}{name}.jpg,for {name}.txt\n")
    assert contents(read(split="trainval")) == {"a": [("1", DOG[1])]}
    assert contents(read(split="test")) == contents(read("set/test.csv")) == {"b": [("1", DOG[1])]}


def test_rows_with_the_top_left_corner_are_reported_as_that():
    found = problems(read(labelled("0 .02 .05 .6 .7")))
    assert "would fit as the top-left corner" in found and "1 box up to 28 pixels past" in found


def test_labels_on_a_turned_photo_get_a_note(capsys):
    labelled(ROW)
    exif = Image.Exif()
    exif[0x0112] = 6
    photo("set/a.jpg", (80, 100), exif=exif)
    assert contents(read()) == {"a": [DOG]}
    assert "EXIF rotation on 1 photo" in capsys.readouterr().err


def test_names_without_their_indent_are_read_and_reported():
    photo("set/images/a.jpg")
    write("set/labels/a.txt", "1 0.3 0.5 0.4 0.5")
    write("set/data.yaml", "train: images\nnames:\n0: part\n1: dog\n")
    images = read()
    assert images.classes == ("part", "dog") and contents(images) == {"a": [DOG]}
    assert "data.yaml: the lines under `names:` are not indented" in problems(images)


@pytest.mark.parametrize(
    "paths", ["path: ../../sets/parts\ntrain: images", "train: ../../sets/parts/images"]
)
def test_yolov5s_paths_start_from_the_project(paths):
    photo("sets/parts/images/a.jpg")
    photo("code/project/data/images/bus.jpg")
    write("sets/parts/labels/a.txt", "0 0.3 0.5 0.4 0.5")
    described = write("code/project/data/parts.yaml", f"{paths}\nnames: [dog]")
    assert contents(read(described)) == {"a": [DOG]}


@pytest.mark.parametrize("data", ["set", "set/obj.data"])
def test_a_data_file_whose_lists_hold_the_boxes(data):
    for name in ("p0", "p1", "p2"):
        photo(f"set/{name}.jpg")
    write("set/first.txt", "p0.jpg 10,20,50,60,1\np1.jpg")
    write("set/second.txt", "p2.jpg 1,2,30,40,0")
    write("set/obj.names", "ant\ndog")
    write("set/obj.data", "classes=2\ntrain=first.txt\nvalid=second.txt\nnames=obj.names")
    assert contents(read(data, "train")) == {"p0": [DOG], "p1": []}
    assert contents(read(data, "val")) == {"p2": [("ant", [1, 2, 30, 40])]}


def test_a_classes_txt_that_differs_from_the_yaml_is_reported():
    """LabelImg writes it anew, with the classes in the order in which it met them."""
    photo("set/images/a.jpg"), write("set/labels/a.txt", "0 0.3 0.5 0.4 0.5")
    write("set/data.yaml", "train: images\nnames: [cat, dog]")
    write("set/labels/classes.txt", "cat")
    assert problems(read()) == ""
    write("set/labels/classes.txt", "dog\ncat")
    assert "set/labels/classes.txt: is not read, and differs" in problems(read())
