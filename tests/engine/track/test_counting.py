import csv
import json
from pathlib import Path

import pytest
from PIL import Image

from engine.predict.detector import Detector
from models.io.description import Description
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


EVERYWHERE = "--zone", "0,0,100%,0,100%,100%,0,100%", "--count-line", "50%,0,50%,100%"


def totals_of(path):
    return {row[3]: (int(row[4]), row[5]) for row in rows_of(path)[1:]}


@pytest.mark.parametrize("suffix", [".mkv", ".mp4"])
def test_two_sightings_with_a_gap_between_are_two_stays_and_no_crossing(capsys, suffix):
    frames = [scene((x, 30, 50)) for x in (77, 97) for _ in range(20)]
    times = [start + 100 * n for start in (0, 900_000) for n in range(20)]
    clip = write_clip(f"gap{suffix}", frames, 10, times)
    assert command(capsys, "predict", clip, *EVERYWHERE, "--out", "out").status == 0
    totals = totals_of("out/gap-totals.csv")
    assert (totals["in"], totals["right"]) == ((2, "1.9"), (0, ""))


@pytest.fixture
def parts():
    """`WALK` in three files. It crosses the middle between the first two."""
    for name, part in (("1", WALK[:11]), ("2", WALK[11:16]), ("10", WALK[16:])):
        write_clip(write(f"cam/{name}.mp4"), part, 10)
    return "cam"


def test_joined_files_are_one_recording_in_natural_order(capsys, parts):
    flags = *EVERYWHERE, "--join", "--json", "--every", 2, "--out", "out"
    status, out, err = command(capsys, "predict", parts, *flags)
    lines = [json.loads(line) for line in out.splitlines()]
    assert status == 0 and "warning" not in err
    assert [(line["frame"], line["time"]) for line in lines] == [
        (n, n / 10) for n in range(0, 24, 2)
    ]
    totals = totals_of("out/1-joined-totals.csv")
    assert (totals["in"], totals["right"]) == ((1, "2.2"), (1, ""))
    assert [path.name for path in Path("out").glob("*.html")] == ["1-joined-counts.html"]


def test_videos_that_are_not_joined_get_a_sum(capsys, parts):
    err = command(capsys, "predict", parts, *EVERYWHERE, "--out", "out").err
    totals = totals_of("out/all-totals.csv")  # the stays are of 1.0, 0.4 and 0.7 s
    assert (totals["in"], totals["right"]) == ((3, "0.7"), (0, "")) and "with --join" in err
    assert err.splitlines()[-1].split() == ["total", "3", "3", "0.7"]


def test_what_joining_warns_of_refuses_and_outlasts(capsys, parts):
    detector, errors = Detector.load(), []
    names = ["cam/2.mp4", write("cam/3.mp4", "no video"), "cam/1.mp4"]
    results = list(detector.stream(names, join=True, on_error=errors.append))
    assert len(results) == 16 and "3.mp4: is damaged" in str(errors)
    assert "not in the order of their names" in capsys.readouterr().err
    assert "--join has no effect" in command(capsys, "predict", "cam/2.mp4", "--join").err
    for other in (photo("a.jpg"), "0"):
        status, _, err = command(capsys, "predict", "cam/1.mp4", other, "--join")
        assert status == 2 and f"{other}: --join takes only video files" in err


@pytest.mark.parametrize(("flags", "entries"), [((), 2), (("--max-hidden", 7), 1)])
def test_a_parked_object_that_is_hidden_for_six_seconds(capsys, flags, entries):
    frames = [scene((40, 30, 50))] * 3 + [scene()] * 12 + [scene((40, 30, 50))] * 3
    command(capsys, "predict", write_clip("a.mp4", frames, 2), *EVERYWHERE, *flags, "--out", "out")
    assert totals_of("out/a-totals.csv")["in"][0] == entries


@pytest.mark.parametrize(
    ("keywords", "names"),
    [
        ({"ignore": "0,0,50%,100%"}, ["green"]),
        ({"ignore": [(0, 0), (224, 0), (224, 112)]}, ["red"]),  # the upper right half
        ({"ignore": ["0,0,40,112", "170,0,224,112"]}, []),
        ({"ignore": "0,75,224,112"}, ["red", "green"]),
        ({"ignore": "0,75,224,112", "point": "bottom"}, ["green"]),
    ],
)
def test_a_detection_whose_point_is_in_an_ignored_polygon_is_dropped(keywords, names):
    assert Detector.load(**keywords)(scene((10, 50, 40), (170, 10, 30, 1, 0.8))).names == names


def test_an_ignored_poster_is_not_counted_and_its_polygon_is_drawn_and_listed(capsys):
    frames = [frame + scene((180, 0, 30, 1)) for frame in WALK[:4]]
    flags = *EVERYWHERE, "--ignore", "170,0,100%,36", "--out", "out"
    assert command(capsys, "predict", write_clip("a.mp4", frames), *flags).status == 0
    assert {row[4] for row in rows_of("out/a-events.csv")[1:]} == {"red"}
    assert "Ignored: (170,0) (224,0) (224,36) (170,36)" in Path("out/a-counts.html").read_text(
        "utf-8"
    )
    detector = Detector.load(track=True, ignore="170,0,224,80")
    _, shrunken = detector([frames[0], scene((90, 0, 15, 1), size=(112, 56))])
    assert not shrunken and shrunken.draw().getpixel((85, 35)) == (192, 192, 192)


def test_an_ignored_polygon_outside_a_small_photo_gets_one_warning(capsys):
    status, _, err = command(
        capsys, "predict", photo("a.jpg"), photo("b.jpg"), "--ignore", "200,0,300,50"
    )
    assert status == 0 and err.count("warning: --ignore lies outside the frame of 100×80") == 1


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


@pytest.mark.parametrize(
    ("resize", "keywords", "size"),
    [
        ("rectangle", {"track": True}, 160),
        ("rectangle", {"track": True, "size": 64}, 64),
        ("rectangle", {}, 112),
        ("stretch", {"track": True}, 112),
    ],
)
def test_tracking_takes_the_size_that_the_weights_state(monkeypatch, resize, keywords, size):
    saved = Description(["red"], {}, {"size": 112, "stride": 16, "resize": resize}, track_size=160)
    monkeypatch.setattr("engine.predict.detector.open_backend", lambda *_: (None, saved))
    assert Detector.load(**keywords).resize.size == size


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


@pytest.mark.parametrize(
    "flag", [("--point", "bottom"), ("--every", 2), ("--fps", 5), ("--max-hidden", 9)]
)
def test_a_flag_with_no_effect_gets_a_warning(capsys, flag):
    status, _, err = command(capsys, "predict", photo("a.jpg"), *flag)
    assert status == 0 and f"warning: {flag[0]} has no effect" in err


def test_a_line_outside_the_frame_is_an_error(capsys):
    clip = write_clip("clip.mp4", [scene()] * 2)
    status, _, err = command(capsys, "predict", clip, "--count-line", "300,0,300,100")
    assert status == 2 and "--count-line lies outside the frame of 224×112" in err
