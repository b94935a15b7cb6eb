"""Devices, their precision and their memory."""

import logging
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import torch

logger = logging.getLogger("bfm2")
CPU = torch.device("cpu")


def pick_device(device: str | torch.device | None = None) -> torch.device:
    """The named device; by default a GPU if there is one, and else the CPU."""
    if device in (None, "auto"):
        device = "cuda" if torch.cuda.is_available() else "cpu"
    chosen = torch.device(device or "cpu")
    if chosen.type not in ("cpu", "cuda", "mps"):
        raise ValueError(f"device is '{chosen}'; use 'cpu', 'cuda' or 'mps'.")
    if not torch.get_device_module(chosen).is_available():
        raise RuntimeError(
            f"device is '{chosen}', but torch {torch.__version__} sees no GPU. "
            f"Use device='cpu', or install a {chosen.type.upper()} build of torch."
        )
    if chosen.type == "cuda" and chosen.index is None:
        return torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))
    return chosen


def mixed_precision(device: torch.device) -> torch.autocast:
    """bfloat16 on a GPU that has it natively, and float32 everywhere else."""
    native = device.type == "cuda" and torch.cuda.get_device_capability(device)[0] >= 8
    kind = "cuda" if native else "cpu"
    return torch.autocast(kind, torch.bfloat16, enabled=native)


@contextmanager
def full_precision(device: torch.device) -> Iterator[None]:
    """float32 on every device, for results that must not depend on which it is."""
    convolutions = torch.backends.cudnn.conv  # type: ignore[attr-defined]
    # By default a GPU rounds the inputs of a float32 convolution to 10 bits.
    before, convolutions.fp32_precision = convolutions.fp32_precision, "ieee"
    try:
        with torch.autocast(device.type, enabled=False):
            yield
    finally:
        convolutions.fp32_precision = before


@cache
def can_compile(device: torch.device) -> bool:
    """Whether ``torch.compile`` works here. It needs Triton, a C compiler and a recent
    card, so only a trial can tell.
    """
    try:
        torch.compile(lambda x: x.sin() + 1)(torch.zeros(8, device=device))
    except Exception as error:  # Each missing part has an exception of its own.
        reason = str(error).partition("\n")[0]
        logger.warning("Training without torch.compile, which fails here: %s", reason)
        return False
    return True


def describe(device: torch.device) -> str:
    """The hardware in words, for a record."""
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    name, listing = platform.processor() or platform.machine(), Path("/proc/cpuinfo")
    for line in listing.read_text().splitlines() if listing.exists() else ():
        if line.startswith("model name"):
            name = line.partition(":")[2].strip()
    return f"{name}, {torch.get_num_threads()} threads"
