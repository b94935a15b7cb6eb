"""What a set of blinded ratings says.

Ratings run from 1, "definitely real", to 5, "definitely fake"; 3 is "unsure".
"""

from collections.abc import Iterable, Mapping, Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.stats import mannwhitneyu, spearmanr

from bfm2.study.auc import check_margin, uncertainty
from bfm2.study.sheets import CHECK, KINDS, POOLED, Table, read_key, read_ratings

_UNSURE = {"real": 0.0, "fake": 1.0, "dropped": np.nan}


class Analysis(NamedTuple):
    """What :func:`analyse` found.

    Attributes
    ----------
    readers
        The table of :func:`compare`.
    agreement
        Spearman's ``rho`` and Cohen's ``kappa`` for each pair of readers.
    attention
        For each reader: the attention ``checks`` in the key, how many they ``caught``
        with a 4 or 5, and how many ratings of any kind are ``missing``.
    ratings
        Every rating, with its segment's ``kind`` and the reader's ``comment``.
    """

    readers: pd.DataFrame
    agreement: pd.DataFrame
    attention: pd.DataFrame
    ratings: pd.DataFrame


def analyse(
    ratings: Table | Iterable[Table],
    key: Table,
    unsure: str = "dropped",
    *,
    margin: float = 0.1,
    allow_missing: bool = False,
    seed: int = 0,
) -> Analysis:
    """The paper's statistics, an interval for the AUC and a test of equivalence.

    Parameters
    ----------
    ratings
        One or several CSV files or tables with the columns ``reader``, ``segment`` and
        ``rating``, such as the pages export.
    key
        The key from :func:`pack`, or any table with ``segment`` and ``kind``: ``real``,
        ``generated`` or ``check``. Checks are left out of the statistics.
    unsure
        For kappa, whether a 3 counts as ``"real"``, as ``"fake"`` or is ``"dropped"``.
    margin
        An AUC within this distance of 0.5 counts as equivalent to guessing. Choose it
        before the study.
    allow_missing
        Go on although some reader has not rated some segment.
    seed
        For the resampling.

    Examples
    --------
    >>> key = pd.DataFrame({"segment": ["a", "b"], "kind": ["real", "generated"]})
    >>> ratings = key[["segment"]].assign(reader="Dr A", rating=[2, 5])
    >>> float(bfm2.study.analyse(ratings, key).readers["auc"]["Dr A"])
    1.0
    """
    table = read_ratings(ratings, read_key(key), allow_missing)
    check, missing = table["kind"] == CHECK, table["rating"].isna()
    caught = check & (table["rating"] > 3)
    attention = pd.DataFrame({"checks": check, "caught": caught, "missing": missing})
    return Analysis(
        compare(table[~check], unsure, margin=margin, seed=seed),
        _agreement(table[~check], unsure),
        attention.groupby(table["reader"].rename(None)).sum(),
        table,
    )


def compare(
    ratings: pd.DataFrame,
    unsure: str = "dropped",
    *,
    margin: float = 0.1,
    seed: int = 0,
) -> pd.DataFrame:
    """Real against generated, for each reader and pooled, from (reader, kind, rating).

    ``U`` is the generated group's Mann-Whitney statistic. ``p`` is two-sided,
    asymptotic and tie-corrected, without continuity correction; as in the paper, the
    pooled one treats all ratings as independent. ``kappa`` is against the truth.

    ``auc`` is the chance that a generated segment is rated more fake than a real one.
    ``auc_low`` and ``auc_high`` bound its 95% interval, and a ``p_equivalence`` below
    0.05 shows it to be within ``margin`` of 0.5. These three resample segments. They
    need ten of each kind and, to pool readers, a ``segment`` column; else they are NaN.
    So are they if resampling never moves the AUC, as when every answer is the same.

    Examples
    --------
    >>> counts = {("A", "real"): [0, 2, 0, 2, 0], ("A", "generated"): [0, 0, 0, 4, 0]}
    >>> float(bfm2.study.compare(bfm2.study.ratings_from_counts(counts))["auc"]["A"])
    0.75
    """
    check_margin(margin)
    rows = {}
    for reader, given in [*ratings.groupby("reader"), (POOLED, ratings)]:
        own = given.dropna(subset="rating").reset_index(drop=True)
        real, generated = (own["rating"][own["kind"] == kind] for kind in KINDS)
        if real.empty or generated.empty:
            raise ValueError(f"Reader {reader} has not rated both kinds of segment.")
        test = mannwhitneyu(generated, real, method="asymptotic", use_continuity=False)
        truth = (own["kind"] == "generated").astype(float)
        real_counts, generated_counts = (_by_segment(own, kind) for kind in KINDS)
        rows[reader] = {
            "n_real": len(real),
            "n_generated": len(generated),
            "real_mean": real.mean(),
            "real_sd": real.std(),
            "generated_mean": generated.mean(),
            "generated_sd": generated.std(),
            "U": test.statistic,
            "p": test.pvalue,
            "auc": test.statistic / (len(real) * len(generated)),
            **uncertainty(real_counts, generated_counts, margin, seed),
            "kappa": cohen_kappa(_called_fake(own["rating"], unsure), truth),
        }
    return pd.DataFrame.from_dict(rows, orient="index")


def _by_segment(ratings: pd.DataFrame, kind: str) -> np.ndarray:
    """How often each segment of a kind got each rating: (n_segments, 5)."""
    own = ratings[ratings["kind"] == kind]
    chosen = own[["rating"]].to_numpy() == np.arange(1, 6)
    if "segment" in own:
        return pd.DataFrame(chosen).groupby(own["segment"].to_numpy()).sum().to_numpy()
    # Without ids, nothing says which ratings by different readers share a segment.
    return chosen.astype(int) if ratings["reader"].nunique() == 1 else np.empty((0, 5))


def cohen_kappa(first: pd.Series, second: pd.Series) -> float:
    """Agreement of two lists of 0 or 1 beyond chance; pairs with a NaN are left out."""
    both = first.notna() & second.notna()
    a, b = first[both], second[both]
    chance = a.mean() * b.mean() + (1 - a.mean()) * (1 - b.mean())
    return ((a == b).mean() - chance) / (1 - chance) if chance < 1 else np.nan


def _called_fake(ratings: pd.Series, unsure: str) -> pd.Series:
    if unsure not in _UNSURE:
        raise ValueError(f"unsure is {unsure!r}; use one of {[*_UNSURE]}.")
    return ratings.map({1: 0.0, 2: 0.0, 3: _UNSURE[unsure], 4: 1.0, 5: 1.0})


def _agreement(ratings: pd.DataFrame, unsure: str) -> pd.DataFrame:
    by_reader = ratings.pivot(index="segment", columns="reader", values="rating")
    rows = []
    for pair in combinations(by_reader.columns, 2):
        a, b = (column for _, column in by_reader[list(pair)].dropna().items())
        rho = spearmanr(a, b).statistic if min(a.nunique(), b.nunique()) > 1 else np.nan
        kappa = cohen_kappa(_called_fake(a, unsure), _called_fake(b, unsure))
        rows.append((*pair, len(a), rho, kappa))
    return pd.DataFrame(rows, columns=["first", "second", "segments", "rho", "kappa"])


def ratings_from_counts(
    counts: Mapping[tuple[str, str], Sequence[int]],
) -> pd.DataFrame:
    """Ratings for :func:`compare`, from how often each (reader, kind) gave 1 to 5.

    Examples
    --------
    >>> ratings_from_counts({("A", "real"): [2, 0, 1, 0, 0]})["rating"].tolist()
    [1, 1, 3]
    """
    rows = [
        (reader, kind, rating)
        for (reader, kind), times in counts.items()
        for rating in np.repeat([1, 2, 3, 4, 5], times)
    ]
    return pd.DataFrame(rows, columns=["reader", "kind", "rating"])
