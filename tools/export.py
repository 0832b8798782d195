"""Export weights to ONNX, and check the file against PyTorch."""

import tempfile
from pathlib import Path

import torch

from engine.export.tracing import difference, save_onnx
from engine.predict.detector import Detector
from models.io.onnx_file import OnnxNetwork
from utils.cli import Parser
from utils.files import shown
from utils.messages import InputError, say

TOLERANCE = 1e-3


def main(argv: list[str] | None = None) -> int:
    parser = Parser(description=__doc__)
    parser.add_weights()
    parser.add_argument("--out", type=Path, default="model.onnx", metavar="FILE.onnx")
    args = parser.parse_args(argv)
    if args.out.suffix != ".onnx":
        parser.error("--out must end in .onnx")
    if str(args.weights).endswith(".onnx"):
        parser.error(f"{args.weights} is already an ONNX file")
    detector = Detector.load(args.weights, "cpu", precision="float32", cfg=args.cfg)
    say(f"weights: {shown(detector.path)}")
    difference = export(detector, args.out)
    say(f"{args.out}: differs from PyTorch by {difference:.1e} at most")
    return 0


def export(detector: Detector, out: Path) -> float:
    """Returns the largest difference from PyTorch. A file that fails the check is not kept."""
    if detector.precision != torch.float32:
        detector = Detector.load(detector.path, "cpu", precision="float32")
    out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=out.parent) as aside:
        partial = Path(aside) / out.name
        save_onnx(detector, partial)
        largest = difference(detector, OnnxNetwork(partial, "cpu"))
        if not largest <= TOLERANCE:
            raise InputError(f"the export differs from PyTorch by {largest:.1e}; nothing saved")
        partial.replace(out)
    return largest
