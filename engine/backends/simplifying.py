"""The exporter's graph in plainer operators, which OpenCV 4's `dnn` module reads too.

That module ignores the range of a `Shape`, and can't compute with shapes that it has read.
"""

from typing import Any

import numpy as np
import onnx_ir as ir
from onnx_ir.passes.common import RemoveUnusedNodesPass


def simplify(model: Any) -> None:
    """In place. A length that is free, other than the batch's, is left as it is."""
    graph = model.graph
    for node in list(graph):
        if node.op_type == "Resize":
            _resize_by_scales(graph, node)
        elif node.op_type == "Expand" and node.inputs[0].const_value is not None:
            _expand_by_adding(graph, node)
    RemoveUnusedNodesPass()(model)


def _resize_by_scales(graph: Any, node: Any) -> None:
    before, after = _lengths(node.inputs[0]), _lengths(node.outputs[0])
    if before and after and len(node.inputs) == 4:
        scales = np.divide([1, *after], [1, *before]).astype(np.float32)
        if (np.floor(scales[1:].astype(float) * before) == after).all():  # as a runtime rounds
            node.replace_input_with(2, _constant(graph, f"{node.name}_scales", scales))
            node.resize_inputs(3)


def _expand_by_adding(graph: Any, node: Any) -> None:
    """A constant, such as a class token, once for each image: it is added to a column of zeros."""
    constant = node.inputs[0]
    if _lengths(node.outputs[0]) != list(constant.shape[1:]) or constant.dtype != ir.DataType.FLOAT:
        return

    def numbers(name: str, values: list[int]) -> Any:
        return _constant(graph, f"{node.name}_{name}", np.array(values, np.int64))

    ranges = numbers("starts", [0, 0, 0]), numbers("ends", [1, 1, 1]), numbers("axes", [1, 2, 3])
    corner = ir.node("Slice", [graph.inputs[0], *ranges])
    shape = numbers("shape", [-1] + [1] * (len(constant.shape) - 1))
    column = ir.node("Reshape", [corner.outputs[0], shape])
    zero = _constant(graph, f"{node.name}_zero", np.zeros(1, np.float32))
    zeros = ir.node("Mul", [column.outputs[0], zero])
    total = ir.node("Add", [zeros.outputs[0], constant])
    steps = [corner, column, zeros, total]
    for number, step in enumerate(steps):
        step.name = step.outputs[0].name = f"{node.name}_{number}"
    ir.convenience.replace_nodes_and_values(graph, node, [node], steps, node.outputs, total.outputs)


def _lengths(value: Any) -> list[int] | None:
    """All but the batch's, if they are fixed."""
    lengths = list(value.shape or [])[1:]
    return lengths if all(isinstance(length, int) for length in lengths) else None


def _constant(graph: Any, name: str, values: np.ndarray) -> Any:
    value = ir.val(name, const_value=ir.tensor(values, name=name))
    graph.register_initializer(value)
    return value
