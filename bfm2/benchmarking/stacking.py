"""Several probes as one, each weighted by what it adds on people who are left out."""

from collections.abc import Sequence

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax

from bfm2.benchmarking.probe import LeftOut, Probe, fit_and_leave_out


def fit_stack(
    groups: Sequence[Sequence[np.ndarray]],
    truth: np.ndarray,
    people: np.ndarray | None = None,
    penalty: float | None = None,
) -> Probe:
    """A probe for each group of blocks. Their weighted sum reads all the blocks.

    In a single ridge, features that tell nothing would dilute those that do. Only the
    first group judges whether a window is far from the training windows.
    """
    fits = [fit_and_leave_out(blocks, truth, people, penalty) for blocks in groups]
    (first, *rest), left_out = zip(*fits, strict=True)
    if not rest:
        return first
    pairs = zip(_weights(left_out, truth.ndim > 1), (first, *rest), strict=True)
    slopes = np.vstack([weight * probe.slopes for weight, probe in pairs])
    centre = np.hstack([probe.centre for probe in (first, *rest)])
    offsets = first.centre @ first.slopes + first.offsets - centre @ slopes
    metric = np.hstack([first.metric, *(0 * probe.metric for probe in rest)])
    return Probe(slopes, offsets, centre, metric, first.penalty)


def _weights(left_out: Sequence[LeftOut], regression: bool) -> np.ndarray:
    _, y, shares = left_out[0]
    said = np.stack([one.said for one in left_out], -1)

    def loss(weights: np.ndarray) -> float:
        if regression:
            errors = shares @ (y - shares @ y - said @ weights) ** 2
            return np.log(errors + 1e-300).mean()
        return -shares @ (y * log_softmax(said @ weights, 1)).sum(1)

    # Never quite zero, so that there is always a likeliest class.
    return minimize(loss, np.ones(len(left_out)), bounds=[(1e-3, 2)] * len(left_out)).x
