"""How close each window comes to a copy of some training window."""

import numpy as np
import torch
from torch import Tensor

from bfm2._base import SFREQ, WindowArray
from bfm2._base.tensors import read_rows

BAND = (1, 40)
#: Training windows in one comparison, and the correlations that it may hold.
CHUNK, CACHED = 32, 1_400_000


def nearest_distance(
    x: WindowArray, train: WindowArray, device: torch.device
) -> np.ndarray:
    """One minus each window's highest correlation with a training window.

    The correlation runs over all channels at once, at every circular shift in steps of
    10 ms. Each frequency from 1 to 40 Hz counts alike, or else any two windows with an
    alpha rhythm would match. So gain, polarity and filters hide no copy. 0 is exact.
    """
    shifts = x.shape[2] // 2
    size = max(1, CACHED // (CHUNK * shifts))
    groups = [_waves(part.to(device)) for part in read_rows(x, slice(None)).split(size)]
    best = torch.zeros(len(x), device=device)
    for start in range(0, len(train), CHUNK):
        known = _waves(read_rows(train, slice(start, start + CHUNK)).to(device))
        known = known.mH.resolve_conj().contiguous()
        for queries, so_far in zip(groups, best.split(size), strict=True):
            products = (queries @ known).permute(1, 2, 0).contiguous()
            matches = torch.fft.irfft(products, shifts, norm="forward").abs_()
            so_far.clamp_(min=matches.flatten(1).amax(1) / 2)
    return 1 - best.cpu().numpy()


def _waves(x: Tensor) -> Tensor:
    """(frequencies, windows, channels), with a norm of 1 for each window."""
    hz = torch.fft.rfftfreq(x.shape[2], 1 / SFREQ, device=x.device)
    in_band = hz[hz <= BAND[1]] >= BAND[0]
    # Differences have no large jump where the ends meet, which all windows would share.
    waves = torch.fft.rfft(x.diff(), x.shape[2])[..., : len(in_band)]
    norms = torch.linalg.vector_norm(waves, dim=1, keepdim=True) + 1e-20
    unit = waves / norms * in_band / in_band.sum().sqrt()
    return unit.permute(2, 0, 1).contiguous()
