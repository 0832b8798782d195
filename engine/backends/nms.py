"""`export --nms`: what `Detector` does after the network, as ONNX operators."""

from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir

from engine.backends.base import HEAD

MOST = 300  # detections of one image


def add_nms(source: Path, out: Path, conf: float, iou: float) -> None:
    """Adds the output `detections`, [n, MOST, 6]: x1, y1, x2, y2 in 0..1, score and class id.

    The best come first, and rows of zeros fill the rest.
    """
    model = ir.load(source)
    graph = model.graph
    boxes, scores, _ = graph.outputs  # [n, N, 4] and [n, N, C]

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
    by_class = op("Transpose", op("Mul", scores, op("Hardmax", scores, axis=2)), perm=[0, 2, 1])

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
