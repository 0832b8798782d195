"""Export weights to ONNX, and check the file against PyTorch."""

import json
import logging
import tempfile
import warnings
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from data.grid import score_boxes
from engine.predict.detector import Detector
from models.io.onnx_file import OnnxNetwork
from models.io.weights import VERSION
from utils.cli import Parser
from utils.files import shown
from utils.messages import InputError, first_line, import_extra, say

OUTPUTS = ["boxes", "scores", "grid"]
TOLERANCE = 1e-3


class Decoding(nn.Module):
    def __init__(self, detector: Detector) -> None:
        super().__init__()
        self.network, self.num_boxes = detector.network, detector.num_boxes

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        grid = self.network(images)
        return *score_boxes(grid, self.num_boxes), grid


def main(argv: list[str] | None = None) -> int:
    parser = Parser(description=__doc__)
    parser.add_weights()
    parser.add_argument("--out", type=Path, default="model.onnx", metavar="FILE.onnx")
    args = parser.parse_args(argv)
    if args.out.suffix != ".onnx":
        parser.error("--out must end in .onnx")
    if str(args.weights).endswith(".onnx"):
        parser.error(f"{args.weights} is already an ONNX file")
    detector = Detector.load(args.weights, "cpu", cfg=args.cfg)
    say(f"weights: {shown(detector.path)}")
    difference = export(detector, args.out)
    say(f"{args.out}: differs from PyTorch by {difference:.1e} at most")
    return 0


def export(detector: Detector, out: Path) -> float:
    """Returns the largest difference from PyTorch. A file that fails the check is not kept."""
    for package in ("onnx", "onnxscript", "onnxruntime"):
        import_extra(package, "export")
    module, fit = Decoding(detector).eval(), detector.fit
    module.to(memory_format=torch.contiguous_format)
    program = _trace(module, detector)
    program.model.metadata_props.update(
        format="yolov1",
        version=str(VERSION),
        classes=json.dumps(detector.classes),
        num_boxes=str(detector.num_boxes),
        image_size=str(fit.size),
        stride=str(fit.stride),
        resize=fit.resize,
        enlarge=json.dumps(fit.enlarge),
    )
    for node in program.model.graph:
        node.metadata_props.clear()  # stack traces, with the exporting machine's paths

    out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=out.parent) as aside:
        partial = Path(aside) / out.name
        program.save(partial, external_data=False)
        difference = _difference(module, detector, partial)
        if not difference <= TOLERANCE:
            raise InputError(f"the export differs from PyTorch by {difference:.1e}; nothing saved")
        partial.replace(out)
    return difference


def _trace(module: nn.Module, detector: Detector) -> Any:
    fit, dim = detector.fit, torch.export.Dim
    free: dict[int, Any] = {0: dim("batch")}
    if fit.resize == "rectangle":
        free |= {2: dim.DYNAMIC, 3: dim.DYNAMIC}
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            return torch.onnx.export(
                module,
                (torch.rand(2, 3, fit.size, fit.size),),
                input_names=["images"],
                output_names=OUTPUTS,
                dynamic_shapes=(free,),
                dynamo=True,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = first_line(error.__cause__ or error)
        raise InputError(f"{detector.path}: torch can't export this network: {cause}") from error


@torch.no_grad()
def _difference(module: nn.Module, detector: Detector, path: Path) -> float:
    """On other batch sizes and shapes than the one that was traced."""
    session, (size, stride, resize, _) = OnnxNetwork(path, detector.device).session, detector.fit
    generator, worst = torch.Generator().manual_seed(0), []
    for n, height in ((1, size), (3, stride if resize == "rectangle" else size)):
        images = torch.rand(n, 3, height, size, generator=generator)
        outputs = session.run(OUTPUTS, {"images": images.numpy()})
        for theirs, ours in zip(outputs, module(images), strict=True):
            worst.append(
                (torch.from_numpy(theirs) - ours).abs().max() / ours.abs().max().clamp(min=1)
            )
    return float(torch.stack(worst).max())
