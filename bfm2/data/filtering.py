"""Resampling, band-pass and notch as one product in the frequency domain."""

from functools import lru_cache
from math import ceil
from typing import Literal

import mne
import numpy as np
from scipy import fft, signal

from bfm2._base import SFREQ
from bfm2.data.windows import Band


def resample_and_filter(
    x: np.ndarray,
    sfreq: float,
    band: Band = (0.3, 75.0),
    mains_hz: float | None = None,
    *,
    start: float = 0.0,
    n_times: int | None = None,
    mirror: Literal["odd", "even"] = "odd",
) -> np.ndarray:
    """Resample to 200 Hz, band-pass and notch, with no shift in time.

    Resampling keeps the frequencies below 100 Hz, and a zero-phase filter multiplies
    each by a real gain. So all three steps share one transform and its inverse.

    Parameters
    ----------
    x
        (n_channels, n_samples), sampled at ``sfreq`` Hz.
    band, mains_hz
        As in :class:`~bfm2.data.windows.Preprocessing`.
    start, n_times
        Return ``n_times`` samples from ``start`` seconds on; by default, all.
    mirror
        How ``x`` is continued past its ends. MNE continues a recording with "odd".

    Returns
    -------
    (n_channels, n_times) float32, in the units of ``x``.
    """
    if n_times is None:
        n_times = round((x.shape[-1] / sfreq - start) * SFREQ)
    # The transform wraps around, so leave the filter room on both sides.
    room = context_seconds(band, mains_hz)
    seconds = fft.next_fast_len(ceil(n_times / SFREQ) + 2 * room, real=True)
    x, start = _extend(x, sfreq, start, room, seconds, mirror)
    skip = round(start * SFREQ)

    spectrum = _spectrum(x, sfreq, seconds)  # (n_channels, n_freqs), up to 100 Hz
    gain = _gain(seconds, band, mains_hz, advance=round(start - skip / SFREQ, 9))
    spectrum *= gain[: spectrum.shape[-1]]
    y = fft.irfft(spectrum, seconds * SFREQ, norm="forward")
    return y[..., skip : skip + n_times]


@lru_cache
def impulse_response(band: Band, mains_hz: float | None) -> np.ndarray:
    """Return MNE's default band-pass and notch at 200 Hz, as one symmetric filter."""
    taps = np.ones(1)
    if band is not None:
        taps = mne.filter.create_filter(None, SFREQ, *band, verbose="error")
    for hz in _notched(mains_hz):
        # The stop band and 0.5 Hz transitions of mne.filter.notch_filter.
        half = hz / 400 + 0.5
        notch = mne.filter.create_filter(
            None, SFREQ, [hz + half], [hz - half], "auto", 0.5, 0.5, verbose="error"
        )
        taps = np.convolve(taps, notch)
    return taps


def context_seconds(band: Band, mains_hz: float | None) -> int:
    """Return how far, in whole seconds, the samples that affect an output lie."""
    # Resampling alone has a slowly fading response, and gets 4 s.
    return max(4, ceil(len(impulse_response(band, mains_hz)) / 2 / SFREQ))


def remove_edge_hum(x: np.ndarray, sfreq: float, mains_hz: float | None) -> None:
    """Subtract, in place, a mains wave that equals the hum at both ends of ``x``.

    A mirror breaks the hum's phase, so a notch leaves it within a second or two of
    each end, which is all of a short trial. What remains after this fades to nothing
    at the ends, and the notch removes it.
    """
    frequencies = tuple(hz for hz in _notched(mains_hz) if hz + 1 < sfreq / 2)
    length = x.shape[-1]
    n = min(length, round(2 * sfreq))
    if not frequencies or n < 0.1 * sfreq:
        return
    phase = 2 * np.pi * np.outer(frequencies, np.arange(length)) / sfreq
    ramp, fit = np.linspace(0, 1, length), _hum_fit(n, sfreq, frequencies)
    ends = (
        (x[:, :n] @ fit, phase, 1 - ramp),
        (x[:, ::-1][:, :n] @ fit, phase[:, ::-1], ramp),
    )
    for amplitudes, angle, fade in ends:
        x -= amplitudes @ (np.vstack([np.cos(angle), np.sin(angle)]) * fade)


@lru_cache(maxsize=16)
def _hum_fit(n: int, sfreq: float, frequencies: tuple[float, ...]) -> np.ndarray:
    """Least squares from ``n`` samples to each cosine and sine at the first of them."""
    t = np.arange(n) / sfreq
    phase = 2 * np.pi * np.outer(frequencies, t)
    waves = np.vstack([np.cos(phase), np.sin(phase)])
    # Mains is never quite on its frequency, which a second is long enough to show.
    drifts = [*(waves * t)] if n >= 0.75 * sfreq else []
    taper = signal.windows.cosine(n)  # It keeps the EEG's own rhythms out of the fit.
    design = np.array([*waves, *drifts, np.ones(n), t]) * taper
    return np.linalg.pinv(design)[:, : len(waves)] * taper[:, None]


def _notched(mains_hz: float | None) -> tuple[float, ...]:
    return (50, 60) if mains_hz is None else (mains_hz,) if mains_hz else ()


def _extend(
    x: np.ndarray,
    sfreq: float,
    start: float,
    room: int,
    seconds: int,
    mirror: Literal["odd", "even"],
) -> tuple[np.ndarray, float]:
    """Mirror or trim x to ``seconds``, so that ``start`` comes ``room`` seconds in."""
    first, length = round((start - room) * sfreq), int(seconds * sfreq)
    x = np.asarray(x[..., max(first, 0) : first + length], np.float32)
    before = max(-first, 0)
    widths = [(0, 0)] * (x.ndim - 1) + [(before, length - before - x.shape[-1])]
    return np.pad(x, widths, "reflect", reflect_type=mirror), start - first / sfreq


def _spectrum(x: np.ndarray, sfreq: float, seconds: int) -> np.ndarray:
    """Return Fourier coefficients every 1 / seconds Hz, as far as both rates reach."""
    n_freqs = int(seconds * min(sfreq, SFREQ) / 2) + 1
    if x.shape[-1] == seconds * sfreq:
        spectrum = fft.rfft(x, norm="forward")[..., :n_freqs]
    else:
        # At a rate such as 499.97 Hz those frequencies are not the FFT's, and the
        # chirp z-transform evaluates them exactly.
        mean = x.mean(axis=-1, keepdims=True)
        spectrum = signal.zoom_fft(x - mean, n_freqs / seconds, n_freqs, fs=sfreq)
        spectrum = (spectrum / (seconds * sfreq)).astype(np.complex64)
        spectrum[..., :1] += mean
    if sfreq < SFREQ and 2 * (n_freqs - 1) == seconds * sfreq:
        spectrum[..., -1] /= 2  # the old Nyquist term now has a negative twin
    return spectrum


@lru_cache(maxsize=64)
def _gain(
    seconds: int, band: Band, mains_hz: float | None, advance: float
) -> np.ndarray:
    """Return the gain every 1 / seconds Hz, with a shift of ``advance`` seconds."""
    taps = impulse_response(band, mains_hz)
    centred = np.roll(np.pad(taps, (0, seconds * SFREQ - len(taps))), -(len(taps) // 2))
    gain = fft.rfft(centred).real
    if advance:
        gain = gain * np.exp(2j * np.pi * advance * np.arange(len(gain)) / seconds)
    return gain.astype(np.complex64)
