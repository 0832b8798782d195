"""Export weights to ONNX or OpenVINO, and check the file against PyTorch."""

import argparse
from functools import partial
from pathlib import Path
from typing import Any

from engine.backends.base import SUFFIXES
from engine.evaluate.scoring import evaluate
from engine.export.exporting import export
from engine.predict.detector import Detector
from utils.cli import Parser, within
from utils.files import shown
from utils.messages import InputError, say

MAX_DROP = 0.5  # points of mAP


def main(argv: list[str] | None = None) -> int:
    args = arguments(argv)
    own = {"cfg": args.cfg, "backbone": args.backbone}
    detector = Detector.load(args.weights, "cpu", precision="float32", **own)
    say(f"weights: {shown(detector.path)}")
    images = check = None
    if args.data:
        keys = {"limit": args.limit, "classes": args.classes, "device": "cpu"}
        score: Any = partial(evaluate, data=args.data, split=args.split, **_given(keys))
        reference = score(detector.path, precision="float32", **_given(own))
        if reference.map is None:
            raise InputError("--data: the images that were scored have no objects")
        images = reference.scored.images
        allowed = MAX_DROP if args.max_drop is None else args.max_drop
        check = partial(compare, score, 100 * reference.map, allowed)

    difference = export(detector, args.out, args.int8, images, check)
    before = "before int8, it " if args.int8 else ""
    say(f"{args.out}: {before}differs from PyTorch by {difference:.1e} at most")
    if args.int8 and not args.data:
        say("note: what int8 costs in accuracy was not checked; --data D does that")
    return 0


def arguments(argv: list[str] | None) -> argparse.Namespace:
    parser = Parser(description=__doc__)
    add = parser.add_argument
    parser.add_weights()
    add("--out", type=Path, default="model.onnx", help="FILE.onnx, or FILE.xml for OpenVINO")
    add("--int8", action="store_true", help="make the backbone's numbers 8-bit integers")
    parser.add_data(required=False)
    add("--split", help="of --data, on which both are scored (default: as evaluate.py)")
    add("--limit", type=within(int, 1), metavar="N", help="score a stable sample of N images")
    add("--max-drop", type=within(float, 0, 100), help=f"in points of mAP (default: {MAX_DROP})")
    args = parser.parse_args(argv)

    if args.out.suffix not in SUFFIXES or args.out.is_dir():
        parser.error("--out must be a file that ends in .onnx, or in .xml for OpenVINO")
    if str(args.weights).endswith(SUFFIXES):
        parser.error(f"{args.weights} is already exported")
    for flag in ("split", "limit", "classes", "max_drop"):
        if getattr(args, flag) is not None and not args.data:
            parser.error(f"--{flag.replace('_', '-')} needs --data")
    if args.int8 and args.out.suffix == ".xml" and not args.data:
        parser.error("--int8 needs --data for OpenVINO, to see the range of the network's values")
    return args


def compare(score: Any, expected: float, allowed: float, exported: Path) -> None:
    reached = 100 * score(exported).map
    figures = f"mAP is {reached:.2f} exported and {expected:.2f} in PyTorch"
    if expected - reached > allowed:
        raise InputError(f"{figures}, a drop of over --max-drop {allowed:g}; nothing saved")
    say(figures)


def _given(keys: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in keys.items() if value is not None}
