"""Predictions reduced to a few sums for each person, and scores from those sums.

Sums add up, so any resample of the people can be scored without their windows.
"""

from typing import Any

import numpy as np
import pandas as pd

from bfm2.evaluation.metrics import classification_scores, regression_scores
from bfm2.evaluation.probe import balancing_weights

#: The run, then for each test window its person, its truth and the prediction.
Tested = tuple[int, np.ndarray, np.ndarray, np.ndarray]
CONFIDENCE_BINS = 10


def summarise(tested: list[Tested]) -> dict[str, Any]:
    """The measured part of a record. Tallies are summed over the runs."""
    runs = np.concatenate([np.full(len(people), run) for run, people, *_ in tested])
    people, truth, said = (np.concatenate([t[i] for t in tested]) for i in (1, 2, 3))  # type: ignore[misc]
    scorer = classification_scores if truth.ndim == 1 else regression_scores
    each = [scorer(truth[runs == run], said[runs == run]) for run in np.unique(runs)]
    if truth.ndim == 2:
        return {"runs": each, "by_window": _tally_errors(people, truth, said)}
    summary = {
        "runs": each,
        "by_window": _tally_hits(people, truth, said),
        "reliability": reliability(truth, said),
    }
    if pd.Series(truth).groupby([runs, people]).nunique().max() == 1:
        means = pd.DataFrame(said).groupby([people, truth, runs]).mean()
        who, label = (means.index.get_level_values(i).to_numpy() for i in (0, 1))
        summary["by_subject"] = _tally_hits(who, label, means.to_numpy())
    return summary


def reliability(truth: np.ndarray, said: np.ndarray) -> dict[str, list[float]]:
    """Confidence against accuracy in ten bins, with the classes weighted equally."""
    confidence, weights = said.max(1), balancing_weights(truth)
    bins = np.minimum(confidence * CONFIDENCE_BINS, CONFIDENCE_BINS - 1).astype(int)
    columns = {"confidence": confidence, "accuracy": said.argmax(1) == truth}
    means = pd.DataFrame(columns).mul(weights, axis=0).groupby(bins).sum()
    share = pd.Series(weights).groupby(bins).sum()
    return means.div(share, axis=0).assign(share=share).round(5).to_dict("list")


def resampled_scores(tallies: dict[str, list[Any]], counts: np.ndarray) -> np.ndarray:
    """Balanced accuracy or R², with each person taken as often as a row of ``counts``.

    ``counts`` is (resamples, people), with the people in sorted order.
    """
    grid = pd.DataFrame(tallies).pivot(index="person", columns="column").fillna(0)
    sums = {name: counts @ grid[name].to_numpy() for name in grid.columns.levels[0]}
    n = np.where(sums["n"] > 0, sums["n"], np.nan)  # A resample can lack a class.
    if "hits" in sums:
        if (
            len(tallies["person"]) == len(grid) == n.shape[1]
        ):  # Each class is one person.
            recalls = grid["hits"].sum(axis=1) / grid["n"].sum(axis=1)
            return counts @ recalls.to_numpy() / len(grid)
        return np.nanmean(sums["hits"] / n, 1)
    spread = sums["squares"] - sums["sum"] ** 2 / n
    return np.mean(1 - sums["errors"] / np.where(spread > 1e-9 * n, spread, np.nan), 1)


def _tally_hits(people: np.ndarray, truth: np.ndarray, said: np.ndarray) -> Any:
    return _tally(people, truth, hits=said.argmax(1) == truth)


def _tally_errors(people: np.ndarray, truth: np.ndarray, said: np.ndarray) -> Any:
    sd = np.where(truth.std(0) > 0, truth.std(0), 1)
    values, errors = (truth - truth.mean(0)) / sd, (said - truth) / sd
    rows, outputs = np.indices(truth.shape).reshape(2, -1)
    sums = {"sum": values, "squares": values**2, "errors": errors**2}
    return _tally(people[rows], outputs, **{k: v.ravel() for k, v in sums.items()})


def _tally(people: np.ndarray, column: np.ndarray, **values: np.ndarray) -> Any:
    frame = pd.DataFrame({"person": people, "column": column, "n": 1, **values})
    return frame.groupby(["person", "column"], as_index=False).sum().to_dict("list")
