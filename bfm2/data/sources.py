"""Listing the recordings of a file, folder tree, BIDS root or manifest."""

import os
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from bfm2.data.formats import is_recording
from bfm2.data.manifest import read_manifest
from bfm2.data.recordings import Recording, bids_subject

ARRAY_REFUSED = (
    "A bare array has no units, sample rate or channel names. Wrap it, in volts, in "
    "mne.io.RawArray or mne.EpochsArray with mne.create_info(names, sfreq, 'eeg')."
)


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
    return Recording(Path(path), bids_subject(Path(path)))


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
