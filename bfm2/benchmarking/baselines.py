"""Features that need no training, which any pretrained model should have to beat."""

from collections.abc import Callable, Iterable
from itertools import pairwise

import numpy as np
from scipy.fft import rfft, rfftfreq

from bfm2._base import MICROVOLTS, SFREQ, WindowArray
from bfm2.checkpoint.views import WHOLE, PassBand
from bfm2.evaluation.spectra import BANDS, log_band_powers

# Gamma stops short of the 50 Hz notch.
_BANDS = list({**BANDS, "gamma": (30, 45)}.values())
_FINE_EDGES = (0, 1, 2, 3, 4, 6, 8, 9, 10, 11, 12, 14, 17, 20, 25, 30, 35, 40, 45)
STRETCHES, KNEE_UV = 20, 5


def band_power_features(x: WindowArray, band: PassBand = WHOLE) -> np.ndarray:
    """Log power in five bands at each channel: (windows, channels × 5).

    Like the others, it leaves out the bands that lie outside ``band``.
    """
    return log_band_powers(x, _within(band, _BANDS)).reshape(len(x), -1)


def spectral_shape_features(x: WindowArray, band: PassBand = WHOLE) -> np.ndarray:
    """Log power in 18 narrow bands, less its mean: a channel's gain drops out."""
    powers = log_band_powers(x, _within(band, pairwise(_FINE_EDGES)))
    return (powers - powers.mean(2, keepdims=True)).reshape(len(x), -1)


def riemann_features(x: WindowArray, band: PassBand = WHOLE) -> np.ndarray:
    """The matrix logarithm of each band's covariance, as one vector a window.

    This is the log-Euclidean embedding of covariance matrices. Distances between the
    vectors equal Frobenius distances between the logarithms. More than 64 channels are
    dealt into sets of 16, each with its own matrix, so the size grows only linearly.
    """
    if (channels := x.shape[1]) <= 64:
        return log_covariances(x, band)
    sets, x = -(-channels // 16), x[:]
    return np.hstack([log_covariances(x[:, i::sets], band) for i in range(sets)])


def log_covariances(x: WindowArray, band: PassBand = WHOLE) -> np.ndarray:
    _, channels, samples = x.shape
    hz, (i, j) = rfftfreq(samples, 1 / SFREQ), np.triu_indices(channels)
    vectors, bands = [], _within(band, _BANDS)
    for start in range(0, len(x), 64):
        waves = rfft(np.asarray(x[start : start + 64], float), norm="forward")
        parts = [waves[..., (low <= hz) & (hz < high)] for low, high in bands]
        covariances = [2 * (p @ p.conj().swapaxes(1, 2)).real for p in parts]
        power, axes = np.linalg.eigh(np.stack(covariances, 1))
        # A narrow band of a short window has fewer values than there are channels.
        power = power + 1e-3 * power.mean(-1, keepdims=True) + 1e-12
        logarithm = axes * np.log(power)[..., None, :] @ axes.swapaxes(2, 3)
        upper = logarithm[..., i, j] * np.where(i == j, 1, np.sqrt(2))
        vectors.append(upper.reshape(len(upper), -1))
    return np.concatenate(vectors)


def waveform_features(
    x: WindowArray, band: PassBand = WHOLE, n_times: int | None = None
) -> np.ndarray:
    """Each channel's mean in twenty stretches of ``n_times``, for evoked responses.

    Large values are compressed, and what a shorter window lacks counts as zero.
    """
    x = np.asarray(x, np.float32)
    n_times = n_times or x.shape[2]
    stretch = np.arange(x.shape[2]) * STRETCHES // n_times
    means = (stretch[:, None] == np.arange(STRETCHES)) * np.float32(STRETCHES / n_times)
    return np.arcsinh(x @ means * MICROVOLTS / KNEE_UV).reshape(len(x), -1)


def _within(band: PassBand, bands: Iterable[PassBand]) -> list[PassBand]:
    return [(low, high) for low, high in bands if low < band[1] and high > band[0]]


#: Each gives one or more blocks of features.
BASELINES: dict[str, tuple[Callable[..., np.ndarray], ...]] = {
    "band-power": (band_power_features,),
    "riemann": (riemann_features,),
    "plain": (riemann_features, spectral_shape_features),
    "waveform": (waveform_features,),
}
