"""Where a cache is kept: in the device's memory, in RAM, or in a memory-mapped file."""

import math
import os
import shutil
import tempfile
from contextlib import suppress

import numpy as np
import torch
from torch import Tensor

from utils.files import cache_folder
from utils.memory import free_memory, processes_here
from utils.messages import InputError

PLACES = {"device": "device memory", "ram": "RAM", "disk": "a memory-mapped file"}


def choose_place(asked: str, size: int, device: torch.device) -> str:
    """The fastest place with room for `size` bytes, and as much again.

    On a GPU, the network must have taken its memory already.
    """
    if asked == "none":
        return asked
    free = {"device": 0.0, "ram": free_memory() / processes_here(), "disk": 0.0}
    if device.type == "cuda":
        free["device"] = torch.cuda.mem_get_info(device)[0]
    elif asked == "device":
        asked = "ram"
    with suppress(OSError):
        cache_folder().mkdir(parents=True, exist_ok=True)
        free["disk"] = shutil.disk_usage(cache_folder()).free / processes_here()

    if asked != "auto":
        if size > free[asked]:
            raise InputError(
                f"cache={asked} needs {size / 1e6:,.0f} MB and {free[asked] / 1e6:,.0f} MB are "
                "free; try --set cache=auto"
            )
        return asked
    shares = {"device": 0.5, "ram": 0.4, "disk": 0.5}
    return next((place for place, share in shares.items() if size < share * free[place]), "none")


def allocate(
    place: str, shape: tuple[int, ...], dtype: torch.dtype, device: torch.device
) -> Tensor:
    if place != "disk":
        return torch.empty(shape, dtype=dtype, device=device if place == "device" else "cpu")
    size = math.prod(shape) * dtype.itemsize
    with tempfile.TemporaryFile(dir=cache_folder()) as file:  # gone even after kill -9
        try:  # a write to a mapped page that the disk has no room for would kill the process
            if hasattr(os, "posix_fallocate"):
                os.posix_fallocate(file.fileno(), 0, size)
        except OSError as error:
            raise InputError(
                f"{cache_folder()}: {error.strerror}, for a cache of {size / 1e6:,.0f} MB; "
                "make room, or name another folder in YOLOV1_CACHE"
            ) from error
        mapped = np.memmap(file, np.uint8, "w+", shape=size)
    return torch.from_numpy(mapped).view(dtype).view(shape)
