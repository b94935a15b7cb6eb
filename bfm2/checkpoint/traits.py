"""A few numbers for each window, which tell how it was recorded and processed."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.fft import rfft
from scipy.signal.windows import hann

from bfm2._base import MICROVOLTS, SFREQ
from bfm2.checkpoint.views import average_reference, rows_at_a_time
from bfm2.data.windows import Windows

EDGES = np.array([0, 1, 2, 4, 8, 13, 20, 25, 30, 35, 40, 45, 55, 65, 75])
#: A window is flat if no channel has this SD from 2 to 40 Hz. Amplifiers add more.
FLAT_UV = 0.03
_ANCHOR = slice(4, 6)  # From 8 to 20 Hz, which nearly every filter passes.


class Traits(NamedTuple):
    """Each has a row for each window. The first two ignore reference and gain."""

    #: Density between the ``EDGES``, in dB above that from 8 to 20 Hz.
    spectrum: np.ndarray
    #: From -1 to 1: how well the correlations between channels match a pattern.
    likeness: np.ndarray
    #: In dB: the density from 8 to 20 Hz, and the part that all electrodes share.
    gain: np.ndarray
    reference: np.ndarray
    #: Whether it holds no signal, or is not finite.
    blank: np.ndarray


def measure(windows: Windows, pattern: np.ndarray) -> Traits:
    """The traits of each window, given what :func:`typical_pattern` returned."""
    parts = []
    for hz, waves in _transforms(windows):
        own = average_reference(waves, windows.channels)
        inside = (EDGES[:-1] <= hz[:, None]) & (hz[:, None] < EDGES[1:])
        means = (inside / inside.sum(0)).astype(np.float32)
        spectrum = _decibels(abs(own) ** 2 @ means).mean(1)
        anchor = spectrum[:, _ANCHOR].mean(1)
        shared = _decibels(abs(waves - own)[:, 0] ** 2 @ means[:, _ANCHOR]).mean(1)
        blank = _blank(hz, waves)
        likeness = _patterns(hz, own) @ pattern
        reference = np.maximum(shared - anchor, -40)  # Below that is only rounding.
        parts.append((spectrum - anchor[:, None], likeness, anchor, reference, blank))
    return Traits(*map(np.concatenate, zip(*parts, strict=True)))


def find_blank(windows: Windows) -> np.ndarray:
    """Only the trait ``blank``."""
    return np.concatenate([_blank(*part) for part in _transforms(windows)])


def typical_pattern(windows: Windows) -> np.ndarray:
    """The mean correlation of each pair of channels, as a unit vector."""
    total = sum(
        _patterns(hz, average_reference(waves, windows.channels)).sum(0)
        for hz, waves in _transforms(windows)
    )
    return total / (np.linalg.norm(total) + 1e-9)


def _transforms(windows: Windows) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Frequencies, and tapered Fourier coefficients whose squares sum to variance."""
    size = max(windows.shape[2], 2 * SFREQ)  # So that each band has some.
    hz = np.arange(size * EDGES[-1] // SFREQ) * SFREQ / size
    taper = hann(windows.shape[2] + 2)[1:-1]
    taper = (taper * np.sqrt(2 / size / (taper @ taper))).astype(np.float32)
    for start in range(0, len(windows), step := rows_at_a_time(windows)):
        x = np.asarray(windows.data[start : start + step], np.float32)
        if not (finite := np.isfinite(x).all((1, 2), keepdims=True)).all():
            x = np.where(finite, x, 0)
        yield hz, rfft((x - x.mean(2, keepdims=True)) * taper, size)[..., : len(hz)]


def _blank(hz: np.ndarray, waves: np.ndarray) -> np.ndarray:
    sd = np.linalg.norm(waves[..., (hz >= 2) & (hz < 40)], axis=2)
    return sd.max(1) < FLAT_UV / MICROVOLTS


def _patterns(hz: np.ndarray, waves: np.ndarray) -> np.ndarray:
    """Each window's correlations from 4 to 20 Hz, less their mean, at unit length."""
    waves = waves[..., (hz >= 4) & (hz < 20)]
    waves = waves / (np.linalg.norm(waves, axis=2, keepdims=True) + 1e-12)
    i, j = np.triu_indices(waves.shape[1], 1)
    pairs = (waves @ waves.conj().mT).real[:, i, j]
    pairs -= pairs.sum(1, keepdims=True) / max(len(i), 1)
    return pairs / (np.linalg.norm(pairs, axis=1, keepdims=True) + 1e-3)


def _decibels(power: np.ndarray) -> np.ndarray:
    return 10 * np.log10(power + 1e-24)
