"""Timing two contenders fairly: each in its own process, taking turns."""

import multiprocessing
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from functools import cache
from statistics import median
from time import perf_counter
from typing import Any

import torch
import torch.nn.functional as F

from benchmarks.memory import peak_megabytes

#: Builds, in the process that will run it, the call to be timed.
Setup = Callable[[], Callable[[], Any]]

_prepared: dict[str, Any] = {}


def seconds(call: Callable[[], Any], repeats: int = 1) -> float:
    """The mean time of some calls in a row, including the GPU's share."""
    start = perf_counter()
    for _ in range(repeats):
        call()
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return (perf_counter() - start) / repeats


def _prepare(setup: Setup, warm_up: int) -> None:
    _prepared.update(call=setup(), idle=peak_megabytes())
    seconds(_prepared["call"], warm_up)


def _time(repeats: int) -> float:
    return seconds(_prepared["call"], repeats)


def _memory() -> float:
    if torch.cuda.is_initialized():
        return torch.cuda.max_memory_reserved() / 2**20
    return peak_megabytes() - _prepared["idle"]


def side_by_side(
    ours: Setup, baseline: Setup, rounds: int, repeats: int
) -> dict[str, float]:
    """Median seconds a call, their ratio, and the memory that the calls add."""
    spawn = multiprocessing.get_context("spawn")
    with ExitStack() as stack:
        pools = [stack.enter_context(ProcessPoolExecutor(1, spawn)) for _ in range(2)]
        for pool, setup in zip(pools, (ours, baseline), strict=True):
            pool.submit(callable, setup)  # Both import at once, and warm up in turn.
        for pool, setup in zip(pools, (ours, baseline), strict=True):
            pool.submit(_prepare, setup, max(2, repeats)).result()
        turns = [
            [p.submit(_time, repeats).result() for p in pools] for _ in range(rounds)
        ]
        ours_mb, baseline_mb = (pool.submit(_memory).result() for pool in pools)
    ours_s, baseline_s = map(median, zip(*turns, strict=True))
    times = {"ours_s": ours_s, "baseline_s": baseline_s, "ratio": baseline_s / ours_s}
    return {**times, "ours_mb": ours_mb, "baseline_mb": baseline_mb}


@cache
def peak_flops(device: torch.device) -> float:
    """The fastest that torch multiplies matrices here, by either of two routes."""
    size, dtype = (
        (8192, torch.bfloat16) if device.type == "cuda" else (1024, torch.float32)
    )
    a = torch.randn(size, size, device=device, dtype=dtype)
    image, kernel = a[None, None].movedim(-1, 1), a[:, :, None, None]
    routes = (lambda: a @ a, lambda: F.conv2d(image, kernel))
    return 2 * size**3 / min(seconds(route, 3) for route in routes for _ in range(5))
