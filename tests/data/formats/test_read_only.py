"""LabelMe, CVAT, CreateML, CSV and lists. Photos are 200×100, and the true box is PART's."""

import numpy as np
import pytest

from configs.recipes import load_recipe
from data.reading.labels import read_split
from tests.helpers import contents, photo, problems, read, voc_object, voc_xml, write
from utils.messages import InputError

PART = ("part", [100, 40, 140, 80])
BOX = '<box label="part" xtl="100" ytl="40" xbr="140" ybr="80"/>'
TENSORFLOW = "filename,width,height,class,xmin,ymin,xmax,ymax\n"
CENTRE = {"label": "part", "coordinates": {"x": 120, "y": 60, "width": 40, "height": 40}}


def labelme(*shapes):
    return {"version": "5", "shapes": shapes, "imagePath": "..\\a.jpg"} | {
        "imageWidth": 200,
        "imageHeight": 100,
    }


def shape(kind, *points, **more):
    return {"label": "part", "shape_type": kind, "points": points} | more


def cvat(shapes, meta="", image='name="a.jpg"'):
    image = f'<image id="0" {image} width="200" height="100">{shapes}</image>'
    return f"<annotations><version>1.1</version><meta>{meta}</meta>{image}</annotations>"


def coco(**entry):
    return {
        "images": [{"id": 1, "file_name": "a.jpg", "width": 200, "height": 100}],
        "categories": [{"id": 1, "name": "part"}],
        "annotations": [{"image_id": 1, "category_id": 1, "bbox": [100, 40, 40, 40]} | entry],
    }


def voc(*objects):
    return voc_xml(*objects, size=(200, 100))


def dataset(files, photos=("a.jpg",)):
    for name in photos:
        photo(f"set/{name}", (200, 100))
    for path, content in files.items():
        write(f"set/{path}", content)
    return "set"


# A 20×40 box turned by 90° is 40×20, and a square of side 40/√2 turned by 45° spans 40.
SIDE = 40 / 2**0.5
LOW, HIGH = (120 - SIDE / 2, 60 - SIDE / 2), (120 + SIDE / 2, 60 + SIDE / 2)
TURNED = "<attributes><attribute><name>rotation</name><value>45</value></attribute></attributes>"
SAME_PART = {
    "LabelMe rectangle, dragged up": ("a.json", labelme(shape("rectangle", [140, 40], [100, 80]))),
    "LabelMe polygon": ("a.json", labelme(shape("polygon", [100, 40], [140, 50], [110, 80]))),
    "LabelMe circle": ("a.json", labelme(shape("circle", [120, 60], [132, 76]))),
    "LabelMe by imagePath": ("x/b.json", labelme(shape("rectangle", [100, 40], [140, 80]))),
    "LabelMe group and keypoint": (
        "a.json",
        labelme(
            shape("polygon", [100, 40], [110, 40], [110, 80], group_id=0),
            shape("polygon", [130, 50], [140, 50], [140, 60], group_id=0),
            shape("point", [5, 5], label="nose"),
        ),
    ),
    "CVAT box and tag": ("annotations.xml", cvat(BOX + '<tag label="day"/>')),
    "CVAT rotation": (
        "annotations.xml",
        cvat(
            '<box label="part" xtl="{}" ytl="{}" xbr="{}" ybr="{}" rotation="45"/>'.format(
                *LOW, *HIGH
            )
        ),
    ),
    "CVAT polygon": ("x.xml", cvat('<polygon label="part" points="100,40;140,50;110,80"/>')),
    "CVAT ellipse": ("x.xml", cvat('<ellipse label="part" cx="120" cy="60" rx="20" ry="20"/>')),
    "CVAT mask": (
        "x.xml",
        cvat('<mask label="part" rle="0, 1600" left="100" top="40" width="40" height="40"/>'),
    ),
    "CVAT skeleton": (
        "x.xml",
        cvat(
            '<skeleton label="part"><points points="100,80"/><points points="140,40"/>'
            '<points outside="1" points="0,0"/></skeleton>'
        ),
    ),
    "CreateML": ("_annotations.createml.json", [{"image": "a.jpg", "annotations": [CENTRE]}]),
    "CreateML, as Apple spells it": (
        "x.json",
        [{"imagefilename": "a.jpg", "annotation": [CENTRE]}],
    ),
    "TensorFlow CSV": ("x.csv", TENSORFLOW + "a.jpg,200,100,part,100,40,140,80"),
    "VoTT": (
        "x.csv",
        '"image","xmin","ymin","xmax","ymax","label"\r\n"a.jpg",100,40,140,80,"part"',
    ),
    "a spreadsheet's CSV": (
        "x.csv",
        "\ufeffMy boxes;;\n\nFile name;Label;X min;Y min;X max;Y max\n"
        "a.jpg; part;100,000;40;140;80\n;;",
    ),
    "four corners": (
        "x.csv",
        "filename,label,x1,y1,x2,y2,x3,y3,x4,y4\na.jpg,part,100,40,140,42,139,80,101,78",
    ),
    "Open Images": (
        "x.csv",
        'ImageID,Source,LabelName,XMin,XMax,YMin,YMax,IsGroupOf\na,,/m/01,0.5,"0,7",.4,.8,0',
    ),
    "list with commas": ("x.txt", "/home/x/a.jpg 100,40,140,80,1\n"),
    "list with spaces": ("x.txt", "a.jpg 100 40 140 80 1 \n"),
    "list with a count": ("x.txt", "a.jpg 1 100 40 140 80 1"),
    "rows by name": ("a.txt", "part 100 40 140 80\r\n"),
    "robndbox": (
        "a.xml",
        voc(
            f"<object><name>part</name><robndbox><cx>120</cx><cy>60</cy><w>{SIDE}</w><h>{SIDE}</h>"
            f"<angle>{np.pi / 4}</angle></robndbox></object>"
        ),
    ),
    "CVAT's rotation in VOC": ("a.xml", voc(voc_object("part", [*LOW, *HIGH], TURNED))),
    "CVAT's rotation in COCO": (
        "x.json",
        coco(bbox=[*LOW, SIDE, SIDE], attributes={"rotation": 45}),
    ),
    "CVAT's mask in COCO": (
        "x.json",
        coco(iscrowd=1, segmentation={"counts": [0], "size": [100, 200]}, attributes={}),
    ),
    "COCO polygon alone": ("x.json", coco(bbox=[], segmentation=[[100, 40, 140, 50, 110, 80]])),
}


@pytest.mark.parametrize(("path", "content"), SAME_PART.values(), ids=SAME_PART)
def test_the_same_box_from_every_tool(path, content):
    names = {"obj.names": "other\npart", "class-descriptions.csv": "/m/01,part"}
    images = read(dataset({path: content} | names))
    assert (list(contents(images).values()), problems(images)) == ([[PART]], "")


@pytest.mark.parametrize("name", ["CVAT box and tag", "CreateML", "VoTT", "list with commas"])
def test_a_file_of_many_images_may_be_given_itself(name):
    path, content = SAME_PART[name]
    dataset({path: content, "classes.txt": "other\npart"})
    assert contents(read(f"set/{path}")) == {"a": [PART]}


@pytest.mark.parametrize(
    ("path", "content"),
    [
        ("a.txt", "part 100 40 140 80 difficult"),
        ("x.csv", "ImageID,LabelName,XMin,XMax,YMin,YMax,IsGroupOf\na,part,.5,.7,.4,.8,1"),
        ("x.xml", cvat(BOX[:-2] + '><attribute name="difficult">true</attribute></box>')),
        ("x.json", coco(iscrowd=1, segmentation={"counts": [0], "size": [100, 200]})),
    ],
)
def test_a_class_that_is_all_difficult_is_reported(path, content):
    images = read(dataset({path: content}))
    assert contents(images) == {"a": [(*PART, True)]}
    assert "every part is marked difficult" in problems(images)


@pytest.mark.parametrize(
    ("path", "content", "message"),
    [
        ("x.csv", "a.jpg,100,40,140,80,part", "is no CSV of boxes"),
        ("x.csv", "filename,xmin,ymin,xmax,ymax\na.jpg,1,1,9,9", "no column for the class"),
        ("x.csv", TENSORFLOW + 'a.jpg,200,100,part,"1,100",40,140,80', "line 2: 1,100 may be"),
        ("x.csv", TENSORFLOW + "a.jpg,200,100,part,100,5,40,140,80", "line 2: has more cells"),
        ("x.csv", TENSORFLOW + "a.jpg,200,100,part,.5,.4,.7,.8", "fractions"),
        ("x.json", coco(bbox=[0.5, 0.4, 0.2, 0.4]), "fractions"),
        ("x.txt", "a.jpg 100,40,140,80,0\na.jpg 100,40,140,80", "line 2: each box is five"),
        ("a.txt", "part 100 40 140 80\npart 0.9 100 40 140 80", "line 2: .* no score"),
        ("a.json", labelme({"label": "part"}), "lacks 'points'"),
        ("x.json", [{"image": "a.jpg", "annotations": [{"label": "part"}]}], "lacks 'coordinates'"),
        ("x.xml", cvat(BOX)[:-9], "not valid XML"),
        (
            "metadata.jsonl",
            '{"file_name": "a.jpg", "objects": {"bbox": [[100, 40, 140, 80]], "label": [0]}}',
            "would fit as two corners",
        ),
        pytest.param("metadata.jsonl", '{"bbox": ' + "[" * 10**5, "recursion", id="nested"),
    ],
)
def test_what_is_ambiguous_or_damaged_is_named(path, content, message):
    with pytest.raises(InputError, match=f"{path}: .*{message}"):
        read_split([dataset({path: content})], "all", load_recipe())


def test_csv_files_are_splits_and_one_of_all_the_images_adds_nothing():
    a, b = (f"{name}.jpg,200,100,part,100,40,140,80\n" for name in "ab")
    background = "c.jpg,200,100,,,,,"
    files = {
        "train_labels.csv": a + background,
        "test_labels.csv": b,
        "all.csv": a + b + background,
    }
    dataset({path: TENSORFLOW + rows for path, rows in files.items()}, ["a.jpg", "b.jpg", "c.jpg"])
    assert contents(read(split="trainval")) == {"a": [PART], "c": []}
    assert (contents(read(split="test")), problems(read())) == ({"b": [PART]}, "")


def test_lists_beside_a_test_list_train():
    lists = {"voc2007.txt": "a.jpg 1 1 9 9 0 100 40 140 80 2", "voc2007test.txt": "b.jpg 1,1,9,9,1"}
    dataset(lists, ["a.jpg", "b.jpg"])
    assert contents(read(split="trainval")) == {"a": [("0", [1, 1, 9, 9]), ("2", PART[1])]}
    assert list(contents(read(split="test"))) == ["b"]


def test_a_cvat_projects_subsets_and_labels():
    labels = "".join(f"<label><name>{name}</name></label>" for name in ("zebra", "part"))
    labels += "<label><name>knee</name><parent>zebra</parent></label>"
    xml = cvat(
        BOX, f"<project><labels>{labels}</labels></project>", 'name="a.jpg" subset="Validation"'
    )
    dataset({"annotations.xml": xml}, ["images/Train/a.jpg", "images/Validation/a.jpg"])
    images = read(split="val")
    assert images.classes == ("zebra", "part") and "Validation" in images.image_files[0]


def test_labelimgs_three_formats_in_one_folder(capsys):
    files = {"a.xml": voc(PART), "b.txt": "1 .6 .6 .2 .4", "classes.txt": "zebra\npart"}
    files["train1.json"] = [{"image": "train1.jpg", "annotations": [CENTRE]}]
    images = read(dataset(files, ["a.jpg", "b.jpg", "train1.jpg"]))
    assert (contents(images), problems(images)) == (
        {"a": [PART], "b": [PART], "train1": [PART]},
        "",
    )
    assert "also read YOLO txt, for 1 image" in capsys.readouterr().err


def test_a_caption_is_no_label():
    images = read(dataset({"a.xml": voc(PART), "b.txt": "a part"}, ["a.jpg", "b.jpg"]))
    assert list(contents(images)) == ["a"] and "b.jpg: has no labels" in problems(images)


TRIANGLES = {  # the lower left half of PART's box
    "YOLO": ("a.txt", "0 .5 .4 .7 .8 .5 .8"),
    "COCO": ("x.json", coco(segmentation=[[100, 40, 140, 80, 100, 80]])),
    "LabelMe": ("a.json", labelme(shape("polygon", [100, 40], [140, 80], [100, 80]))),
    "CVAT": ("x.xml", cvat('<polygon label="part" points="100,40;140,80;100,80"/>')),
}


def masks(files):
    recipe = load_recipe(changes={"copy_paste": 0.5})
    return np.unpackbits(read_split([dataset(files)], "all", recipe).masks).reshape(-1, 16, 16)


@pytest.mark.parametrize(("path", "content"), TRIANGLES.values(), ids=TRIANGLES)
def test_a_polygon_is_a_mask_in_its_box_for_copy_paste(path, content):
    (mask,) = masks({path: content})
    assert mask[np.tril_indices(16, -1)].all() and not mask[np.triu_indices(16, 1)].any()
    assert (read().masks == 255).all()


def test_a_mask_follows_its_box_when_that_is_clipped():
    plain, clipped = masks({"a.txt": "0 .5 .5 .2 .2\n0 .9 .4 1.1 .8 .9 .8"})
    rows, columns = np.indices((16, 16))  # the left half of the triangle is left
    assert plain.all() and clipped[rows > columns / 2].all()
    assert not clipped[rows < columns / 2 - 1].any()
