"""What the readers share."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import mne
import numpy as np

# Onset in seconds, duration in seconds and label, as Recording takes them.
Spans = list[tuple[float, float, int | float | tuple[float, ...]]]


def consecutive(labels: Iterable[int | float], seconds: float) -> Spans:
    """Lay labelled spans of equal length end to end."""
    return [(index * seconds, seconds, label) for index, label in enumerate(labels)]


def class_index(code: object, codes: Sequence[object]) -> int:
    """Return the position of a publisher's code among the valid ones."""
    if code not in codes:
        raise ValueError(f"the label {code} is not one of {list(codes)}")
    return codes.index(code)


def edf_header(file: Path) -> str:
    """Return the fixed fields at the start of an EDF file."""
    with file.open("rb") as stream:
        return stream.read(256).decode("latin-1")


def as_raw(uv: np.ndarray, channels: Sequence[str], rate: float) -> mne.io.BaseRaw:
    """Wrap microvolts of shape (n_channels, n_times)."""
    info = mne.create_info(list(channels), rate, "eeg")
    return mne.io.RawArray(uv * 1e-6, info, verbose="error")


def as_trials(uv: np.ndarray, channels: Sequence[str], rate: float) -> mne.BaseEpochs:
    """Wrap microvolts of shape (n_trials, n_channels, n_times)."""
    info = mne.create_info(list(channels), rate, "eeg")
    return mne.EpochsArray(uv * 1e-6, info, verbose="error")
