"""The probe and the benchmark, each beside the same work done with scikit-learn."""

from collections.abc import Callable
from functools import partial
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from sklearn.linear_model import RidgeClassifier
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_val_score

import bfm2
from benchmarks.timing import seconds
from bfm2.evaluation.probe import PENALTIES, fit_probe


def run(device: torch.device) -> list[dict[str, Any]]:
    with TemporaryDirectory() as folder:
        cohort = bfm2.simulate_cohort(f"{folder}/edf", n_subjects=10, seconds=8)
        windows = bfm2.prepare(cohort, f"{folder}/windows", seconds=2)
        cases = {
            "Tuning a probe, 300 windows × 100 features": _tuning(300, 100),
            "Tuning a probe, 1,400 windows × 4,000 features": _tuning(1400, 4000),
            "Five folds of `Classifier()`, 80 windows of 2 s": _folds(windows),
        }
        return [{"case": case, **_in_turns(*calls)} for case, calls in cases.items()]


def _in_turns(*calls: Callable[[], Any]) -> dict[str, float]:
    ours, baseline = np.median([[*map(seconds, calls)] for _ in range(3)], 0)
    return {"ours_s": ours, "baseline_s": baseline, "ratio": baseline / ours}


def _tuning(n: int, size: int) -> list[Callable[[], Any]]:
    x = np.random.default_rng(0).standard_normal((n, size), np.float32)
    y, people = np.arange(n) % 2, np.arange(n) * 30 // n
    ridge = RidgeClassifier(class_weight="balanced")
    search = GridSearchCV(ridge, {"alpha": PENALTIES * x.size}, cv=GroupKFold(5))
    return [
        partial(fit_probe, [x], y, people),
        partial(search.fit, x, y, groups=people),
    ]


def _folds(windows: bfm2.Windows) -> list[Callable[[], Any]]:
    def ours() -> None:
        with TemporaryDirectory() as out:
            bfm2.benchmark({"model": "bfm2-small"}, windows, out, folds=5, repeats=1)

    y, people = windows.table["label"], windows.table["subject"]
    options = {"groups": people, "cv": GroupKFold(5)}
    return [ours, partial(cross_val_score, bfm2.Classifier(), windows, y, **options)]
