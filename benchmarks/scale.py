"""Time and peak memory as the input grows, each case in a process of its own. Linux and macOS.

python -m benchmarks.scale [labels] [coco] [no_cache] [video]
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np

from tools.shapes import OBJECT, draw_shapes, write_shapes

READ = """
import sys, time
from configs.recipes import load_recipe
from data.reading.labels import read_split
started = time.perf_counter()
read_split(sys.argv[1:], "all", load_recipe())
print(time.perf_counter() - started)
"""
SMALL = ["--set", "backbone=resnet10t", "pretrained=false", "image_size=128", "stride=32"]


def measure(title: str, *arguments: object) -> None:
    """The seconds are those that the process prints, or else all of its life."""
    started = time.perf_counter()
    command = [sys.executable, *map(str, arguments)]
    process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    output = process.stdout.read() if process.stdout else b""
    if status:
        sys.exit(f"{title} failed: {command}")
    seconds = float(output or time.perf_counter() - started)
    gigabytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9
    print(f"{title:48} {seconds:7.2f} s {gigabytes:6.2f} GB", flush=True)


def labels(scratch: Path) -> None:
    body = "<size><width>500</width><height>375</height></size>"
    body += 3 * OBJECT.format("dog", 10, 20, 110, 220)
    for number in (11_540, 115_400):
        (folder := scratch / f"voc-{number}").mkdir()
        for i in range(number):
            (folder / f"{i}.xml").write_text(f"<annotation>{body}</annotation>")
        measure(f"read {number:,} XML files", "-c", READ, folder)


def coco(scratch: Path) -> None:
    """As large as train2017, outlines included, with links to one photo as its images."""
    images, boxes, random = 118_000, 860_000, np.random.default_rng(0)
    (folder := scratch / "coco" / "train2017").mkdir(parents=True)
    draw_shapes(0, (640, 480))[0].save(scratch / "photo.jpg")
    for i in range(images):
        (folder / f"{i}.jpg").symlink_to(scratch / "photo.jpg")
    entries = [
        {"id": i, "file_name": f"{i}.jpg", "width": 640, "height": 480} for i in range(images)
    ]
    categories = [{"id": k, "name": f"class {k}"} for k in range(80)]
    outline = json.dumps([random.uniform(0, 480, 54).round(2).tolist()])
    with (folder.parent / "instances_train2017.json").open("w") as file:
        file.write(
            json.dumps({"images": entries, "categories": categories})[:-1] + ', "annotations": ['
        )
        for i in range(boxes):
            box = random.uniform(1, 240, 4).round(2).tolist()
            file.write(
                f'{"," * (i > 0)}{{"id": {i}, "image_id": {i % images}, "category_id": {i % 80}, '
                f'"bbox": {box}, "iscrowd": 0, "area": 1.0, "segmentation": {outline}}}'
            )
        file.write("]}")
    measure(f"read COCO: {images:,} images, {boxes:,} boxes", "-c", READ, folder.parent)


def no_cache(scratch: Path) -> None:
    for number in (300, 3000):
        data = write_shapes(scratch / f"shapes-{number}", number, number // 10)
        flags = ["--data", data, "--epochs", 1, "--out", scratch / f"run-{number}"]
        measure(
            f"train on {number:,} images with no cache", "train.py", *flags, *SMALL, "cache=none"
        )


def video(scratch: Path) -> None:
    data, run = write_shapes(scratch / "shapes", 16, 4), scratch / "run"
    measure("train a small model", "train.py", "--data", data, "--epochs", 1, "--out", run, *SMALL)
    for frames in (150, 1500):
        clip = scratch / f"{frames}.mp4"
        writer = cv2.VideoWriter(str(clip), cv2.VideoWriter.fourcc(*"mp4v"), 25, (640, 480))
        for i in range(frames):
            writer.write(np.asarray(draw_shapes(i // 25, (640, 480))[0]))
        writer.release()
        measure(f"predict on {frames:,} frames", "predict.py", clip, "--weights", run, "--out", run)


if __name__ == "__main__":
    cases = {case.__name__: case for case in (labels, coco, no_cache, video)}
    with tempfile.TemporaryDirectory() as temporary:
        os.environ["YOLOV1_CACHE"] = temporary
        for name in sys.argv[1:] or cases:
            cases[name](Path(temporary))
