"""Timing two ways of doing one job, in turns, so that a busy machine slows both alike."""

import statistics
import time
from collections.abc import Callable
from typing import NamedTuple

import psutil
import torch

Job = Callable[[], object]


class Row(NamedTuple):
    """One job's time, beside a baseline's."""

    job: str
    seconds: float
    baseline: str = ""
    baseline_seconds: float | None = None
    peak_gb: float = 0  # of this process so far
    device_peak_gb: float | None = None

    @property
    def ratio(self) -> float | None:
        """How many times faster than the baseline."""
        return self.baseline_seconds and self.baseline_seconds / self.seconds


class Stopwatch(NamedTuple):
    """Times jobs, waiting for its device to finish each."""

    device: torch.device
    rounds: int

    def time(self, job: str, ours: Job, per: int = 1, **baselines: Job) -> list[Row]:
        """Median seconds ÷ `per`, after a round of warming up. A row for each baseline."""
        jobs = [ours, *baselines.values()]
        rounds = [[self._once(each) for each in jobs] for _ in range(1 + self.rounds)][1:]
        own, *others = (statistics.median(times) / per for times in zip(*rounds, strict=True))
        on_cuda = self.device.type == "cuda"
        peaks = (
            _peak_memory() / 1e9,
            torch.cuda.max_memory_allocated(self.device) / 1e9 if on_cuda else None,
        )
        pairs = zip(baselines, others, strict=True)
        rows = [Row(job, own, name.replace("_", " "), seconds, *peaks) for name, seconds in pairs]
        return rows or [Row(job, own, "", None, *peaks)]

    def _once(self, job: Job) -> float:
        started = time.perf_counter()
        job()
        if self.device.type == "cuda":
            torch.cuda.synchronize(self.device)
        elif self.device.type == "mps":
            torch.mps.synchronize()
        return time.perf_counter() - started


def _peak_memory() -> int:
    if psutil.WINDOWS:
        return psutil.Process().memory_info().peak_wset  # type: ignore[attr-defined]
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if psutil.MACOS else 1024)
