"""CUDA graphs: at batch 1, launching a network's kernels one by one outlasts running them."""

import threading
from collections.abc import Callable

import torch
from torch import Tensor

from utils.messages import first_line, say

MAX_GRAPHS = 32  # further shapes run without one


class Graphed:
    """`function` of one tensor, recorded once for each input shape and then replayed.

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
