"""Samples that are not EEG: flat signals, NaN and padding, found before filtering."""

import numpy as np

from bfm2._base import MICROVOLTS
from bfm2.data.signals import Signals

DEAD_UV = 0.5  # a channel that spans less is not connected to a head
_ZERO = DEAD_UV / 2 / MICROVOLTS  # a stored zero may be half a step off
_LEAP = 250 / MICROVOLTS  # the least that counts as a leap to any other constant


def is_zero(signals: Signals, row: int) -> bool:
    """Tell whether a signal is zero from its start to its end."""
    n_samples = round(signals.seconds * signals.rates[row])
    return all(
        abs(signals.read([row], start, min(start + 16_384, n_samples))).max() < _ZERO
        for start in range(0, n_samples, 16_384)
    )


def inspect(
    x: np.ndarray, rate: float, onsets: np.ndarray, seconds: float
) -> np.ndarray:
    """Find the faults of each window, and bridge NaN and padding in place.

    Returns three (n_windows, n_signals) masks: flat, NaN and padded. A signal is flat
    if it stands still for half of a window or 5 s, whichever is less.
    """
    step = max(round(rate * min(1, seconds / 4)), 2)
    edges = np.arange(0, x.shape[1], step)
    high, low = np.maximum.reduceat(x, edges, 1), np.minimum.reduceat(x, edges, 1)
    first = np.round(onsets * rate).astype(int)
    stop = np.minimum(first + round(seconds * rate), x.shape[1])

    still = np.zeros((len(x), len(edges) + 1))
    np.cumsum(high == low, axis=1, out=still[:, 1:])
    still = still[:, stop // step] - still[:, -(-first // step)]
    flat = still.T * step / rate >= min(seconds / 2, 5)
    lost, padded = np.zeros((2, *flat.shape), bool)

    def bridge(row: np.intp, invalid: np.ndarray) -> np.ndarray:
        holes, known = np.flatnonzero(invalid), np.flatnonzero(~invalid)
        x[row, holes] = np.interp(holes, known, x[row, known]) if len(known) else 0
        return holes.searchsorted(stop) > holes.searchsorted(first)

    for row in np.flatnonzero(~(np.isfinite(high) & np.isfinite(low)).all(axis=1)):
        lost[:, row] = bridge(row, ~np.isfinite(x[row]))
    # Padding lies outside the EEG's range, so it shows in the extremes or at an end.
    held = (high == low).any(axis=1)
    held |= (np.ptp(x[:, :3], axis=1) == 0) | (np.ptp(x[:, -3:], axis=1) == 0)
    suspect = held & (high.max(axis=1) - low.min(axis=1) > _LEAP)
    one_sided = (low > -_ZERO) | (high < _ZERO)  # as a signal is on an offset
    zeros = np.minimum(abs(high), abs(low)) < _ZERO
    suspect |= zeros.any(axis=1) & (one_sided.mean(axis=1) > 0.5)
    for row in np.flatnonzero(suspect):
        if (padding := _padding(x[row], rate)) is not None:
            padded[:, row] = bridge(row, padding)
    return np.array([flat, lost, padded])


def _padding(x: np.ndarray, rate: float) -> np.ndarray | None:
    """Mark the samples of one signal that a writer made up, far from its offset.

    They are zeros, or a constant that lasts a second or reaches an end, and the signal
    leaps to them. Padding at the signal's own level disturbs no filter, and stays.
    """
    starts = np.flatnonzero(np.r_[True, x[1:] != x[:-1]])
    values, lengths = x[starts], np.diff(starts, append=len(x))
    made_up = (abs(values) < _ZERO) | (lengths >= rate)
    made_up[[0, -1]] |= lengths[[0, -1]] >= 3
    live = values[~made_up]
    if len(live) < 2:
        return None
    second = min(max(round(rate), 2), len(live))
    seconds = live[: len(live) // second * second].reshape(-1, second)
    runs = np.flatnonzero(made_up)
    least = np.where(abs(values[runs]) < _ZERO, 0, _LEAP)
    leap = np.maximum(2 * np.median(np.ptp(seconds, axis=1)), least)
    # The live samples on both sides of each run. At an end, one counts twice.
    after = np.cumsum(~made_up)[runs]
    leaps = live[np.clip([after - 1, after], 0, len(live) - 1)] - values[runs]
    made_up[runs] = (leaps > leap).all(axis=0) | (leaps < -leap).all(axis=0)
    return np.repeat(made_up, lengths) if made_up.any() else None
