"""Choosing the device and the number format."""

import os
import re
import shutil
import subprocess

import torch
from torch import Tensor, nn

from utils.messages import InputError, count, first_line, flag, say

# Turing cards without tensor cores give NaN in float16 (ultralytics/ultralytics#17977).
NO_FLOAT16 = re.compile(r"GTX 16\d\d|\bT(400|500|550|600|1000|1200|2000)\b|Tesla K40")


def choose_device(name: str | torch.device | None = None, quiet: bool = False) -> torch.device:
    """The one named, or else CUDA, MPS or the CPU, in that order."""
    name = "auto" if name is None else str(name)
    if name == "auto":
        fault = _cuda_fault(_own_gpu(""))
        if fault and not quiet and (card := _nvidia_card()):
            say(f"warning: there is an NVIDIA card, but {fault}; {_cure(card)}")
        name = "cuda" if not fault else "mps" if torch.backends.mps.is_available() else "cpu"
    kind, _, index = (f"cuda:{name}" if name.isdecimal() else name).partition(":")
    if kind not in ("cpu", "cuda", "mps") or not (index == "" or index.isdecimal()):
        raise InputError(f"{flag('device', name)}: should be cuda, cuda:N, mps or cpu")
    if kind == "mps" and not torch.backends.mps.is_available():
        raise InputError("--device mps: this machine has none; try --device cpu")
    if kind != "cuda":
        return torch.device(kind)

    device = _own_gpu(index)
    if fault := _cuda_fault(device):
        cure = _cure(_nvidia_card())
        raise InputError(f"{flag('device', name)}: {fault}; use --device cpu, or {cure}")
    return device


def describe(device: torch.device) -> str:
    if device.type == "cuda":
        return f"{device} ({torch.cuda.get_device_name(device)})"
    threads = count(torch.get_num_threads(), "thread")
    return f"cpu ({threads})" if device.type == "cpu" else str(device)


def choose_precision(name: str, device: torch.device) -> torch.dtype:
    """`auto` is the fastest format that the device computes natively."""
    if name != "auto":
        return getattr(torch, name)
    if device.type == "cuda":
        if NO_FLOAT16.search(torch.cuda.get_device_name(device)):
            return torch.float32
        return torch.bfloat16 if torch.cuda.get_device_capability(device)[0] >= 8 else torch.float16
    has_bfloat16 = getattr(torch.cpu, "_is_avx512_bf16_supported", bool)  # private: it may go
    return torch.bfloat16 if device.type == "cpu" and has_bfloat16() else torch.float32


def memory_format(device: torch.device) -> torch.memory_format:
    """Channels-last is faster, but on MPS batch norm's gradient is then wrong (pytorch#175189)."""
    return torch.contiguous_format if device.type == "mps" else torch.channels_last


def autocast(device: torch.device, precision: torch.dtype) -> torch.autocast:
    reduced = precision != torch.float32
    return torch.autocast(device.type, precision if reduced else None, enabled=reduced)


def avoid_slow_kernels(model: nn.Module, device: torch.device, precision: torch.dtype) -> None:
    """On a CPU, a strided depthwise convolution's gradient takes nine times as long in bfloat16."""
    for module in model.modules() if (device.type, precision) == ("cpu", torch.bfloat16) else []:
        if type(module) is nn.Conv2d and module.groups > 1 and module.stride != (1, 1):
            module.__class__ = _Float32Conv


class _Float32Conv(nn.Conv2d):
    def forward(self, features: Tensor) -> Tensor:
        with torch.autocast("cpu", enabled=False):
            return super().forward(features.float()).to(features.dtype)


def _own_gpu(index: str) -> torch.device:
    """Each of torchrun's processes has its own, and must not even open another's."""
    return torch.device("cuda", int(os.environ.get("LOCAL_RANK") or index or 0))


def _cuda_fault(device: torch.device) -> str | None:
    if not torch.cuda.is_available():
        return "torch can use no CUDA device"
    try:
        torch.ones(1, device=device).add_(1).item()  # fails if the build has no code for the card
    except RuntimeError as error:
        return f"torch can't use it ({first_line(error)})"
    return None


def _nvidia_card() -> str:
    """The driver's version and the card's compute capability, as in "575.64, 12.0"; or ""."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1") or not shutil.which("nvidia-smi"):
        return ""
    query = ["nvidia-smi", "--query-gpu=driver_version,compute_cap", "--format=csv,noheader"]
    printed = subprocess.run(query, capture_output=True, text=True, check=False).stdout
    return "" if printed.startswith(("No devices", "NVIDIA-SMI has failed")) else printed.strip()


def _cure(card: str) -> str:
    found = re.match(r"(\d+)[\d.]*, (\d+)", card)
    if found and int(found[1]) < 580 and int(found[2]) >= 10:  # Blackwell needs a CUDA 13 build
        return f"update its driver from {found[1]} to 580 or later"
    # pip takes an installed CPU build as good enough, so that has to go first.
    return (
        "run `pip uninstall torch torchvision`, and then `python quickstart.py demo` "
        "or the command for your card from pytorch.org/get-started"
    )
