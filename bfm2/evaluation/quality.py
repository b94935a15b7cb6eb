"""The paper's measures of generated EEG.

Each takes windows as (windows, channels, samples) at 200 Hz, in units of 100 µV.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.stats import wasserstein_distance

from bfm2._base import WindowArray
from bfm2.evaluation.spectra import BANDS, band_powers, log_band_powers


def mean_w1(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Wasserstein-1 distance over axis 0, the windows, averaged over axis 1."""
    distance = np.vectorize(wasserstein_distance, signature="(n),(m)->()")
    return distance(np.moveaxis(a, 0, -1), np.moveaxis(b, 0, -1)).mean(0)


def band_power_w1(a: WindowArray, b: WindowArray) -> pd.Series:
    """Wasserstein-1 distance between two sets' log band powers, by band and on average.

    The distance is taken for each channel and band, then averaged over channels. The
    logarithm is natural, so 0.69 is a factor of two in power.

    Examples
    --------
    >>> round(float(band_power_w1(test.data, 2 * test.data[:])["mean"]), 2)  # log 4
    1.39
    """
    if a.shape[1:] != b.shape[1:]:
        raise ValueError(f"Window shapes differ: {a.shape[1:]} and {b.shape[1:]}.")
    distances = mean_w1(*(log_band_powers(x, BANDS.values()) for x in (a, b)))
    by_band = dict(zip(BANDS, distances, strict=True))
    return pd.Series({**by_band, "mean": distances.mean()})


def psnr(a: WindowArray, b: WindowArray) -> float:
    """Mean signal-to-noise ratio in dB of ``a[i]`` to ``b[i]``, at a 100 µV peak.

    Generated and real windows are unmatched, so this rewards low power, not realism.

    Examples
    --------
    >>> round(psnr(test.data, test.data[:] + 0.1))
    20
    """
    errors = np.square(np.asarray(a) - np.asarray(b)).mean((1, 2))
    return float(np.mean(-10 * np.log10(errors)))


def quality_table(
    candidates: dict[str, WindowArray], real: WindowArray, seed: int = 0
) -> pd.DataFrame:
    """W1 and PSNR of each named set against real windows, under the real-vs-real floor.

    W1 shrinks as sets grow, so all rows use the same number of windows: that of the
    smallest candidate, or half of ``real``. The floor compares two disjoint shards.

    Examples
    --------
    >>> quality_table({"others": test.data}, train.data).index.tolist()
    ['real vs real', 'others']
    """
    count = min([len(real) // 2, *map(len, candidates.values())])
    if count < 2:
        raise ValueError("This needs at least 4 real windows and 2 of each candidate.")
    order = np.random.default_rng(seed).permutation(len(real))
    reference, other = real[order[:count]], real[order[count : 2 * count]]
    sets = {
        "real vs real": other,
        **{name: x[:count] for name, x in candidates.items()},
    }
    rows = [
        {**band_power_w1(x, reference), "psnr": psnr(x, reference), "windows": count}
        for x in sets.values()
    ]
    return pd.DataFrame(rows, index=list(sets))


def pattern_scores(x: WindowArray, channels: Sequence[str]) -> pd.DataFrame:
    """The paper's spike, slow-wave and eyes-closed scores, one row a window.

    The paper gives no unit for the terms inside the logarithms; these are in µV.

    Examples
    --------
    >>> pattern_scores(test.data, test.channels).shape
    (8, 3)
    """
    if not {"O1", "O2"} <= set(channels):
        raise ValueError("The eyes-closed score needs the channels O1 and O2.")
    uv = 100 * np.asarray(x)
    powers = band_powers(uv, [(0.5, 4), (8, 13), (13, 30)]) + 1e-12
    delta, alpha, beta = powers.mean(1).T
    occipital = powers[:, [channels.index("O1"), channels.index("O2")], 1].mean(1)
    deviation = np.abs(uv - uv.mean(2, keepdims=True))
    outliers = (deviation > 5 * uv.std(2, keepdims=True)).sum((1, 2))
    return pd.DataFrame(
        {
            "spike": outliers * np.log1p(np.median(np.ptp(uv, axis=2), axis=1)),
            "slow wave": delta / (delta + alpha + beta) * np.log1p(delta),
            "eyes closed": occipital / alpha * np.log1p(alpha),
        }
    )
