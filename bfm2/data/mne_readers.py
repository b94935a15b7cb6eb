"""Choosing MNE's reader for a file, or saying what keeps it from being read."""

import re
import shutil
import tempfile
import weakref
from contextlib import suppress
from pathlib import Path

import mne
import numpy as np

from bfm2.data.filesets import (
    EPOCHS_SUFFIXES,
    FOREIGN,
    OPENED_BY,
    READABLE,
    beside,
    brainvision,
    companions,
)
from bfm2.data.signals import MneData

# Files that are recordings by themselves only if they begin so.
_OPENINGS = {".eeg": (b"EEG-", b"QI-", b"DAE-"), ".dat": (b"BCI2000V", b"HeaderLen")}


def read_with_mne(path: Path) -> MneData:
    """Read the main file of a recording."""
    _check_readable(path)
    try:
        return _read(path)
    except RuntimeError as error:  # NotImplementedError is one.
        needed = re.search(r"the module (\w+)\S* is needed", str(error))
        if not needed and "matlab v7.3" not in str(error):
            raise
        package = needed[1] if needed else "pymatreader"
        raise ImportError(
            f"reading it needs the package {package}. Run: pip install {package}"
        ) from error


def _check_readable(path: Path) -> None:
    suffix = path.suffix.lower()
    if suffix in OPENED_BY and not (suffix == ".dat" and beside(path, ".dap")):
        with path.open("rb") as stream:
            whole = stream.read(16).startswith(_OPENINGS.get(suffix, ()))
        if not whole:
            mains = " or ".join(path.stem + other for other in OPENED_BY[suffix])
            raise ValueError(
                f"it is only a part of a recording. Put {mains} beside it, and pass "
                "that."
            )
    elif not path.name.lower().endswith(READABLE):
        kind = FOREIGN.get(suffix) or suffix or "such"
        raise ValueError(
            f"bfm2 has no reader for {kind} files. Export it as EDF, or list it as a "
            "Recording with a read function."
        )


def _read(path: Path) -> MneData:
    if path.suffix != path.suffix.lower():
        return _read_upper_case(path)
    match ".fif" if path.name.endswith(".fif.gz") else path.suffix:
        case ".fif":
            return _read_fif(path)
        case ".vhdr":
            return _read_brainvision(path)
        case ".data":
            return mne.io.read_raw_nicolet(path, ch_type="eeg")
        case ".raw":
            return mne.io.read_raw_egi(path, events_as_annotations=True)
        case ".dat":
            curry = beside(path, ".dap")
            return (mne.io.read_raw_curry if curry else mne.io.read_raw_bci2k)(path)
        case ".cnt":
            with path.open("rb") as stream:
                is_ant = stream.read(4) in (b"RIFF", b"RF64")
            return mne.io.read_raw_ant(path) if is_ant else _read_neuroscan(path)
        case ".set":
            with suppress(TypeError):  # how MNE refuses a file of trials
                return mne.io.read_raw_eeglab(path)
            return mne.read_epochs_eeglab(path)
    return mne.io.read_raw(path)


def _read_fif(path: Path) -> MneData:
    if path.name.lower().endswith(EPOCHS_SUFFIXES):
        return mne.read_epochs(path)
    try:
        return mne.io.read_raw_fif(path)
    except ValueError as error:
        if not re.match("No raw data|Could not find measurement data", str(error)):
            raise
    if (kind := mne.what(path)) != "epochs":
        raise ValueError(f"it holds {kind} data, and neither a Raw nor Epochs.")
    return mne.read_epochs(path)


def _read_brainvision(path: Path) -> mne.io.BaseRaw:
    """Renaming the three files leaves their old names inside the header."""
    for name in brainvision(path, "DataFile"):
        renamed = beside(path, Path(name).suffix.lower())
        if renamed and not (path.parent / name).exists():
            overrides = {"data_fname": renamed.name}
            return mne.io.read_raw_brainvision(path, overrides=overrides)
    return mne.io.read_raw_brainvision(path)


def _read_upper_case(path: Path) -> MneData:
    """Several of MNE's readers insist on lower-case suffixes, so give them links."""
    lower = path.with_suffix(path.suffix.lower())
    if lower.exists() and lower.samefile(path):  # the file system ignores case
        return _read(lower)
    links = Path(tempfile.mkdtemp())
    try:
        for file in (path, *companions(path)):
            for name in {file.name, file.stem + file.suffix.lower()}:
                with suppress(FileExistsError):
                    (links / name).symlink_to(file.resolve())
        data = _read(links / lower.name)
    except BaseException:
        shutil.rmtree(links)
        raise
    weakref.finalize(data, shutil.rmtree, links)
    return data


def _read_neuroscan(path: Path) -> mne.io.BaseRaw:
    try:
        return mne.io.read_raw_cnt(path)
    except RuntimeError:
        # The header does not give the sample width. Taken as 32-bit, 16-bit samples
        # come out 65,536 times too large, whereas the converse would look like EEG.
        raw = mne.io.read_raw_cnt(path, data_format="int32")
        volts = np.median(raw.get_data(stop=min(raw.n_times, 1000)).std(axis=1))
        return raw if volts < 5e-3 else mne.io.read_raw_cnt(path, data_format="int16")
