"""Devices and their precision."""

import os
import platform
from pathlib import Path

import torch


def pick_device(device: str | torch.device | None = None) -> torch.device:
    """The named device; by default a GPU if there is one, and else the CPU."""
    if device in (None, "auto"):
        device = "cuda" if torch.cuda.is_available() else "cpu"
    chosen = torch.device(device or "cpu")
    if chosen.type == "cuda" and not torch.cuda.is_available():
        raise RuntimeError(
            f"device is '{chosen}', but torch {torch.__version__} sees no GPU. "
            "Use device='cpu', or install a CUDA build of torch."
        )
    if chosen.type == "cuda" and chosen.index is None:
        return torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))
    return chosen


def mixed_precision(device: torch.device) -> torch.autocast:
    """bfloat16 on a GPU that has it natively, and float32 everywhere else."""
    native = device.type == "cuda" and torch.cuda.get_device_capability(device)[0] >= 8
    kind = "cuda" if native else "cpu"
    return torch.autocast(kind, torch.bfloat16, enabled=native)


def describe(device: torch.device) -> str:
    """The hardware in words, for a record."""
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    name, listing = platform.processor() or platform.machine(), Path("/proc/cpuinfo")
    for line in listing.read_text().splitlines() if listing.exists() else ():
        if line.startswith("model name"):
            name = line.partition(":")[2].strip()
    return f"{name}, {torch.get_num_threads()} threads"
