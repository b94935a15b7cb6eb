"""How a set of windows differs from real EEG, beyond its band powers.

Windows are (windows, channels, samples) at 200 Hz.
"""

import numpy as np
from scipy.fft import ifft, rfft, rfftfreq
from scipy.signal.windows import tukey
from scipy.stats import kurtosis
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.metrics import roc_auc_score

from bfm2._base import SFREQ
from bfm2.evaluation.quality import mean_w1
from bfm2.evaluation.spectra import BANDS, log_band_powers

Description = dict[str, np.ndarray]


def describe(x: np.ndarray) -> Description:
    """The statistics of each window, each with one row a window."""
    x = np.asarray(x, float) - x.mean(2, keepdims=True)
    i, j = np.triu_indices(x.shape[1], 1)
    hz = rfftfreq(x.shape[2], 1 / SFREQ)
    waves = rfft(x * tukey(x.shape[2], 0.2))
    inside = {name: (low <= hz) & (hz < high) for name, (low, high) in BANDS.items()}

    def similarity(signals: np.ndarray) -> np.ndarray:
        unit = signals / (np.linalg.norm(signals, axis=2, keepdims=True) + 1e-20)
        return (unit @ unit.conj().swapaxes(1, 2))[:, i, j]

    coherence = [np.abs(similarity(waves[..., band])) ** 2 for band in inside.values()]
    envelope = np.abs(ifft(rfft(x) * inside["alpha"], x.shape[2]))
    return {
        "band power": log_band_powers(x, BANDS.values()),
        "correlation": similarity(x),
        "coherence": np.stack(coherence, 1),
        "kurtosis": np.log(np.nan_to_num(kurtosis(x, 2, fisher=False), nan=1)),
        "bursts": envelope.std(2) / (envelope.mean(2) + 1e-20),
    }


def differences(a: Description, b: Description) -> dict[str, float]:
    """W1 between distributions, and for pairs of channels the error of the mean."""

    def error(name: str) -> float:
        gaps = np.abs(a[name].mean(0) - b[name].mean(0))
        return gaps.mean() if gaps.size else np.nan

    return {
        name: error(name)
        if name in ("correlation", "coherence")
        else mean_w1(a[name], b[name]).mean()
        for name in a
    }


def classifier_auroc(
    a: Description, b: Description, folds: np.ndarray, seed: int = 0
) -> float:
    """How well a forest tells ``a`` from ``b``: 0.5 is chance, and 1 is always.

    ``folds`` numbers the cross-validation fold of each window of ``a``, then of ``b``.
    """
    features = np.concatenate([_features(a), _features(b)])
    is_a = np.arange(len(features)) < len(a["bursts"])
    scores = []
    for fold in np.unique(folds):
        test = folds == fold
        forest = ExtraTreesClassifier(200, class_weight="balanced", random_state=seed)
        forest.fit(features[~test], is_a[~test])
        said = forest.predict_proba(features[test])[:, 1]
        scores.append(roc_auc_score(is_a[test], said))
    return float(np.mean(scores))


def _features(described: Description) -> np.ndarray:
    """Every statistic. Those of pairs are many, so they enter by their deciles."""
    power = described["band power"]
    parts = [power, power - power.mean(2, keepdims=True)]
    parts += [described["kurtosis"], described["bursts"]]
    if power.shape[1] > 1:
        parts += [described["correlation"], described["coherence"]]
    deciles = np.linspace(0, 1, 11)
    by_channel = [part.reshape(len(power), -1) for part in parts[:4]]
    spreads = [part.swapaxes(1, 2) for part in parts[:2]] + parts[2:]
    spreads = [np.quantile(part, deciles, axis=-1).swapaxes(0, 1) for part in spreads]
    return np.hstack(by_channel + [part.reshape(len(power), -1) for part in spreads])
