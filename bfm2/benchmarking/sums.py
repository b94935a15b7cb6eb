"""Predictions reduced to a few sums for each person, and scores from those sums.

Sums add up, so any resample of the people can be scored without their windows.
"""

import numpy as np
import pandas as pd

from bfm2._base import Json
from bfm2.evaluation.metrics import (
    balancing_weights,
    classification_scores,
    regression_scores,
)

#: The repeat, then for each test window its person, its truth and the prediction.
Tested = tuple[int, np.ndarray, np.ndarray, np.ndarray]
CONFIDENCE_BINS = 10


def summarise(tested: list[Tested]) -> Json:
    """The measured part of a result. The sums are over all repeats."""
    rows = [(np.full(len(fold[1]), fold[0]), *fold[1:]) for fold in tested]
    repeats, people, truth, said = map(np.concatenate, zip(*rows, strict=True))
    scorer = classification_scores if truth.ndim == 1 else regression_scores
    each = [
        scorer(truth[repeats == repeat], said[repeats == repeat])
        for repeat in np.unique(repeats)
    ]
    if truth.ndim == 2:
        return {"runs": each, "by_window": _sum_errors(people, truth, said)}
    summary = {
        "runs": each,
        "by_window": _sum_hits(people, truth, said),
        "reliability": reliability(truth, said),
    }
    if pd.Series(truth).groupby([repeats, people]).nunique().max() == 1:
        means = pd.DataFrame(said).groupby([people, truth, repeats]).mean()
        who, label = (means.index.get_level_values(i).to_numpy() for i in (0, 1))
        summary["by_subject"] = _sum_hits(who, label, means.to_numpy())
    return summary


def reliability(truth: np.ndarray, said: np.ndarray) -> dict[str, list[float]]:
    """Confidence against accuracy in ten bins, with the classes weighted equally."""
    confidence, weights = said.max(1), balancing_weights(truth)
    bins = np.minimum(confidence * CONFIDENCE_BINS, CONFIDENCE_BINS - 1).astype(int)
    columns = {"confidence": confidence, "accuracy": said.argmax(1) == truth}
    means = pd.DataFrame(columns).mul(weights, axis=0).groupby(bins).sum()
    share = pd.Series(weights).groupby(bins).sum()
    return means.div(share, axis=0).assign(share=share).round(5).to_dict("list")


def resampled_scores(by_person: Json, counts: np.ndarray) -> np.ndarray:
    """Balanced accuracy or R², with each person taken as often as a row of ``counts``.

    ``counts`` is (resamples, people), with the people in sorted order.
    """
    grid = pd.DataFrame(by_person).pivot(index="person", columns="column").fillna(0)
    sums = {name: counts @ grid[name].to_numpy() for name in grid.columns.levels[0]}
    n = np.where(sums["n"] > 0, sums["n"], np.nan)  # A resample can lack a class.
    if "hits" in sums:
        if len(by_person["person"]) == len(grid) == n.shape[1]:  # Classes are people.
            recalls = grid["hits"].sum(axis=1) / grid["n"].sum(axis=1)
            return counts @ recalls.to_numpy() / len(grid)
        return np.nanmean(sums["hits"] / n, 1)
    spread = sums["squares"] - sums["sum"] ** 2 / n
    return np.mean(1 - sums["errors"] / np.where(spread > 1e-9 * n, spread, np.nan), 1)


def _sum_hits(people: np.ndarray, truth: np.ndarray, said: np.ndarray) -> Json:
    return _sum_by_person(people, truth, hits=said.argmax(1) == truth)


def _sum_errors(people: np.ndarray, truth: np.ndarray, said: np.ndarray) -> Json:
    sd = np.where(truth.std(0) > 0, truth.std(0), 1)
    values, errors = (truth - truth.mean(0)) / sd, (said - truth) / sd
    rows, outputs = np.indices(truth.shape).reshape(2, -1)
    sums = {"sum": values, "squares": values**2, "errors": errors**2}
    return _sum_by_person(
        people[rows], outputs, **{k: v.ravel() for k, v in sums.items()}
    )


def _sum_by_person(
    people: np.ndarray, column: np.ndarray, **values: np.ndarray
) -> Json:
    frame = pd.DataFrame({"person": people, "column": column, "n": 1, **values})
    return frame.groupby(["person", "column"], as_index=False).sum().to_dict("list")
