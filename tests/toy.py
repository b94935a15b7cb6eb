"""Small windows with a known answer, made in memory."""

import os

import numpy as np
import pandas as pd

from bfm2 import Preprocessing, Windows

FOUR = ("C3", "C4", "O1", "O2")
TINY = ("splitunet-tiny", "cbramod-tiny", "labram-tiny")


def toy_windows(n=48, channels=FOUR, seconds=1, seed=0, subjects=6, regression=False):
    """Noise with a 10 Hz rhythm, whose amplitude is the label or decides the class."""
    rng = np.random.default_rng(seed)
    t = np.arange(round(200 * seconds)) / 200
    strong = np.arange(n) % 2
    amplitude = 0.1 + 0.5 * (rng.uniform(size=n) if regression else strong)
    rhythm = np.sin(2 * np.pi * (10 * t + rng.uniform(0, 0.2, (n, 1, 1))))
    noise = rng.normal(0, 0.1, (n, len(channels), len(t)))
    names = [f"s{seed}-{i * subjects // n}" for i in range(n)]
    table = pd.DataFrame(
        {
            "file": names,
            "subject": names,
            "recording": names,
            "onset": np.arange(n) * seconds,
            "label": amplitude if regression else np.array(["weak", "strong"])[strong],
            "clean": True,
        }
    )
    data = (amplitude[:, None, None] * rhythm + noise).astype("float32")
    settings = Preprocessing(tuple(channels), seconds)
    return Windows(data, settings, table, pd.DataFrame(), "toy")


def relative_error(ours, theirs):
    ours, theirs = (np.asarray(getattr(a, "data", a)) for a in (ours, theirs))
    assert ours.shape == theirs.shape
    return np.linalg.norm(ours - theirs) / np.linalg.norm(theirs)


def footprint(folder):
    """Returns a call that lists what was written since, be it only a lock."""
    for lock in [*folder.rglob("*.lock")]:
        lock.unlink()
    paths = [folder, *folder.rglob("*")]
    for path in paths:
        os.utime(path, (0, 0))
    return lambda: [path for path in paths if path.stat().st_mtime]
