"""A simulated cohort, so that the book and its tests run with no download.

It has the coarse features of scalp EEG and none of its subtlety. No conclusion about
real EEG follows from it.
"""

from functools import cache
from pathlib import Path

import edfio
import numpy as np
import pandas as pd
from scipy.fft import irfft, rfft, rfftfreq
from scipy.stats import zscore

from bfm2.data.channels import PAPER_CHANNELS
from bfm2.data.convert import to_epochs
from bfm2.data.windows import Preprocessing

SFREQ = 250
CONDITIONS = ("rest", "task")


def simulate_recording(
    seconds: int,
    subject: int = 0,
    task: bool = False,
    seed: int = 0,
    mains_hz: int = 50,
) -> np.ndarray:
    """One recording in µV, (19 channels, samples at 250 Hz).

    It sums a 1/f background, posterior alpha, a comb-shaped rhythm, blinks, spikes,
    drift and mains hum. A ``task`` weakens alpha, adds frontal theta and slows the
    comb. Each ``subject`` has their own gain, alpha frequency and spike focus.
    """
    person = np.random.default_rng([seed, subject])
    gain, alpha_hz = person.lognormal(0, 0.12), person.normal(10, 0.6)
    focus = person.choice(["T3", "T4", "F7", "F8"])
    rng = np.random.default_rng([seed, subject, 1 + task])
    t, field = np.arange(seconds * SFREQ) / SFREQ, _volume_conduction()
    hz = rfftfreq(len(t), 1 / SFREQ)

    def noise(amplitudes: np.ndarray, *sources: str) -> np.ndarray:
        """Sources under these electrodes, with this spectrum and unit variance."""
        waves = irfft(
            rfft(rng.normal(size=(len(sources), len(t)))) * amplitudes, len(t)
        )
        return field[list(sources)].to_numpy() @ (waves / waves.std(1, keepdims=True))

    def rhythm(centre_hz: float, *sources: str) -> np.ndarray:
        return noise(np.exp(-0.5 * ((hz - centre_hz) / 0.6) ** 2), *sources)

    def comb(centre_hz: float) -> np.ndarray:
        """Sharp troughs everywhere at once: no Gaussian, so a network can learn it."""
        wander = noise(np.exp(-hz / 0.5), "Cz")[PAPER_CHANNELS.index("Cz")]
        wave = -np.exp(
            6 * np.cos(2 * np.pi * np.cumsum(centre_hz + wander / 2) / SFREQ)
        )
        return np.outer(
            np.random.default_rng(seed).lognormal(0, 0.15, 19), zscore(wave)
        )

    def events(per_minute: float, *bumps: tuple[float, float, float]) -> np.ndarray:
        """At random times, a sum of Gaussian bumps of (µV, delay, width)."""
        onsets = rng.uniform(0, seconds, rng.poisson(per_minute * seconds / 60))
        lag = t - onsets[:, None]
        waves = [uv * np.exp(-0.5 * ((lag - at) / w) ** 2) for uv, at, w in bumps]
        return np.sum(waves, (0, 1))

    pink = (1 + hz) ** -0.5 / np.sqrt(1 + (hz / 25) ** 4)
    brain = 6 * noise(pink, *PAPER_CHANNELS)
    brain += (3 if task else 6) * rhythm(alpha_hz, "O1", "O2", "Pz")
    brain += 11 * comb(2.5) if task else 18 * comb(alpha_hz)
    brain += (6 if task else 2) * rhythm(6, "Fz")
    brain += np.outer(field[focus], events(3, (-65, 0, 0.012), (-25, 0.16, 0.06)))
    blinks = np.outer(field["Fp1"] + field["Fp2"], events(3, (85, 0, 0.08)))
    drift = 15 * noise(hz * np.exp(-hz / 0.03), *PAPER_CHANNELS)
    hum = np.outer(rng.uniform(3, 9, len(field)), np.sin(2 * np.pi * mains_hz * t))
    return gain * brain + blinks + drift + hum + rng.normal(0, 0.7, brain.shape)


@cache
def _volume_conduction() -> pd.DataFrame:
    """How strongly each electrode sees a source under each other electrode."""
    info = to_epochs(np.zeros((1, len(PAPER_CHANNELS), 1)), Preprocessing()).info
    xyz = np.array([channel["loc"][:3] for channel in info["chs"]])
    metres = np.linalg.norm(xyz[:, None] - xyz, axis=2)
    return pd.DataFrame(np.exp(-0.5 * (metres / 0.05) ** 2), columns=PAPER_CHANNELS)


def write_edf(path: Path, microvolts: np.ndarray) -> None:
    """Write a simulated recording with the channel labels of a clinical system."""
    signals = [
        edfio.EdfSignal(
            trace, SFREQ, label=f"EEG {name.upper()}-REF", physical_dimension="uV",
            physical_range=(-1000, 1000),
        )
        for name, trace in zip(PAPER_CHANNELS, microvolts, strict=True)
    ]  # fmt: skip
    path.parent.mkdir(parents=True, exist_ok=True)
    edfio.Edf(signals).write(path)


def simulate_cohort(
    folder: str | Path, n_subjects: int = 10, seconds: int = 60, seed: int = 0
) -> Path:
    """Write a rest and a task EDF for each subject, and return their manifest's path.

    Each has 19 channels in µV, for ``seconds`` at 250 Hz. ``folder`` must be empty.

    Examples
    --------
    >>> bfm2.simulate_cohort("two-people/", n_subjects=2, seconds=3).name
    'manifest.csv'
    """
    folder, rows = Path(folder), []
    if folder.exists() and any(folder.iterdir()):
        raise FileExistsError(f"{folder} is not empty; simulate into a new folder.")
    for subject in range(n_subjects):
        for task, condition in enumerate(CONDITIONS):
            name = f"sim-{subject:02d}"
            file = f"{name}_{condition}.edf"
            write_edf(
                folder / file, simulate_recording(seconds, subject, bool(task), seed)
            )
            rows.append({"file": file, "subject": name, "label": condition})
    pd.DataFrame(rows).to_csv(folder / "manifest.csv", index=False)
    return folder / "manifest.csv"
