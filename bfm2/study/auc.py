"""The area under the ROC curve of five-point ratings, and how far to trust it."""

import numpy as np

ALPHA = 0.05
RESAMPLES = 10_000
#: With fewer segments of a kind, resampling makes a study look surer than it is.
FEWEST_SEGMENTS = 10


def placements(counts: np.ndarray) -> np.ndarray:
    """For each rating, the share of ``counts`` (..., 5) below it; ties count half."""
    return (counts.cumsum(axis=-1) - counts / 2) / counts.sum(axis=-1, keepdims=True)


def area(real: np.ndarray, generated: np.ndarray) -> np.ndarray:
    """The AUC, from how often each kind got each rating: (..., 5) to (...)."""
    return (placements(real) * generated).sum(axis=-1) / generated.sum(axis=-1)


def uncertainty(
    real: np.ndarray, generated: np.ndarray, margin: float, seed: int
) -> dict[str, float]:
    """A 95% interval for the AUC, and the p-value for its lying within 0.5 ± margin.

    ``real`` and ``generated`` are (n_segments, 5): how often a segment got each rating.
    A segment is resampled with all its ratings, since readers of one picture do not err
    independently. The test is two one-sided ones, of which the weaker counts.
    """
    unknown = dict.fromkeys(["auc_low", "auc_high", "p_equivalence"], np.nan)
    if min(len(real), len(generated)) < FEWEST_SEGMENTS:
        return unknown
    rng = np.random.default_rng(seed)

    def resample(counts: np.ndarray) -> np.ndarray:
        # Drawing n - 1 of n undoes the bootstrap's underestimate of the variance.
        patterns, times = np.unique(counts, axis=0, return_counts=True)
        n = len(counts)
        return rng.multinomial(n - 1, times / n, RESAMPLES) @ patterns

    areas = area(resample(real), resample(generated))
    low, high = np.quantile(areas, [ALPHA / 2, 1 - ALPHA / 2])
    # Else a reader who always presses one key would prove equivalence.
    if np.isclose(low, high):
        return unknown
    beyond = max(np.sum(areas <= 0.5 - margin), np.sum(areas >= 0.5 + margin))
    p = (beyond + 1) / (RESAMPLES + 1)
    return {"auc_low": low, "auc_high": high, "p_equivalence": p}


def check_margin(margin: float) -> None:
    if not 0 < margin < 0.5:
        raise ValueError(f"margin={margin!r} must lie between 0 and 0.5, such as 0.1.")
