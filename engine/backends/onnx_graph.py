"""Changes to an exported ONNX graph: adding NMS, and rewriting operators for OpenCV 4."""

from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir
from onnx_ir.passes.common import RemoveUnusedNodesPass

from engine.backends.base import HEAD

MOST = 300  # detections of one image


def add_nms(source: Path, out: Path, conf: float, iou: float) -> None:
    """Adds the output `detections`, [n, MOST, 6]: x1, y1, x2, y2 in 0..1, score and class id.

    The best come first, and rows of zeros fill the rest.
    """
    model = ir.load(source)
    graph = model.graph
    outputs: Any = graph.outputs
    boxes, scores, _ = outputs  # [n, N, 4] and [n, N, C]

    def op(kind: str, *inputs: Any, **attributes: Any) -> Any:
        """Appends a node. An input that is a list or a NumPy value becomes a constant."""
        values = [
            each if isinstance(each, ir.Value) else op("Constant", value=ir.tensor(np.array(each)))
            for each in inputs
        ]
        node = ir.node(kind, values, attributes, num_outputs=2 if kind == "TopK" else 1)
        node.name = f"{HEAD}nms_{len(graph)}"
        for number, value in enumerate(node.outputs):
            value.name = f"{node.name}_{number}"
        graph.append(node)
        return node.outputs[-1]

    # Each box keeps its best class alone.
    best = op("ReduceMax", scores, [2], keepdims=1)  # [n, N, 1]
    index = op("Cast", op("ArgMax", scores, axis=2, keepdims=1), to=ir.DataType.FLOAT)
    rows = op("Concat", boxes, best, op("Add", index, np.float32(1)), axis=2)  # [n, N, 6]
    ids = np.arange(scores.shape[2], dtype=np.float32)  # not by Hardmax, which TensorRT refuses
    is_best = op("Cast", op("Equal", index, ids), to=ir.DataType.FLOAT)
    by_class = op("Transpose", op("Mul", scores, is_best), perm=[0, 2, 1])

    limits = [MOST], np.array([iou], np.float32), np.array([conf], np.float32)
    chosen = op("NonMaxSuppression", boxes, by_class, *limits)  # [K, 3]: image, class, box
    places = op("Gather", chosen, [0, 2], axis=1)
    kept = op("ScatterND", op("Mul", rows, np.float32(0)), places, op("GatherND", rows, places))

    padded = op("Pad", kept, [0, 0, 0, 0, MOST, 0])  # there may be fewer boxes than that
    order = op("TopK", op("Gather", padded, [4], axis=2), [MOST], axis=1)
    detections = op("GatherND", padded, order, batch_dims=1)
    detections.name, detections.type = "detections", boxes.type
    detections.shape = ir.Shape(["batch", MOST, 6])
    graph.outputs.append(detections)
    ir.save(model, out)


def simplify(model: Any) -> None:
    """In place: plainer operators, which OpenCV 4's `dnn` module reads too.

    That module ignores the range of a `Shape`, and can't compute with shapes that it has read.
    A length that is free, other than the batch's, is left as it is.
    """
    graph = model.graph
    for node in list(graph):
        if node.op_type == "Resize":
            _resize_by_scales(graph, node)
        elif node.op_type == "Conv" and (kernel := _lengths(node.inputs[1])):
            # Optional in ONNX, and left out by some exporters.
            node.attributes["kernel_shape"] = ir.AttrInt64s("kernel_shape", kernel[1:])
        elif node.op_type == "Reshape" and node.inputs[1].const_value is None:
            if lengths := _lengths(node.outputs[0]):
                shape = np.array([-1, *lengths], np.int64)
                node.replace_input_with(1, _constant(graph, f"{node.name}_shape", shape))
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
