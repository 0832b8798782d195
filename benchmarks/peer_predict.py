"""Time predicting one photo at a time: the bundled models beside ultralytics' smallest detector.

python -m benchmarks.peer_predict --photos VOC2007/JPEGImages --yolo path/to/its/venv/bin/yolo

A time is the mean from a decoded photo to its boxes: resizing, the network and suppression.
Ultralytics' network is built from its yaml, untrained, and the time is the one that it reports.
On a CPU it leaves one core free, so ours are timed on as many threads, and also on all.

With `--model yolo26n.onnx`, that file is timed here, as our own ONNX files are: at 448 pixels, in
the photo's shape, on all threads. Ultralytics makes it, with the head that needs no NMS, by

yolo export model=yolo26n.yaml format=onnx imgsz=448 dynamic=True nms=False simplify=False
"""

import os
import re
import runpy
import shutil
import statistics
import subprocess
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image

from data.resize import Resize
from engine.backends import BACKENDS
from engine.backends.base import threads
from engine.backends.onnx import onnx_runtime
from tools.cli import SHORT_SPIN, Parser, run, within
from utils.images import SUFFIXES, read_image
from utils.messages import InputError, progress

CPU_THREADS = min(8, max(1, (os.cpu_count() or 1) - 1))  # it takes these, whatever it is told
SIZES = (448, 640)  # ours, and its default
WEIGHTS = ["voc", "voc-fast", "voc-tiny"]  # voc-large is a download of its own
SPEED = re.compile(r"Speed: ([\d.]+)ms preprocess, ([\d.]+)ms inference, ([\d.]+)ms postprocess")


def main() -> int:
    parser = Parser(description=__doc__)
    add = parser.add_argument
    add("--photos", type=Path, required=True, metavar="DIR")
    add("--yolo", default="yolo", help="ultralytics' command")
    add("--model", default="yolo26n.yaml", help="its network, its exported .onnx, or none")
    add("--weights", nargs="+", default=WEIGHTS, help="ours, also exported files and folders")
    add("--count", type=within(int, 1), default=30, help="photos (default: 30)")
    add("--rounds", type=within(int, 1), default=3, help="the median of this many (default: 3)")
    add("--cpu-time", action="store_true", help="for one thread on a busy machine")
    parser.add_device()
    args = parser.parse_args()
    files = sorted(path for path in args.photos.iterdir() if path.suffix.lower() in SUFFIXES)
    if not (photos := [read_image(path) for path in files[: args.count]]):
        raise InputError(f"--photos {args.photos}: holds no photos")

    import torch  # only now, so that its threads are set up as in the commands

    from engine.device import choose_device, describe
    from engine.predict.detector import Detector

    device, most = choose_device(args.device), torch.get_num_threads()
    exported = _in_onnx_runtime(args.model) if args.model.endswith(".onnx") else None
    runs_yolo = not exported and args.model != "none"
    peers_threads = CPU_THREADS if device.type == "cpu" and runs_yolo else most
    clock = time.process_time if args.cpu_time else time.perf_counter
    scripts = {name: Path(name, "detect.py") for name in args.weights}  # of `export --python`
    detectors = {
        name: runpy.run_path(str(path))["detect"] if path.exists() else Detector.load(name, device)
        for name, path in scripts.items()
    }
    print(f"{describe(device)}, torch {torch.__version__}, {len(photos)} photos at batch 1")

    times = defaultdict(list)
    with tempfile.TemporaryDirectory() as folder:
        peer = Ultralytics(args.yolo, Path(folder), peers_threads) if runs_yolo else None
        source = Path(folder, "photos")
        source.mkdir()
        for number, photo in enumerate(photos):
            Image.fromarray(photo).save(source / f"{number}.bmp")
        for _ in progress(range(args.rounds), "rounds"):  # in turns, so that drift hits all alike
            if exported:
                times[Path(args.model).name, threads()].append(_timed(exported, photos, clock))
            elif peer:
                for size in SIZES:
                    options = {"model": args.model, "source": source, "imgsz": size, "save": False}
                    printed = peer.predict(device=device, **options)
                    times[f"{args.model} at {size}", peers_threads].append(_reported(printed))
            for name, detector in detectors.items():
                # An exported model's runtime chooses its own threads.
                is_exported = scripts[name].exists() or Path(name).suffix in BACKENDS
                for number in [threads()] if is_exported else sorted({peers_threads, most}):
                    torch.set_num_threads(number)
                    times[Path(name).name, number].append(_timed(detector, photos, clock))

    medians = {key: statistics.median(values) for key, values in times.items()}
    baseline, width = next(iter(medians.values())), max(len(name) for name, _ in medians)
    print(f"{'':{width}}  threads        ms  frames/s   speed")
    for (name, number), ms in medians.items():
        print(f"{name:{width}}  {number:7}  {ms:8.1f}  {1000 / ms:8.1f}  {baseline / ms:5.2f}×")
    return 0


class Ultralytics:
    """Its `yolo` command, offline and with no usage reports. It keeps its files in `folder`."""

    def __init__(self, command: str, folder: Path, threads: int) -> None:
        if not (found := shutil.which(command)):
            raise InputError(f"--yolo {command}: no such command; install ultralytics elsewhere")
        self.command, self.folder = os.path.abspath(found), folder
        self.environment = {k: v for k, v in os.environ.items() if SHORT_SPIN.get(k) != v} | {
            "YOLO_CONFIG_DIR": str(folder),
            "YOLO_OFFLINE": "true",
            "YOLO_AUTOINSTALL": "false",
            "OMP_NUM_THREADS": str(threads),
        }
        self._run("settings", "sync=False")

    def predict(self, **options: object) -> str:
        """Returns what it printed."""
        options |= {"project": self.folder, "name": "predict"}
        return self._run("detect", "predict", *(f"{key}={value}" for key, value in options.items()))

    def _run(self, *words: str) -> str:
        done = subprocess.run(
            [self.command, *words],
            cwd=self.folder,
            env=self.environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
        )
        if done.returncode:
            raise InputError(f"{self.command} failed:\n{done.stdout[-1000:]}")
        return done.stdout


def _in_onnx_runtime(path: str) -> Callable[[np.ndarray], np.ndarray]:
    """From a photo to its boxes, with the resizing and the settings that our own files get."""
    with onnx_runtime("--model FILE.onnx") as runtime:
        options = runtime.SessionOptions()
        options.intra_op_num_threads = threads()
        options.add_session_config_entry("session.force_spinning_stop", "1")
        # An untrained network's values may fade into denormal numbers, which are slow.
        options.add_session_config_entry("session.set_denormal_as_zero", "1")
        session = runtime.InferenceSession(path, options, ["CPUExecutionProvider"])
    resize = Resize(SIZES[0], 32, "rectangle")

    def detect(photo: np.ndarray) -> np.ndarray:
        size = np.array(photo.shape[1::-1])
        canvas = resize.canvas(size)
        pixels = resize.apply(photo, canvas).transpose(2, 0, 1)[None]
        ((rows,),) = session.run(None, {"images": np.divide(pixels, np.float32(255), order="C")})
        if rows.shape[1] != 6:
            raise InputError(f"--model {path}: gives no detections; export it with nms=False")
        return resize.to_image(rows[rows[:, 4] > 0.25, :4] / np.tile(canvas, 2), size)

    return detect


def _reported(printed: str) -> float:
    if not (match := SPEED.search(printed)):
        raise InputError(f"ultralytics printed no speed:\n{printed[-1000:]}")
    return sum(map(float, match.groups()))


def _timed(
    detector: Callable[[np.ndarray], object], photos: list[np.ndarray], clock: Callable[[], float]
) -> float:
    """Milliseconds a photo, after warming up."""
    for _ in range(3):
        detector(photos[0])
    started = clock()
    for photo in photos:
        detector(photo)
    return 1000 * (clock() - started) / len(photos)


if __name__ == "__main__":
    run(main)
