"""The pretend device's CUDA graphs, streams and `torch.compile`."""

import math
from contextlib import contextmanager

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from tests.simulated_tensors import tensors_in


class CUDAGraph:
    """Replaying runs the captured operators again, from and into the captured memory.

    As on a card, Python does not run again, and the results hold nothing until the first replay.
    """

    def __init__(self, machine):
        self.machine = machine
        self.steps = []

    def record(self, operator, args, kwargs, result):
        if torch.Tag.inplace_view not in operator.tags:
            # Aliases keep the memory and shape of this moment, whatever becomes of the tensors.
            args, kwargs, result = tree_map_only(Tensor, Tensor.detach, (args, kwargs, result))
            read = {_address(tensor) for tensor in tensors_in((*args, *kwargs.values()))}
            made = [t if _address(t) not in read else None for t in tensors_in([result])]
            self.steps.append((operator, args, kwargs, made))

    def replay(self):
        with self.machine.unwatched(), torch.inference_mode(), torch.autocast("cpu", enabled=False):
            for operator, args, kwargs, made in self.steps:
                for old, new in zip(made, tensors_in([operator(*args, **kwargs)]), strict=True):
                    if old is not None:
                        old.copy_(new)

    def pool(self):
        return None


@contextmanager
def capture(graph, pool=None, stream=None, capture_error_mode="global"):
    machine = graph.machine
    machine.opened.add(machine.resolve("cuda"))
    machine.tape, graph.stream = graph, stream or Stream(machine)
    graph.in_inference_mode = torch.is_inference_mode_enabled()
    graph.stream.__enter__()
    try:
        yield
    finally:
        machine.tape = None
    graph.stream.__exit__()  # as in torch, not after a failure
    _spoil(machine, [made for *_, made in graph.steps])


class Stream:
    """A stream or an event. All work is done at once, so only the host's waiting shows."""

    current = None  # the default stream

    def __init__(self, machine):
        self.machine = machine

    def __enter__(self):
        self.before, Stream.current = Stream.current, self
        return self

    def __exit__(self, *_):
        Stream.current = self.before

    def wait_stream(self, stream=None):
        pass

    wait_event = wait = record = wait_stream

    def synchronize(self):
        self.machine.wait("synchronize")


@contextmanager
def on_stream(stream):
    before, Stream.current = Stream.current, stream
    try:
        yield
    finally:
        Stream.current = before


def compile_stand_in(machine):
    """Nothing is compiled, but with CUDA graphs a call overwrites the last one's results."""

    def torch_compile(function, mode=None, **_):
        results = None

        def call(*args, **kwargs):
            nonlocal results
            _spoil(machine, results)
            results = function(*args, **kwargs)
            return results

        return call if mode in ("reduce-overhead", "max-autotune") else function

    return torch_compile


def _spoil(machine, results):
    with machine.unwatched(), torch.inference_mode():
        for tensor in tensors_in(tree_leaves(results)):
            if tensor.is_floating_point():
                tensor.data.fill_(math.nan)


def _address(tensor):
    return tensor.untyped_storage().data_ptr()
