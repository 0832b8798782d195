import pytest
import torch

from tests import plain
from yolov1 import decode, decode_output, encode

SHAPES = [((7, 7), 2, 20), ((5, 8), 3, 1), ((1, 1), 1, 4), ((16, 4), 2, 80)]


def random_objects(generator, number, grid, classes):
    """A third of the centres lie on cell borders, 0 and 1 included."""
    centres = torch.rand(number, 2, generator=generator)
    cells = torch.tensor(grid[::-1])
    centres[::3] = (centres[::3] * (cells + 1)).floor() / cells
    half = torch.randint(1, 20, (number, 2), generator=generator) / 64
    labels = torch.randint(1, classes + 1, (number,), generator=generator)
    return torch.cat([centres - half, centres + half], dim=1), labels


def test_one_object_by_hand():
    grid = encode([[0.1, 0.4, 0.5, 0.9]], [12])  # centre (0.3, 0.65) is (2.1, 4.55) in cells
    expected = torch.zeros(7, 7, 30)
    expected[4, 2, :10] = torch.tensor([0.1, 0.55, 0.4, 0.5, 1] * 2)
    expected[4, 2, 12 + 9] = 1
    torch.testing.assert_close(grid, expected)


def test_centres_at_0_and_1_stay_in_their_corners():
    grid = encode([[-0.1, -0.1, 0.1, 0.1], [0.9, 0.9, 1.1, 1.1]], [1, 2])
    assert grid[..., 4].nonzero().tolist() == [[0, 0], [6, 6]]


def test_the_last_object_takes_a_shared_cell_with_its_class_alone():
    boxes = torch.tensor([[0.4, 0.4, 0.6, 0.6], [0.3, 0.3, 0.7, 0.7], [0.45, 0.45, 0.55, 0.55]])
    found = decode(encode(boxes, [3, 5, 0]))  # the third is padding
    torch.testing.assert_close(found.boxes, boxes[1:2])
    assert encode(boxes, [3, 5, 0])[3, 3, 10:].nonzero().tolist() == [[4]]


def test_no_objects():
    assert not encode([], []).any()
    assert decode(torch.zeros(7, 7, 30)).boxes.shape == (0, 4)
    assert [len(each.labels) for each in decode_output(torch.zeros(2, 7, 7, 30))] == [0, 0]


@pytest.mark.parametrize(("grid", "num_boxes", "classes"), SHAPES)
def test_decode_returns_every_object_that_has_a_cell_of_its_own(grid, num_boxes, classes):
    generator = torch.Generator().manual_seed(0)
    for _ in range(50):
        boxes, labels = random_objects(generator, 6, grid, classes)
        found = decode(encode(boxes, labels, grid, num_boxes, classes), num_boxes)
        centres = (boxes[:, :2] + boxes[:, 2:]) / 2 * torch.tensor(grid[::-1])
        cells = centres.floor().minimum(torch.tensor(grid[::-1]) - 1).clamp(min=0).tolist()
        assert len(found.labels) == len(set(map(tuple, cells)))
        for i in (i for i in range(6) if cells[i] not in cells[i + 1 :]):
            same = (found.boxes - boxes[i]).abs().amax(1) < 1e-6
            assert found.labels[same].tolist() == [labels[i]]


@pytest.mark.parametrize(("grid", "num_boxes", "classes"), SHAPES)
def test_a_padded_batch_equals_the_plain_loop(grid, num_boxes, classes):
    generator = torch.Generator().manual_seed(1)
    boxes = torch.rand(5, 12, 2, 2, generator=generator).sort(dim=2).values.flatten(2)
    labels = torch.randint(0, classes + 1, (5, 12), generator=generator)
    labels[0] = 0
    batch = encode(boxes, labels, grid, num_boxes, classes)
    decoded = decode(batch, num_boxes)
    for i, (own, kinds) in enumerate(zip(boxes, labels, strict=True)):
        lists = own[kinds > 0].tolist(), kinds[kinds > 0].tolist()
        torch.testing.assert_close(batch[i], plain.encode(*lists, grid, num_boxes, classes))
        assert (decoded.labels[i] > 0).sum() == batch[i, ..., 4].sum()


def test_an_output_by_hand():
    output = torch.zeros(1, 7, 7, 30)
    output[0, 3, 3, :10] = torch.tensor([0.5, 0.5, 0.6, 0.4, 0.9, 0.5, 0.5, 0.6, 0.41, 0.8])
    output[0, 3, 3, 10:12] = torch.tensor([0.6, 0.4])
    output[0, 0, 0, [2, 3, 4, 10]] = torch.tensor([0.5, 0.5, -1, -1])  # −1 × −1 is no detection
    (found,) = decode_output(output)
    torch.testing.assert_close(found.boxes, torch.tensor([[0.32, 0.42, 0.68, 0.58]] * 2))
    assert found.labels.tolist() == [1, 2] and found.scores.tolist() == pytest.approx([0.54, 0.36])


@pytest.mark.parametrize(("grid", "num_boxes", "classes"), SHAPES[:3])
def test_batched_nms_equals_the_plain_loop(grid, num_boxes, classes):
    output = torch.rand(
        3, *grid, 5 * num_boxes + classes, generator=torch.Generator().manual_seed(2)
    )
    for found, one in zip(decode_output(output, 0.1, 0.4, num_boxes), output, strict=True):
        expected = plain.decode_output(one, 0.1, 0.4, num_boxes)
        assert found.labels.tolist() == [label for _, label, _ in expected]
        boxes = torch.tensor([box for *_, box in expected], dtype=torch.float32).view(-1, 4)
        torch.testing.assert_close(found.boxes, boxes)


@pytest.mark.parametrize("objects", [0, 1, 4])
def test_the_length_of_an_images_detections_is_their_number(objects):
    output = torch.zeros(1, 7, 7, 30)
    output[0, 3, :objects, :11] = torch.tensor([0.5, 0.5, 0.3, 0.3, 1, 0, 0, 0, 0, 0, 1])
    assert len(decode_output(output)[0]) == objects
