"""What a Gaussian process expects of its hidden part, given the rest.

Signals are (channels, samples), at any rate and in any unit.
"""

import numpy as np
from scipy.signal import fftconvolve, oaconvolve

from bfm2.flow.cross_spectrum import COVARIANCE_HZ, tents

#: A variance that all channels share, beside a covariance whose diagonal is about 1.
#: It stands for a reference about which nothing is known.
REFERENCE = 1e4
#: Samples on each side of a gap that its filling is joined to.
EDGE = 256


def channel_weights(
    covariance: np.ndarray, referential: np.ndarray, good: list[int], bad: list[int]
) -> np.ndarray:
    """(bands, bad, good): the regression of the bad channels on the good, in each band.

    A signal that all ``referential`` channels share passes straight through, so the
    recording's reference does not matter.
    """
    shared = REFERENCE * np.outer(referential, referential)
    rows = (covariance + shared)[:, good]
    return np.linalg.solve(rows[..., good], rows[..., bad]).swapaxes(1, 2)


def mix_channels(x: np.ndarray, weights: np.ndarray, sfreq: float) -> np.ndarray:
    """Apply :func:`channel_weights` to the good channels, as filters of 1 s."""
    half = round(sfreq / 2)
    responses = tents(COVARIANCE_HZ, 2 * half + 1, sfreq).numpy()
    kernels = np.fft.fftshift(np.fft.irfft(responses, 2 * half + 1), 1)
    mixed = np.zeros((weights.shape[1], x.shape[1]))
    for band, kernel in zip(weights, kernels, strict=True):
        padded = np.pad(band @ x, [(0, 0), (half, half)], "reflect")
        mixed += oaconvolve(padded, kernel[None], "valid", axes=1)
    return mixed


def bridge(before: np.ndarray, after: np.ndarray, samples: int) -> np.ndarray:
    """The expected signal in a gap, from the autocovariance of its two sides.

    One side may be empty.
    """
    sides = [side for side in (before, after) if side.size]
    first, last = (sides[i].mean(1, keepdims=True) for i in (0, -1))
    before, after = before - first, after - last
    lags = np.zeros(samples + before.shape[1] + after.shape[1])
    for side in (before, after):
        if size := side.shape[1]:
            lags[:size] += fftconvolve(side, side[:, ::-1], axes=1).sum(0)[size - 1 :]
    before, after = before[:, -EDGE:], after[:, :EDGE]
    seen = np.r_[-before.shape[1] : 0, samples : samples + after.shape[1]]
    among = lags[abs(seen[:, None] - seen)] + 1e-6 * lags[0] * np.eye(len(seen))
    weights = np.linalg.lstsq(among, np.hstack([before, after]).T)[0].T
    across = lags[abs(seen[:, None] - np.arange(samples))]
    return first + (last - first) * np.linspace(0, 1, samples) + weights @ across
