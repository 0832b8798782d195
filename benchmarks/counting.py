"""Counting error on MOTChallenge sequences: python -m benchmarks.counting SEQUENCE[:FRAMES] ...

Nine upright lines stand at tenths of the width, and every clip has the same eight zones. An error
is Σ|counted − true| ÷ Σ true: of crossings over the lines and both directions, of entries over the
zones, and of occupancy over the zones and frames. That of the mean stay is each zone's relative
error, weighted by its true entries. Each frame's detections are cached, so another --conf or a
change to the tracker takes seconds.
"""

import argparse
import configparser
import hashlib
import pickle
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from engine.predict.detector import Detector
from engine.track.counters import Line, Zone
from engine.track.summary import Summary
from engine.track.tracker import Tracker, best_pairs
from models.io.find import find_weights
from tools.cli import Parser, run, within
from utils.detections import Detections, overlap
from utils.files import cache_folder, read_text, write_whole
from utils.messages import progress

CLEAR = 0.1  # of a true box's width: nearer a line than this, its centre has not crossed
OUTSIDE = 1.0  # seconds that end a true stay
# Left, top, right and bottom, in 0..1. In PETS09, people linger and hide at the sign at x = 0.56.
ZONES = [
    (300 / 768, 200 / 576, 700 / 768, 500 / 576),
    (0, 0, 1, 1),
    (0, 0, 0.56, 1),
    (0.56, 0, 1, 1),
    (0.1, 0.2, 0.4, 0.9),
    (0.35, 0.25, 0.65, 0.75),
    (0.7, 0.2, 0.95, 0.8),
    (0.2, 0.45, 0.8, 0.95),
]
MEASURES = "crossings", "entries", "mean stay", "occupancy"
Sums = dict[str, float]  # that can be added over clips


class Clip(NamedTuple):
    """A sequence's folder, and what its seqinfo.ini says."""

    folder: Path
    size: tuple[int, int]
    rate: float
    length: int

    @property
    def lines(self) -> np.ndarray:
        return np.arange(1, 10) * self.size[0] / 10

    @property
    def zones(self) -> np.ndarray:
        return np.array(ZONES) * np.tile(self.size, 2)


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
        detector = Detector.load(
            args.weights, args.device, classes="person", track=True, **keywords
        )
        detector = replace(detector, tracker=None)  # with the input size that tracking takes
        images = sorted((clip.folder / "img1").glob("*.jpg"))[: clip.length]
        found = [detector(image, conf=0.01).numpy() for image in progress(images, "frames")]
        path.parent.mkdir(parents=True, exist_ok=True)
        write_whole(path, pickle.dumps((found, detector.conf)))
    return pickle.loads(path.read_bytes())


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


def true_visits(
    truth: Sequence[Detections], zone: np.ndarray, rate: float
) -> tuple[list[float], list[int]]:
    """The seconds of each stay, and how many are inside in each frame."""
    frames: dict[int, list[int]] = defaultdict(list)  # in which each person is inside
    occupancy = []
    for number, frame in enumerate(truth):
        centres = (frame.boxes[:, :2] + frame.boxes[:, 2:]) / 2
        inside = frame.labels[((centres >= zone[:2]) & (centres <= zone[2:])).all(axis=1)]
        occupancy.append(len(inside))
        for person in inside.tolist():
            frames[person].append(number)
    stays = []
    for own in frames.values():
        breaks = np.flatnonzero(np.diff(own) > OUTSIDE * rate) + 1
        stays += [(part[-1] - part[0]) / rate for part in np.split(own, breaks)]
    return stays, occupancy


def score(
    clip: Clip, truth: list[Detections], found: list[Detections], conf: float, every: int = 1
) -> Sums:
    """A box with a track id is right at an IoU over 0.5."""
    lines = [Line((x, -clip.size[1], x, 2 * clip.size[1]), f"line {x}") for x in clip.lines]
    zones = [Zone(box[[0, 1, 2, 1, 2, 3, 0, 3]], f"zone {box}") for box in clip.zones]
    tracker = Tracker(["person"], [*lines, *zones], fps=clip.rate / every)
    summary, occupancy = Summary(tracker.counters), []
    sums: Sums = defaultdict(int)
    last_track: dict[int, int] = {}  # by true id
    for number in range(0, clip.length, every):
        people = replace(found[number], labels=np.ones_like(found[number].labels))
        rows, tracks, tally = tracker.update(people, conf, clip.size, number / clip.rate)
        summary.add(tally.events, number / clip.rate)
        occupancy.append([zone.inside.get("person", 0) for zone in tally.zones])
        numbered = [track for track in tracks if track]
        rows = rows[np.flatnonzero([track is not None for track in tracks])]
        pairs = best_pairs(overlap(truth[number].boxes[:, None], people.boxes[rows]), 0.5)
        sums["objects"] += len(truth[number].labels)
        sums["reported"] += len(rows)
        sums["right"] += len(pairs)
        for true_row, row in pairs:
            person, track = int(truth[number].labels[true_row]), numbered[row]
            sums["switches"] += last_track.get(person, track) != track
            last_track[person] = track
    summary.add(tracker.open_stays())

    for line, true in zip(lines, true_crossings(truth, clip.lines), strict=True):
        counted = [summary.totals[line.name].events["person", way] for way in line.directions]
        _compare(sums, "crossings", counted, true)
    for zone, box, inside in zip(zones, clip.zones, np.transpose(occupancy), strict=True):
        totals, (stays, true_inside) = summary.totals[zone.name], true_visits(truth, box, clip.rate)
        _compare(sums, "entries", totals.events["person", "in"], len(stays))
        _compare(sums, "occupancy", inside, true_inside[::every])
        if any(stays):
            _compare(
                sums,
                "mean stay",
                len(stays) * totals.mean_stay(["person"]) / np.mean(stays),
                len(stays),
            )
    return sums


def _compare(sums: Sums, measure: str, counted: ArrayLike, true: ArrayLike) -> None:
    sums[f"true {measure}"] += np.sum(true).item()
    sums[f"counted {measure}"] += np.sum(counted).item()
    sums[f"wrong {measure}"] += np.abs(np.subtract(counted, true)).sum().item()


def row_of(name: str, sums: Sums) -> str:
    def share(part: str, whole: str) -> str:
        return f"{sums[part] / max(1, sums[whole]):.0%}"

    errors = [share(f"wrong {measure}", f"true {measure}") for measure in MEASURES]
    for place, measure in enumerate(MEASURES[:2]):
        errors[place] += f" ({sums[f'counted {measure}']} for {sums[f'true {measure}']})"
    cells = [name, *errors, share("right", "objects"), share("right", "reported"), sums["switches"]]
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

    print("| sequence |", " | ".join(MEASURES), "| recall | precision | id switches |")
    print("|---" * 8 + "|")
    total: Sums = defaultdict(int)
    for clip in map(open_clip, args.clips):
        found, conf = (read_boxes(clip, args.boxes), 0.0) if args.boxes else detect(clip, args)
        conf = conf if args.conf is None else args.conf
        sums = score(clip, read_boxes(clip, "gt"), found, conf, args.every)
        print(row_of(clip.folder.name, sums), flush=True)
        for key, value in sums.items():
            total[key] += value
    print(row_of("all", total))
    return 0


if __name__ == "__main__":
    run(main)
