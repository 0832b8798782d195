import base64
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import av
import cv2
import numpy as np
import pytest

from tests.helpers import command
from tests.squares import scene, use_squares, write_clip
from utils.video import live
from utils.video.names import without_password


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
    address = f"http://me:hunter2@{server.host}/live?pwd=hunter2"
    status, out, err = command(capsys, "predict", address, "--json", "--csv", "runs/a.csv")
    assert "connecting again" in err and "is back" in err
    assert status == 2 and "gives no more frames" in err
    last = json.loads(out.splitlines()[-1])
    assert (last["image"], last["detections"][0]["label"]) == (
        f"http://{server.host}/live",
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
    assert f"http://{server.host}/live: Disk quota exceeded" in err and "hunter2" not in err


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
        ("http://me:wrong2@{}/a.jpg", "is a photo"),
        ("a.mp4 --json http://me:wrong2@{}/live", "unrecognized"),
        ("a.mp4 b.mp4 --classes red http://me:wrong2@{}/live", "know no"),
    ],
)
def test_errors_hold_no_password(capsys, server, arguments, message):
    status, _, err = command(capsys, "predict", *arguments.format(server.host).split())
    assert status == 2 and message in err and "wrong2" not in err


@pytest.mark.parametrize(
    ("address", "shown"),
    [
        ("rtsp://camera:554/main", "rtsp://camera:554/main"),
        ("rtsp://me:p@s/s?w#d@camera/main", "rtsp://camera/main"),
        ("rtsp://me:pw=x@camera/main", "rtsp://***"),
        ("http://camera/video?user=me&pwd=a@b", "http://camera/video"),
        (
            "rtsp://camera/user=me&password=x&channel=1",
            "rtsp://camera/user=me&password=***&channel=1",
        ),
    ],
)
def test_an_address_as_it_is_shown(address, shown):
    assert without_password(address) == shown


def test_a_number_is_a_camera(capsys, monkeypatch):
    use_squares(monkeypatch)
    capture, cameras = cv2.VideoCapture, {0: "clip.mp4", 1: "none.mp4"}
    write_clip("clip.mp4", [scene((40, 40, 32))] * 3)
    monkeypatch.setattr(cv2, "VideoCapture", lambda number: capture(cameras[number]))
    out = command(capsys, "predict", 0, "--json").out
    assert json.loads(out.splitlines()[0])["detections"][0]["label"] == "red"
    assert Path("runs/predict-1/camera-0.mp4").exists()
    assert "camera 1: was not found" in command(capsys, "predict", 1).err
