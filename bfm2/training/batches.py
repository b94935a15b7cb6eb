"""Batches as a pure function of the seed and the step.

No random state is carried from step to step. That is what lets a run resume exactly,
and lets any number of processes share the same batches.
"""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache

import numpy as np
import torch
from torch import Generator, Tensor

from bfm2._base.seeds import derive_seed

Batch = tuple[Tensor, ...]
#: Reads the given rows and makes every random choice that the objective needs.
Draw = Callable[[np.ndarray, Generator], Batch]


@lru_cache(maxsize=4)
def _epoch_order(n_rows: int, seed: int, epoch: int) -> np.ndarray:
    return np.random.default_rng(derive_seed(seed, epoch)).permutation(n_rows)


def stream_rows(positions: range, n_rows: int, seed: int) -> np.ndarray:
    """Rows at these positions of an endless stream, shuffled anew for each epoch."""
    places = (divmod(position, n_rows) for position in positions)
    return np.array([_epoch_order(n_rows, seed, epoch)[i] for epoch, i in places])


def prefetch(
    make: Callable[[int], list[Batch]], steps: range, device: torch.device
) -> Iterator[list[Batch]]:
    """Yield ``make(step)`` on the device. For a GPU, a thread works one step ahead."""
    if device.type != "cuda":
        yield from ([tuple(t.to(device) for t in b) for b in make(s)] for s in steps)
        return

    def pinned(step: int) -> list[Batch]:
        return [tuple(t.pin_memory() for t in batch) for batch in make(step)]

    with ThreadPoolExecutor(
        1, initializer=torch.cuda.set_device, initargs=(device,)
    ) as pool:
        coming = pool.submit(pinned, steps.start)
        for step in steps:
            ready, coming = coming.result(), pool.submit(pinned, step + 1)
            yield [tuple(t.to(device, non_blocking=True) for t in b) for b in ready]
