"""What to prepare: the recordings of a file, folder tree, BIDS root or manifest."""

import os
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from math import isfinite
from pathlib import Path

import numpy as np
import pandas as pd

from bfm2._base import Label
from bfm2.data.formats import MneData, is_later_part, is_recording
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
    if isinstance(source, str | os.PathLike):
        path = Path(source).expanduser()
        if not path.exists():
            raise FileNotFoundError(f"{path} does not exist. Check the path.")
        if _is_tree(path):
            recordings, root = _scan(path), path
        elif path.suffix.lower() in (".csv", ".tsv", ".txt"):
            recordings = [
                Recording(file, subject or _bids_subject(file), label, spans)
                for file, subject, label, spans in read_manifest(path)
            ]
        else:
            recordings = [_from_path(path)]
    elif isinstance(source, np.ndarray):
        raise TypeError(ARRAY_REFUSED)
    elif isinstance(source, pd.DataFrame):
        raise TypeError("Save the manifest with to_csv(), and pass its path.")
    else:
        items = [source] if isinstance(source, Recording) else source
        recordings = [recording for item in items for recording in _from_item(item)]
    if not recordings:
        where = f" in {source}" if isinstance(source, str | os.PathLike) else ""
        raise ValueError(
            f"There are no recordings{where}. Give EEG files (.edf, .bdf, .vhdr, .set, "
            ".fif, ...), a folder of them, or a manifest that lists them."
        )
    files = [_absolute(recording.file) for recording in recordings]
    top = _absolute(root) if root else os.path.commonpath([f.parent for f in files])
    return [
        (file.relative_to(top).as_posix(), recording)
        for file, recording in zip(files, recordings, strict=True)
    ]


def _absolute(path: Path) -> Path:
    # Not resolve(): a link's own name is the one that its user knows.
    return Path(os.path.normpath(path.absolute()))


def _from_item(item: Recording | str | Path) -> list[Recording]:
    if isinstance(item, Recording):
        return [item]
    if not isinstance(item, str | os.PathLike):
        raise TypeError(
            f"A sequence must hold paths or Recordings, not {type(item).__name__}. "
            "Save each Raw with raw.save() and list the files in a manifest."
        )
    path = Path(item).expanduser()
    return _scan(path) if _is_tree(path) else [_from_path(path)]


def _is_tree(path: Path) -> bool:
    return path.is_dir() and not is_recording(path.name.lower(), set())


def _from_path(path: Path) -> Recording:
    return Recording(path, _bids_subject(path))


def _scan(root: Path) -> list[Recording]:
    # These folders of a BIDS data set hold other versions of the same recordings.
    is_bids = (root / "dataset_description.json").is_file()
    skipped = {"derivatives", "sourcedata", "code", "stimuli"} if is_bids else set()
    found, seen = [], set()
    for folder, subfolders, files in os.walk(root, followlinks=True):
        real = Path(folder).resolve()
        names = [] if real in seen else [*subfolders, *files]  # links can form a loop
        seen.add(real)
        names = [name for name in names if not name.startswith(".")]
        siblings = {name.lower() for name in names}
        recordings = {name for name in names if is_recording(name.lower(), siblings)}
        found += [Path(folder, name) for name in recordings]
        subfolders[:] = sorted({*subfolders} & {*names} - recordings - skipped)
    return [_from_path(path) for path in sorted(found) if not is_later_part(path)]


def _bids_subject(path: Path) -> str | None:
    """Return the subject, such as "sub-01", that a BIDS file name begins with."""
    match = re.match(r"sub-[A-Za-z0-9+]+(?=[_.])", path.name)
    return match[0] if match else None
