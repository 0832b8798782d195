import pytest

from tests.helpers import DOG, command, contents, photo, problems, read, voc_set, voc_xml, write

CORNER = ("dog", [2, 4, 10, 12])  # fits any size


@pytest.mark.parametrize(
    ("size", "box"),
    [
        ((300, 240), [30, 60, 150, 180]),
        ((50, 40), [5, 10, 25, 30]),
    ],
)
def test_boxes_are_scaled_with_photos_that_were_resized(capsys, size, box):
    images = read(voc_set(a=voc_xml(("dog", box), size=size)))
    assert (contents(images), problems(images)) == ({"a": [DOG]}, "")
    assert capsys.readouterr().err.count("scaled the boxes of 1 photo resized") == 1


def test_stretched_photos_are_known_by_their_boxes():
    images = read(
        voc_set(**dict.fromkeys("abc", voc_xml(("dog", [40, 40, 200, 120]), size=(400, 160))))
    )
    assert contents(images) == {name: [DOG] for name in "abc"}


def test_in_every_format_that_states_a_size_and_in_what_convert_writes(capsys):
    photo("set/a.jpg")
    header = "filename,width,height,class,xmin,ymin,xmax,ymax"
    write("set/boxes.csv", f"{header}\na.jpg,200,160,dog,20,40,100,120")
    assert command(capsys, "convert", "--data", "set", "--to", "yolo", "--out", "out").status == 0
    assert contents(read("out")) == {"a": [DOG]}


def test_boxes_outside_the_stated_size_show_that_it_is_wrong_for_their_whole_set():
    labels = {"a": DOG, "b": DOG, "c": CORNER}
    images = read(voc_set(**{name: voc_xml(each, size=(25, 20)) for name, each in labels.items()}))
    assert contents(images) == {name: [each] for name, each in labels.items()}
    assert problems(images).count("the labels say 25×20 but the image is 100×80") == 3
