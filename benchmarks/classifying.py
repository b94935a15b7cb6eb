"""The probe and the benchmark, each beside the same work done with scikit-learn."""

from collections.abc import Callable
from functools import partial
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from sklearn.linear_model import RidgeClassifier
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import bfm2
from benchmarks.timing import seconds
from bfm2.benchmarking.baselines import BASELINES
from bfm2.benchmarking.probe import PENALTIES, fit_probe


def measure(device: torch.device) -> list[dict[str, Any]]:
    cases = {
        "Tuning a probe, 300 windows × 100 features": _tuning(300, 100),
        "Tuning a probe, 1,400 windows × 4,000 features": _tuning(1400, 4000),
    }
    with TemporaryDirectory() as folder:
        for length in (8, 40):
            cohort = bfm2.simulate_cohort(f"{folder}/{length}", 10, seconds=length)
            windows = bfm2.prepare(cohort, f"{folder}/windows-{length}", seconds=2)
            case = f"Five folds of `Classifier()`, {len(windows)} windows of 2 s"
            cases[case] = _folds(windows)
        return [{"case": case, **_in_turns(*calls)} for case, calls in cases.items()]


def _in_turns(*calls: Callable[[], Any]) -> dict[str, float]:
    ours, baseline = np.median([[*map(seconds, calls)] for _ in range(3)], 0)
    return {"ours_s": ours, "baseline_s": baseline, "ratio": baseline / ours}


def _tuning(n: int, size: int) -> list[Callable[[], Any]]:
    x = np.random.default_rng(0).standard_normal((n, size), np.float32)
    y, people = np.arange(n) % 2, np.arange(n) * 30 // n
    search = _search(x.size)
    return [
        partial(fit_probe, [x], y, people),
        partial(search.fit, x, y, groups=people),
    ]


def _folds(windows: bfm2.Windows) -> list[Callable[[], Any]]:
    def ours() -> None:
        with TemporaryDirectory() as out:
            bfm2.benchmark({"model": "bfm2-small"}, windows, out, folds=5, repeats=1)

    def embedding_once() -> None:
        features = [bfm2.embed("bfm2-small", windows)]
        x = np.hstack(features + [f(windows.data) for f in BASELINES["plain"]])
        y, people = windows.table["label"], windows.table["subject"]
        tuned = make_pipeline(StandardScaler(), _search(x.size))
        for train, test in GroupKFold(5).split(x, y, people):
            tuned.fit(x[train], y[train], gridsearchcv__groups=people[train])
            tuned.score(x[test], y[test])

    return [ours, embedding_once]


def _search(scale: int) -> GridSearchCV:
    ridge = RidgeClassifier(class_weight="balanced")
    return GridSearchCV(ridge, {"alpha": PENALTIES * scale}, cv=GroupKFold(5))
