"""Against a small RTSP server (RFC 2326) that sends H.264 (RFC 6184)."""

import base64
import re
import socket
import socketserver
import struct
import threading
from contextlib import suppress

import av
import numpy as np
import pytest

from utils.messages import InputError
from utils.video import live

SDP = "v=0\r\no=- 0 0 IN IP4 127.0.0.1\r\ns=-\r\nt=0 0\r\nm=video 0 RTP/AVP 96\r\n"
SDP += "a=rtpmap:96 H264/90000\r\na=control:video\r\n"


class Camera(socketserver.StreamRequestHandler):
    """Each connection shows the next of the server's greys for two seconds, and breaks off."""

    def handle(self):
        while request := b"".join(iter(lambda: self.rfile.readline().strip(b"\r\n"), b"")):
            number = re.search(rb"CSeq: (\d+)", request)[1].decode()
            status, rest = "200 OK", "Session: 1\r\n\r\n"
            if base64.b64encode(b"me:hunter2") not in request:
                status, rest = "401 Unauthorized", 'WWW-Authenticate: Basic realm="a"\r\n\r\n'
            elif not self.server.greys:
                status = "503 Service Unavailable"
            elif request.startswith(b"DESCRIBE"):
                rest = f"Content-Type: application/sdp\r\nContent-Length: {len(SDP)}\r\n\r\n{SDP}"
            elif request.startswith(b"SETUP") and self.server.only_udp:
                if ports := re.search(rb"client_port=(\d+)-\d+", request):
                    self.port = int(ports[1])
                    rest = f"Transport: RTP/AVP;unicast;{ports[0].decode()}\r\n" + rest
                else:
                    status = "461 Unsupported Transport"
            elif request.startswith(b"SETUP"):
                rest = "Transport: RTP/AVP/TCP;unicast;interleaved=0-1\r\n" + rest
            self.wfile.write(f"RTSP/1.0 {status}\r\nCSeq: {number}\r\n{rest}".encode())
            if request.startswith(b"PLAY"):
                with suppress(ConnectionError):  # the reader has seen enough
                    self.play(self.server.greys.pop(0))
                return

    def play(self, grey):
        encoder = av.CodecContext.create("h264", "w")
        encoder.width, encoder.height, encoder.pix_fmt, encoder.framerate = 64, 48, "yuv420p", 25
        encoder.options = {"tune": "zerolatency"}
        sequence = 0
        for number in range(50):
            frame = av.VideoFrame.from_ndarray(np.full((48, 64, 3), grey, np.uint8), "rgb24")
            units = re.split(b"\0?\0\0\1", b"".join(map(bytes, encoder.encode(frame))))[1:]
            for unit in units:
                sequence, kind = sequence + 1, 96 + 128 * (unit is units[-1])
                packet = struct.pack(">BBHII", 128, kind, sequence, 3600 * number, 1) + unit
                if self.server.only_udp:
                    with socket.socket(type=socket.SOCK_DGRAM) as udp:
                        udp.sendto(packet, ("127.0.0.1", self.port))
                else:
                    self.wfile.write(struct.pack(">cBH", b"$", 0, len(packet)) + packet)


def test_rtsp_with_a_password_breaks_off_and_comes_back(monkeypatch):
    monkeypatch.setattr(live, "PAUSE", 0.05)
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Camera) as server:
        server.greys, server.daemon_threads, server.only_udp = [50, 200], True, False
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        host = f"127.0.0.1:{server.server_address[1]}"
        with pytest.raises(InputError, match=f"^rtsp://{host}: .*401"):
            live.open_video(f"rtsp://me:wrong@{host}/main")
        monkeypatch.setattr(live, "PATIENCE", 20)
        stream = live.open_video(f"rtsp://me:hunter2@{host}/main")
        frame = next(frame for frame in stream if frame.pixels.mean() > 100)
        stream.close()
        server.shutdown()
    assert frame.pixels.shape == (48, 64, 3) and frame.pixels.mean() == pytest.approx(200, abs=3)


def test_a_camera_that_offers_only_udp():
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Camera) as server:
        server.greys, server.daemon_threads, server.only_udp = [200], True, True
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        stream = live.open_video(f"rtsp://me:hunter2@127.0.0.1:{server.server_address[1]}/main")
        frame = next(iter(stream))
        stream.close()
        server.shutdown()
    assert frame.pixels.mean() == pytest.approx(200, abs=3)
