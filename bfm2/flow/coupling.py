"""Which noise goes with which window."""

import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor


def transport_cost(x_0: Tensor, x_1: Tensor) -> Tensor:
    """Squared distances: entry (i, j) is ``|x_1[i] - x_0[j]|²``."""
    # Costs in 100,000 dimensions differ in their fourth digit, hence float64.
    return torch.cdist(x_1.flatten(1).double(), x_0.flatten(1).double()).square()


def ot_permutation(x_0: Tensor, x_1: Tensor) -> Tensor:
    """The order of ``x_0`` that brings it closest to ``x_1``, pair by pair.

    The Hungarian algorithm is exact, and its answer is a permutation: no sample
    is repeated or dropped. Both arguments are (batch, ...).
    """
    if x_0.shape != x_1.shape:
        raise ValueError(f"Cannot pair shapes {x_0.shape} and {x_1.shape}.")
    _, order = linear_sum_assignment(transport_cost(x_0, x_1).cpu().numpy())
    return torch.from_numpy(order)
