import gzip
import io
import os
import random
import shutil
import tarfile
import time
import zipfile
from pathlib import Path
from types import SimpleNamespace

import pytest

from data.reading import archives
from data.reading.archives import unpacked
from tests.helpers import DOG, contents, photo, read, voc_set, voc_xml, write
from utils.messages import InputError


@pytest.fixture(autouse=True)
def own_cache(monkeypatch, here):
    monkeypatch.setenv("YOLOV1_CACHE", str(here / "cache"))
    yield
    end_the_run()


def end_the_run():
    while archives._in_use:
        archives._in_use.popitem()[1].lock.release()


def tar(path, files, mode="w"):
    """A file's content is bytes, and a link's target is text."""
    with tarfile.open(path, mode, format=tarfile.USTAR_FORMAT) as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            if isinstance(content, str):
                member.type, member.linkname, content = tarfile.SYMTYPE, content, b""
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return os.path.abspath(path)


def kept():
    return "".join(sorted(path.name for path in Path("cache/archives").glob("*/files/*")))


def free_space(monkeypatch, size):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=size))


@pytest.mark.parametrize("kind", ["zip", "tar", "gztar"])
def test_an_archive_is_read_and_a_new_one_of_its_name_too(kind, monkeypatch):
    monkeypatch.delattr(tarfile.TarFile, "extractall")  # Python 3.11.2's takes no filter
    for name in "ab":
        voc_set(**{name: voc_xml(DOG)})
        archive = shutil.make_archive("export", kind, ".", "set")
        assert contents(read(archive))[name] == [DOG]


def test_a_change_that_keeps_size_and_time_is_seen_and_the_old_copy_goes():
    before = os.stat(path := tar("set.tar", {"a": b"1"}))
    unpacked(path), end_the_run(), time.sleep(0.02)
    os.utime(tar(path, {"b": b"1"}), ns=(before.st_atime_ns, before.st_mtime_ns))
    assert os.listdir(unpacked(path)) == ["b"] and kept() == "b"


def test_the_least_recently_used_copy_goes_but_never_one_in_use(monkeypatch):
    monkeypatch.setattr(archives, "LIMIT", 2.5e6)
    paths = {name: tar(f"{name}.tar", {name: bytes(10**6)}) for name in "abcde"}
    for name in "abac":
        unpacked(paths[name]), end_the_run(), time.sleep(0.02)
    assert kept() == "ac"
    for name in "ade":
        unpacked(paths[name])
    assert kept() == "ade"


def test_idle_copies_make_room_on_a_full_disk_but_not_in_vain(monkeypatch):
    unpacked(tar("a.tar", {"a": bytes(10**6)})), end_the_run()
    free_space(monkeypatch, 10**5)
    with pytest.raises(InputError, match=r"b\.tar: .* 1 MB .* YOLOV1_CACHE"):
        unpacked(tar("b.tar", {"b": bytes(2 * 10**6)}))
    assert kept() == "a"
    assert unpacked(tar("c.tar", {"c": bytes(10**6)})) and kept() == "c"


def test_one_that_is_too_large_is_refused_before_the_rest_is_read(monkeypatch):
    member = tarfile.TarInfo("huge")
    member.size = 10**13
    write("set.tar.gz", gzip.compress(member.tobuf() + bytes(10**5)))  # the rest is not even there
    free_space(monkeypatch, 10**9)
    with pytest.raises(InputError, match="unpacks to more than the 1,000 MB"):
        read("set.tar.gz")


@pytest.mark.parametrize("mode", ["w", "w:gz", "w:xz", "w:bz2"])
def test_a_tar_that_is_cut_anywhere_is_an_error(mode):
    files = {name: random.Random(name).randbytes(512) for name in "abc"}
    whole = Path(tar("whole.tar", files, mode)).read_bytes()
    ends = range(0, 3 * 1024 + 512, 256) if mode == "w" else [*range(0, len(whole), 300), -1]
    for end in ends:
        with pytest.raises(InputError, match=r"cut\.tar: can't be unpacked"):
            unpacked(str(write("cut.tar", whole[:end])))
    assert kept() == ""


def test_a_damaged_header_or_a_cut_zip_is_an_error():
    whole = Path(tar("whole.tar", {"a": b"1", "b": b"2"})).read_bytes()
    zipped = Path(shutil.make_archive("whole", "zip", voc_set(a=voc_xml(DOG)))).read_bytes()
    for path in write("a.tar", whole[:1024] + b"x" + whole[1025:]), write("a.zip", zipped[:-30]):
        with pytest.raises(InputError, match=f"{path}: can't be unpacked"):
            read(path)


def test_nothing_lands_outside_the_copy(here):
    names = ["../../../../a", f"{here}/b", "..\\..\\..\\..\\c"]
    with zipfile.ZipFile("up.zip", "w") as zipped:
        for name in names:
            zipped.writestr(name, "")
    for path in "up.zip", tar("up.tar", dict.fromkeys(names, b"")):
        assert {"a", "c"} < set(os.listdir(unpacked(path)))
    assert sorted(os.listdir()) == ["cache", "up.tar", "up.zip"]
    for target in "../../outside", str(here):
        with pytest.raises(InputError, match="x/link is a link to outside"):
            unpacked(tar(f"{len(target)}.tar", {"x/link": target}))


@pytest.mark.skipif(os.name == "nt", reason="links to folders need special rights")
def test_links_inside_a_tar_work():
    folder = Path(unpacked(tar("set.tar", {"val": "all", "train/a": "../all/a", "all/a": b"1"})))
    assert (folder / "val/a").read_bytes() == (folder / "train/a").read_bytes() == b"1"


@pytest.mark.parametrize(
    "name", ["set/café.jpg", "set/cafe\u0301.jpg", "set\\images\\café.jpg"], ids=ascii
)
def test_names_as_macos_and_windows_zip_them(name):
    stand_in = "x" * len(name.encode())  # zipfile itself would flag the name as UTF-8
    with zipfile.ZipFile("set.zip", "w") as zipped:
        zipped.writestr("set\\", "")
        zipped.write(photo("a.jpg"), stand_in)
        zipped.writestr("set\\a.csv", "image,class,x1,y1,x2,y2\ncafé.jpg,dog,10,20,50,60")
    write("set.zip", Path("set.zip").read_bytes().replace(stand_in.encode(), name.encode()))
    images = read("set.zip")
    assert contents(images) == {"café": [DOG]} and images.readable.all()
