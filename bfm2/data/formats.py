"""Opening a recording, in any format that MNE reads, with what its sidecars add."""

import re
import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from math import inf
from pathlib import Path

import mne

from bfm2._base import UNIT_VOLTS
from bfm2._base.hashing import EDF_SUFFIXES
from bfm2.data import bids
from bfm2.data.edf import open_edf
from bfm2.data.filesets import brainvision, main_file
from bfm2.data.mne_readers import read_with_mne
from bfm2.data.sidecars import apply_channels, apply_events, apply_trials, is_epoched
from bfm2.data.signals import MneData, Signals, from_mne


def open_signals(
    source: Path | MneData, read: Callable[[Path], MneData] | None = None
) -> Signals:
    """Open a file, with ``read`` if it is given, or an MNE object."""
    if not isinstance(source, Path):
        return _with_sidecars(_from_mne(source), source)
    signals = _open_file(source, read)
    apply_channels(signals, source, lambda: signals.labels)
    apply_events(signals, source, 0, (-inf, inf))
    # A copy is split anew at any break among the marks.
    return apply_trials(replace(signals), source)


def _open_file(path: Path, read: Callable[[Path], MneData] | None = None) -> Signals:
    if not path.exists():
        raise FileNotFoundError(
            "it is a link to nothing. Fetch the file itself, as with datalad get."
            if path.is_symlink()
            else "it does not exist. Check the path."
        )
    if path.is_file() and path.stat().st_size == 0:
        raise ValueError("it is empty. Copy or export it again.")
    path = path if read else main_file(path)
    if read is None and path.suffix.lower() in EDF_SUFFIXES:
        return open_edf(path)
    # MNE warns of much that does not matter here, and only warns of a cut FIF.
    with warnings.catch_warnings(record=True) as caught, mne.use_log_level("WARNING"):
        warnings.simplefilter("always")
        signals = _from_mne((read or read_with_mne)(path))
    said = "\n".join(str(warning.message) for warning in caught)
    n_samples = round(signals.seconds * signals.rates[0])
    if any(int(n) > n_samples for n in brainvision(path, "DataPoints")) or re.search(
        "(?m)^(Invalid tag|Number of records|Incorrect number of samples)", said
    ):
        raise ValueError(
            "it is truncated: it holds less than its header claims. Copy or export it "
            "again."
        )
    if re.search("MarkerFile .* not found; no annotations", said):
        signals.note("its marker file is missing")
    if read is not None or not signals.files:
        signals.files = [path]
    return signals if read else _beyond_mne(signals, path)


def _beyond_mne(signals: Signals, path: Path) -> Signals:
    """Add what a file says and MNE's reader does not pass on."""
    if path.suffix.lower() == ".nxe":
        read, n_samples = signals.read, round(signals.seconds * signals.rates[0])
        # MNE 1.13 takes eXimia's microvolts for volts, far past its range of 2.5 mV.
        scalp = read(range(4, len(signals.labels)), 0, min(n_samples, 1000))
        if abs(scalp).max() * UNIT_VOLTS > 0.01:
            signals.read = lambda rows, start, stop: read(rows, start, stop) * 1e-6
    for points in brainvision(path, "SegmentDataPoints"):
        if 0 < int(points) < signals.seconds * signals.rates[0]:
            return signals.in_trials(int(points) / signals.rates[0])
    if (path / "categories.xml").is_file():  # An EGI file of trials
        times = re.findall(r"Time>(\d+)<", (path / "epochs.xml").read_text("utf-8"))
        cuts = [int(time) / int(times[-1]) * signals.seconds for time in times]
        marks = signals.annotations + [(cut, 0.0, "boundary") for cut in cuts]
        # Only without gaps between them, which MNE fills with zeros.
        are_trials = len(times) > 2 and times[1:-1:2] == times[2::2]
        return replace(signals, annotations=marks, are_trials=are_trials)
    return signals


def _with_sidecars(signals: Signals, source: MneData) -> Signals:
    """Apply the sidecars of the files that an object was read from."""
    stored = cache(_open_file)

    def labels(path: Path) -> list[str]:
        return stored(path).labels if path.exists() else signals.labels

    if isinstance(source, mne.BaseEpochs):
        if path := source.filename and Path(source.filename):
            apply_channels(signals, path, partial(labels, path))
        return signals
    rate, start = source.info["sfreq"], 0.0
    # MNE tells in no public way which part of each file a cropped or joined Raw holds.
    parts = zip(source.filenames, source._first_samps, source._last_samps, strict=True)
    for name, first, last in parts:
        within = start, (start := start + (last - first + 1) / rate)
        if not name or not bids.sidecars(path := Path(name)):
            continue
        shift = within[0] - first / rate
        if path.suffix == ".fif" and path.exists():  # Its clock need not start at 0.
            opening = re.sub(r"_split-\d+", "_split-01", path.name)
            shift += mne.io.read_raw_fif(
                path.with_name(opening), verbose="error"
            ).first_time
        apply_channels(signals, path, partial(labels, path))
        apply_events(signals, path, shift, within)
        if is_epoched(path) and path.exists():
            cuts = [shift + trial.stored for trial in open_signals(path).segments]
            inside = [cut for cut in cuts if within[0] < cut < within[1]]
            signals.annotations += [(cut, 0.0, "boundary") for cut in inside]
            signals.are_trials = True
    return replace(signals)


def _from_mne(source: MneData) -> Signals:
    signals = from_mne(source)
    for path in signals.files:
        is_edf = path.suffix.lower() in EDF_SUFFIXES and path.is_file()
        if is_edf and _is_discontinuous(path):
            raise ValueError(
                f"it was read from {path.name}, which has gaps (EDF+D) that MNE "
                "closes up. Pass the path of the file instead."
            )
    return signals


def _is_discontinuous(path: Path) -> bool:
    with path.open("rb") as stream:
        marked = stream.read(197).endswith(b"DF+D")
    return marked and len(open_edf(path).segments) > 1
