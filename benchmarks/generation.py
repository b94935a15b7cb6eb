"""Sampling and repair, each beside what a user would otherwise call."""

from functools import partial
from tempfile import TemporaryDirectory
from typing import Any

import mne
import numpy as np
import torch

import bfm2
from benchmarks.timing import side_by_side
from bfm2.data.convert import to_epochs

SETTINGS = bfm2.Preprocessing(seconds=5)


def measure(device: torch.device) -> list[dict[str, Any]]:
    cases: dict[str, Any] = {
        "sample 4 × 5 s: shaped against the paper's recipe": [
            partial(_sampling, family) for family in ("shaped", "splitunet")
        ]
    }
    for minutes in (1, 60):
        cases[f"inpaint 2 channels of {minutes} min, against MNE's spline"] = [
            partial(_repair, minutes, ours) for ours in (True, False)
        ]
    rows = []
    for case, (ours, baseline) in cases.items():
        result = side_by_side(ours, baseline, rounds=3, repeats=1)
        del result["ours_mb"], result["baseline_mb"]  # The setup's peak hides them.
        rows.append({"case": case, **result})
    return rows


def _sampling(family: str) -> Any:
    return partial(bfm2.sample, bfm2.untrained(f"{family}-small", SETTINGS), 4)


def _repair(minutes: int, ours: bool) -> Any:
    mne.set_log_level("ERROR")
    noise = np.random.default_rng(0).normal(0, 0.1, (1, 19, 12_000 * minutes))
    epochs = to_epochs(noise, SETTINGS)
    raw = mne.io.RawArray(epochs.get_data()[0], epochs.info)
    with TemporaryDirectory() as folder:
        windows = bfm2.prepare(raw.copy().crop(0, 59), f"{folder}/w", seconds=5)
        model = bfm2.pretrain(windows, f"{folder}/run", steps=1, device="cpu")
    raw.info["bads"] = ["C3", "O2"]
    if ours:
        return partial(bfm2.inpaint, model, raw)
    return lambda: raw.copy().interpolate_bads()
