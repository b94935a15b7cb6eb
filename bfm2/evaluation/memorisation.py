"""How close each window comes to a copy of some training window."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from bfm2.data.windows import SFREQ
from bfm2.training.batches import read_rows

BAND = (1, 40)


def nearest_distance(x: Any, train: Any, device: torch.device) -> np.ndarray:
    """One minus each window's highest correlation with a training window.

    The correlation runs over all channels at once, at every circular shift in steps of
    10 ms. It ignores gain and polarity. 0 is an exact copy.
    """
    queries, shifts = _waves(read_rows(x, slice(None)).to(device)), x.shape[2] // 2
    best = torch.zeros(len(x), device=device)
    size = max(1, 4_000_000 // (len(x) * shifts))
    for start in range(0, len(train), size):
        known = _waves(read_rows(train, slice(start, start + size)).to(device))
        products = (queries @ known.mH).permute(1, 2, 0)
        low, high = torch.fft.irfft(products, shifts, norm="forward").flatten(1).aminmax(dim=1)
        best = best.maximum(high.maximum(-low) / 2)
    return 1 - best.cpu().numpy()


def _waves(x: Tensor) -> Tensor:
    """(frequencies, windows, channels), with a norm of 1 for each window."""
    hz = torch.fft.rfftfreq(x.shape[2], 1 / SFREQ, device=x.device)
    hz = hz[hz <= BAND[1]]
    # Unweighted, any two windows with a slow wave or an alpha rhythm would match.
    waves = torch.fft.rfft(x)[..., : len(hz)] * hz.sqrt() * (hz >= BAND[0])
    norms = torch.linalg.vector_norm(waves, dim=(1, 2), keepdim=True)
    return (waves / (norms + 1e-20)).permute(2, 0, 1).contiguous()
