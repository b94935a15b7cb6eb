"""What a set of blinded ratings says.

Ratings run from 1, "definitely real", to 5, "definitely fake"; 3 is "unsure".
"""

from collections.abc import Mapping, Sequence
from itertools import combinations
from pathlib import Path
from typing import NamedTuple, TypeAlias

import numpy as np
import pandas as pd
from scipy.stats import mannwhitneyu, spearmanr

from bfm2.data.tables import read_table, to_numbers

KINDS = ("real", "generated")
POOLED = "pooled"
_UNSURE = {"real": 0.0, "fake": 1.0, "dropped": np.nan}

Table: TypeAlias = str | Path | pd.DataFrame


class Analysis(NamedTuple):
    """``readers`` is the table of :func:`compare`; ``agreement`` has a row a pair."""

    readers: pd.DataFrame
    agreement: pd.DataFrame


def analyse(ratings: Table, key: Table, unsure: str = "dropped") -> Analysis:
    """The paper's statistics for a reader study.

    Parameters
    ----------
    ratings
        CSV file or table with the columns ``reader``, ``segment`` and ``rating``.
    key
        Likewise, with ``segment`` and ``kind`` (``real`` or ``generated``).
    unsure
        For kappa, whether a 3 counts as ``"real"``, as ``"fake"`` or is ``"dropped"``.
    """
    rated = read_table(ratings, ["reader", "segment", "rating"])
    truth = read_table(key, ["segment", "kind"])
    truth["kind"] = truth["kind"].str.lower()
    _refuse(truth, ~truth["kind"].isin(KINDS), "kind must be real or generated")
    _refuse(truth, truth["segment"].duplicated(), "the segment is listed twice")
    numbers = to_numbers(rated, "rating")
    _refuse(rated, ~numbers.isin([1, 2, 3, 4, 5]), "the rating must be 1, 2, 3, 4 or 5")
    _refuse(rated, rated["reader"].isin(["", POOLED]), "the reader needs another name")
    _refuse(
        rated, ~rated["segment"].isin(truth["segment"]), "the key lacks the segment"
    )
    _refuse(
        rated, rated.duplicated(["reader", "segment"]), "the segment is rated twice"
    )
    kinds = rated["segment"].map(truth.set_index("segment")["kind"])
    table = rated[["reader", "segment"]].assign(rating=numbers, kind=kinds)
    return Analysis(compare(table, unsure), _agreement(table, unsure))


def _refuse(table: pd.DataFrame, wrong: pd.Series, reason: str) -> None:
    if wrong.any():
        line = wrong.idxmax()
        cells = ", ".join(table.loc[line])
        raise ValueError(f"{table.attrs['name']}, line {line} ({cells}): {reason}.")


def compare(ratings: pd.DataFrame, unsure: str = "dropped") -> pd.DataFrame:
    """Real against generated, for each reader and pooled, from (reader, kind, rating).

    ``U`` is the generated group's Mann-Whitney statistic. ``p`` is two-sided,
    asymptotic and tie-corrected, without continuity correction. ``auc`` is the chance
    that a generated segment is rated more fake than a real one, and ``kappa`` is
    against the truth. The pooled row treats all ratings as independent.
    """
    rows = {}
    for reader, own in [*ratings.groupby("reader"), (POOLED, ratings)]:
        real, generated = (own["rating"][own["kind"] == kind] for kind in KINDS)
        if real.empty or generated.empty:
            raise ValueError(f"Reader {reader} has not rated both kinds of segment.")
        test = mannwhitneyu(generated, real, method="asymptotic", use_continuity=False)
        truth = (own["kind"] == "generated").astype(float)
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
            "kappa": cohen_kappa(_called_fake(own["rating"], unsure), truth),
        }
    return pd.DataFrame.from_dict(rows, orient="index")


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
    """Ratings for :func:`compare`, from how often each (reader, kind) gave 1 to 5."""
    rows = [
        (reader, kind, rating)
        for (reader, kind), times in counts.items()
        for rating in np.repeat([1, 2, 3, 4, 5], times)
    ]
    return pd.DataFrame(rows, columns=["reader", "kind", "rating"])
