"""One view of an open recording, whatever its format."""

from bisect import bisect
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from math import floor
from pathlib import Path
from typing import NamedTuple, TypeAlias

import mne
import numpy as np
import xxhash

from bfm2._base import UNIT_VOLTS
from bfm2.data.labels import canonical, is_site, sites
from bfm2.data.limits import check_limit
from bfm2.data.marks import Mark, break_times, on_channels

MneData: TypeAlias = mne.io.BaseRaw | mne.BaseEpochs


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

    labels: list[str]  # As stored, unless a sidecar renames them.
    rates: list[float]  # In Hz.
    read: Callable[[Sequence[int], int, int], np.ndarray]
    segments: list[Segment]  # The stretches without gaps, in order.
    annotations: list[Mark] = field(default_factory=list)
    bad_labels: list[str] = field(default_factory=list)
    files: list[Path] = field(default_factory=list)  # Those that hold the samples.
    are_trials: bool = False  # Whether the segments were cut beforehand.
    #: What a user should know about a signal, or about the recording (key None).
    notes: dict[int | None, str] = field(default_factory=dict)
    named_by: str = ""  # The sidecar that renamed signals,
    old_labels: dict[int, str] = field(default_factory=dict)  # and what they were.

    def __post_init__(self) -> None:
        # Split where the recording was cut or paused, so that no filter runs across.
        cuts = break_times(self.annotations)
        rate, whole, self.segments = max(self.rates), self.segments, []
        for onset, duration, stored in whole:
            n_samples = round(duration * rate)
            near = cuts[bisect(cuts, onset) : bisect(cuts, onset + duration)]
            # EEGLAB and EGI put a cut halfway between two samples.
            inside = {min(floor((t - onset) * rate + 0.55), n_samples) for t in near}
            self.segments += [
                Segment(onset + a / rate, (b - a) / rate, stored + a / rate)
                for a, b in pairwise(sorted({0, *inside, n_samples}))
            ]

    @property
    def seconds(self) -> float:
        """The length of the stored samples."""
        return self.segments[-1].stored + self.segments[-1].duration

    @property
    def bad_rows(self) -> set[int]:
        """The signals that are marked bad, by their label or by their electrode."""
        marked = {*map(canonical, self.bad_labels)}
        names = zip(map(canonical, self.labels), sites(self.labels), strict=True)
        return {
            row for row, (name, (site, _)) in enumerate(names) if {name, site} & marked
        }

    def note(self, text: str) -> None:
        """Add to what a user should know about the recording."""
        self.notes[None] = "; ".join(filter(None, [self.notes.get(None), text]))

    def labels_for(self, wanted: Collection[str]) -> list[str]:
        """The labels. A stored one such as "EEG 001" serves though it was renamed."""
        old = self.old_labels.items()
        kept = {i: x for i, x in old if canonical(x) in wanted and not is_site(x)}
        return [kept.get(row, label) for row, label in enumerate(self.labels)]

    def in_trials(self, seconds: float) -> "Signals":
        """The same signals, with each segment split into trials of one length."""
        count = self.seconds // seconds
        check_limit("windows in a recording", count, "Check the length of a trial.")
        cuts = [
            (part.onset + trial * seconds, 0.0, "boundary")
            for part in self.segments
            for trial in range(round(part.duration / seconds))
        ]
        return replace(self, annotations=self.annotations + cuts, are_trials=True)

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


def from_mne(source: MneData) -> Signals:
    """View an MNE Raw, or Epochs laid end to end, without changing it.

    Projectors that are pending are applied, as MNE does when it makes Epochs.
    """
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
        lengths = np.nan_to_num(marks.duration)  # EEGLAB may leave one blank.
        annotations = [
            (float(onset - source.first_time), float(duration), words)
            for onset, duration, text, names in zip(
                marks.onset, lengths, marks.description, marks.ch_names,
                strict=True,
            )
            for words in on_channels(str(text), names)
        ]  # fmt: skip
        edges = [0, int(source.n_times)]
        files = [Path(name).absolute() for name in source.filenames if name]

        def volts(rows: Sequence[int], start: int, stop: int) -> np.ndarray:
            return source.get_data(list(rows), start, stop, verbose="error")

    projector = pending_projector(source.info)

    def projected(rows: Sequence[int], start: int, stop: int) -> np.ndarray:
        if projector is None:
            return volts(rows, start, stop)
        needed = np.flatnonzero(projector[rows].any(axis=0)).tolist() or rows
        return projector[np.ix_(rows, needed)] @ volts(needed, start, stop)

    def read(rows: Sequence[int], start: int, stop: int) -> np.ndarray:
        # Infinities are dealt with like NaN.
        with np.errstate(over="ignore", invalid="ignore"):
            return (projected([*rows], start, stop) / UNIT_VOLTS).astype(np.float32)

    if edges[-1] == 0:
        raise ValueError("it holds no samples. Export or copy it again.")
    segments = [
        Segment(a / sfreq, (b - a) / sfreq, a / sfreq) for a, b in pairwise(edges)
    ]
    labels, bads = list(source.ch_names), list(source.info["bads"])
    rates = [sfreq] * len(labels)
    return Signals(labels, rates, read, segments, annotations, bads, files, are_trials)


def pending_projector(info: mne.Info) -> np.ndarray | None:
    """The matrix by which ``apply_proj`` would mix the channels, if it is yet to."""
    if all(projector["active"] for projector in info["projs"]):
        return None
    identity = mne.io.RawArray(np.eye(info["nchan"]), info.copy(), verbose="error")
    return identity.apply_proj(verbose="error").get_data()
