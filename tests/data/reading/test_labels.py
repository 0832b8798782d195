"""Recognising a format, joining datasets, the label cache, and downloads."""

import functools
import hashlib
import http.server
import os
import shutil
import tarfile
import threading
import time
from pathlib import Path

import pytest
from torchvision.datasets import voc as torchvision_voc

from configs.recipes import load_recipe
from data.reading import label_cache, labels
from data.reading.locate import download
from tests.helpers import DOG, contents, photo, read, voc_set, voc_xml, write
from utils.messages import InputError

ANT = ("ant", [1, 2, 30, 40])


def test_where_two_formats_fit_it_says_how_to_choose(capsys):
    voc_set(a=voc_xml(DOG))
    write("set/labels/a.txt", "0 0.5 0.5 1 1")
    assert contents(read()) == {"a": [DOG]}
    said = "VOC XML; it also fits YOLO txt (--set format=yolo), whose boxes are neither read nor"
    assert f"set: {said}" in capsys.readouterr().err
    assert contents(read(format="yolo")) == {"a": [("0", [0, 0, 100, 80])]}


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("VOC2012", "--data VOC2012 --download"),
        ("gone", "no such file"),
        ("set", "images but no labels"),
    ],
)
def test_no_dataset(name, message):
    photo("set/a.jpg")
    with pytest.raises(InputError, match=message):
        read(name)


@pytest.mark.parametrize(
    ("keys", "classes", "expected"),
    [
        ({}, ("Dog", "zebra", "ant"), [1, 3, 2, 1]),
        ({"keep_classes": ["ant", "dog"]}, ("Dog", "ant"), [1, 2, 1]),
        ({"single_class": True}, ("object",), [1, 1, 1]),  # one box had two names
        ({"single_class": True, "keep_classes": "zebra"}, ("object",), [1]),
    ],
)
def test_datasets_of_mixed_formats_are_joined_by_name(keys, classes, expected):
    photo("other/b.jpg")
    write("other/b.txt", "1 0.5 0.5 1 1\n0 0.5 0.5 1 1")
    write("other/classes.txt", "Dog\nzebra")
    data = [voc_set(a=voc_xml(DOG, ANT)), "other"]
    images = labels.read_split(data, "all", load_recipe(changes=keys))
    assert (images.classes, images.labels.tolist(), len(images)) == (classes, expected, 2)


def test_keeping_an_unknown_class():
    with pytest.raises(InputError, match="no class is 'dogs'; did you mean 'dog'"):
        read(voc_set(a=voc_xml(DOG)), keep_classes=["dogs"])


def edit_keeping_size_and_time():
    before = os.stat("set/Annotations/a.xml")
    write("set/Annotations/a.xml", voc_xml(("cat", DOG[1])))
    os.utime("set/Annotations/a.xml", ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (edit_keeping_size_and_time, {"a": [("cat", DOG[1])], "b": []}),
        (lambda: voc_set(c=voc_xml()), {"a": [DOG], "b": [], "c": []}),
        (lambda: os.remove("set/JPEGImages/b.jpg"), {"a": [DOG]}),
        (lambda: voc_set(splits={"train": "b"}), {"b": []}),
        (
            lambda: photo("set/JPEGImages/a.jpg", (30, 80)),
            {"a": [("dog", [10, 20, 30, 60])], "b": []},
        ),
        (lambda: write("set/pascal_voc_classes.json", ["DOG"]), {"a": [("DOG", DOG[1])], "b": []}),
    ],
    ids=["label", "new file", "removed image", "new list", "resized image", "class JSON"],
)
def test_the_cache_skips_parsing_until_something_changes(change, expected, monkeypatch):
    voc_set(a=voc_xml(DOG), b=voc_xml())
    files = sorted(Path("set").rglob("*"))
    time.sleep(0.05)  # files as new as the clock's last tick are not cached
    read()
    with monkeypatch.context() as patch:
        patch.delattr(labels, "recognise")
        assert contents(read()) == {"a": [DOG], "b": []}
    assert sorted(Path("set").rglob("*")) == files  # so a read-only folder works
    change()
    assert contents(read()) == expected


@pytest.fixture
def cached(monkeypatch):
    voc_set(a=voc_xml(DOG))
    time.sleep(0.05)
    monkeypatch.setenv("YOLOV1_CACHE", "cache")
    read()
    (path,) = Path("cache/labels").iterdir()
    return path


def test_a_damaged_or_unwritable_cache_only_costs_time(cached, monkeypatch):
    cached.write_bytes(cached.read_bytes()[:500])
    assert contents(read()) == {"a": [DOG]}
    monkeypatch.setenv("YOLOV1_CACHE", str(write("a file")))
    assert contents(read()) == {"a": [DOG]}


def test_a_flipped_bit_anywhere_in_the_cache_is_noticed(cached):
    whole = cached.read_bytes()
    assert label_cache.load(cached) is not None
    for place in range(0, len(whole), 97):
        cached.write_bytes(whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :])
        assert label_cache.load(cached) is None
    assert contents(read()) == {"a": [DOG]} and label_cache.load(cached) is not None


@pytest.fixture
def server(monkeypatch):
    """VOC2007's two archives on a local server, in place of the real host."""
    handler = functools.partial(
        http.server.SimpleHTTPRequestHandler, directory=os.path.abspath("www")
    )
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as host:
        for part, split in (("2007", "train"), ("2007-test", "test")):
            voc_set(f"{part}/VOCdevkit/VOC2007", {split: split}, **{split: voc_xml(DOG)})
            entry = dict(torchvision_voc.DATASET_YEAR_DICT[part])
            with tarfile.open(path := write(f"www/{entry['filename']}"), "w") as archive:
                archive.add(f"{part}/VOCdevkit", "VOCdevkit")
            entry["url"] = f"http://127.0.0.1:{host.server_port}/{path.name}"
            entry["md5"] = hashlib.md5(path.read_bytes()).hexdigest()
            monkeypatch.setitem(torchvision_voc.DATASET_YEAR_DICT, part, entry)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=host.serve_forever, args=[0.01], daemon=True).start()
        yield
        host.shutdown()


def test_download(server):
    download("VOC2007")
    assert contents(read("VOC2007")) == {"train": [DOG], "test": [DOG]}


def test_a_failed_download_gives_the_manual_way_and_that_way_works(server):
    (test_archive,) = Path("www").glob("VOCtest*")
    test_archive.rename(test_archive.name)
    with pytest.raises(
        InputError, match=f"{test_archive.name} from any mirror, put it in datasets"
    ):
        download("VOC2007")
    with pytest.raises(InputError, match="--download"):  # half of it is no dataset
        read("VOC2007")
    shutil.move(test_archive.name, "datasets")
    download("VOC2007")
    assert len(read("VOC2007")) == 2


def test_an_unknown_format_is_refused_by_name():
    with pytest.raises(InputError, match=r"format: .*'pascal'; use auto, voc, yolo"):
        read(voc_set(a=voc_xml(DOG)), format="pascal")


def test_an_old_torchvisions_blocked_host_is_not_asked(monkeypatch):
    def refuse(url, *_):
        raise OSError("no network")

    path = "ox.ac.uk/pascal/VOC/voc2012/VOCtrainval_11-May-2012.tar"
    old = torchvision_voc.DATASET_YEAR_DICT["2012"] | {"url": f"http://host.robots.{path}"}
    monkeypatch.setitem(torchvision_voc.DATASET_YEAR_DICT, "2012", old)
    monkeypatch.setattr("torchvision.datasets.utils.download_and_extract_archive", refuse)
    with pytest.raises(InputError, match=f"^https://thor.robots.{path}: no network"):
        download("VOC2012")
