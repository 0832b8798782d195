import json
import shutil
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
from PIL import ExifTags, Image

import yolov1
from tests.browser import chromium, give_up
from tests.helpers import ROOT

RUNTIME = ROOT / "tests/node_modules/onnxruntime-web/dist"


@pytest.fixture(scope="session")
def site(tmp_path_factory):
    return yolov1.export("voc-tiny", tmp_path_factory.mktemp("web") / "site", web=True, size=320)


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    folder, wide = tmp_path_factory.mktemp("photos"), Image.open(ROOT / "docs/photo.jpg")
    upright, exif = wide.crop((0, 0, 400, 300)), Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    upright.save(folder / "upright.jpg")
    upright.transpose(Image.Transpose.ROTATE_90).save(folder / "turned.jpg", exif=exif)
    wide.save(folder / "wide.jpg")
    wide.crop((100, 0, 290, 300)).save(folder / "tall.jpg")
    upright.resize((1280, 962)).save(folder / "large.jpg")  # 240.5 rows, which round to 240
    upright.resize((200, 150)).save(folder / "small.jpg")
    clear = upright.convert("RGBA")
    clear.paste((0, 0, 0, 0), (0, 0, 400, 60))
    clear.save(folder / "clear.png")
    upright.transpose(Image.Transpose.ROTATE_90).save(
        folder / "turned.webp", exif=exif, lossless=True, method=0
    )
    grey = np.asarray(upright.convert("L"), np.uint16)
    Image.fromarray(grey * 257).save(folder / "deep.png")
    return folder


@pytest.fixture(scope="session")
def served(site, photos, tmp_path_factory):
    """A copy of the site with the runtime beside it, as the manual says, and its address."""
    if not RUNTIME.is_dir():
        give_up("onnxruntime-web is not installed: run `npm install --no-package-lock` in tests/")
    folder = shutil.copytree(site, tmp_path_factory.mktemp("host") / "site")
    shutil.copytree(photos, folder / "photos")
    for name in ("ort.wasm.bundle.min.mjs", "ort-wasm-simd-threaded.wasm"):
        shutil.copy(RUNTIME / name, folder)
    settings = json.loads((site / "model.json").read_text()) | {"runtime": "./"}
    settings["classes"] = [f"<b>犬 {name}" for name in settings["classes"]]
    (folder / "model.json").write_text(json.dumps(settings))

    class Quiet(SimpleHTTPRequestHandler):
        extensions_map = {".js": "text/javascript"}  # noqa: RUF012

        def end_headers(self):
            self.send_header("Cache-Control", "max-age=3600")
            if (policy := folder / "policy.txt").exists():
                self.send_header("Content-Security-Policy", policy.read_text())
            super().end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Quiet, directory=folder.parent)) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield folder, f"http://127.0.0.1:{server.server_port}/site/"
        server.shutdown()


@pytest.fixture(scope="module")
def browser(photos, tmp_path_factory):
    """Its camera shows the upright photo, once a page is given leave."""
    film = shutil.copy(photos / "upright.jpg", tmp_path_factory.mktemp("camera") / "film.mjpeg")
    camera = "--use-fake-device-for-media-stream", f"--use-file-for-fake-video-capture={film}"
    with chromium(*camera, "--deny-permission-prompts") as browser:
        yield browser


@pytest.fixture
def tab(browser):
    """Of a phone's size. An uncaught error fails the test."""
    tab, faults = browser.new_page(viewport={"width": 360, "height": 700}), []
    tab.on("pageerror", lambda error: faults.append(error))
    yield tab
    tab.close()
    assert not faults
