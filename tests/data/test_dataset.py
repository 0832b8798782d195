import numpy as np
import pytest
import torch
from lxml import etree
from torch.utils.data import DataLoader

from tests.helpers import DOG, photo, voc_object, voc_set, voc_xml, write
from yolov1 import My_Dataset, parse_xml_to_dict


@pytest.fixture
def root():
    hard = voc_object("cat", [60, 5, 90, 25], "<difficult>1</difficult>")
    return voc_set(a=voc_xml(DOG, hard), b=voc_xml(), splits={"train": "a\nb", "val": "b"})


def test_an_item(root):
    dataset = My_Dataset(root)
    image, img, target, grid = dataset[0]
    assert (image.shape, image.dtype, image.max() <= 1) == ((80, 100, 3), torch.float32, True)
    assert (img.shape, img.dtype, img.max() <= 1) == ((448, 448, 3), np.float32, True)
    assert target["boxes"].tolist() == [[10, 20, 50, 60], [60, 5, 90, 25]]
    assert (target["labels"].tolist(), target["difficult"].tolist()) == ([12, 8], [False, True])
    assert (grid.shape, grid[..., 4].nonzero().tolist()) == ((7, 7, 30), [[3, 2]])
    torch.testing.assert_close(dataset.decode(grid).boxes, torch.tensor([[0.1, 0.25, 0.5, 0.75]]))
    assert (dataset.class_dict["aeroplane"], dataset.class_dict["tvmonitor"]) == (1, 20)


def test_it_iterates_and_collates(root):
    dataset = My_Dataset(root, images_size=64, grid=(2, 3), num_boxes=1)
    assert len(list(dataset)) == 2
    assert dataset[-1][2]["boxes"].shape == (0, 4)
    images, imgs, targets, grids = next(iter(DataLoader(dataset, 2, collate_fn=dataset.collate_fn)))
    assert (len(images), len(targets)) == (2, 2)
    assert (imgs.shape, grids.shape) == ((2, 3, 64, 64), (2, 2, 3, 25))


def test_transforms_run_in_order(root):
    plain = My_Dataset(root, txt_name="val.txt")[0][1]
    changed = My_Dataset(root, [lambda img: img / 2, lambda img: 1 - img], "val.txt")[0][1]
    np.testing.assert_allclose(changed, 1 - plain / 2)
    np.testing.assert_allclose(My_Dataset(root, np.sqrt, "val")[0][1], plain**0.5, atol=1e-6)


def test_xml_list_speaks_voc_for_any_format():
    photo("set/a.png")
    write("set/a.txt", "0 0.3 0.5 0.4 0.5")
    write("set/classes.txt", "dog")
    (entry,) = My_Dataset("set").xml_list
    assert (entry["filename"], entry["size"]["width"]) == ("a.png", "100")
    corners = {"xmin": "10", "ymin": "20", "xmax": "50", "ymax": "60"}
    assert entry["object"] == [{"name": "dog", "difficult": "0", "bndbox": corners}]


@pytest.mark.parametrize(
    ("xml", "expected"),
    [
        ("<annotation/>", {"object": []}),
        (
            "<annotation><a><b> 1 </b></a><c/></annotation>",
            {"a": {"b": "1"}, "c": "", "object": []},
        ),
        (
            "<annotation><!-- x --><object><name>d<!-- y -->og</name></object></annotation>",
            {"object": [{"name": "dog"}]},
        ),
        (
            "<annotation><object><part>1</part><part>2</part></object></annotation>",
            {"object": [{"part": ["1", "2"]}]},
        ),
    ],
)
def test_parse_xml_to_dict(xml, expected):
    assert parse_xml_to_dict(etree.fromstring(xml)) == {"annotation": expected}


def test_xml_list_keeps_the_other_tags_of_each_object_that_is_kept():
    more = "<pose>Left</pose><truncated>1</truncated><part><name>head</name></part>"
    others = "<object/>", ("dog", [5, 5, 5, 5]), voc_object("cat", DOG[1], "<pose>Rear</pose>")
    xml = voc_xml(*others, voc_object("Dog", [10, 20, 101, 60], more), extra="<folder>x</folder>")
    (entry,) = My_Dataset(voc_set(a=xml), keep_classes=["dog"]).xml_list
    (dog,) = entry["object"]
    assert (dog["pose"], dog["truncated"], dog["part"]) == ("Left", "1", {"name": "head"})
    assert (entry["folder"], dog["name"], dog["bndbox"]["xmax"]) == ("x", "dog", "100")
