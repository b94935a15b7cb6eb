"""Working with other processes: those of ``torchrun``, and whoever sends a signal."""

import atexit
import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
import torch.distributed as dist


def join_group(device: torch.device) -> tuple[int, int]:
    """Join torchrun's process group if there is one; return (rank, processes)."""
    if device.type == "cuda":
        torch.cuda.set_device(device)
    # A cluster's launcher may set WORLD_SIZE for one process that runs alone.
    if int(os.environ.get("WORLD_SIZE", 1)) == 1 or "RANK" not in os.environ:
        return 0, 1
    if not dist.is_initialized():
        dist.init_process_group(
            "cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo"
        )
        atexit.register(dist.destroy_process_group)
    return dist.get_rank(), dist.get_world_size()


def mean_over_processes(value: float) -> float:
    """Also a meeting point. It goes through the host, so no GPU waits for it."""
    if not (dist.is_available() and dist.is_initialized()):
        return value
    total = torch.tensor(value, dtype=torch.float64)
    dist.all_reduce(total)
    return total.item() / dist.get_world_size()


@contextmanager
def deferred_signals() -> Iterator[Callable[[], bool]]:
    """Hold SIGINT and SIGTERM until the block ends; yield a test for their arrival.

    A second SIGINT acts at once, for a user who will not wait for the save.
    """
    caught: list[int] = []

    def hold(number: int, _frame: object) -> None:
        if number == signal.SIGINT and number in caught:
            caught.clear()
            raise KeyboardInterrupt
        caught.append(number)

    in_main = threading.current_thread() is threading.main_thread()
    held = (signal.SIGINT, signal.SIGTERM) if in_main else ()
    before = {number: signal.signal(number, hold) for number in held}
    try:
        yield lambda: bool(caught)
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
        if caught:
            signal.raise_signal(caught[0])
