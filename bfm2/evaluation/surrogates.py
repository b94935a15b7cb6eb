"""Stand-ins for EEG that involve no learning, which a generator should have to beat.

Windows are (windows, channels, samples).
"""

import numpy as np
from scipy.fft import irfft, rfft
from scipy.ndimage import gaussian_filter1d
from scipy.signal.windows import hann


def typical_cross_spectrum(x: np.ndarray) -> np.ndarray:
    """(frequencies, channels, channels): the mean coherency, at the median power.

    A plain mean would describe the few loudest windows.
    """
    taper = hann(x.shape[-1], sym=False)
    waves = rfft(x * taper / np.sqrt(np.mean(taper**2)), norm="ortho").T
    power = np.abs(waves) ** 2 + 1e-20
    # One frequency's own power is so noisy that dividing by it weakens the coherency.
    shapes = waves / np.sqrt(gaussian_filter1d(power.mean(1, keepdims=True), 6, 0))
    cross = shapes @ shapes.conj().swapaxes(1, 2)
    # The median of an exponential variable is log 2 times its mean.
    typical = np.median(power, 2) / np.log(2)
    scale = np.sqrt(typical / (cross.diagonal(0, 1, 2).real + 1e-20))
    return cross * scale[:, :, None] * scale[:, None]


def matched_gaussian(x: np.ndarray, n: int, rng: np.random.Generator) -> np.ndarray:
    """Gaussian noise with the typical spectrum and coherency of ``x``."""
    power, axes = np.linalg.eigh(typical_cross_spectrum(x))
    white = rfft(rng.normal(size=(n, *x.shape[1:]))).T
    return irfft((axes * np.sqrt(power.clip(0))[:, None] @ white).T, x.shape[-1])


def phase_randomised(x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Copies that keep each window's own cross-spectrum, and lose its waveform."""
    # A jump from the last sample to the first would spread over all frequencies.
    ramp = (x[..., -1:] - x[..., :1]) * np.linspace(-0.5, 0.5, x.shape[-1])
    waves = rfft(x - ramp)
    turns = np.exp(2j * np.pi * rng.random((len(x), 1, waves.shape[-1])))
    return irfft(waves * turns, x.shape[-1])
