"""One view of an open recording, whatever its format."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import mne
import numpy as np
import xxhash

from bfm2._base import UNIT_VOLTS

# How MNE, EEGLAB and BrainVision mark a place where the recording was cut or paused.
BREAKS = ("edge", "boundary", "bad boundary", "bad_acq_skip", "new segment")


class Segment(NamedTuple):
    """A stretch without gaps: its time in the session and in the stored samples (s)."""

    onset: float
    duration: float
    stored: float


@dataclass
class Signals:
    """The signals of one recording, read on demand.

    ``read(rows, start, stop)`` returns those samples of signals that share a rate, as
    (len(rows), stop - start) float32 in units of 100 µV.
    """

    labels: list[str]  # As stored.
    rates: list[float]  # In Hz.
    read: Callable[[Sequence[int], int, int], np.ndarray]
    segments: list[Segment]  # The stretches without gaps, in order.
    #: Onset and duration in seconds, and text.
    annotations: list[tuple[float, float, str]] = field(default_factory=list)
    bad_labels: list[str] = field(default_factory=list)
    files: list[Path] = field(default_factory=list)  # Those that hold the samples.
    are_trials: bool = False  # Whether the segments were cut beforehand.
    #: What a user should know about a signal, or about the recording (key None).
    notes: dict[int | None, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        # Split where the recording was cut or paused, so that no filter runs across.
        cuts = set()
        for onset, duration, text in self.annotations:
            if text.lower().startswith(BREAKS):
                is_filler = text.lower() == "bad_acq_skip"  # a stretch of zeros
                cuts |= {onset, onset + duration if is_filler else onset}
        rate, whole, self.segments = max(self.rates), self.segments, []
        for onset, duration, stored in whole:
            n_samples = round(duration * rate)
            inside = {min(max(round((t - onset) * rate), 0), n_samples) for t in cuts}
            self.segments += [
                Segment(onset + a / rate, (b - a) / rate, stored + a / rate)
                for a, b in pairwise(sorted({0, *inside, n_samples}))
            ]

    @property
    def seconds(self) -> float:
        """The length of the stored samples."""
        return self.segments[-1].stored + self.segments[-1].duration

    def digest(self, rows: Sequence[int]) -> str:
        """Return a hash of every sample of signals that share a rate."""
        state = xxhash.xxh3_64()
        n_samples = round(self.seconds * self.rates[rows[0]])
        for start in range(0, n_samples, 1 << 16):
            x = self.read(rows, start, min(start + (1 << 16), n_samples))
            state.update(x.tobytes())
        return state.hexdigest()

    def identical(self, first: int, second: int) -> bool:
        """Tell whether two signals hold the same samples."""
        return self.digest([first]) == self.digest([second])


def from_mne(source: mne.io.BaseRaw | mne.BaseEpochs) -> Signals:
    """View an MNE Raw, or Epochs laid end to end, without changing it."""
    sfreq = float(source.info["sfreq"])
    annotations, files = [], []
    if are_trials := isinstance(source, mne.BaseEpochs):
        trials = source.get_data(copy=False, verbose="error")
        n_times = trials.shape[-1]
        edges = [i * n_times for i in range(len(trials) + 1)]

        def volts(rows: Sequence[int], start: int, stop: int) -> np.ndarray:
            first, offset = divmod(start, n_times)
            x = np.hstack(trials[first : -(-stop // n_times), list(rows)])
            return x[:, offset : offset + stop - start]

    else:
        marks = source.annotations
        annotations = [
            (float(onset - source.first_time), float(duration), str(text))
            for onset, duration, text in zip(
                marks.onset, marks.duration, marks.description, strict=True
            )
        ]
        edges = [0, int(source.n_times)]
        files = [Path(name).resolve() for name in source.filenames if name]

        def volts(rows: Sequence[int], start: int, stop: int) -> np.ndarray:
            return source.get_data(list(rows), start, stop, verbose="error")

    def read(rows: Sequence[int], start: int, stop: int) -> np.ndarray:
        with np.errstate(over="ignore"):  # infinities are dealt with like NaN
            return (volts(rows, start, stop) / UNIT_VOLTS).astype(np.float32)

    if edges[-1] == 0:
        raise ValueError("it holds no samples. Export or copy it again.")
    segments = [
        Segment(a / sfreq, (b - a) / sfreq, a / sfreq) for a, b in pairwise(edges)
    ]
    labels, bads = list(source.ch_names), list(source.info["bads"])
    rates = [sfreq] * len(labels)
    return Signals(labels, rates, read, segments, annotations, bads, files, are_trials)
