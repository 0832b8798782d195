"""Train ours and an installed ultralytics on the same ResNet-18, data, image size and batch.

python -m benchmarks.peer --data raccoon --yolo path/to/its/venv/bin/yolo

Ultralytics runs as a program of its own. It has no 7×7 head, so it gets its Detect head on the
same stride-32 features that ours uses. Both are scored by our scorer.
"""

import csv
import os
import statistics
import sys
import tempfile
from itertools import pairwise
from pathlib import Path

import numpy as np
import torch
import yaml
from safetensors.torch import load_file
from torchvision.models import ResNet18_Weights

from benchmarks.peer_program import CPU_THREADS, Ultralytics
from configs.recipes import load_recipe
from data.annotations import Annotations
from data.reading.labels import read_split
from engine.device import choose_device
from engine.evaluate.detections import TEST_CONF, TEST_IOU, voc_ap
from engine.train.train import train
from models.io import hub
from tools.cli import Parser, run
from tools.convert import convert
from utils.detections import Detections
from utils.metrics import mean_ap

NETWORK = {
    "backbone": [[-1, 1, "TorchVision", [512, "resnet18", "DEFAULT", True, 2]]],
    "head": [[[0], 1, "Detect", ["nc"]]],
}


def main() -> int:
    parser = Parser(description=__doc__)
    parser.add_argument("--data", required=True, help="a dataset with train and val splits")
    parser.add_argument("--yolo", default="yolo", help="ultralytics' command")
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--batch-size", type=int, default=8)
    parser.add_device()
    args = parser.parse_args()
    device, recipe = choose_device(args.device), load_recipe()
    if device.type == "cpu":
        torch.set_num_threads(CPU_THREADS)

    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        data = convert([args.data], "yolo", scratch / "data", recipe)
        val = read_split([data], "val", recipe)
        keys = {"epochs": args.epochs, "batch_size": args.batch_size, "device": args.device}
        ours = train(data, "default", out=scratch / "ours", resume=False, **keys)

        # Our ResNet-18 weights, placed where torchvision looks for its own.
        checkpoints = scratch / "hub" / "checkpoints"
        checkpoints.mkdir(parents=True)
        weights = load_file(hub.fetch("timm/resnet18.a1_in1k"))
        torch.save(weights, checkpoints / os.path.basename(ResNet18_Weights.DEFAULT.url))
        (scratch / "net.yaml").write_text(yaml.safe_dump({"nc": len(val.classes), **NETWORK}))
        peer = Ultralytics(args.yolo, scratch, torch.get_num_threads())

        def yolo(mode: str, **options: object) -> None:
            print(peer.detect(mode, imgsz=448, device=device, **options), file=sys.stderr)

        yolo(
            "train",
            model="net.yaml",
            data=data / "data.yaml",
            epochs=args.epochs,
            batch=args.batch_size,
            cache="ram",
            val=False,
            plots=False,
        )
        yolo(
            "predict",
            model="train/weights/last.pt",
            source=data / "images" / "val",
            conf=TEST_CONF,
            iou=TEST_IOU,
            save=False,
            save_txt=True,
            save_conf=True,
            verbose=False,
        )
        with (scratch / "train" / "results.csv").open() as file:
            ends = [float(row["time"]) for row in csv.DictReader(file)]
        their_map = mean_ap(voc_ap(_detections(scratch / "predict" / "labels", val), val, "voc07"))

    our_seconds = statistics.median(row["seconds"] for row in ours.history[1:])
    their_seconds = statistics.median(end - start for start, end in pairwise(ends))
    print(f"ours         {our_seconds:6.1f} s an epoch, last mAP {ours.history[-1]['map']:.3f}")
    print(f"ultralytics  {their_seconds:6.1f} s an epoch, last mAP {their_map:.3f}")
    print(f"ratio        {their_seconds / our_seconds:6.2f}×")
    return 0


def _detections(folder: Path, val: Annotations) -> Detections:
    parts = []
    for row, name in enumerate(val.ids.tolist()):
        if (path := folder / f"{name}.txt").exists():
            table = np.loadtxt(path, ndmin=2)  # class cx cy w h score
            centre, half = table[:, 1:3], table[:, 3:5] / 2
            boxes = np.hstack([centre - half, centre + half]) * np.tile(val.sizes[row], 2)
            labels, images = table[:, 0].astype(int) + 1, np.full(len(table), row)
            parts.append(Detections(boxes, labels, table[:, 5], images))
    return Detections.join(parts)


if __name__ == "__main__":
    run(main)
