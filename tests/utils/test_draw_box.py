import numpy as np
import torch
from PIL import Image

from utils.draw_box import draw_objs, drawable, font_for

BLANK = Image.new("RGB", (200, 120))
BOXES = [[20, 50, 90, 100], [120, 50, 180, 100]]


def test_boxes_under_the_threshold_are_not_drawn():
    pixels = np.asarray(draw_objs(BLANK, BOXES, [1, 2], [0.9, 0.4], {1: "a"}, line_thickness=2))
    assert np.flatnonzero(pixels[75].any(axis=1)).tolist() == [20, 21, 89, 90]
    assert not np.asarray(BLANK).any()


def test_ids_may_be_int_or_str_and_a_missing_font_gives_way():
    as_lists = draw_objs(BLANK, BOXES, [1, 2], [0.9, 0.75], {1: "cat", 2: "dog"}, font="gone.ttf")
    tensors = torch.tensor(BOXES), np.array([1, 2]), torch.tensor([0.9, 0.75])
    assert as_lists == draw_objs(BLANK, *tensors, {"1": "cat", "2": "dog"}, font="lost.ttf")
    assert as_lists != draw_objs(BLANK, *tensors, font="lost.ttf")


def test_a_name_that_the_font_cannot_draw_is_shown_with_its_id():
    names = ["café кот", "狗", "big 狗"]
    assert [drawable(name, 7) for name in names] == ["café кот", "#7", "big #7"]


def test_another_installed_font_is_taken_for_letters_that_the_usual_one_lacks():
    """matplotlib brings STIX, which has the Japanese の. No font has an unassigned code."""
    assert drawable("の", 7) == "#7" and drawable("の", 7, font_for("の")) == "の"
    assert drawable("\u0378", 7, font_for("\u0378")) == "#7"
    named, numbered = (draw_objs(BLANK, BOXES[:1], [7], None, {7: n}) for n in ("の", "#7"))
    assert named != numbered == draw_objs(BLANK, BOXES[:1], [7], None, {7: "\u0378"})
