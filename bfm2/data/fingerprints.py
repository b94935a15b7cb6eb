"""Hashes of a signal that survive cropping, resampling, rescaling and filtering.

They are taken at landmarks, which the signal itself places, so a crop moves none.
Each sums up the phases of 1.4 s of a bipolar channel. A gain or a zero-phase filter
changes no phase, and a bipolar channel has no reference. A fingerprint is a sorted set
of such hashes: it holds no amplitude, no spectrum, no time and no order.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd
from scipy.ndimage import maximum_filter1d

from bfm2._base import SFREQ, WindowArray
from bfm2.data.channels import Derivation, find_channels

#: Most montages have these, far from the eyes and the jaw. Either one is enough.
PAIRS = "C3-P3", "C4-P4"
#: In samples on each side of a landmark: what it is the peak of, and what is hashed.
REACH, HALF = 80, 140
#: Around a peak of this many SDs, the phases are those of any step or spike.
CREST = 4.5
BLOCK = 1 << 20  # Samples of a channel that are read at a time.


def _band_pass() -> np.ndarray:
    """A kernel of 0.2 s that peaks at 14.5 Hz and passes no offset."""
    taper = np.hanning(43)[1:-1]
    wave = np.cos(2 * np.pi * 14.5 * np.arange(-20, 21) / SFREQ)
    return (taper * (wave - np.average(wave, weights=taper))).astype(np.float32)


def _fourier_basis() -> np.ndarray:
    """(samples, 21): from 7.5 to 21.8 Hz, which the usual pass bands leave in."""
    lags = np.arange(-HALF, HALF + 1)[:, None]
    taper = np.sin(np.pi / 2 * np.minimum((HALF - abs(lags)) / 50, 1)) ** 2
    return taper * np.exp(-1j * np.pi * lags * np.arange(10.5, 31) / HALF)


_KERNEL, _BASIS = _band_pass(), _fourier_basis()


def hashes(signal: np.ndarray) -> np.ndarray:
    """About one 32-bit hash for each second of a channel at 200 Hz."""
    y = np.convolve(np.where(np.isfinite(signal), signal, 0), _KERNEL, "valid")
    height = abs(y)
    is_peak = (height == maximum_filter1d(height, 2 * REACH + 1)) & (height > 0)
    landmarks = HALF + np.flatnonzero(is_peak[HALF:-HALF])
    around = y[landmarks[:, None] + np.arange(-HALF, HALF + 1)].astype(float)
    waves = around[abs(around).max(1) < CREST * around.std(1)] @ _BASIS
    # From each frequency to the next, since a small delay barely changes that. Weak
    # ones count as much as strong ones, so a shared rhythm decides few of the bits.
    turns = waves[:, 1:] * waves[:, :-1].conj()
    bits = np.hstack([turns.real > 0, turns.imag > 0])  # (landmarks, 40)
    number = bits @ (1 << np.arange(bits.shape[1], dtype=np.uint64))
    return (number * np.uint64(0x9E3779B97F4A7C15) >> 32).astype(np.uint32)


def fingerprint(
    data: WindowArray, channels: Sequence[str], rows: np.ndarray
) -> np.ndarray:
    """The hashes of some windows, laid end to end so that their grid has no say."""
    found = [np.empty(0, np.uint32)]
    n_samples = len(rows) * data.shape[2]
    if n_samples > 2 * HALF:
        for part in np.array_split(rows, min(1 + n_samples // BLOCK, len(rows))):
            for pair in _pairs(channels):
                plus, minus = (0 if i is None else data[part, i] for i in pair)
                found.append(hashes(np.ravel(plus - minus)))
    return np.unique(np.concatenate(found))


def _pairs(channels: Sequence[str]) -> list[Derivation]:
    """The usual pairs or, in a montage with neither, its first and last by name."""
    found = []
    for pair in PAIRS:
        with suppress(ValueError):
            found += find_channels([pair], channels)
    order = np.argsort(channels).tolist()
    return found or [*{Derivation(*order[:2]), Derivation(*order[-2:])}]


@dataclass(eq=False)
class StoreFingerprints:
    """That of each whole file in a store, taken when it is first asked for."""

    data: WindowArray
    channels: Sequence[str]
    files: pd.Series  # Of each window.
    _taken: dict[str, np.ndarray] = field(default_factory=dict)

    @cached_property
    def rows(self) -> dict[str, np.ndarray]:
        return self.files.groupby(self.files).indices

    def of(self, file: str) -> np.ndarray:
        if file not in self._taken:
            self._taken[file] = fingerprint(self.data, self.channels, self.rows[file])
        return self._taken[file]
