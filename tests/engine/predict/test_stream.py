from pathlib import Path

import pytest
from PIL import Image

from engine.predict.detector import Detector
from tests.helpers import write
from tests.squares import find_squares, scene, use_squares, write_clip
from utils.messages import InputError

FRAMES = [scene((10 + 4 * n, 40, 40)) for n in range(6)]


def save(*paths):
    for path in paths:
        Image.fromarray(FRAMES[0]).save(write(path))


def origins(results):
    return [(Path(result.source).name, result.frame) for result in results]


def test_a_folder_gives_photos_videos_and_animations_and_counts_the_rest(capsys):
    save("in/a.png", "in/d.png"), write("in/notes.txt"), write("in/a.xml")
    write_clip("in/b.mp4", FRAMES, rate=10)
    first, *others = map(Image.fromarray, FRAMES[:4])
    first.save("in/c.gif", save_all=True, append_images=others, duration=50)
    results = list(find_squares().stream("in", every=3))
    videos = [("b.mp4", 0), ("b.mp4", 3), ("c.gif", 0), ("c.gif", 3)]
    assert origins(results) == [("a.png", None), *videos, ("d.png", None)]
    assert [result.time for result in results[:5]] == pytest.approx([None, 0, 0.3, 0, 0.15])
    assert results[2].boxes[0, 0] == pytest.approx(22, abs=2)
    assert "skipped 2 files of other kinds (.txt, .xml)" in capsys.readouterr().err


def test_globs_lists_and_generators_of_names():
    save("a.png", "b.png")
    for source in ("*.png", ["a.png", "b*"], (Path(f"{name}.png") for name in "ab")):
        assert origins(find_squares().stream(source)) == [("a.png", None), ("b.png", None)]


def test_a_generator_of_frames_is_drawn_only_when_asked():
    frames = iter(FRAMES)
    results = find_squares().stream(frames, every=2, classes="green")
    assert [(next(results).frame, len(next(results)))] == [(0, 0)]
    assert len(list(frames)) == 3


def test_tracks_start_anew_with_each_video_and_photos_have_none(monkeypatch):
    use_squares(monkeypatch)
    save("a.png")
    clips = write_clip("b.mp4", FRAMES), write_clip("c.mp4", [scene((170, 10, 40))] * 6)
    results = list(Detector.load(track=True).stream(["a.png", *clips]))
    assert [results[row].tracks for row in (0, 6, 12)] == [None, [1], [1]]


def test_the_default_weights_are_named_with_the_faster_choice_for_video(capsys, monkeypatch):
    use_squares(monkeypatch)
    Detector.load(), Detector.load(fps=25), Detector.load("voc")
    assert capsys.readouterr().err.splitlines() == [
        'weights: voc; for video, "voc-tiny" is much faster',
        "weights: voc-tiny",
    ]


def test_what_cannot_be_read_raises_or_is_handed_over():
    save("c.png")
    sources, errors = [write("a.jpg"), write("b.mp4", "no video"), "gone.png", "c.png"], []
    with pytest.raises(InputError, match=r"^a\.jpg: "):
        next(find_squares().stream(sources))
    assert origins(find_squares().stream(sources, on_error=errors.append)) == [("c.png", None)]
    assert [str(error).split(":")[0] for error in errors] == ["a.jpg", "b.mp4", "gone.png"]
    with pytest.raises(InputError, match="every=0"):
        next(find_squares().stream("c.png", every=0))


@pytest.mark.parametrize("source", ["clip.mp4", ".", "*.png", "rtsp://me:secret@camera", iter([])])
def test_a_call_points_to_stream(source):
    write("clip.mp4", "a video")
    with pytest.raises(InputError, match=r"detector\.stream") as raised:
        find_squares()(source)
    assert "secret" not in str(raised.value) and not raised.value.__context__
