"""`detect_photos` and `detect_dataset`, with networks whose answers are known."""

import numpy as np
import pytest
import torch
from PIL import Image

from data.dataset import My_Dataset
from data.grid import score_boxes
from data.loading.image_cache import ImageCache
from data.loading.tiled import TiledDataset
from data.reading.background import with_background
from data.resize import Resize
from engine.backends.base import Outputs
from engine.evaluate.detections import cautious_threshold, detect_dataset, detect_photos
from engine.predict.detector import Detector
from tests.helpers import DOG, photo, read, voc_set, voc_xml, write
from utils.detections import Detections


def detect(network, size, bright=(0, 0, 1, 1), tile=None, resize="stretch", flip=False):
    """In a black photo with one white rectangle. Training's validation must find the same."""
    picture, resize = Image.new("RGB", size), Resize(64, 64, resize)
    picture.paste("white", bright)
    picture.save(write("set/a.png"))
    write("set/a.xml", voc_xml(("dog", bright), size=size))

    def backend(pixels):
        grid = network(torch.from_numpy(pixels).permute(0, 3, 1, 2) / 255)
        return Outputs(*(part.numpy() for part in (*score_boxes(grid, 1), grid)))

    backend.batch_size = 3
    both = detect_photos(Detector(backend, None, resize, None, tile=tile, flip=flip), read(), 1)
    if not flip:
        dataset = My_Dataset.resized(read(), resize, num_boxes=1)
        dataset = TiledDataset(dataset, tile, 0) if tile else dataset
        cache = ImageCache(dataset, torch.device("cpu"), workers=0)
        for ours, cached in zip(
            both, detect_dataset(lambda x, _: network(x), cache, 3), strict=True
        ):
            np.testing.assert_allclose(ours.boxes, cached.boxes)
            np.testing.assert_allclose(ours.scores, cached.scores)
    return both


def finds_white(score):
    """One cell, whose box is that of the white pixels."""

    def network(images):
        output = torch.zeros(len(images), 1, 1, 6)
        for cell, image in zip(output, images, strict=True):
            if len(white := (image[0] > 0.5).nonzero().flip(1)):
                low, high = white.amin(0) / 64, (white.amax(0) + 1) / 64
                cell[..., :4] = torch.cat([(low + high) / 2, (high - low).sqrt()])
                cell[..., 4:] = torch.tensor([score, 1])
        return output

    return network


def test_ap_gets_every_pair_and_the_threshold_gets_each_boxs_best_class():
    """Two cells see one box: as class 1 with 0.6 or class 2 with 0.5, and as class 2 with 0.4."""
    output = torch.tensor([[[[1, 0.5, 0.7, 0.7, 1, 0.6, 0.5], [0, 0.5, 0.7, 0.7, 1, 0, 0.4]]]])
    pairs, best = detect(lambda _: output, (64, 64))
    assert (pairs.labels.tolist(), pairs.scores.tolist()) == ([1, 2], pytest.approx([0.6, 0.5]))
    assert (best.labels.tolist(), best.scores.tolist()) == ([1, 2], pytest.approx([0.6, 0.4]))


@pytest.mark.parametrize("flip", [False, True])
def test_tiles_are_merged_into_their_photo_down_to_a_score_of_a_thousandth(flip):
    bright = (80, 72, 104, 96)
    pairs, best = detect(finds_white(0.005), (128, 128), bright, tile=64, flip=flip)
    np.testing.assert_allclose(pairs.boxes, [bright], atol=0.01)
    assert pairs.scores == pytest.approx([0.005], rel=0.01) and pairs.images.tolist() == [0]
    assert not len(best.labels)


def test_the_mirror_image_is_turned_back_and_has_half_the_say():
    def left_only(images):
        output = finds_white(0.8)(images)
        output[..., 4] *= torch.where(output[..., 0] < 0.5, 1, 0.5)
        return output

    bright = (4, 8, 20, 24)
    for found in detect(left_only, (64, 32), bright, resize="letterbox", flip=True):
        np.testing.assert_allclose(found.boxes, [bright], atol=0.01)
        assert found.scores == pytest.approx([0.6])


@pytest.mark.parametrize(
    ("dogs", "alarms", "expected"),
    [
        ([0.9, 0.8], [0.1, 0.2], 0.25),  # never lower
        ([0.9, 0.8], [0.1, 0.2, 0.2, 0.7], 0.25),  # one odd photo does not set it
        ([0.9, 0.8], [0.1, 0.5, 0.7], 0.501),
        ([0.9, 0.8], [0.1] * 17 + [0.5, 0.6, 0.7], 0.501),  # 18 of 20 get no box
        ([0.875, 0.375], [0.7, 0.7], 0.499),  # the lower quartile of the dogs is 0.5
        ([0.1, 0.1], [0.5, 0.5], 0.501),  # dogs that are lost anyway don't hold it down
        ([0.9, 0.8], [], 0.25),
    ],
)
def test_background_photos_raise_the_threshold_of_a_run_with_few_photos(dogs, alarms, expected):
    images = read(voc_set(a=voc_xml(DOG), b=voc_xml(DOG)))
    images = with_background(images, [photo(f"{n}/x.jpg").parent for n in range(len(alarms))])
    n = len(images)
    found = Detections(
        np.tile(DOG[1], (n, 1)), np.full(n, 12), np.array(dogs + alarms), np.arange(n)
    )
    assert cautious_threshold(found, images, 0.25) == expected
