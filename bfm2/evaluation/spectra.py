"""Band powers: the common ground of sample quality and the classical baselines."""

from collections.abc import Iterable

import numpy as np
from scipy.signal import welch

from bfm2._base import SFREQ, WindowArray

BANDS = {
    "delta": (1, 4),
    "theta": (4, 8),
    "alpha": (8, 13),
    "beta": (13, 30),
    "gamma": (30, 50),
}


def spectrum(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Frequencies in Hz, and Welch's density: 256-point Hann windows, half overlap."""
    return welch(x, SFREQ, nperseg=min(256, x.shape[-1]))


def band_powers(x: WindowArray, bands: Iterable[tuple[float, float]]) -> np.ndarray:
    """Power from each band's lower edge up to its upper: (windows, channels, bands)."""
    edges, powers = np.array(list(bands)), []
    for start in range(0, len(x), 64):
        hz, density = spectrum(np.asarray(x[start : start + 64]))
        inside = (edges[:, 0] <= hz[:, None]) & (hz[:, None] < edges[:, 1])
        powers.append(density @ inside.astype(density.dtype) * hz[1])
    return np.concatenate(powers)


def log_band_powers(x: WindowArray, bands: Iterable[tuple[float, float]]) -> np.ndarray:
    """Natural logarithm of :func:`band_powers`; a dead channel stays finite."""
    return np.log(band_powers(x, bands) + 1e-12)
