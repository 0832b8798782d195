"""The processes that torchrun starts. Without it there is one, and all this is free."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch import distributed as dist
from torch.nn.parallel import DistributedDataParallel

T = TypeVar("T")


class Distributed:
    """This process's rank, and what it shares with the others."""

    def __init__(self) -> None:
        self.rank, self.size = 0, 1
        self._host: Any = None  # a group on the CPU, for messages that must not wait for a GPU

    @property
    def leads(self) -> bool:
        return self.rank == 0

    @contextmanager
    def joined(self, device: torch.device) -> Iterator[None]:
        if device.type == "cuda":
            torch.cuda.set_device(device)
        alone = int(os.environ.get("WORLD_SIZE", 1)) == 1
        starts = not alone and not dist.is_initialized()
        if starts:
            dist.init_process_group(
                "nccl" if device.type == "cuda" and dist.is_nccl_available() else "gloo"
            )
        if not alone:
            self.rank, self.size = dist.get_rank(), dist.get_world_size()
            self._host = dist.new_group(backend="gloo")
        yield
        if starts:  # not after a failure, when this could wait for processes that are gone
            dist.barrier(self._host)
            dist.destroy_process_group()

    def wrap(self, network: nn.Module) -> nn.Module:
        return DistributedDataParallel(network) if self.size > 1 else network

    def syncing(self, network: Any, sync: bool) -> AbstractContextManager[Any]:
        """Gradients are averaged over the processes only where `sync` is true."""
        return network.no_sync() if self.size > 1 and not sync else nullcontext()

    def sum(self, tensor: Tensor) -> Tensor:
        if self.size > 1:
            dist.all_reduce(tensor)
        return tensor

    def max(self, value: int) -> int:
        if self.size == 1:
            return value
        tensor = torch.tensor(value)
        dist.all_reduce(tensor, dist.ReduceOp.MAX, self._host)
        return int(tensor)

    def gather(self, value: T) -> list[T]:
        """Every process's `value`, by rank."""
        values = [value] * self.size
        if self.size > 1:
            dist.all_gather_object(values, value, self._host)
        return values

    def copy_leaders_buffers(self, model: nn.Module) -> None:
        """Each process has batch norm statistics of its own images."""
        for buffer in model.buffers() if self.size > 1 else []:
            dist.broadcast(buffer, 0)
