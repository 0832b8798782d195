import pytest
from PIL import Image, ImageDraw

from tests.helpers import photo, read, voc_xml, write


def clip(labelled, present):
    """Twelve frames of a still camera. The object moves by 4 pixels a frame."""
    ground = Image.open(photo("ground.png", (200, 100)))
    for n in range(12):
        box, frame = [20 + 4 * n, 30, 60 + 4 * n, 70], ground.copy()
        if n in present:
            ImageDraw.Draw(frame).ellipse(box, fill="red")
        write(f"set/f{n}.xml", voc_xml(*[("ball", box)] * (n in labelled), size=frame.size))
        frame.save(f"set/f{n}.png")


@pytest.mark.parametrize(
    ("labelled", "present", "used"),
    [
        ([0, 4, 8], range(12), [0, 4, 8]),  # every fourth frame, and none after the last
        ([0, 1, 2], range(12), [0, 1, 2]),  # unfinished
        ([0, 1, 2, 9, 10], [0, 1, 2, 9, 10], range(12)),  # it leaves, and comes back
        ([0, 4, 8], [0, 4, 8], range(12)),  # a camera trap
    ],
)
def test_an_empty_frame_is_background_only_if_the_objects_have_left(labelled, present, used):
    clip(labelled, present)
    assert sorted(int(name[1:]) for name in read().ids) == list(used)


def test_they_are_named_and_can_be_kept(capsys):
    clip([0, 6], range(12))
    read()
    assert "left out 10 frames with no boxes, such as f1:" in capsys.readouterr().err
    assert len(read(unlabelled_as_background=True)) == 12


def test_good_parts_between_those_with_a_small_flaw_are_background():
    part = Image.open(photo("part.png", (200, 100)))
    for x in range(0, 200, 10):
        ImageDraw.Draw(part).line([x, 0, x, 100], fill="white", width=4)
    for n in range(9):
        x, picture, has_flaw = 20 + 15 * n, part.copy(), n % 3 == 0
        if has_flaw:
            ImageDraw.Draw(picture).ellipse([x + 10, 48, x + 14, 52], fill="black")
        write(f"set/{n}.xml", voc_xml(*[("flaw", [x, 38, x + 24, 62])] * has_flaw, size=part.size))
        picture.save(f"set/{n}.png")
    assert len(read()) == 9
