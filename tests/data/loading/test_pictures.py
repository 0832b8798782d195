import numpy as np
import pytest
from PIL import Image

from tests.helpers import DOG, command, voc_set, voc_xml

PAPERS = "--split", "all", "--config", "paper"


def draw(capsys, here, data, *arguments):
    status, _, err = command(capsys, "draw_boxes", "--data", data, *arguments)
    assert status == 0
    return [np.array(Image.open(here / line)) for line in err.splitlines() if line.endswith(".png")]


def test_an_object_lost_to_a_shared_cell_is_marked_in_red(capsys, here):
    reds = []
    for name, objects in {"alone": [DOG], "shared": [("dog", [15, 25, 45, 55]), DOG]}.items():
        (picture,) = draw(capsys, here, voc_set(name, a=voc_xml(*objects)), *PAPERS)
        reds.append((picture == [255, 0, 0]).all(-1).sum())
    assert reds[0] == 0 and reds[1] > 200
    (picture,) = draw(capsys, here, "shared", "--split", "all", "--config", "voc-fast")
    assert not (picture == [255, 0, 0]).all(-1).any()  # each covers other cells too


@pytest.mark.parametrize("key", ["mosaic=1", "mixup=1", "cutout=1", "rotate=30", "stitcher=canvas"])
def test_each_augmentation_shows(capsys, here, shapes, key):
    arguments = shapes, "--count", 1, "--augment", "--set", "image_size=128", "resize=stretch"
    (usual,), (changed,) = draw(capsys, here, *arguments), draw(capsys, here, *arguments, key)
    assert usual.shape == changed.shape and (usual != changed).mean() > 0.001
