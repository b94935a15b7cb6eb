"""Synthetic EEG from a flow model."""

from collections.abc import Sequence
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from tqdm import tqdm

from bfm2.data.convert import to_epochs
from bfm2.data.windows import SFREQ
from bfm2.flow.solve import ADAPTIVE, integrate
from bfm2.hardware import mixed_precision
from bfm2.model import Model
from bfm2.training.batches import generator

if TYPE_CHECKING:
    import mne


def sample(
    model: Model,
    n: int,
    *,
    seconds: float | None = None,
    seed: int = 0,
    method: str = "midpoint",
    steps: int = 16,
    tolerance: float = 1e-4,
) -> "mne.EpochsArray":
    """Generate ``n`` windows of EEG, as MNE epochs in volts.

    Parameters
    ----------
    seconds
        Length of each; by default that of the training windows.
    seed
        With a window's position, decides its noise. Asking for more keeps the first.
    method, steps, tolerance
        ``"euler"``, ``"midpoint"`` or ``"rk4"`` with a number of steps, or the adaptive
        ``"dopri5"`` or ``"bosh3"`` with a tolerance.
    """
    solver = {"method": method, "steps": steps, "tolerance": tolerance}
    x_1 = trajectories(model, n, (0, 1), seconds, seed, **solver)[-1]
    return to_epochs(x_1, model.card.preprocessing)


def trajectories(
    model: Model,
    n: int,
    times: Sequence[float],
    seconds: float | None = None,
    seed: int = 0,
    **solver: Any,
) -> np.ndarray:
    """The flow from noise at each time: (times, n, channels, samples), in 100 µV."""
    if model.card.architecture != "splitunet" or model.card.target:
        raise ValueError("Only a flow model that has not been fine-tuned can sample.")
    seconds = model.card.preprocessing.seconds if seconds is None else seconds
    shape = (len(model.channels), round(seconds * SFREQ))
    if n < 1 or shape[1] < 1:
        raise ValueError(f"Cannot generate {n} windows of {seconds} s.")
    # An adaptive solver steers by the whole batch, which would tie windows together.
    alone = solver.get("method") in ADAPTIVE
    size = 1 if alone else model.network.windows_per_pass(shape, model.device)
    paths = np.empty((len(times), n, *shape), np.float32)
    for start in tqdm(range(0, n, size), unit="batch", delay=2):
        places = range(start, min(n, start + size))
        x_0 = torch.stack(
            [torch.randn(shape, generator=generator(seed, i)) for i in places]
        )
        # bfloat16's rounding is above any useful tolerance.
        with nullcontext() if alone else mixed_precision(model.device):
            path = integrate(model.network, x_0.to(model.device), times, **solver)
        paths[:, start : start + size] = path.cpu().numpy()
    return paths
