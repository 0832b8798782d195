import base64
import json
import threading
from contextlib import closing
from http.server import BaseHTTPRequestHandler, SimpleHTTPRequestHandler, ThreadingHTTPServer
from itertools import islice
from pathlib import Path
from types import SimpleNamespace

import av
import cv2
import numpy as np
import pytest

from tests.helpers import command
from tests.squares import scene, use_squares, write_clip
from utils.messages import InputError
from utils.video import live
from utils.video.names import may_hold_password, without_password


class WebCamera(BaseHTTPRequestHandler):
    """Motion JPEG behind a password. Each connection plays the next of the server's `shows`."""

    def do_GET(self):
        if self.headers["Authorization"] != "Basic " + base64.b64encode(b"me:hunter2").decode():
            return self.answer(401, {"WWW-Authenticate": 'Basic realm="camera"'})
        if self.path == "/clip.mp4":
            content = Path("clip.mp4").read_bytes()
            return self.answer(200, {"Content-Length": len(content)}, content)
        if not self.server.shows:
            return self.answer(503, {})
        self.answer(200, {"Content-Type": "multipart/x-mixed-replace; boundary=frame"})
        for pixels in self.server.shows.pop(0):
            jpeg = cv2.imencode(".jpg", pixels[..., ::-1])[1].tobytes()
            head = b"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n" % len(jpeg)
            self.wfile.write(head + jpeg + b"\r\n")

    def answer(self, status, headers, content=b""):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    use_squares(monkeypatch)
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.setattr(live, "PAUSE", 0.05)
    monkeypatch.setattr(live, "PATIENCE", 1)
    with ThreadingHTTPServer(("127.0.0.1", 0), WebCamera) as server:
        server.shows, server.host = [], f"127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def test_a_stream_reconnects_and_its_password_is_nowhere(capsys, server):
    server.shows = [[scene((40, 40, 32, channel))] * 40 for channel in (0, 1)]
    address = f"http://me:hunter2@{server.host}/hunter2/live?pwd=hunter2"
    status, out, err = command(
        capsys, "predict", address, "--json", "--csv", "runs/a.csv", "--record"
    )
    assert "connecting again" in err and "is back" in err
    assert status == 2 and "gives no more frames" in err
    last = json.loads(out.splitlines()[-1])
    assert (last["image"], last["detections"][0]["label"]) == (
        f"http://{server.host}",
        "green",
    )
    with av.open("runs/predict-1/stream.mp4") as file:
        assert len(list(file.decode(video=0))) == len(out.splitlines())
    stored = [bytes(path) + path.read_bytes() for path in Path("runs").rglob("*.*")]
    assert b"hunter2" not in b"".join(stored) + (out + err).encode()


def test_a_failed_write_names_the_stream_without_its_password(capsys, server, monkeypatch):
    def fail(*_, **__):
        raise OSError(122, "Disk quota exceeded")

    server.shows = [[scene()] * 3]
    monkeypatch.setattr("engine.predict.prediction.Prediction._report", fail)
    err = command(capsys, "predict", f"http://me:hunter2@{server.host}/live").err
    assert f"http://{server.host}: Disk quota exceeded" in err and "hunter2" not in err


def test_addresses_that_differ_only_in_their_secrets_are_numbered(capsys, server):
    write_clip("clip.mp4", [scene()], movflags="faststart")
    addresses = [f"http://me:hunter2@{server.host}/clip.mp4{end}" for end in ("", "#2")]
    lines = command(capsys, "predict", *addresses, "--json").out.splitlines()
    name = f"http://{server.host}"
    assert [json.loads(line)["image"] for line in lines] == [name, f"{name} (2)"]


def test_a_count_outlives_its_recording(capsys, server, monkeypatch):
    server.shows = [[scene((40, 40, 32))] * 5] * 2
    monkeypatch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=1000))
    address = f"http://me:hunter2@{server.host}/live"
    _, out, err = command(
        capsys, "predict", address, "--record", "--json", "--count-line", "9,0,9,9"
    )
    assert err.count("stream.mp4: its disk is nearly full") == 1 and "line 1" in err
    assert json.loads(out.splitlines()[-1])["frame"] == 9


def test_a_slow_reader_gets_the_newest_frame(server):
    server.shows = [[np.full((64, 64, 3), 2 * n, np.uint8) for n in range(100)]]
    stream = live.open_video(f"http://me:hunter2@{server.host}/live")
    stream._thread.join(30)  # as slow as can be: all has been sent
    assert next(iter(stream)).pixels.mean() == pytest.approx(198, abs=1)


def test_a_file_on_a_server_is_read_whole_and_once(capsys, server):
    write_clip("clip.mp4", [scene()] * 20, movflags="faststart")
    address = f"http://me:hunter2@{server.host}/clip.mp4"
    status, out, _ = command(capsys, "predict", address, "--json")
    assert status == 0 and len(out.splitlines()) == 20


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("http://me:wrong2@{}/live", "401"),
        ("ftp://me:wrong2@{}/live", "starts with rtsp://"),
        ("http:/me:wrong2@{}/live", "starts with rtsp://"),
        ("a.mp4 me:wrong2@{}/live", "starts with rtsp://"),
        ("http://me:wrong2@{}/a.jpg", "is a photo"),
        ("a.mp4 --json http://me:wrong2@{}/live", "unrecognized"),
        ("a.mp4 b.mp4 --classes red http://me:wrong2@{}/live", "can only be a source"),
        ("a.mp4 --weights=http://{}/wrong2", "can only be a source"),
    ],
)
def test_errors_hold_no_password(capsys, server, arguments, message):
    status, _, err = command(capsys, "predict", *arguments.format(server.host).split())
    assert status == 2 and message in err and "wrong2" not in err


@pytest.mark.parametrize(
    ("address", "shown"),
    [
        ("rtsp://camera:554/main", "rtsp://camera:554"),
        ("rtsp://me:p@ss@[::1]:554/a/b.sdp", "rtsp://[::1]:554"),
        ("rtsp://me:p@s/s?w#d@camera/main", "rtsp://***"),
        ("rtsp://me:12/34@camera/main", "rtsp://***"),
        ("rtsp://me:S3cr/main", "rtsp://***"),
        ("rtsp://me:pw=x@camera/main", "rtsp://camera"),
        ("http://host/cgi?user=a@b.c&p=S3cr", "http://host"),
        ("http:/u:S3cr@host", "http:/host"),
        ("u:S3cr@host/main", "host"),
        ("rtsp://camera/live/user=me_p=S3cr_channel=1/a", "rtsp://camera"),
        ("http://host/my%20clip.mp4#S3cr", "http://host"),
    ],
)
def test_an_address_as_it_is_shown(address, shown):
    assert may_hold_password(address) and without_password(address) == shown


def test_no_password_is_shown_whatever_its_letters():
    random = np.random.default_rng(0)
    forms = "rtsp://me:{}@host/a", "http:/me:{}@host", "http://host/a?q={}", "rtsp://host/a&p={}"
    for form in forms:
        for _ in range(500):
            password = "".join(random.choice([*"Z9Z9@/?#:=&.% "], 6))
            assert not {"Z", "9"} & set(without_password(form.format(password))), password


@pytest.mark.parametrize("name", ["clip.mp4", "clip.ts"])
def test_a_file_on_pythons_own_server_is_read_whole_and_once(monkeypatch, name):
    """That server can't send part of a file, and this MP4's index comes after its frames."""
    monkeypatch.setenv("no_proxy", "*")
    write_clip(name, np.random.default_rng(0).integers(0, 256, (20, 96, 128, 3), dtype=np.uint8))
    with ThreadingHTTPServer(("127.0.0.1", 0), SimpleHTTPRequestHandler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}/{name}"
        with closing(live.open_video(address)) as video:
            assert [frame.number for frame in islice(video, 30)] == [*range(20)]
        server.shutdown()
    assert video.name == address.removesuffix(f"/{name}") and not video.is_live


def test_on_macos_a_missing_camera_may_be_waiting_for_permission(monkeypatch):
    capture = cv2.VideoCapture
    monkeypatch.setattr(cv2, "VideoCapture", lambda number: capture())
    monkeypatch.setattr(live, "sys", SimpleNamespace(platform="darwin"))
    with pytest.raises(InputError, match=r"camera 0: .*permission.*Privacy & Security"):
        live.open_video(0)


def test_a_number_is_a_camera(capsys, monkeypatch):
    use_squares(monkeypatch)
    capture, cameras = cv2.VideoCapture, {0: "clip.mp4", 1: "none.mp4"}
    write_clip("clip.mp4", [scene((40, 40, 32))] * 3)
    monkeypatch.setattr(cv2, "VideoCapture", lambda number: capture(cameras[number]))
    out = command(capsys, "predict", 0, "--json").out
    assert json.loads(out.splitlines()[0])["detections"][0]["label"] == "red"
    assert not list(Path("runs").rglob("*.mp4"))
    command(capsys, "predict", 0, "--record")
    assert Path("runs/predict-2/camera-0.mp4").exists()
    assert "--record had no effect" in command(capsys, "predict", "clip.mp4", "--record").err
    assert "camera 1: was not found" in command(capsys, "predict", 1).err
