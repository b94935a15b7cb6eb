"""How many windows and readers a study needs."""

from collections.abc import Sequence
from itertools import product

import numpy as np
import pandas as pd
from scipy.optimize import brentq
from scipy.stats import norm

from bfm2.study.auc import ALPHA, FEWEST_SEGMENTS, area, check_margin, placements

_FIFTHS = norm.ppf(np.linspace(0, 1, 6))


def power(
    n: int | Sequence[int],
    auc: float | Sequence[float] = 0.5,
    *,
    readers: int = 1,
    correlation: float = 0.5,
    margin: float = 0.1,
) -> pd.DataFrame:
    """What a study can expect from the pooled row of :func:`analyse`.

    It is a normal approximation, for readers who use all five answers about equally.

    Parameters
    ----------
    n
        Windows of each kind: one number or several.
    auc
        The readers' true AUC: one number or several.
    readers
        How many rate every window.
    correlation
        Between two readers' ratings of windows of one kind. At 1, a second reader
        adds nothing.
    margin
        As in :func:`analyse`.

    Returns
    -------
    DataFrame
        A row for each ``n`` and ``auc``: the 95% interval's ``half_width``, the chance
        that it excludes 0.5 (``difference``), and the chance that ``p_equivalence`` is
        below 0.05 (``equivalence``).

    Examples
    --------
    >>> bfm2.study.power(n=[25, 100], auc=0.65)["difference"].gt(0.8).tolist()
    [False, True]
    """
    check_margin(margin)
    sizes, skills = np.atleast_1d(n), np.atleast_1d(auc)
    if not np.all((sizes >= FEWEST_SEGMENTS) & (sizes % 1 == 0)):
        raise ValueError(f"n={n!r} must be whole numbers from {FEWEST_SEGMENTS}.")
    if not np.all((skills > 0) & (skills < 1)):
        raise ValueError(f"auc={auc!r} must lie between 0 and 1.")
    if readers < 1 or readers % 1:
        raise ValueError(f"readers={readers!r} must be a whole number from 1.")
    if not 0 <= correlation <= 1:
        raise ValueError(f"correlation={correlation!r} must be from 0 to 1.")

    plan = pd.DataFrame(product(sizes, skills), columns=["n", "auc"])
    variance = plan["auc"].map({skill: _variance(skill) for skill in skills})
    pooling = (1 + (readers - 1) * correlation) / readers
    error = np.sqrt(variance * pooling / plan["n"])
    shift, room = (plan["auc"] - 0.5) / error, margin / error - norm.isf(ALPHA)
    z = norm.isf(ALPHA / 2)
    return plan.assign(
        half_width=z * error,
        difference=norm.cdf(shift - z) + norm.cdf(-shift - z),
        equivalence=np.maximum(norm.cdf(room - shift) - norm.cdf(-room - shift), 0),
    )


def _variance(auc: float) -> float:
    """DeLong's variance of one reader's AUC, times the windows of each kind."""

    def shares(gap: float) -> np.ndarray:
        """Of each rating, if the kinds give Gaussian impressions this far apart."""
        return np.diff(norm.cdf(_FIFTHS + [[gap / 2], [-gap / 2]]))

    real, generated = shares(brentq(lambda gap: area(*shares(gap)) - auc, -20, 20))
    # The two kinds mirror each other, and so contribute equally.
    return 2 * generated @ (placements(real) - auc) ** 2
