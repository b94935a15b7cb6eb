"""A window's cross-spectrum: its power, and how its channels covary in each band.

These are all that a stationary Gaussian process can know about it.
"""

from functools import lru_cache

import numpy as np
import torch
from scipy.signal.windows import tukey
from torch import Tensor

from bfm2._base import SFREQ

#: Frequencies in Hz at which the spectrum and the covariance are held. Both are
#: interpolated between them.
SPECTRUM_HZ = (*range(60), *range(60, 101, 5))
COVARIANCE_HZ = (1, 5, 8, 11, 15, 22, 32, 39, 44)


@lru_cache(maxsize=32)
def tents(knots: tuple[int, ...], samples: int, sfreq: float = SFREQ) -> Tensor:
    """(knots, frequencies): weights that interpolate from knots to an FFT's bins."""
    hz = np.fft.rfftfreq(samples, 1 / sfreq)
    return torch.tensor(
        np.array([np.interp(hz, knots, row) for row in np.eye(len(knots))], np.float32)
    )


def measure(x: Tensor) -> tuple[Tensor, Tensor]:
    """The cross-spectrum of (windows, channels, samples).

    Returns the log power of the average channel, (windows, knots), and complex
    covariances with a mean diagonal of 1, (windows, knots, channels, channels).
    """
    taper = torch.tensor(tukey(x.shape[2] + 2, 0.25)[1:-1], dtype=x.dtype)
    size = max(x.shape[2], 2 * SFREQ)  # So that every knot has some bins.
    waves = torch.fft.rfft(x * taper / taper.norm(), size)
    weights = tents(SPECTRUM_HZ, size)
    power = waves.abs().square().mean(1) @ weights.T / weights.sum(1)
    below_mains = waves[..., : 50 * size // SFREQ]
    weights = tents(COVARIANCE_HZ, size)[:, None, : below_mains.shape[2]]
    covariance = below_mains[:, None] * weights @ below_mains[:, None].mH
    return (power + 1e-12).log(), unit_diagonal(covariance)


def shape_noise(white: Tensor, log_power: Tensor, covariance: Tensor) -> Tensor:
    """Filter white noise (windows, channels, samples) to the given cross-spectra."""
    size, waves = white.shape[2], torch.fft.rfft(white)
    mixed = matrix_power(covariance, 0.5) @ waves[:, None]
    mixed = (mixed * tents(COVARIANCE_HZ, size)[:, None]).sum(1)
    gain = (log_power @ tents(SPECTRUM_HZ, size) / 2).exp()
    return torch.fft.irfft(mixed * gain[:, None], size)


def matrix_power(hermitian: Tensor, exponent: float) -> Tensor:
    """Raise the eigenvalues to a power. Negative ones count as zero."""
    values, axes = torch.linalg.eigh(hermitian)
    return axes * values.clamp(min=0).pow(exponent)[..., None, :] @ axes.mH


def unit_diagonal(covariance: Tensor) -> Tensor:
    mean = covariance.diagonal(0, -2, -1).real.mean(-1)
    return covariance / (mean[..., None, None] + 1e-20)
