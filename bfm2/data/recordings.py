"""What to prepare: the recordings of a file, folder tree, BIDS root or manifest."""

import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from math import isfinite
from pathlib import Path

import numpy as np
import pandas as pd

from bfm2._base import Label
from bfm2.data import bids
from bfm2.data.filesets import is_tree, scan
from bfm2.data.formats import MneData
from bfm2.data.limits import check_limit
from bfm2.data.manifest import read_manifest

Span = tuple[float, float, Label]

ARRAY_REFUSED = (
    "A bare array has no units, sample rate or channel names. Wrap it, in volts, in "
    "mne.io.RawArray or mne.EpochsArray with mne.create_info(names, sfreq, 'eeg')."
)


@dataclass(frozen=True)
class Recording:
    """One file to prepare, with what is known about it.

    Attributes
    ----------
    file
        Where it lies.
    subject
        Who was recorded. Splits need this, and it is never guessed.
    label
        The label of every window, if there are no spans: a string, a number, or a
        tuple of numbers.
    spans
        ``(onset, duration, label)``, in seconds. Each span is tiled with windows from
        its onset, and spans may overlap. A duration of ``math.inf`` runs to the end.
        None stands for the whole file.
    read
        Opens a format that MNE does not know, and returns a Raw or Epochs. Epochs
        are filtered one by one, and onsets count along them laid end to end.
    margin
        Seconds to skip at both ends.
    min_seconds
        A shorter recording is reported and skipped.

    Examples
    --------
    >>> one = Recording("cohort/sim-00_rest.edf", "S1", spans=[(1, 2, "awake")])
    >>> bfm2.prepare([one], "spans/", seconds=1).table["onset"].tolist()
    [1.0, 2.0]
    """

    file: Path
    subject: str | None = None
    label: Label = None
    spans: Sequence[Span] | None = None
    read: Callable[[Path], MneData] | None = None
    margin: float = 0
    min_seconds: float = 0

    def __post_init__(self) -> None:
        object.__setattr__(self, "file", Path(self.file).expanduser())
        object.__setattr__(self, "label", _python_label(self.label))
        if self.subject is not None:
            subject = None if pd.isna(self.subject) else str(self.subject)
            object.__setattr__(self, "subject", subject or None)
        if self.spans is not None:
            spans = tuple(
                (float(onset), float(duration), _python_label(label))
                for onset, duration, label in self.spans
            )
            object.__setattr__(self, "spans", spans)
            if not all(isfinite(span[0]) and span[1] >= 0 for span in spans):
                raise ValueError(
                    f"{self.file.name}: each span needs a finite onset and a duration "
                    "that is not negative, in seconds."
                )
        for name in ("margin", "min_seconds"):
            object.__setattr__(self, name, float(getattr(self, name)))
            if not getattr(self, name) >= 0:
                raise ValueError(f"{self.file.name}: {name} must not be negative.")


type Source = str | Path | MneData | Recording | Iterable[Recording | str | Path]


def _python_label(label: object) -> Label:
    """Turn NumPy's numbers and arrays into those that JSON keeps."""
    if isinstance(label, np.ndarray | np.generic):
        label = label.tolist()
    if isinstance(label, list | tuple):
        return tuple(float(value) for value in label)
    if label is None or isinstance(label, str | int | float):
        return label
    raise TypeError(f"A label is a string, a number or a tuple of numbers: {label!r}.")


def find_recordings(source: Source) -> list[tuple[str, Recording]]:
    """List a source's recordings, each with its name: a path below their folder."""
    root = None
    listed: list[Recording | Path]
    if isinstance(source, str | os.PathLike):
        path = Path(source).expanduser()
        if not os.path.lexists(path):
            raise FileNotFoundError(f"{path} does not exist. Check the path.")
        root = path if is_tree(path) else None
        if not root and path.suffix.lower() in (".csv", ".tsv", ".txt"):
            listed = [Recording(*row) for row in read_manifest(path)]
        else:
            listed = _from_item(path)
        by_name = [True] * len(listed)
    elif isinstance(source, np.ndarray):
        raise TypeError(ARRAY_REFUSED)
    elif isinstance(source, pd.DataFrame):
        raise TypeError("Save the manifest with to_csv(), and pass its path.")
    else:
        items = [source] if isinstance(source, Recording) else source
        listed = [one for item in items for one in _from_item(item)]
        by_name = [isinstance(one, Path) for one in listed]
    check_limit("recordings", len(listed), "Prepare them in parts.")
    recordings = [Recording(one) if isinstance(one, Path) else one for one in listed]
    if not recordings:
        where = f" in {source}" if isinstance(source, str | os.PathLike) else ""
        raise ValueError(
            f"There are no recordings{where}. Give EEG files (.edf, .bdf, .vhdr, .set, "
            ".fif, ...), a folder of them, or a manifest that lists them."
        )
    files = [_absolute(recording.file) for recording in recordings]
    top = _absolute(root) if root else os.path.commonpath([f.parent for f in files])
    for i, subject in enumerate(bids.subjects(files)):
        if by_name[i] and recordings[i].subject is None:
            recordings[i] = replace(recordings[i], subject=subject)
    return [
        (file.relative_to(top).as_posix(), recording)
        for file, recording in zip(files, recordings, strict=True)
    ]


def _absolute(path: Path) -> Path:
    # Not resolve(): a link's own name is the one that its user knows.
    return Path(os.path.normpath(path.absolute()))


def _from_item(item: Recording | str | Path) -> list[Recording | Path]:
    if isinstance(item, Recording):
        return [item]
    if not isinstance(item, str | os.PathLike):
        raise TypeError(
            f"A sequence must hold paths or Recordings, not {type(item).__name__}. "
            "Save each Raw with raw.save() and list the files in a manifest."
        )
    path = Path(item).expanduser()
    return [*scan(path)] if is_tree(path) else [path]
