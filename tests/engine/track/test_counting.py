import csv
import json
from pathlib import Path

import pytest
from PIL import Image

from engine.predict.detector import Detector
from models.io.description import parse_description
from models.io.weights import load_weights
from tests.helpers import command, contents, photo, read, write
from tests.squares import scene, use_squares, write_clip


@pytest.fixture(autouse=True)
def squares(monkeypatch):
    use_squares(monkeypatch)


def test_twenty_objects_slid_across_a_line_count_twenty(capsys):
    """Twelve red ones go right in the upper lane, and eight green ones left in the lower."""
    frames = [
        scene(
            *[(8 * time - 80 * n - 30, 10, 30) for n in range(12)],
            *[(224 - 8 * time + 100 * n, 70, 30, 1) for n in range(8)],
        )
        for time in range(145)
    ]
    flags = "--count-line", "112,0,112,112", "--json"
    status, out, err = command(capsys, "predict", write_clip("clip.mp4", frames), *flags)
    lines = [json.loads(line) for line in out.splitlines()]
    expected = {"red": {"left": 0, "right": 12}, "green": {"left": 8, "right": 0}}
    assert status == 0 and lines[-1]["lines"] == [{"counts": expected}]
    assert lines[0]["lines"] == [{"counts": {}}]
    assert err.splitlines()[-2].split() == ["total", "8", "12"]
    tracks = {found["track"] for line in lines for found in line["detections"]}
    assert tracks - {None} == set(range(1, 21))


def test_an_id_outlasts_faint_frames_a_gap_and_a_change_of_class():
    looks = [(0, 1)] * 6 + [(0, 0.2)] * 3 + [(0, 0)] * 4 + [(1, 1)] * 3
    detector = Detector.load(count_line=(80, 0, 80, 112))
    results = detector([scene((10 + 4 * n, 40, 40, *look)) for n, look in enumerate(looks)])
    assert results[5].tracks == results[-1].tracks == [1] and results[10].tracks == []
    assert results[7].tracks == [1] and results[7].scores.tolist() == pytest.approx([0.2])
    assert results[-1].lines[0].counts == {"red": {"left": 0, "right": 1}}
    assert results[-1].to_supervision().tracker_id.tolist() == [1]


WALK = [scene((10 + 8 * time, 40, 32)) for time in range(24)]  # its centre goes from 26 to 210


def rows_of(path):
    with open(path, encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file))


def test_lines_and_zones_in_json_tables_and_events(capsys):
    flags = ["--count-line", "60,0,60,112", "--count-line", "112,0,112,20", "--csv", "a.csv"]
    flags += ["--zone", "86,0,134,0,134,112,86,112", "--zone", "190,0,224,0,224,112,190,112"]
    status, out, err = command(capsys, "predict", write_clip("a.mp4", WALK, 10), "--json", *flags)
    lines = [json.loads(line) for line in out.splitlines()]
    once = {"red": {"left": 0, "right": 1}}
    assert status == 0 and lines[-1]["lines"] == [{"counts": once}, {"counts": {}}]
    assert lines[10]["zones"][0] == {
        "inside": {"red": 1},
        "entered": {"red": 1},
        "seconds": {"1": 0.2},
    }
    assert rows_of("a-events.csv") == [
        ["image", "time", "counter", "track", "label", "direction", "seconds"],
        ["a.mp4", "0.5", "line 1", "1", "red", "right", ""],
        ["a.mp4", "0.8", "zone 1", "1", "red", "in", ""],
        ["a.mp4", "1.3", "zone 1", "1", "red", "out", "0.5"],
        ["a.mp4", "2.1", "zone 2", "1", "red", "in", ""],
        ["a.mp4", "2.3", "zone 2", "1", "red", "inside", "0.2"],
    ]
    assert "line 2" in err and err.splitlines()[-2].split() == ["total", "1", "1", "0.2"]


def test_a_folder_of_frames_is_one_video_in_natural_order(capsys):
    for number, frame in enumerate(WALK):
        Image.fromarray(frame).save(write(f"walk/{number}.png"))
    flags = "--count-line", "112,0,112,112", "--every", 2, "--fps", 8, "--json"
    lines = [*map(json.loads, command(capsys, "predict", "walk", *flags).out.splitlines())]
    assert [(line["frame"], line["time"]) for line in lines] == [
        (n, n / 8) for n in range(0, 24, 2)
    ]
    *_, last = Detector.load(count_line=(112, 0, 112, 112), fps=8).stream("walk")
    assert (
        lines[-1]["lines"][0]["counts"] == last.lines[0].counts == {"red": {"left": 0, "right": 1}}
    )
    assert Path("runs/predict-1/walk.mp4").exists() and "counts" not in lines[-1]


@pytest.mark.parametrize(
    ("info", "flags", "outcome"),
    [
        ("imDir=img1\r\nframeRate=4", "--zone 0,0,99,0,0,99", 0.25),
        ("frameRate=4", "--zone 0,0,99,0,0,99 --fps 10", 0.1),
        ("imDir=other\nframeRate=4", "--track", 0.0333),
        ("imDir=other\nframeRate=4", "--zone 0,0,99,0,0,99", "make a second, as in --fps 25"),
        ("frameRate=0", "--track", "seqinfo.ini: frameRate must be"),
        ("", "--fps 2.5", 0.4),
        ("", "--fps 0", "--fps 0.0: must be 0.001 to 1000"),
    ],
)
def test_the_rate_of_a_folder(capsys, info, flags, outcome):
    """The outcome is the second frame's time, or an error."""
    write("walk/seqinfo.ini", f"[Sequence]\n{info}")
    photo("walk/img1/1.png"), photo("walk/img1/2.png")
    status, out, err = command(capsys, "predict", "walk/img1", "--json", *flags.split())
    if isinstance(outcome, str):
        assert status == 2 and outcome in err
    else:
        assert status == 0 and json.loads(out.splitlines()[1])["time"] == outcome


def test_fps_times_frames_that_are_passed_by_hand_and_not_a_video_file(capsys):
    detector = Detector.load(zone="0,0,100%,0,100%,100%,0,100%", fps=4)
    assert detector(WALK[:3])[-1].zones[0].seconds == {1: 0.5}
    *_, last = detector.stream(write_clip("a.mp4", WALK[:3], 10))
    assert last.time == 0.2 and "fps has no effect on a.mp4" in capsys.readouterr().err


def test_tracking_takes_voc_tiny_at_a_larger_size_unless_told(monkeypatch):
    def described(path, *_):
        return None, parse_description(load_weights(path).description())

    monkeypatch.setattr("engine.predict.detector.open_backend", described)
    assert Detector.load(track=True).resize.size == 640
    assert Detector.load("voc-tiny", track=True, size=448).resize.size == 448


def test_a_videos_frames_are_saved_as_a_dataset(capsys):
    flags = "--every", 10, "--save-labels", "voc", "--out", "out"
    assert command(capsys, "predict", write_clip("a.mp4", WALK), *flags).status == 0
    boxes = {n: pytest.approx([10 + 8 * n, 40, 42 + 8 * n, 72], abs=2) for n in (0, 10, 20)}
    labels = read("out/labels-voc")
    assert contents(labels) == {f"a-{n:06}": [("red", box)] for n, box in boxes.items()}
    assert labels.readable.all() and len(list(Path("out").iterdir())) == 3


def test_a_line_and_a_zone_are_drawn_where_a_shrunken_frame_has_them():
    detector = Detector.load(count_line=(40, 0, 40, 112), zone=[(120, 0), (200, 0), (200, 112)])
    _, result = detector([scene(), scene(size=(112, 56))])
    picture = result.draw()
    assert picture.getpixel((20, 10)) == (255, 255, 0) and picture.getpixel((100, 20)) == (
        0,
        255,
        255,
    )


@pytest.mark.parametrize("flag", [("--point", "bottom"), ("--every", 2), ("--fps", 5)])
def test_a_flag_with_no_effect_gets_a_warning(capsys, flag):
    status, _, err = command(capsys, "predict", photo("a.jpg"), *flag)
    assert status == 0 and f"warning: {flag[0]} has no effect" in err


def test_a_line_outside_the_frame_is_an_error(capsys):
    clip = write_clip("clip.mp4", [scene()] * 2)
    status, _, err = command(capsys, "predict", clip, "--count-line", "300,0,300,100")
    assert status == 2 and "--count-line lies outside the frame of 224×112" in err
