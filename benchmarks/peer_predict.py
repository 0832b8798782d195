"""Time predicting one photo at a time: the bundled models beside ultralytics' smallest detector.

python -m benchmarks.peer_predict --photos VOC2007/JPEGImages --yolo path/to/its/venv/bin/yolo

A time is the mean from a decoded photo to its boxes: resizing, the network and suppression.
Ultralytics' network is built from its yaml, untrained, and the time is the one that it reports.
On a CPU it leaves one core free, so ours are timed on as many threads, and also on all.
"""

import re
import statistics
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.peer_program import CPU_THREADS, Ultralytics
from utils.cli import Parser, run, within
from utils.images import SUFFIXES, read_image
from utils.messages import InputError, progress

SIZES = (448, 640)  # ours, and its default
SPEED = re.compile(r"Speed: ([\d.]+)ms preprocess, ([\d.]+)ms inference, ([\d.]+)ms postprocess")


def main() -> int:
    parser = Parser(description=__doc__)
    add = parser.add_argument
    add("--photos", type=Path, required=True, metavar="DIR")
    add("--yolo", default="yolo", help="ultralytics' command")
    add("--model", default="yolo26n.yaml", help="its network (default: yolo26n.yaml)")
    add("--weights", nargs="+", default=["voc-fast", "voc"], help="ours, also exported ones")
    add("--count", type=within(int, 1), default=30, help="photos (default: 30)")
    add("--rounds", type=within(int, 1), default=3, help="the median of this many (default: 3)")
    parser.add_device()
    args = parser.parse_args()
    files = sorted(path for path in args.photos.iterdir() if path.suffix.lower() in SUFFIXES)
    if not (photos := [read_image(path) for path in files[: args.count]]):
        raise InputError(f"--photos {args.photos}: holds no photos")

    import torch  # only now, so that its threads are set up as in the commands

    from engine.device import choose_device, describe
    from engine.predict.detector import Detector

    device, most = choose_device(args.device), torch.get_num_threads()
    peers_threads = CPU_THREADS if device.type == "cpu" else most
    detectors = {name: Detector.load(name, device) for name in args.weights}
    print(f"{describe(device)}, torch {torch.__version__}, {len(photos)} photos at batch 1")

    times = defaultdict(list)
    with tempfile.TemporaryDirectory() as folder:
        peer = Ultralytics(args.yolo, Path(folder), peers_threads)
        source = Path(folder, "photos")
        source.mkdir()
        for number, photo in enumerate(photos):
            Image.fromarray(photo).save(source / f"{number}.bmp")
        for _ in progress(range(args.rounds), "rounds"):  # in turns, so that drift hits all alike
            for size in SIZES:
                options = {"model": args.model, "source": source, "imgsz": size, "save": False}
                printed = peer.detect("predict", device=device, **options)
                times[f"{args.model} at {size}", peers_threads].append(_reported(printed))
            for name, detector in detectors.items():
                # An exported model's runtime chooses its own threads.
                is_torch = detector.path.suffix not in (".onnx", ".xml")
                for threads in sorted({peers_threads, most}) if is_torch else [most]:
                    torch.set_num_threads(threads)
                    times[name, threads].append(_timed(detector, photos))

    medians = {key: statistics.median(values) for key, values in times.items()}
    baseline, width = next(iter(medians.values())), max(len(name) for name, _ in medians)
    print(f"{'':{width}}  threads        ms  frames/s   speed")
    for (name, threads), ms in medians.items():
        print(f"{name:{width}}  {threads:7}  {ms:8.1f}  {1000 / ms:8.1f}  {baseline / ms:5.2f}×")
    return 0


def _reported(printed: str) -> float:
    if not (match := SPEED.search(printed)):
        raise InputError(f"ultralytics printed no speed:\n{printed[-1000:]}")
    return sum(map(float, match.groups()))


def _timed(detector: Callable[[np.ndarray], object], photos: list[np.ndarray]) -> float:
    """Milliseconds a photo, after warming up."""
    for _ in range(3):
        detector(photos[0])
    started = time.perf_counter()
    for photo in photos:
        detector(photo)
    return 1000 * (time.perf_counter() - started) / len(photos)


if __name__ == "__main__":
    run(main)
