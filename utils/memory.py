"""How much memory and how many cores this process may use, and using them well."""

import ctypes
import gc
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

CGROUPS = Path("/sys/fs/cgroup")


def free_memory(cgroups: Path = CGROUPS, membership: Path = Path("/proc/self/cgroup")) -> int:
    """Bytes. psutil sees the whole host, so the limits of a container or a batch job are added."""
    folders = [cgroups, cgroups / "memory"]
    with suppress(OSError):
        for line in membership.read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            own = Path(controllers, group.lstrip("/"))
            folders += [cgroups / folder for folder in (own, *own.parents)]
    free = [psutil.virtual_memory().available]
    for folder in folders:
        for name in ("memory.max", "memory.limit_in_bytes"):  # versions 2 and 1
            with suppress(OSError, ValueError):  # "max" is no limit
                free.append(int((folder / name).read_text()) - psutil.Process().memory_info().rss)
    return min(free)


def is_out_of_memory(error: BaseException) -> bool:
    """torch, cuBLAS and cuDNN each have words of their own for it."""
    phrases = ["out of memory", "can't allocate memory", "not enough memory"]  # the last on Windows
    phrases += ["ALLOC_FAILED", "ALLOCATION_FAILED"]
    in_words = isinstance(error, RuntimeError) and any(phrase in str(error) for phrase in phrases)
    return in_words or isinstance(error, MemoryError)


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def processes_here() -> int:
    """How many of torchrun's processes share this machine."""
    return int(os.environ.get("LOCAL_WORLD_SIZE", 1))


def reuse_freed_memory() -> None:
    """Otherwise glibc hands each large tensor back, and the next step faults it in again."""
    if platform.libc_ver()[0] == "glibc":
        mallopt, trim_threshold, mmap_max = ctypes.CDLL(None).mallopt, -1, -4
        mallopt(mmap_max, 0)
        mallopt(trim_threshold, 2**30)


@contextmanager
def garbage_collection_paused() -> Iterator[None]:
    """While many small objects are made and none freed, searching them for cycles is wasted."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
