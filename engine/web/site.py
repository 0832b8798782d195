"""What lies beside the ONNX file in `export --web`'s folder, and what the user does next."""

import hashlib
import json
import shutil
from pathlib import Path

from engine.predict.detector import Detector
from utils.messages import say, shell_quote

STATIC = Path(__file__).parent / "static"
MODEL = "model.onnx"
LARGE = 20e6  # bytes
# detect.js holds this version's hashes, and tests/package.json installs it.
RUNTIME = "https://cdn.jsdelivr.net/npm/onnxruntime-web@1.30.0/dist/"


def write_site(folder: Path, detector: Detector) -> None:
    """Adds the page to the model. A browser can't read ONNX metadata, so model.json repeats it."""
    for kind in ("html", "css", "js"):
        for file in STATIC.glob(f"*.{kind}"):
            shutil.copyfile(file, folder / file.name)
    model = (folder / MODEL).read_bytes()
    settings = {
        # With the hash in its address, no cache can serve an earlier export's network.
        "model": f"{MODEL}?sha256={hashlib.sha256(model).hexdigest()}",
        "bytes": len(model),  # for the progress bar, as a host may compress the file
        "runtime": RUNTIME,
        "conf": detector.conf,
        "iou": detector.iou,
        "tile": detector.tile,
        "input": detector.resize._asdict(),
        "classes": detector.classes,
    }
    (folder / "model.json").write_text(json.dumps(settings, indent=2) + "\n", "utf-8")


def say_how_to_serve(folder: Path) -> None:
    if (size := (folder / MODEL).stat().st_size) > LARGE:
        say(
            f"note: each visitor downloads {size / 1e6:.0f} MB; for a faster model of 7 MB, "
            "start training from voc-tiny, and export that run"
        )
    say("put the folder on any static host; or to try it at http://localhost:8000, run")
    say(f"  python -m http.server --bind 127.0.0.1 --directory {shell_quote(folder)}")
