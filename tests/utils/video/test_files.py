import errno
import json
import signal
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest

from engine.predict.detector import Detector
from tests.helpers import command, write
from tests.squares import scene, use_squares, write_clip

FRAME = scene((10, 10, 20), size=(96, 72))
OUT = "runs/predict-1/clip.mp4"


@pytest.fixture
def predict(capsys, monkeypatch):
    use_squares(monkeypatch)
    return lambda *arguments: command(capsys, "predict", *arguments)


def played(path=OUT):
    """Each frame's time, and the first one's pixels."""
    with av.open(path) as file:
        codec = file.streams.video[0].codec_context
        assert (codec.name, codec.pix_fmt) == ("h264", "yuv420p")
        frames = list(file.decode(video=0))
        return [frame.time for frame in frames], frames[0].to_ndarray(format="rgb24")


@pytest.mark.parametrize("rate", [12, Fraction(119_947, 1000)])
def test_a_video_keeps_its_rate_and_gives_a_line_a_frame(predict, rate):
    status, out, _ = predict(write_clip("clip.mp4", [FRAME] * 6, rate), "--json")
    lines, times = [*map(json.loads, out.splitlines())], [float(n / rate) for n in range(6)]
    assert status == 0 and [line["frame"] for line in lines] == [*range(6)]
    assert [line["time"] for line in lines] == pytest.approx(times, abs=1e-4)
    assert played()[0] == pytest.approx(times, abs=1e-4) and played()[1].shape == (72, 96, 3)


@pytest.mark.parametrize("suffix", [".mp4", ".mkv"])
def test_a_varying_rate_keeps_each_frames_time(predict, suffix):
    times = [0, 20, 40, 60, 1000, 2500, 3900, 3950]
    assert predict(write_clip(f"clip{suffix}", [FRAME] * 8, 50, times)).status == 0
    assert played()[0] == pytest.approx([time / 1000 for time in times], abs=1e-3)
    with av.open(OUT) as file:
        assert file.duration / av.time_base == pytest.approx(4, abs=0.05)


@pytest.mark.parametrize(("name", "codec"), [("clip.mp4", "aac"), ("clip.mkv", "pcm_s16le")])
def test_sound_is_kept_though_it_outlasts_the_picture(predict, name, codec):
    assert predict(write_clip(name, [FRAME] * 6, sound=(codec, 3))).status == 0
    with av.open(OUT) as file:
        rate = file.streams.audio[0].codec_context.sample_rate
        samples = np.hstack([frame.to_ndarray()[0] for frame in file.decode(audio=0)])
    assert len(played()[0]) == 6 and len(samples) / rate == pytest.approx(3, abs=0.1)
    assert np.abs(np.fft.rfft(samples[rate : 2 * rate])).argmax() == 440


def test_a_video_trimmed_without_encoding_is_whole(predict):
    """The frames from the key frame to the cut stay in the file, at times below 0."""
    with av.open(write_clip("all.mp4", [FRAME] * 12)) as old, av.open("clip.mp4", "w") as new:
        stream = new.add_stream_from_template(old.streams.video[0])
        for packet in (packet for packet in old.demux() if packet.size):
            packet.pts = packet.dts = packet.pts - 9 * packet.duration
            packet.stream = stream
            new.mux(packet)
    assert predict("clip.mp4").status == 0
    assert played()[0] == pytest.approx([0, 1 / 12, 2 / 12], abs=1e-4)


@pytest.mark.parametrize("name", ["clip.mp4", "clip.mkv"])
def test_half_a_file_is_named_and_its_frames_are_kept(predict, name):
    frames = np.random.default_rng(0).integers(0, 20, (36, 72, 96, 3), dtype=np.uint8)
    options = {"movflags": "faststart"} if name.endswith("mp4") else {}
    content = write_clip(name, frames, **options).read_bytes()
    status, _, err = predict(write(name, content[: len(content) // 2]))
    assert status == 2 and f"{name}: is cut short" in err and 12 < len(played()[0]) < 20


def test_a_phones_clip_comes_out_upright(predict):
    """ISO 14496-12 keeps the turn as a matrix 44 bytes after `tkhd`; this one is clockwise."""
    content = bytearray(write_clip("flat.mp4", [FRAME] * 2).read_bytes())
    at = content.index(b"tkhd") + 44
    content[at : at + 20] = (np.array([0, 1, 0, -1, 0]) << 16).astype(">i4").tobytes()
    line = json.loads(predict(write("clip.mov", bytes(content)), "--json").out.splitlines()[0])
    assert line["detections"][0]["box"] == pytest.approx([42, 10, 62, 30], abs=2)
    assert played()[1].shape == (96, 72, 3)


def test_odd_sides_and_colours_survive(predict):
    with av.open("clip.avi", "w") as file:
        stream = file.add_stream("png", 5)
        codec = stream.codec_context
        codec.width, codec.height, codec.pix_fmt = 51, 33, "rgb24"
        blue = np.full((33, 51, 3), (10, 15, 200), np.uint8)
        file.mux(stream.encode(av.VideoFrame.from_ndarray(blue, "rgb24")) + stream.encode(None))
    assert predict("clip.avi").status == 0 and played()[1].shape == (34, 52, 3)
    np.testing.assert_allclose(played()[1][16, 25], (10, 15, 200), atol=4)


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGHUP"])
def test_a_signal_leaves_a_playable_video_and_prints_the_counts(predict, monkeypatch, name):
    if not hasattr(signal, name):
        pytest.skip("this system has no such signal")
    calls, detect = [], Detector.detect

    def interrupted(*arguments, **keywords):
        calls.append(1)
        if len(calls) == 4:
            signal.raise_signal(getattr(signal, name))
        return detect(*arguments, **keywords)

    monkeypatch.setattr(Detector, "detect", interrupted)
    clip = write_clip("clip.mp4", [FRAME] * 6, sound=("aac", 3))
    usual = signal.default_int_handler if name == "SIGINT" else signal.SIG_DFL
    before = signal.signal(getattr(signal, name), usual)  # a job in the background ignores some
    try:
        status, _, err = predict(clip, "--count-line", "50,0,50,72")
    finally:
        signal.signal(getattr(signal, name), before)
    assert status == 130 and "line 1" in err
    assert len(played()[0]) == 3 and Path(OUT).stat().st_size < 6000  # nor the rest of the sound


def test_the_counts_are_printed_though_the_disk_is_full(predict, monkeypatch):
    def fail(*_):
        raise OSError(errno.ENOSPC, "No space left on device", OUT)

    monkeypatch.setattr("utils.video.writing.VideoWriter._rewrite", fail)
    status, _, err = predict(write_clip("clip.mp4", [FRAME] * 6), "--count-line", "50,0,50,72")
    assert status == 2 and "line 1" in err and "No space" in err and len(played()[0]) == 6
