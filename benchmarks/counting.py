"""Counting error on MOTChallenge sequences: python -m benchmarks.counting SEQUENCE[:FRAMES] ...

Nine upright lines stand at tenths of the width. The error is Σ|counted − true| ÷ Σ true, over
the lines and both directions. Each frame's detections are cached, so another --conf or a change
to the tracker takes seconds.
"""

import argparse
import configparser
import hashlib
import pickle
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from engine.predict.detector import Detector
from engine.track.counters import Line
from engine.track.tracker import Tracker, best_pairs
from models.io.find import find_weights
from tools.cli import Parser, run, within
from utils.detections import Detections, overlap
from utils.files import cache_folder, read_text, write_whole
from utils.messages import progress

CLEAR = 0.1  # of a true box's width: nearer a line than this, its centre has not crossed


class Clip(NamedTuple):
    """A sequence's folder, and what its seqinfo.ini says."""

    folder: Path
    size: tuple[int, int]
    rate: float
    length: int

    @property
    def lines(self) -> np.ndarray:
        return np.arange(1, 10) * self.size[0] / 10


def open_clip(text: str) -> Clip:
    """`PETS09-S2L1:350` is that sequence's first 350 frames."""
    name, _, frames = text.rpartition(":")
    folder, most = (Path(name), int(frames)) if frames.isdecimal() else (Path(text), None)
    parser = configparser.ConfigParser()
    parser.read_string(read_text(folder / "seqinfo.ini"))
    info = parser["Sequence"]
    size, length = (int(info["imWidth"]), int(info["imHeight"])), int(info["seqLength"])
    return Clip(folder, size, float(info["frameRate"]), min(length, most or length))


def read_boxes(clip: Clip, kind: str) -> list[Detections]:
    """Each frame's rows of gt.txt or det.txt, best first, with the true ids as labels."""
    rows = np.loadtxt(read_text(clip.folder / kind / f"{kind}.txt").splitlines(), delimiter=",")
    rows = rows[rows[:, 6] != 0] if kind == "gt" else rows[np.argsort(-rows[:, 6], kind="stable")]
    boxes = np.hstack([rows[:, 2:4], rows[:, 2:4] + rows[:, 4:6]])
    every = Detections(boxes, rows[:, 1].astype(int), rows[:, 6])
    return [every.take(rows[:, 0] == frame + 1) for frame in range(clip.length)]


def detect(clip: Clip, args: argparse.Namespace) -> tuple[list[Detections], float]:
    """Each frame's people, weak ones too, and the weights' own threshold."""
    keywords = {key: getattr(args, key) for key in ("size", "tile", "flip", "iou")}
    key = find_weights(args.weights).read_bytes() + repr((clip, keywords)).encode()
    path = cache_folder() / "counting" / f"{hashlib.sha256(key).hexdigest()[:16]}.pickle"
    if not path.exists():
        detector = Detector.load(args.weights, args.device, classes=["person"], **keywords)
        images = sorted((clip.folder / "img1").glob("*.jpg"))[: clip.length]
        found = [tuple(detector(image, conf=0.01).numpy()) for image in progress(images, "frames")]
        path.parent.mkdir(parents=True, exist_ok=True)
        write_whole(path, pickle.dumps((found, detector.conf)))
    found, conf = pickle.loads(path.read_bytes())
    return [Detections(*columns) for columns in found], conf


def true_crossings(truth: Sequence[Detections], lines: np.ndarray) -> np.ndarray:
    """[lines, 2]: to the left, and to the right."""
    crossings = np.zeros((len(lines), 2), int)
    sides: dict[int, np.ndarray] = {}
    for frame in truth:
        for (x1, _, x2, _), person in zip(frame.boxes, frame.labels.tolist(), strict=True):
            offset = (x1 + x2) / 2 - lines
            before = sides.get(person, np.sign(offset))
            sides[person] = np.where(abs(offset) >= CLEAR * (x2 - x1), np.sign(offset), before)
            crossings[:, 0] += (before > 0) & (sides[person] < 0)
            crossings[:, 1] += (before < 0) & (sides[person] > 0)
    return crossings


def score(
    clip: Clip, truth: list[Detections], found: list[Detections], conf: float, every: int = 1
) -> Counter[str]:
    """Sums that can be added over clips. A box with a track id is right at an IoU over 0.5."""
    lines = [Line((x, -clip.size[1], x, 2 * clip.size[1])) for x in clip.lines]
    tracker = Tracker(["person"], lines)
    sums: Counter[str] = Counter()
    last_track: dict[int, int] = {}  # by true id
    for number in range(0, clip.length, every):
        people = found[number]._replace(labels=np.ones_like(found[number].labels))
        rows, tracks, _ = tracker.update(people, conf, clip.size, number / clip.rate)
        numbered = [track for track in tracks if track]
        rows = rows[np.flatnonzero([track is not None for track in tracks])]
        pairs = best_pairs(overlap(truth[number].boxes[:, None], people.boxes[rows]), 0.5)
        sums.update(objects=len(truth[number].labels), reported=len(rows), right=len(pairs))
        for true_row, row in pairs:
            person, track = int(truth[number].labels[true_row]), numbered[row]
            sums["switches"] += last_track.get(person, track) != track
            last_track[person] = track
    ways = [line.counts.get("person", {}) for line in lines]
    counted = np.array([[own.get("left", 0), own.get("right", 0)] for own in ways])
    true = true_crossings(truth, clip.lines)
    sums.update(true=true.sum(), counted=counted.sum(), wrong=np.abs(counted - true).sum())
    return sums


def row_of(name: str, sums: Counter[str]) -> str:
    ratios = ("wrong", "true"), ("right", "objects"), ("right", "reported")
    shares = [f"{sums[part] / max(1, sums[whole]):.0%}" for part, whole in ratios]
    cells = [name, sums["true"], sums["counted"], *shares, sums["switches"]]
    return f"| {' | '.join(map(str, cells))} |"


def main(argv: list[str] | None = None) -> int:
    parser = Parser(description=__doc__)
    add = parser.add_argument
    add("clips", nargs="+", metavar="SEQUENCE[:FRAMES]", help="a folder with img1, gt and det")
    add("--boxes", choices=["det", "gt"], help="track det.txt or the true boxes, with no model")
    add("--weights", default="voc-tiny")
    add("--conf", type=float, help="default: the weights' own; all of det.txt")
    add("--iou", type=within(float, 0, 1), default=0.5)
    add("--size", type=int)
    add("--tile", type=int)
    add("--flip", action="store_true")
    add("--every", type=within(int, 1), default=1)
    parser.add_device()
    args = parser.parse_args(argv)

    print("| sequence | true | counted | error | recall | precision | id switches |")
    print("|---|---|---|---|---|---|---|")
    total: Counter[str] = Counter()
    for clip in map(open_clip, args.clips):
        found, conf = (read_boxes(clip, args.boxes), 0.0) if args.boxes else detect(clip, args)
        conf = conf if args.conf is None else args.conf
        sums = score(clip, read_boxes(clip, "gt"), found, conf, args.every)
        print(row_of(clip.folder.name, sums), flush=True)
        total.update(sums)
    print(row_of("all", total))
    return 0


if __name__ == "__main__":
    run(main)
