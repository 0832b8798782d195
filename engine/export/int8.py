"""An ONNX file's backbone in 8-bit integers, by ONNX Runtime's quantiser."""

import logging
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from engine.backends.onnx import onnx_runtime
from engine.backends.tracing import EXACT
from utils.messages import InputError, import_extra

PRODUCTS = ["MatMul", "Gemm"]


class Samples:
    """Inputs, as the quantiser asks for them."""

    def __init__(self, inputs: Sequence[np.ndarray]) -> None:
        self._inputs = iter(inputs)

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(({"images": images} for images in self._inputs), None)


def quantise_onnx(source: Path, out: Path, samples: Sequence[np.ndarray]) -> None:
    """A transformer's values are scaled anew for each photo. Convolutions need `samples`."""
    graph = import_extra("onnx", "--int8").load(source).graph
    exact = [node.name for node in graph.node if node.name.startswith(EXACT)]
    is_transformer = _weights_in(graph, PRODUCTS) > _weights_in(graph, ["Conv"])
    if not is_transformer and not samples:
        raise InputError("--int8 needs --data for this network, to see the range of its values")
    with onnx_runtime("--int8"):
        tools = import_extra("onnxruntime.quantization", "--int8")
        options = {"per_channel": True, "nodes_to_exclude": exact}
        before = logging.root.manager.disable
        logging.disable(logging.WARNING)  # its advice is for graphs that nothing has optimised
        try:
            if is_transformer:
                tools.quantize_dynamic(source, out, PRODUCTS, **options)
            else:
                options["activation_type"] = tools.QuantType.QUInt8
                tools.quantize_static(source, out, Samples(samples), **options)
        finally:
            logging.disable(before)


def _weights_in(graph: Any, kinds: list[str]) -> int:
    sizes = {tensor.name: math.prod(tensor.dims) for tensor in graph.initializer}
    nodes = [n for n in graph.node if n.op_type in kinds and not n.name.startswith(EXACT)]
    return sum(sizes.get(node.input[1], 0) for node in nodes)
