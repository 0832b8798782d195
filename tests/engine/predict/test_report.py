import csv
import pickle
from pathlib import Path

import numpy as np
import pytest
from lxml import html
from PIL import Image

from engine.predict import report
from engine.predict.detector import Detector
from engine.predict.writers import OutputFolder, sort_events, write_rows
from engine.track.counters import counters_from
from engine.track.paths import MARGIN, Paths, with_axes
from engine.track.summary import Summary
from engine.track.tally import Event, Tally
from tests.helpers import command, write
from tests.squares import scene, use_squares, write_clip

WALK = [scene((10 + 8 * time, 40, 32)) for time in range(24)]  # its centre goes from 26 to 210
LINE, ZONE = "50%,0,50%,100%", "86,0,100%,0,100%,100%,86,100%"


def rows_of(path):
    with open(path, encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file))


def test_a_count_leaves_its_events_totals_and_page_with_names_as_text(capsys, monkeypatch):
    """At 10 frames a second, it is in the zone from frame 8, and clear of the line in frame 12."""
    name = "=<b>$1"
    use_squares(monkeypatch, [name, "green"])
    clip = write_clip("&lt.mp4", WALK, 10)
    flags = "--count-line", LINE, "--count-line", "0,90%,100%,90%", "--zone", ZONE, "--out", "out"
    assert command(capsys, "predict", clip, *flags).status == 0
    assert [row[1:] for row in rows_of("out/&lt-events.csv")[1:]] == [
        ["0.8", "zone 1", "1", f"'{name}", "in", ""],
        ["1.2", "line 1", "1", f"'{name}", "right", ""],
        ["2.3", "zone 1", "1", f"'{name}", "inside", "1.5"],
    ]
    assert [row[1:] for row in rows_of("out/&lt-totals.csv")] == [
        ["counter", "label", "direction", "count", "mean_seconds"],
        ["line 1", f"'{name}", "left", "0", ""],
        ["line 1", f"'{name}", "right", "1", ""],
        ["line 2", "", "up", "0", ""],
        ["line 2", "", "down", "0", ""],
        ["zone 1", f"'{name}", "in", "1", "1.5"],
        ["zone 1", f"'{name}", "inside", "1", ""],
    ]
    page = html.parse("out/&lt-counts.html")
    assert page.xpath("//h1/text()") == ["Counts in &lt.mp4"] and not page.xpath("//b | //script")
    assert page.xpath("((//table)[3]//tr)[2]/td/text()") == [name, "1", "1", "1.5"]
    bars = page.xpath("//table[@class='chart']//tr[.//span != '0']")
    assert [[*row.itertext()] for row in bars] == [
        ["00:01", "0", "1"],
        ["00:00", "1"],
        ["1 s to 2 s", "1"],
    ]
    assert [source[:16] for source in page.xpath("//@src | //@href")] == ["data:image/jpeg;"]


@pytest.mark.parametrize("save_every", [0, 30])
def test_events_are_in_time_order_though_an_exit_is_known_late(capsys, monkeypatch, save_every):
    """It is last in the zone at 0.6 s, which is sure at 1.2 s; by then it has crossed the line."""
    use_squares(monkeypatch)
    monkeypatch.setattr(report, "SAVE_EVERY", save_every)
    monkeypatch.setattr("engine.track.paths.SIDE", 50)
    clips = [write_clip(f"{name}.mp4", WALK[:14], 10) for name in "ab"]
    flags = "--zone", "0,0,78,0,78,112,0,112", "--count-line", "92,0,92,112", "--csv", "all.csv"
    assert command(capsys, "predict", *clips, *flags, "--out", "out").status == 0
    events = [("0.0", "in"), ("0.6", "out"), ("0.9", "right")]
    assert [(row[1], row[5]) for row in rows_of("out/a-events.csv")[1:]] == events
    assert [(row[1], row[5]) for row in rows_of("all-events.csv")[1:]] == events * 2


def test_events_that_a_spreadsheet_saved_with_semicolons_are_left_as_they_are():
    sort_events(path := write("a.csv", text := "image;time\na;2\na,1\n"))
    assert path.read_text() == text


def test_tracking_alone_saves_the_paths_and_replaces_no_file(capsys, monkeypatch):
    use_squares(monkeypatch)
    for _ in range(2):
        command(capsys, "predict", write_clip("a.mp4", WALK[:3]), "--track", "--out", "out")
    names = {path.name for path in Path("out").iterdir()}
    assert names == {"a.mp4", "a-paths.jpg", "a-2.mp4", "a-2-paths.jpg"}


def test_a_path_is_drawn_where_the_axes_say():
    paths = Paths("bottom")
    for x in (20, 60):
        paths.add([1, None], np.array([[x - 5, 5, x + 5, 25], [0, 0, 9, 9]]), (100, 100))
    picture = paths.draw(np.zeros((100, 100, 3), np.uint8), Tally([]))
    picture = np.asarray(with_axes(picture, Tally([]), (100, 100)))
    rows, columns = np.nonzero(picture[MARGIN // 2 :, MARGIN:][:1000, :1000].max(axis=2) > 200)
    assert (columns.min(), columns.max()) == pytest.approx((200, 600), abs=12)
    assert (rows.min(), rows.max()) == pytest.approx((250, 250), abs=6)


class Camera:
    name, is_live = "camera 0", True


def test_a_live_run_saves_as_it_goes_and_outlasts_a_locked_file(capsys, monkeypatch):
    use_squares(monkeypatch)
    detector = Detector.load(zone=ZONE, fps=10)
    live = report.Report(detector.tracker, Camera(), OutputFolder(Path()), "a", "")
    results = detector.stream(WALK)
    for _ in range(8):
        live.add(next(results))
    assert rows_of("a-totals.csv")[1][-2:] == ["0", ""] and Image.open("a-paths.jpg").size

    def refuse(path, *rows, **mode):
        if path.name == "a-events.csv":
            raise PermissionError(13, "Permission denied", str(path))
        write_rows(path, *rows, **mode)

    monkeypatch.setattr(report, "SAVE_EVERY", 0)
    with monkeypatch.context() as patch:
        patch.setattr(report, "write_rows", refuse)
        live.add(next(results)), live.add(next(results))
    assert capsys.readouterr().err.count("warning: a-events.csv: Permission denied") == 1
    live.add(next(results))
    assert rows_of("a-totals.csv")[1][-3:] == ["in", "1", "0.2"]
    assert [row[1] for row in rows_of("a-events.csv")] == ["time", "0.8"]
    monkeypatch.setattr(report, "write_rows", refuse)
    live.close()
    assert [row[-2] for row in rows_of("a-events-2.csv")] == ["direction", "inside"]


def test_a_week_keeps_no_more_than_an_hour():
    summary, paths, sizes = Summary(counters_from(LINE, None)), Paths("centre"), []
    for track, time in enumerate([*range(0, 3600, 10), *range(3600, 7 * 86400, 600)], 1000):
        summary.add([Event(time, "line 1", track, "dog", "left")], time)
        paths.add([track], np.array([[0, 0, 9, 9]]), (100, 100))
        if time in (3590, 7 * 86400 - 600):
            sizes.append(len(pickle.dumps((summary, paths))))
    assert sizes[1] < 1.05 * sizes[0] and summary.bin_width == 12 * 3600
    over_time = summary.totals["line 1"].over_time
    assert [over_time["left", n] for n in summary.bins] == [360 + 66] + [72] * 13
