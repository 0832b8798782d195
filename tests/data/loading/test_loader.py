"""From files to batches: shapes, sampling, caches and a user's transform."""

import multiprocessing

import numpy as np
import pytest
import torch
from PIL import Image

from configs.recipes import load_recipe
from data.augment.box_transform import BoxTransform
from data.dataset import My_Dataset
from data.loading import image_cache, storage
from data.loading.loader import epoch_order, image_weights
from data.loading.variants import new_loader
from data.resize import Resize
from tests.helpers import DOG, read, voc_object, voc_set, voc_xml, write
from utils.memory import free_memory
from utils.messages import InputError

CPU = torch.device("cpu")
EVERYTHING = {"mosaic": 0.6, "mixup": 0.5, "cutout": 0.5, "rotate": 10, "hue": 0.1, "contrast": 0.2}
TRANSFORM = """
import albumentations as A
steps = [A.RandomCrop(50, 50), A.VerticalFlip(p=0.5), A.RandomRotate90(p=1)]
mine = A.Compose(steps, A.BboxParams("pascal_voc", label_fields=["labels"]))
"""


@pytest.fixture
def images():
    """Wide and tall black photos with one white object each."""
    for i in range(8):
        size = [(120, 60), (60, 120)][i % 2]
        picture, box = Image.new("RGB", size), [10 + i, 15, 40 + i, 50]
        picture.paste("white", box)
        picture.save(write(f"set/{i}.png"))
        write(f"set/{i}.xml", voc_xml(("dog", box), size=size))
    return read()


def batches(images, share=(0, 1), transform=None, stitch=False, **keys):
    usual = {"image_size": 128, "stride": 32, "workers": 0, "batch_size": 4, "epochs": 30}
    usual |= {"resize": "stretch", "context": None, "flip": 0.5}
    recipe = load_recipe(changes=usual | keys)
    dataset = My_Dataset.resized(images, Resize.of(recipe))
    cache = image_cache.ImageCache(dataset, CPU, recipe.cache, recipe.workers, transform=transform)
    assert cache.fill() == []
    loader = new_loader(cache, recipe, None, share, lambda: stitch)
    return loader


def assert_boxes_cover_the_paint(batch):
    """No paint lies 2 pixels outside all boxes, and no box has bare ground 2 pixels inside."""
    height, width = batch.images.shape[2:]
    ys, xs = torch.arange(height)[:, None] + 0.5, torch.arange(width) + 0.5
    for image, boxes, labels in zip(*batch[:3], strict=True):
        x1, y1, x2, y2 = (boxes[labels > 0] * torch.tensor([width, height] * 2)).T[..., None, None]
        depth = (xs - x1).minimum(x2 - xs).minimum((ys - y1).minimum(y2 - ys))
        paint = image[0] > 0.7
        assert not (paint & ~(depth > -2).any(0)).any() and not (~paint & (depth > 2).any(0)).any()


@pytest.mark.parametrize(
    ("keys", "stitch", "shapes"),
    [
        ({}, False, {(4, 128, 128)}),
        ({"resize": "letterbox", "mosaic": 1}, False, {(4, 128, 128)}),
        ({"resize": "letterbox", "enlarge": False}, False, {(4, 128, 128)}),
        ({"resize": "rectangle"}, False, {(4, 64, 128), (4, 128, 64)}),
        ({"multi_scale": 0.3}, False, {(4, 96, 96), (4, 128, 128), (4, 160, 160)}),
        ({"stitcher": "canvas", "resize": "letterbox"}, True, {(4, 128, 128)}),
        ({"stitcher": "batch"}, True, {(16, 64, 64)}),
        ({"stitcher": "batch", "image_size": 160}, True, {(16, 96, 96)}),
        ({"stitcher": "batch"}, False, {(4, 128, 128)}),
        ({"crop": 64, "resize": "rectangle", "stride": 8}, False, {(4, 64, 64)}),
        ({"crop": 64, "stride": 16, "mosaic": 1, "mixup": 0}, False, {(4, 64, 64)}),
        ({"quad": True}, False, {(1, 256, 256)}),
        (
            {"resize": "shortest", "short_sides": [32, 48]},  # 32×64, and 48×96 padded
            False,
            {(4, 32, 64), (4, 64, 32), (4, 64, 96), (4, 96, 64)},
        ),
    ],
)
def test_shapes_and_boxes(images, keys, stitch, shapes):
    source = batches(
        images, stitch=stitch, exposure=0, min_visible=0, min_size=0, max_aspect=1e9, **keys
    )
    seen = set()
    for batch in (b for epoch in range(8) for b in source.epoch(epoch)):
        n, _, height, width = batch.images.shape
        seen.add((n, height, width))
        assert_boxes_cover_the_paint(batch)
    assert seen == shapes


def test_stitching_shows_four_whole_images_and_mosaic_ends_before_the_last_epochs(images):
    stitched = batches(images, stitch=True, stitcher="canvas", scale=0, aspect=0, shift=0)
    assert (next(stitched.epoch(0)).labels > 0).sum(1).tolist() == [4] * 4
    mosaic = batches(images, mosaic=1, epochs=10, mosaic_off_epochs=2, scale=1)
    most = [max((b.labels > 0).sum(1).max() for b in mosaic.epoch(epoch)) for epoch in (7, 8)]
    assert most[0] > 1 and most[1] == 1


def test_crops_find_a_lone_small_object_in_a_large_photo():
    """A crop covers a hundredth of it, but half of them are put near an object."""
    images = read(voc_set(a=voc_xml(("dog", [70, 50, 72, 52]))))
    loader = batches(images, image_size=640, stride=8, crop=64, batch_size=100)
    assert 35 < (next(loader.epoch(0)).labels > 0).sum() < 65


def test_crops_aim_at_a_rare_class_as_often_as_at_a_common_one():
    images = read(voc_set(a=voc_xml(*[("dog", [70, 50, 72, 52])] * 9, ("cat", [10, 10, 12, 12]))))
    loader = batches(images, image_size=640, stride=8, crop=64, batch_size=100)
    assert 15 < (next(loader.epoch(0)).labels == 8).sum() < 35  # a half of the aimed half


def test_letterbox_by_hand():
    size, box = np.array([200, 100]), np.array([[50.0, 25, 150, 100]])
    for fit, expected in (
        (Resize(400, 40, "letterbox"), [100, 150, 300, 300]),
        (Resize(400, 40, "letterbox", enlarge=False), [150, 175, 250, 250]),
    ):
        np.testing.assert_allclose(400 * fit.to_input(box, size), [expected])
        np.testing.assert_allclose(fit.to_image(np.array([expected]) / 400, size), box)
    assert Resize(448, 64, "rectangle").canvas(np.array([500, 333])).tolist() == [448, 320]


def assert_same(ours, theirs):
    for a, b in zip(ours, theirs, strict=True):
        assert torch.equal(a.images, b.images) and torch.equal(a.labels, b.labels)
        assert torch.equal(a.boxes[a.labels > 0], b.boxes[b.labels > 0])


@pytest.mark.parametrize(
    "keys", [{"cache": "disk"}, {"cache": "none"}, {"cache": "none", "workers": 2}]
)
def test_every_cache_gives_the_same_batches(images, keys):
    assert_same(
        batches(images, **EVERYTHING, **keys).epoch(0), batches(images, **EVERYTHING).epoch(0)
    )


def test_a_batch_depends_only_on_its_place(images):
    whole = list(batches(images, **EVERYTHING).epoch(3))
    assert_same(batches(images, **EVERYTHING).epoch(3, first_step=1), whole[1:])
    shares = [next(batches(images, (rank, 3), **EVERYTHING).epoch(3)) for rank in range(3)]
    torch.testing.assert_close(torch.cat([share.images for share in shares]), whole[0].images)
    torch.testing.assert_close(torch.cat([share.boxes for share in shares]), whole[0].boxes)
    assert not torch.equal(next(batches(images, **EVERYTHING).epoch(4)).images, whole[0].images)


def test_padding_cuts_no_boxes_and_difficult_objects_are_ignored():
    crowd = [("dog", [x, 10, x + 5, 20]) for x in range(90)]
    root = voc_set(a=voc_xml(*crowd), b=voc_xml(voc_object(*DOG, "<difficult>1</difficult>")))
    batch = next(batches(read(root), scale=0, shift=0, aspect=0).epoch(0))
    assert sorted((batch.labels > 0).sum(1).tolist()) == [0, 0, 90, 90]
    assert (batch.labels < 0).sum() == 2


def test_an_albumentations_pipeline_in_spawned_workers(images, monkeypatch):
    monkeypatch.setenv("NO_ALBUMENTATIONS_UPDATE", "1")
    transform = BoxTransform(f"{write('mine.py', TRANSFORM)}:mine")
    keys = {
        "transform": transform,
        "exposure": 0,
        "min_visible": 0,
        "min_size": 0,
        "max_aspect": 1e9,
    }
    here = list(batches(images, **keys).epoch(0))
    for batch in here:
        assert_boxes_cover_the_paint(batch)
    before = multiprocessing.get_start_method()
    multiprocessing.set_start_method("spawn", force=True)
    try:
        assert_same(batches(images, workers=1, **keys).epoch(0), here)
    finally:
        multiprocessing.set_start_method(before, force=True)


def test_a_transform_that_normalises_is_told_so(images):
    def normalise(image, bboxes, labels):
        return {"image": image / 255, "bboxes": bboxes, "labels": labels}

    with pytest.raises(InputError, match="leave out Normalize"):
        next(batches(images, transform=BoxTransform(normalise)).epoch(0))


def test_an_epoch_has_every_image_and_full_batches():
    order = epoch_order(np.arange(10, 19), 4, seed=0, epoch=0)
    assert order.shape == (3, 4) and set(order.ravel()) == set(range(10, 19))


def test_image_weights_favour_rare_and_weak_classes():
    ant, bee = voc_xml(("ant", DOG[1])), voc_xml(("bee", DOG[1]))
    images = read(voc_set(a=ant, b=ant, c=bee, d=voc_xml()))
    np.testing.assert_allclose(image_weights(images, [0.1, 0.1]), [0.5, 0.5, 1, 2 / 3])
    np.testing.assert_allclose(image_weights(images, [0.1, 1])[:3], [0.5, 0.5, 0.1])
    order = epoch_order(np.arange(2), 1000, 0, 0, weights=np.array([1.0, 3]))
    assert order.mean() == pytest.approx(0.75, abs=0.05)


def test_the_cache_goes_where_it_fits(monkeypatch):
    monkeypatch.setattr(storage, "free_memory", lambda: 10**6)
    places = [storage.choose_place("auto", size, CPU) for size in (10**5, 10**6, 10**18)]
    assert places == ["ram", "disk", "none"]
    with pytest.raises(InputError, match=r"needs 10 MB and 1 MB are free.*cache=auto"):
        storage.choose_place("ram", 10**7, CPU)


@pytest.mark.parametrize(
    ("line", "file"),
    [("0::/jobs/7", "jobs/memory.max"), ("4:memory:/", "memory/memory.limit_in_bytes")],
)
def test_a_containers_limit_counts(line, file, here):
    write("cgroup/memory.max", "max\n")
    write(f"cgroup/{file}", "1000\n")
    assert free_memory(here / "cgroup", write("membership", line)) < 1000
