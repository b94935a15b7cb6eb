"""Random numbers that depend on their keys alone."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Generator


def derive_seed(*keys: int) -> int:
    """An independent seed for each sequence of keys."""
    return int(np.random.SeedSequence([len(keys), *keys]).generate_state(1)[0])


def generator(*keys: int) -> Generator:
    return Generator().manual_seed(derive_seed(*keys))


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed the initialisation of weights, and leave the caller's random state alone."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(int(seed))
        yield
