"""A network and its decoding as an ONNX graph, and the check that the graph computes the same."""

import logging
import re
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from data.grid import score_boxes
from engine.backends.base import OUTPUTS, ExportedNetwork, Metadata
from engine.backends.pytorch import TorchNetwork
from engine.predict.detector import Detector
from utils.messages import InputError, first_line, import_extra

OPSET = 20  # the first with Gelu; OpenCV 4 crashes on the five operators that stand in for it
EXACT = "head/"  # starts the names of the nodes after the backbone, which int8 leaves alone


class Decoding(nn.Module):
    """Images → the values of `OUTPUTS`."""

    def __init__(self, detector: Detector) -> None:
        super().__init__()
        assert isinstance(detector.network, TorchNetwork)
        self.network, self.num_boxes = detector.network.model, detector.num_boxes

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        grid = self.network(images)
        return *score_boxes(grid, self.num_boxes), grid


def metadata_of(detector: Detector) -> Metadata:
    metadata = Metadata(detector.classes, detector.num_boxes, *detector.fit)
    metadata.conf, metadata.tile = detector.conf, detector.tile
    metadata.provenance = detector.provenance
    return metadata


def save_onnx(detector: Detector, path: Path) -> None:
    """`detector` is in float32 on the CPU."""
    for package in ("onnx", "onnxscript"):
        import_extra(package, "export")
    from engine.backends.simplifying import simplify  # needs those packages

    module = Decoding(detector).eval()
    module.to(memory_format=torch.contiguous_format)
    program = _trace(module, detector)
    program.model.metadata_props.update(metadata_of(detector).to_text())
    _name_the_head(program.model.graph)
    for node in program.model.graph:
        node.metadata_props.clear()  # stack traces, with the exporting machine's paths
    simplify(program.model)
    program.save(path, external_data=False)


@torch.no_grad()
def difference(detector: Detector, exported: ExportedNetwork) -> float:
    """The largest, on other batch sizes and shapes than the one that was traced."""
    module, fit = Decoding(detector).eval(), detector.fit
    generator, worst = torch.Generator().manual_seed(0), []
    for n, height in ((1, fit.size), (3, fit.stride if detector.fit.varies else fit.size)):
        images = torch.rand(n, 3, height, fit.size, generator=generator)
        for theirs, ours in zip(exported.outputs(images.numpy()), module(images), strict=True):
            scale = max(1, ours.abs().max().item())
            worst.append(np.abs(theirs - ours.numpy()).max() / scale)
    return float(np.max(worst))


def _name_the_head(graph: Any) -> None:
    """A node is past the backbone if the head made it, or it reads what such a node gives."""
    values: set[str] = set()
    for node in graph:
        is_heads = re.search(r"network\.network\.(head|output)\b", str(node.metadata_props))
        if is_heads or any(value is not None and value.name in values for value in node.inputs):
            node.name = EXACT + node.name
            values.update(value.name for value in node.outputs)


def _trace(module: nn.Module, detector: Detector) -> Any:
    size, dim = detector.fit.size, torch.export.Dim
    free: dict[int, Any] = {0: dim("batch")}
    if detector.fit.varies:
        free |= {2: dim.DYNAMIC, 3: dim.DYNAMIC}
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            return torch.onnx.export(
                module,
                (torch.rand(2, 3, size, size),),
                input_names=["images"],
                output_names=OUTPUTS,
                dynamic_shapes=(free,),
                opset_version=OPSET,
                dynamo=True,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = first_line(error.__cause__ or error)
        raise InputError(f"{detector.path}: torch can't export this network: {cause}") from error
