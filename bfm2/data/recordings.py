"""What to prepare: the recordings of a file, folder tree, BIDS root or manifest."""

import os
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from math import inf, isfinite
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bfm2.data.formats import MneData, is_recording
from bfm2.data.tables import is_number, read_table, to_numbers

Label = str | int | float | tuple[float, ...] | None
Span = tuple[float, float, Label]

ARRAY_REFUSED = (
    "A bare array has no units, sample rate or channel names. Wrap it, in volts, in "
    "mne.io.RawArray or mne.EpochsArray with mne.create_info(names, sfreq, 'eeg')."
)
# Column names that are surely meant as one of the manifest's, by how they begin.
_MEANT = {
    "subj": "subject", "label": "label", "onset": "onset", "start": "onset",
    "duration": "duration", "end": "duration", "stop": "duration",
}  # fmt: skip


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
        object.__setattr__(self, "label", _plain_label(self.label))
        if self.subject is not None:
            subject = None if pd.isna(self.subject) else str(self.subject)
            object.__setattr__(self, "subject", subject or None)
        if self.spans is not None:
            spans = tuple(
                (float(onset), float(duration), _plain_label(label))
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


def _plain_label(label: Any) -> Label:
    """Turn NumPy's numbers and arrays into those that JSON keeps."""
    if isinstance(label, np.ndarray | np.generic):
        label = label.tolist()
    if isinstance(label, list | tuple):
        return tuple(float(value) for value in label)
    if label is None or isinstance(label, str | int | float):
        return label
    raise TypeError(f"A label is a string, a number or a tuple of numbers: {label!r}.")


def find_recordings(
    source: str | Path | Recording | Iterable[Recording | str | Path],
) -> list[tuple[str, Recording]]:
    """List a source's recordings, each with its name: a path below their folder."""
    root = None
    if isinstance(source, str | os.PathLike):
        path = Path(source).expanduser()
        if not path.exists():
            raise FileNotFoundError(f"{path} does not exist. Check the path.")
        if path.is_dir() and not is_recording(path.name.lower(), set()):
            recordings, root = _scan(path), path
        elif path.suffix.lower() in (".csv", ".tsv", ".txt"):
            recordings = read_manifest(path)
        else:
            recordings = [_from_path(path)]
    elif isinstance(source, np.ndarray):
        raise TypeError(ARRAY_REFUSED)
    else:
        items = [source] if isinstance(source, Recording) else source
        recordings = [x if isinstance(x, Recording) else _from_path(x) for x in items]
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


def _from_path(path: str | Path) -> Recording:
    if not isinstance(path, str | os.PathLike):
        raise TypeError(
            f"A sequence must hold paths or Recordings, not {type(path).__name__}. "
            "Save each Raw with raw.save() and list the files in a manifest."
        )
    bids = re.match(r"sub-[A-Za-z0-9+]+(?=[_.])", Path(path).name)
    return Recording(Path(path), bids[0] if bids else None)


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
    return [_from_path(path) for path in sorted(found)]


def read_manifest(path: str | Path) -> list[Recording]:
    """Read a table with the columns file, subject, label, onset and duration.

    Only ``file`` is required, and is relative to the manifest. A file may have many
    rows, each a span. Labels are numbers if every label is one, and strings otherwise.
    """
    path = Path(path)
    known = ("subject", "label", "onset", "duration")
    table = read_table(path, ["file"], known)
    for column in table.columns.difference(known):
        # Ignoring "onset (s)" or "start" would silently label the whole file.
        meant = re.match("|".join(_MEANT), column)
        if meant and (table[_MEANT[meant[0]]] == "").all():
            raise ValueError(
                f"{path.name} has a column {column!r}, which would be ignored. The "
                "columns are file, subject, label, onset and duration (in seconds)."
            )
    onsets = to_numbers(table, "onset").fillna(0)
    durations = to_numbers(table, "duration").fillna(inf)
    labels: list[Any] = [label or None for label in table["label"]]
    if all(is_number(label) for label in labels if label):
        numbers = to_numbers(table, "label")
        kind = int if (numbers.dropna() % 1 == 0).all() else float
        labels = [None if pd.isna(number) else kind(number) for number in numbers]

    subjects: dict[Path, str] = {}
    spans: dict[Path, dict[tuple[float, float], Label]] = {}
    columns = (table.index, table["file"], table["subject"], onsets, durations, labels)
    for line, name, subject, onset, duration, label in zip(*columns, strict=True):
        where = f"{path.name}, line {line}"
        file = path.parent / Path(name.replace("\\", "/")).expanduser()
        if not name or not file.exists():
            raise FileNotFoundError(
                f"{where}: there is no file {name!r}. Give each path in full, or "
                "relative to the manifest."
            )
        if onset < 0 or duration <= 0:
            raise ValueError(
                f"{where}: the onset is negative or the duration is not positive. Give "
                "both in seconds, counted from the start of the recording."
            )
        if subjects.setdefault(file, subject) != subject:
            raise ValueError(
                f"{where}: {name} has the subject {subject!r} here and "
                f"{subjects[file]!r} above. Give it the same one in every row."
            )
        if spans.setdefault(file, {}).setdefault((onset, duration), label) != label:
            raise ValueError(
                f"{where}: the same stretch of {name} has another label above. Remove "
                "one row, or give each its own onset and duration."
            )
    return [
        Recording(file, subjects[file], label=timed[0, inf])
        if list(timed) == [(0, inf)]
        else Recording(file, subjects[file], spans=[(*t, x) for t, x in timed.items()])
        for file, timed in spans.items()
    ]
