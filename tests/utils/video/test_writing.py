import errno
import shutil
from pathlib import Path
from types import SimpleNamespace

import av
import numpy as np
import pytest

from utils.video.frames import USUAL_RATE, Frame
from utils.video.writing import VideoWriter

NOISE = np.random.default_rng(0).integers(0, 256, (40, 48, 64, 3), dtype=np.uint8)


def record(frames, is_live=False, start=0):
    writer = VideoWriter(Path("a.mp4"), SimpleNamespace(rate=USUAL_RATE, is_live=is_live))
    for number, pixels in enumerate(frames):
        writer.write(Frame(pixels, start + number / 30, 1 / 30))
    return writer


def played(path="a.mp4"):
    with av.open(path) as file:
        return list(file.decode(video=0))


@pytest.mark.parametrize(("is_live", "at_least"), [(False, 39), (True, 25)])
def test_what_is_on_the_disk_plays_before_it_is_closed(is_live, at_least):
    """Which is all that `kill -9` leaves."""
    writer = record(NOISE, is_live)
    assert len(played(shutil.copy("a.mp4", "killed.mp4"))) >= at_least
    writer.close(is_whole=True)
    assert len(played()) == 40 and (b"moof" in Path("a.mp4").read_bytes()) == is_live


def test_a_full_disk_is_an_error_and_the_earlier_frames_play():
    resource = pytest.importorskip("resource")
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    writer = record(NOISE[:10])
    resource.setrlimit(resource.RLIMIT_FSIZE, (Path("a.mp4").stat().st_size + 100, before[1]))
    try:
        with pytest.raises(OSError, match=r"could not be written.*a\.mp4") as error:
            writer.write(Frame(NOISE[10], 1, 1 / 30))
        writer.close(is_whole=False)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert error.value.errno == errno.EFBIG and len(played()) == 9


def test_a_late_start_and_a_change_of_size_are_kept_in_one_video():
    record([NOISE[0], NOISE[1, :25, :31]], start=2).close(is_whole=True)
    assert [frame.time for frame in played()] == pytest.approx([2, 2 + 1 / 30], abs=1e-3)
    assert [(frame.width, frame.height) for frame in played()] == [(64, 48)] * 2


def test_no_room_to_rewrite_leaves_the_fragments(monkeypatch):
    resource = pytest.importorskip("resource")
    before, rewrite = resource.getrlimit(resource.RLIMIT_FSIZE), VideoWriter._rewrite

    def cramped(*arguments):
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, before[1]))
        try:
            rewrite(*arguments)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, before)

    monkeypatch.setattr(VideoWriter, "_rewrite", cramped)
    with pytest.raises(OSError, match=r"could not be written.*a\.mp4"):
        record(NOISE).close(is_whole=True)
    assert len(played()) == 40 and list(Path().iterdir()) == [Path("a.mp4")]
