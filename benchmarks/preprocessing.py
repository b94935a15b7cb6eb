"""Time ``bfm2.prepare`` beside MNE, across processes, and on a day of EEG.

It needs about 8 GB of temporary disk.
Our times include hashing the files and writing the store; the baseline does neither.
"""

import multiprocessing
import os
import shutil
import tempfile
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from statistics import median
from time import perf_counter
from typing import Any

import edfio
import numpy as np

from benchmarks.memory import peak_megabytes
from benchmarks.yardstick.mne_preprocess import mne_windows
from bfm2.data.channels import PAPER_CHANNELS
from bfm2.data.prepare import prepare

Row = dict[str, Any]
CHANNELS_64 = (*PAPER_CHANNELS, *(f"E{number}" for number in range(45)))


def measure(repeats: int = 3, hours: float = 24) -> list[Row]:
    """Return one row a case, with median seconds and ``ratio = baseline_s / ours_s``.

    The baseline is MNE, unless the case names another.
    """
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        out = folder / "store"
        rows = [
            _against_mne(case, files, label, out, repeats)
            for case, files, label in [*_real_cases(), *_generated_cases(folder)]
        ]
        files = [_write_edf(folder / f"p{i}.edf", 1200, 250, seed=i) for i in range(48)]
        one, two = (partial(_time_prepare, files, out, n_jobs=n) for n in (1, 2))
        rows.append(
            _compare("48 files of 20 min: 2 processes against 1", two, one, repeats)
        )
        for file in files:
            file.unlink()
        return [*rows, *_long_recordings(folder, out, hours)]


def _real_cases() -> list[tuple[str, list[Path], str]]:
    root = os.environ.get("BFM2_DATA")
    cases = [("MAT", "eegmat", "EEG {}"), ("Mumtaz", "mumtaz2016", "EEG {}-LE")]
    return [
        (f"{name}, {len(files)} real files", files, label)
        for name, folder, label in cases
        if root and (files := sorted(Path(root, folder).rglob("*.edf")))
    ]


def _generated_cases(folder: Path) -> list[tuple[str, list[Path], str]]:
    small = [_write_edf(folder / f"s{i}.edf", 60, 256, seed=i) for i in range(40)]
    large = [_write_edf(folder / "large.edf", 7200, 250)]
    return [
        ("40 generated files of 1 min, 32 channels, 256 Hz", small, "{}"),
        ("1 generated file of 2 h, 32 channels, 250 Hz", large, "{}"),
    ]


def _against_mne(
    case: str, files: list[Path], label: str, out: Path, repeats: int
) -> Row:
    labels = [label.format(name) for name in PAPER_CHANNELS]

    def baseline() -> float:
        start = perf_counter()
        for file in files:
            mne_windows(file, labels, mains_hz=50, seconds=5)
        return perf_counter() - start

    return _compare(case, partial(_time_prepare, files, out), baseline, repeats)


def _compare(
    case: str, ours: Callable[[], float], baseline: Callable[[], float], repeats: int
) -> Row:
    # The first round pays for imports, starting processes and a cold file cache.
    rounds = [(ours(), baseline()) for _ in range(repeats + 1)][1:]
    return _row(case, *(median(times) for times in zip(*rounds, strict=True)))


def _row(case: str, ours_s: float, baseline_s: float, **extra: Any) -> Row:
    times = {"ours_s": ours_s, "baseline_s": baseline_s, "ratio": baseline_s / ours_s}
    return {"case": case, **times, **extra}


def _time_prepare(files: list[Path], out: Path, **options: Any) -> float:
    options.setdefault("seconds", 5)
    shutil.rmtree(out, ignore_errors=True)
    start = perf_counter()
    windows = prepare(files, out, mains_hz=50, **options)
    seconds = perf_counter() - start
    if windows.report["error"].ne("").any():
        raise RuntimeError("A file was refused, so the times would not be comparable.")
    return seconds


def _long_recordings(folder: Path, out: Path, hours: float) -> list[Row]:
    """Prepare a tenth of a day and a whole one, each once in a fresh process."""
    results = []
    for seconds in (round(hours * 360), round(hours * 3600)):
        file = _write_edf(folder / "long.edf", seconds, 256, CHANNELS_64)
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            results.append(pool.submit(_time_and_memory, file, out).result())
    (short_s, short_mb), (long_s, long_mb) = results
    case = f"{hours:g} h of 64 channels against 10 x {hours / 10:g} h"
    return [_row(case, long_s, 10 * short_s, ours_mb=long_mb, baseline_mb=short_mb)]


def _time_and_memory(file: Path, out: Path) -> tuple[float, float]:
    seconds = _time_prepare([file], out, channels=CHANNELS_64, seconds=30)
    return seconds, peak_megabytes()


def _write_edf(
    path: Path,
    seconds: int,
    sfreq: int,
    labels: Sequence[str] = CHANNELS_64[:32],
    seed: int = 0,
) -> Path:
    """Write a minute of noise over and over, so that a day takes little memory."""
    noise = np.random.default_rng(seed).normal(0, 15, (len(labels), 60 * sfreq))
    signals = [
        edfio.EdfSignal(x, sfreq, label=label, physical_dimension="uV")
        for x, label in zip(noise, labels, strict=True)
    ]
    minute, size = edfio.Edf(signals).to_bytes(), 256 * (len(labels) + 1)
    with path.open("wb") as stream:
        n_records = f"{seconds // 60 * 60:<8}".encode()
        stream.write(minute[:236] + n_records + minute[244:size])
        for _ in range(seconds // 60):
            stream.write(minute[size:])
    return path
