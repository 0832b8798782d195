import os
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from torch import nn

from data.dataset import My_Dataset
from data.loading import feature_cache
from engine.train import feeding
from tests.helpers import DOG, PLAIN, read, voc_set, voc_xml
from utils import disk_cache
from yolov1 import train


def files():
    return set(Path("cache/features").glob("*"))


def held():
    return sum(path.stat().st_size for path in files())


def fill(rows):
    """The files that caching these images adds."""
    before, dataset = files(), My_Dataset(read().take(rows), images_size=16)
    arguments = dataset, torch.device("cpu"), "ram", 0, nn.AvgPool2d(4), torch.float32
    feature_cache.FeatureCache(*arguments).fill()
    return files() - before


@pytest.mark.parametrize("tight", ["the limit", "the disk"])
def test_the_least_recently_used_features_make_room(tight, monkeypatch):
    monkeypatch.setenv("YOLOV1_CACHE", "cache")
    voc_set(**{f"p{n}": voc_xml(DOG) for n in range(6)})
    (oldest,), (older,), (old,) = (fill([row]) for row in range(3))
    for seconds, path in enumerate([oldest, older, old], 10**9):
        os.utime(path, (seconds, seconds))
    room = held()  # for three
    if tight == "the limit":
        monkeypatch.setattr(feature_cache, "LIMIT", room)
    else:
        disk = disk_cache.RESERVE + room
        monkeypatch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=disk - held()))

    (new,) = fill([0, 3])  # which uses the oldest again
    assert files() == {oldest, old, new}
    (last,) = fill([4, 5])  # one finds no room, as this process has used all the others
    assert files() == {oldest, new, last}


def test_all_caches_have_their_room_before_the_files_take_any(monkeypatch):
    """Or the training images' files would leave the validation images no disk."""
    monkeypatch.setenv("YOLOV1_CACHE", "cache")
    voc_set(a=voc_xml(DOG), b=voc_xml(DOG))
    free = 2 * disk_cache.RESERVE
    monkeypatch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=0 if files() else free))
    others = torch.device("cpu"), "disk", 0, nn.AvgPool2d(4), torch.float32
    datasets = [My_Dataset(read().take([row]), images_size=16) for row in (0, 1)]
    caches = [feature_cache.FeatureCache(dataset, *others) for dataset in datasets]
    feeding.fill(*caches)
    assert all(cache.images.any() for cache in caches) and len(files()) == 1


def test_features_that_fit_no_cache_are_computed_in_each_step(shapes, monkeypatch, capsys):
    keys = PLAIN | {"cache_features": True, "mosaic": 0.5, "limit": 4}
    cached = train(shapes, **keys).history[0]
    monkeypatch.setenv("YOLOV1_CACHE", "full")
    monkeypatch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=0))
    monkeypatch.setattr("data.loading.storage.free_memory", lambda: 0)
    computed = train(shapes, **keys).history[0]
    assert "cache: none" in capsys.readouterr().err
    assert computed | {"seconds": 0} == cached | {"seconds": 0}
