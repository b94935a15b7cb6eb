"""The papers' preprocessing as MNE's own calls: the speed baseline and the reference for values."""

from pathlib import Path

import mne
import numpy as np


def mne_windows(path: Path, labels: list[str], mains_hz: float, seconds: int) -> np.ndarray:
    """Return (windows, channels, samples) at 200 Hz in units of 100 µV, with nothing rejected."""
    raw = mne.io.read_raw_edf(path, preload=True, verbose="error").pick(labels)
    # Pad by whole seconds: MNE's default padding shifts a 500 Hz recording by half an output sample.
    raw.resample(200, npad=int(raw.info["sfreq"]), verbose="error")
    raw.filter(0.3, 75, verbose="error")
    signal = raw.notch_filter(mains_hz, verbose="error").get_data(units="uV") / 100
    count = signal.shape[1] // (200 * seconds)
    windows = signal[:, : count * 200 * seconds].reshape(len(labels), count, -1)
    return windows.transpose(1, 0, 2).astype("float32")
