"""A `YOLOv1` made ready for predicting: folded, cast once, and on CUDA replayed from graphs."""

import copy
import threading
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval

from data.grid import score_boxes
from engine.backends.base import Outputs
from engine.device import autocast, choose_device, choose_precision, describe, memory_format
from models.io.description import Description, parse_description
from models.io.weights import load_weights
from models.yolo import YOLOv1
from utils.files import PathLike
from utils.messages import first_line, say
from utils.user_code import is_user_code

MAX_GRAPHS = 32  # CUDA graphs; further shapes run without one
SMALL = 1_000_000  # parameters; below this, half precision costs accuracy and saves no time
# In these, a convolution's output goes to the batch norm that is declared next, and nowhere else.
CHAINS = (
    "torch.nn.modules.container.Sequential",
    "timm.layers.conv_bn_act.",
    "timm.models._efficientnet_blocks.",
    "timm.models._features.FeatureListNet",
    "timm.models.efficientnet.",
    "timm.models.mobilenetv3.",
    "timm.models.resnet.",
)


class TorchBackend:
    """Takes `model` over: its layers are changed in place."""

    def __init__(self, model: YOLOv1, device: torch.device, precision: str = "auto") -> None:
        if precision == "auto" and sum(p.numel() for p in model.parameters()) < SMALL:
            precision = "float32"
        self.model, self.device = model.eval().requires_grad_(False), device
        self.precision = choose_precision(precision, device)
        self.batch_size = 64 if device.type == "cuda" else 8

        fold_batch_norm(model)
        cast_weights(model, self.precision)
        model.to(device, memory_format=memory_format(device))  # type: ignore[call-overload]
        self.run = torch.no_grad()(autocast(device, self.precision)(model.forward))
        self.from_pixels: Callable[[Tensor], Tensor] = self._from_pixels
        if device.type == "cuda":
            self.from_pixels = Graphed(self._from_pixels, device)

    def __str__(self) -> str:
        return f"{describe(self.device)}, {str(self.precision).removeprefix('torch.')}"

    @torch.inference_mode()
    def __call__(self, pixels: np.ndarray) -> Outputs:
        grid = self.from_pixels(torch.from_numpy(pixels)).cpu()
        boxes, scores = score_boxes(grid, self.model.num_boxes)
        return Outputs(boxes.numpy(), scores.numpy(), grid.numpy())

    def _from_pixels(self, pixels: Tensor) -> Tensor:
        return self.run(pixels.to(self.device).permute(0, 3, 1, 2) / 255)


def open_in_pytorch(
    path: Path, device: Any, precision: str, cfg: PathLike | None, backbone: Any
) -> tuple[TorchBackend, Description]:
    """The caller's `backbone` is left as it is, and their random numbers go on undisturbed."""
    device, weights = choose_device(device), load_weights(path, cfg)
    backbone = copy.deepcopy(backbone)
    with torch.random.fork_rng(devices=[]):
        model = weights.build(backbone)
    backend = TorchBackend(model, device, precision)
    return backend, parse_description(weights.description())


def fold_batch_norm(model: YOLOv1) -> None:
    """In place: each norm goes into the convolution before it, which gives the same sooner.

    A user's own backbone is left alone, since it may call its layers in any order.
    """
    known = model.network.head if is_user_code(model.settings["backbone"]) else model
    chains = [module for module in known.modules() if _class_of(module).startswith(CHAINS)]
    for chain in chains:
        children: list[tuple[str, Any]] = list(chain.named_children())
        for (conv_name, conv), (norm_name, norm) in pairwise(children):
            has_activation = _class_of(norm) == "timm.layers.norm_act.BatchNormAct2d"
            is_pair = type(conv) is nn.Conv2d and (has_activation or type(norm) is nn.BatchNorm2d)
            # timm takes a layer's output as a feature map by its name, or by a hook.
            is_feature = conv_name in getattr(chain, "return_layers", ())
            if is_pair and not (is_feature or conv._forward_hooks or norm._forward_hooks):
                setattr(chain, conv_name, fuse_conv_bn_eval(conv, norm))
                setattr(chain, norm_name, norm.act if has_activation else nn.Identity())


def _class_of(module: nn.Module) -> str:
    return f"{type(module).__module__}.{type(module).__name__}"


def cast_weights(model: YOLOv1, precision: torch.dtype) -> None:
    """In place: what autocast would do at every call. Norms and the output layer stay float32."""
    exact = set(model.network.output.modules())
    for module in model.modules():
        if isinstance(module, nn.Conv2d | nn.Linear) and module not in exact:
            module.to(precision)


class Graphed:
    """`function` of one tensor, recorded as a CUDA graph for each input shape and then replayed.

    At batch 1, launching a network's kernels one by one takes longer than running them.
    The input may be on the CPU, and the result is.
    """

    def __init__(self, function: Callable[[Tensor], Tensor], device: torch.device) -> None:
        self.function, self.device = function, device
        self.graphs: dict[torch.Size, tuple[torch.cuda.CUDAGraph, Tensor, Tensor]] = {}
        self._seen: set[torch.Size] = set()
        self._can_record = True
        # Graphs never run at once, so they share memory. A pool is reused only on one stream.
        self._lock = threading.Lock()
        self._pool, self._stream = torch.cuda.graph_pool_handle(), torch.cuda.Stream(device)

    def __call__(self, batch: Tensor) -> Tensor:
        with self._lock, torch.cuda.device(self.device):
            # A shape that comes only once, as a single photo's does, is not worth recording.
            is_new = batch.shape not in self.graphs and batch.shape in self._seen
            if is_new and self._can_record and len(self.graphs) < MAX_GRAPHS:
                self._record(batch)
            self._seen.add(batch.shape)
            if batch.shape not in self.graphs:
                return self.function(batch.to(self.device, non_blocking=True)).cpu()
            graph, given, result = self.graphs[batch.shape]
            given.copy_(batch, non_blocking=True)
            graph.replay()
            return result.cpu()

    # A capture in inference mode makes torch's later ones outside it fail (pytorch#166792).
    @torch.inference_mode(False)
    def _record(self, batch: Tensor) -> None:
        given, graph = batch.to(self.device, copy=True), torch.cuda.CUDAGraph()
        main, side = torch.cuda.current_stream(), self._stream
        side.wait_stream(main)
        with torch.cuda.stream(side):  # restores the main stream, which a failed capture does not
            self.function(given)  # libraries set a stream up on its first use, not in a graph
            try:
                with torch.cuda.graph(graph, self._pool, side, capture_error_mode="thread_local"):
                    result = self.function(given)
                self.graphs[batch.shape] = graph, given, result
            except RuntimeError as error:  # such as a backbone that reads a value back
                self._can_record = False
                say(f"note: this network runs without a CUDA graph: {first_line(error)}")
        main.wait_stream(side)
