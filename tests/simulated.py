"""A pretend `cuda` or `mps` device, so that the accelerator's code paths run on any machine.

    with accelerator("cuda"):  # the real one where there is one
        train(data, device="cuda")

Tensors stay on the CPU, and a mark on their storage names the device that they pretend to be on.
It refuses what the device would refuse, and notices what would make the host wait for it. It
shows nothing of kernels, speed or memory use.
"""

import threading
from contextlib import contextmanager

import pytest
import torch
import torch._dynamo  # imported later, it would list the stand-ins below as torch's own

from tests.simulated_graphs import CUDAGraph, Stream, capture, compile_stand_in, on_stream
from tests.simulated_tensors import CPU, Machine, device_of

IS_REAL = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available()}


@contextmanager
def accelerator(kind):
    """The real device if this machine has it, or else the pretend one."""
    if IS_REAL[kind]:
        yield
    else:
        with simulated(kind):
            yield


@contextmanager
def no_waits():
    """Inside, waiting for CUDA raises a `RuntimeError`, on a real card as on the pretend one."""
    before = torch.cuda.get_sync_debug_mode()
    torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode(before)


@contextmanager
def simulated(kind="cuda", capability=(9, 0), gigabytes=80):
    """Yields the `Machine`. It has two cards; one of capability (7, 5) lacks bfloat16."""
    machine = Machine(kind)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch.backends.mps, "is_available", lambda: kind == "mps")
        patch.setattr(torch.mps, "synchronize", lambda: machine.wait("synchronize"))
        patch.setattr(torch.mps, "empty_cache", lambda: None)
        patch.setattr(torch.accelerator, "current_accelerator", lambda *_, **__: None)
        patch.setattr(torch, "compile", compile_stand_in(machine))
        for name, stand_in in _cuda(machine, capability, gigabytes * 2**30).items():
            patch.setattr(torch.cuda, name, stand_in)
        patch.setattr(Stream, "current", None)
        _autocast_on_the_cpu(patch, kind)
        _group_by_pretended_device(patch)
        _follow_into_threads(patch, machine)
        with machine.running():
            yield machine


def _cuda(machine, capability, memory):
    """Stand-ins for `torch.cuda`."""

    class Properties:
        name, total_memory, multi_processor_count = "simulated", memory, 132
        major, minor = capability

    def opening(value):
        """A function that needs a context on the card that it is asked about."""

        def call(device=None):
            machine.opened.add(machine.resolve("cuda" if device is None else device))
            return value

        return call

    def synchronize(device=None):
        opening(None)(device)
        machine.wait("synchronize")

    def set_device(device):
        machine.current = machine.resolve(device).index

    @contextmanager
    def on_device(device):
        before = machine.current
        set_device(device)
        try:
            yield
        finally:
            machine.current = before

    def set_sync_debug_mode(mode):
        machine.waits_raise = mode in ("error", 2)

    return {
        "is_available": lambda: machine.kind == "cuda",
        "is_bf16_supported": lambda including_emulation=True: capability[0] >= 8,
        "device_count": lambda: 2,
        "current_device": lambda: machine.current,
        "set_device": set_device,
        "device": on_device,
        "get_device_name": lambda device=None: Properties.name,
        "get_device_capability": lambda device=None: capability,
        "get_device_properties": lambda device=None: Properties,
        "mem_get_info": opening((memory, memory)),
        "synchronize": synchronize,
        "set_sync_debug_mode": set_sync_debug_mode,
        "get_sync_debug_mode": lambda: 2 * machine.waits_raise,
        "Stream": lambda *_, **__: Stream(machine),
        "Event": lambda *_, **__: Stream(machine),
        "current_stream": opening(Stream(machine)),
        "stream": on_stream,
        "CUDAGraph": lambda: CUDAGraph(machine),
        "graph": capture,
        "is_current_stream_capturing": lambda: machine.tape is not None,
        **dict.fromkeys(MEMORY_USE, lambda device=None: 0),
        **dict.fromkeys(WITHOUT_EFFECT, lambda *_: None),
    }


MEMORY_USE = ("memory_allocated", "memory_reserved", "max_memory_allocated", "max_memory_reserved")
WITHOUT_EFFECT = ("empty_cache", "manual_seed_all", "reset_peak_memory_stats", "graph_pool_handle")


def _autocast_on_the_cpu(patch, kind):
    start, is_enabled, dtype_of = (
        torch.autocast.__init__,
        torch.is_autocast_enabled,
        torch.get_autocast_dtype,
    )

    def really(device_type):
        return "cpu" if device_type == kind else device_type

    def start_on_the_cpu(self, device_type, dtype=None, *others, **named):
        start(self, really(device_type), dtype or dtype_of(device_type), *others, **named)

    patch.setattr(torch.autocast, "__init__", start_on_the_cpu)
    patch.setattr(torch, "is_autocast_enabled", lambda name="cuda": is_enabled(really(name)))
    patch.setattr(torch, "get_autocast_dtype", lambda name: dtype_of(really(name)))


def _group_by_pretended_device(patch):
    """Optimisers and gradient clipping ask C++ where their tensors are."""
    group = torch._C._group_tensors_by_device_and_dtype

    def regroup(*arguments):
        groups = group(*arguments).items()
        return {(device_of(own[0][0][0]) or CPU, dtype): own for (_, dtype), own in groups}

    patch.setattr(torch._C, "_group_tensors_by_device_and_dtype", regroup)


def _follow_into_threads(patch, machine):
    """Torch's modes hold only in the thread that entered them."""
    run = threading.Thread.run

    def run_on_the_machine(thread):
        with machine.running():
            run(thread)

    patch.setattr(threading.Thread, "run", run_on_the_machine)
