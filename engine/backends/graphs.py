"""CUDA graphs: at batch 1, launching a network's kernels one by one outlasts running them."""

from collections.abc import Callable

import torch
from torch import Tensor

from utils.messages import first_line, say

MAX_GRAPHS = 32  # further shapes run without one


class Graphed:
    """`function` of one tensor, recorded once for each input shape and then replayed.

    The input may be on the CPU. The result is only good until the next call, which overwrites it.
    """

    def __init__(self, function: Callable[[Tensor], Tensor], device: torch.device) -> None:
        self.function, self.device = function, device
        self.graphs: dict[torch.Size, tuple[torch.cuda.CUDAGraph, Tensor, Tensor]] = {}
        self._seen: set[torch.Size] = set()
        self._can_record = True
        self._pool = torch.cuda.graph_pool_handle()  # graphs never run at once, so they share it

    def __call__(self, batch: Tensor) -> Tensor:
        with torch.cuda.device(self.device):
            # A shape that comes only once, as a single photo's does, is not worth recording.
            is_new = batch.shape not in self.graphs and batch.shape in self._seen
            if is_new and self._can_record and len(self.graphs) < MAX_GRAPHS:
                self._record(batch)
            self._seen.add(batch.shape)
            if batch.shape not in self.graphs:
                return self.function(batch.to(self.device, non_blocking=True))
            graph, given, result = self.graphs[batch.shape]
            given.copy_(batch, non_blocking=True)
            graph.replay()
            return result

    def _record(self, batch: Tensor) -> None:
        given = batch.to(self.device, copy=True)
        main, side = torch.cuda.current_stream(), torch.cuda.Stream()
        side.wait_stream(main)
        with torch.cuda.stream(side):
            self.function(given)  # libraries set a stream up on its first use, not in a graph
        main.wait_stream(side)
        graph = torch.cuda.CUDAGraph()
        try:
            with torch.cuda.graph(graph, self._pool, side, capture_error_mode="thread_local"):
                result = self.function(given)
        except RuntimeError as error:  # such as a backbone that reads a value back
            self._can_record = False
            say(f"note: this network runs without a CUDA graph: {first_line(error)}")
        else:
            self.graphs[batch.shape] = graph, given, result
