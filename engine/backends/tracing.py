"""A network and its decoding as an ONNX or LiteRT graph, and the check that it is the same."""

import logging
import re
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from data.grid import score_boxes
from data.resize import Resize
from engine.backends.base import HEAD, ExportedBackend, Outputs
from models.yolo import YOLOv1
from utils.messages import InputError, first_line, import_extra

OPSET = 20  # the first with Gelu; OpenCV 4 crashes on the five operators that stand in for it


class Decoding(nn.Module):
    """Images → the values of `Outputs`."""

    def __init__(self, model: YOLOv1) -> None:
        super().__init__()
        self.network = model

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        grid = self.network(images)
        return *score_boxes(grid, self.network.num_boxes), grid


class ChannelsLast(Decoding):
    """[n, H, W, 3], as phones hold images → the same values by name."""

    def forward(self, images: Tensor) -> Any:
        return dict(zip(Outputs._fields, super().forward(images.permute(0, 3, 1, 2)), strict=True))


def save_tflite(model: YOLOv1, size: int, path: Path) -> None:
    """For one square input. `model` is as in `save_onnx`."""
    converter = import_extra("litert_torch", "exporting to .tflite")
    converter.config.show_progress = False  # it would go to standard output
    module = ChannelsLast(model).eval().to(memory_format=torch.contiguous_format)
    try:
        with warnings.catch_warnings(action="ignore"):
            inputs = {"images": torch.rand(1, size, size, 3)}
            converted = converter.convert(module, sample_kwargs=inputs)
    except Exception as error:  # its passes' errors share no base class
        raise InputError(f"LiteRT can't take this network: {first_line(error)}") from error
    converted.export(str(path))


def save_onnx(model: YOLOv1, resize: Resize, metadata: dict[str, str], path: Path) -> None:
    """`model` is in float32 on the CPU, and is changed in place."""
    from engine.backends.onnx_graph import simplify  # needs an extra

    program = _trace(Decoding(model).eval().to(memory_format=torch.contiguous_format), resize)
    program.model.metadata_props.update(metadata)
    _name_the_head(program.model.graph)
    for node in program.model.graph:
        node.metadata_props.clear()  # stack traces, with the exporting machine's paths
    simplify(program.model)
    program.save(path, external_data=False)


@torch.no_grad()
def difference(model: YOLOv1, exported: ExportedBackend) -> float:
    """The largest, on other batch sizes and shapes than the one that was traced."""
    resize, generator, worst = exported.resize, torch.Generator().manual_seed(0), []
    square = resize.size, resize.size
    strip = 2 * resize.step, resize.size + resize.step
    for n, shape in ((1, square), (3, strip if resize.varies and not exported.pads else square)):
        images = torch.rand(n, 3, *shape, generator=generator)
        outputs = exported.compute(images.numpy(), Outputs._fields)
        for theirs, ours in zip(outputs, Decoding(model)(images), strict=True):
            scale = max(1, ours.abs().max().item())
            worst.append(np.abs(theirs - ours.numpy()).max() / scale)
    return float(np.max(worst))


def _name_the_head(graph: Any) -> None:
    """A node is past the backbone if the head made it, or it reads what such a node gives."""
    values: set[str] = set()
    for node in graph:
        is_heads = re.search(r"network\.network\.(head|output)\b", str(node.metadata_props))
        if is_heads or any(value is not None and value.name in values for value in node.inputs):
            node.name = HEAD + node.name
            values.update(value.name for value in node.outputs)


def _trace(module: nn.Module, resize: Resize) -> Any:
    size = resize.size
    free: dict[int, Any] = {0: "batch"}
    if resize.varies:
        free |= {2: "height", 3: "width"}
    for noisy in ("torch.onnx", "torch.fx.experimental.symbolic_shapes"):
        logging.getLogger(noisy).setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            return torch.onnx.export(
                module,
                (torch.rand(2, 3, size, size),),
                input_names=["images"],
                output_names=Outputs._fields,
                dynamic_shapes=(free,),
                opset_version=OPSET,
                dynamo=True,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = first_line(error.__cause__ or error)
        raise InputError(f"torch can't export this network: {cause}") from error
