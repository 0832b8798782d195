from pathlib import Path

import numpy as np
import pytest
from tfrecord import TFRecordWriter

from tests.helpers import DOG, contents, photo, read, write
from utils.images import read_image
from utils.messages import InputError


def record(path, name="a", embedded=True, text=True):
    corners = {"xmin": 0.1, "ymin": 0.25, "xmax": 0.5, "ymax": 0.75}
    example = {f"image/object/bbox/{key}": (value, "float") for key, value in corners.items()}
    example |= {
        "image/filename": (f"{name}.jpg".encode(), "byte"),
        "image/encoded": (photo(f"{name}.jpg").read_bytes() if embedded else b"", "byte"),
        "image/object/class/label": (2, "int"),
    }
    writer = TFRecordWriter(str(write(path)))
    writer.write(example | ({"image/object/class/text": (b"dog", "byte")} if text else {}))
    writer.close()
    return Path(path)


def test_shards_and_splits():
    record("set/pets_train.record-00000-of-00002", "a")
    record("set/pets_train.record-00001-of-00002", "b")
    record("set/valid/pets.tfrecord", "c")
    train = read(split="train")
    assert contents(train) == {"a": [DOG], "b": [DOG]}
    assert contents(read(split="val")) == {"c": [DOG]}
    np.testing.assert_array_equal(read_image(train.image(1)), read_image("b.jpg"))


def test_images_that_are_not_embedded_are_found_by_name():
    record("set/default.tfrecord", embedded=False)
    photo("set/images/a.jpg")
    assert (contents(read()), read().readable.tolist()) == ({"a": [DOG]}, [True])


def test_names_come_from_the_label_map_or_else_are_the_ids():
    record("set/default.tfrecord", text=False)
    assert read().classes == ("2",)
    write("set/map.pbtxt", '# pets\nitem {\n name: "/m/1"\n id: 2\n display_name: "dog"\n}\n'
          "item { id: 1 name: 'caf\\303\\251 {x}' }")  # fmt: skip
    assert (read().classes, contents(read())) == (("café {x}", "dog"), {"a": [DOG]})


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda data: data[:-9], "is cut short"),
        (lambda data: data + data[:5], "is cut short"),
        (lambda data: data[:99] + b"xx" + data[101:], "is damaged"),
        (lambda data: b"\x1f\x8b" + data, "is compressed"),
    ],
)
def test_damage_names_the_file(change, message):
    path = record("set/default.tfrecord")
    path.write_bytes(change(path.read_bytes()))
    with pytest.raises(InputError, match=rf"default\.tfrecord: {message}"):
        read()


def test_display_names_keypoints_and_a_graph_beside_the_map():
    record("set/default.tfrecord")
    write("set/graph.pbtxt", 'node {\n  name: "input"\n}')
    write("set/pets.pbtxt", 'item { name: "dog" id: 2 keypoints { id: 0 label: "nose" }\n'
          'display_name: "Hound" }\nitem { id: 1 name: "cat" }')  # fmt: skip
    assert (read().classes, contents(read())) == (("cat", "Hound"), {"a": [("Hound", DOG[1])]})
