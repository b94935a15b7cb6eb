"""Which files are recordings, and opening one in any format that MNE reads."""

import io
import re
import shutil
import tempfile
import warnings
import weakref
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from glob import escape
from pathlib import Path
from typing import TypeAlias

import mne
import numpy as np
import pandas as pd

from bfm2._base.hashing import EDF_SUFFIXES
from bfm2.data.edf import open_edf
from bfm2.data.signals import BREAKS, Signals, from_mne
from bfm2.data.tables import read_table, to_numbers

MneData: TypeAlias = mne.io.BaseRaw | mne.BaseEpochs

EPOCHS_SUFFIXES = ("epo.fif", "epo.fif.gz")
_SUFFIXES = (
    ".edf", ".bdf", ".gdf", ".vhdr", ".ahdr", ".fif", ".fif.gz", ".set", ".cnt",
    ".mff", ".mefd", ".nxe", ".cdt", ".nedf", ".lay", ".ns3",
)  # fmt: skip
# Suffixes that count only beside a header: Nicolet, Nihon Kohden and Curry 7.
_PAIRED = {".data": (".head",), ".eeg": (".21e", ".pnt", ".log"), ".dat": (".dap",)}


def is_recording(name: str, siblings: set[str]) -> bool:
    """Tell by lower-case names whether a file in a folder is a recording to open."""
    stem, suffix = Path(name).stem, Path(name).suffix
    if suffix in _PAIRED:
        paired = any(stem + other in siblings for other in _PAIRED[suffix])
        return paired and stem + ".vhdr" not in siblings
    return name.endswith(_SUFFIXES)


def is_later_part(path: Path) -> bool:
    """Tell whether MNE reads this file along with the first part of a split FIF."""
    name = re.sub(r"_split-\d+", "_split-01", re.sub(r"-\d+\.fif$", ".fif", path.name))
    first = path.with_name(name)
    if path.suffix != ".fif" or first == path or not first.exists():
        return False
    if name.endswith(EPOCHS_SUFFIXES):
        return True
    with suppress(Exception):  # a damaged first part is reported in its own turn
        parts = mne.io.read_raw_fif(first, verbose="error").filenames
        return any(path.samefile(part) for part in parts)
    return False


def companions(path: Path) -> list[Path]:
    """Return a file and those beside it that may hold its samples, marks or header."""
    found = {path, *_bids_sidecars(path)}
    if path.suffix.lower() not in EDF_SUFFIXES[:2]:
        found.update(path.parent.glob(f"{escape(path.stem)}.*"))
        found.update(path.parent.glob(f"{escape(path.stem)}-[0-9]*.fif"))
        found.update(path.parent / name for name in _brainvision(path, r"\w+File"))
    return sorted(other for other in found if other == path or other.is_file())


def open_signals(
    source: Path | MneData, read: Callable[[Path], MneData] | None = None
) -> Signals:
    """Open a file, with ``read`` if it is given, or an MNE object."""
    if not isinstance(source, Path):
        return _from_mne(source)
    if source.is_file() and source.stat().st_size == 0:
        raise ValueError("it is empty. Copy or export it again.")
    if read is None and source.suffix.lower() in EDF_SUFFIXES:
        signals = open_edf(source)
    else:
        # MNE warns of much that does not matter here, and only warns of a cut FIF.
        with (
            warnings.catch_warnings(record=True) as caught,
            mne.use_log_level("WARNING"),
        ):
            warnings.simplefilter("always")
            signals = _from_mne((read or _read_with_mne)(source))
        n_samples = round(signals.seconds * signals.rates[0])
        if any(int(n) > n_samples for n in _brainvision(source, "DataPoints")) or any(
            re.match("Invalid tag|Number of records", str(w.message)) for w in caught
        ):
            raise ValueError(
                "it is truncated: it holds less than its header claims. Copy or "
                "export it again."
            )
        if read is not None or not signals.files:
            signals.files = [source]
    _add_bids_marks(signals, source)
    return replace(signals)  # which splits it anew at any break among the marks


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


def _read_with_mne(path: Path) -> MneData:
    if path.suffix != path.suffix.lower():
        return _read_upper_case(path)
    name = path.name.lower()
    if name.endswith(".data"):
        return mne.io.read_raw_nicolet(path, ch_type="eeg")
    if name.endswith(EPOCHS_SUFFIXES):
        return mne.read_epochs(path)
    if name.endswith(".cnt"):
        with path.open("rb") as stream:
            if stream.read(4) not in (b"RIFF", b"RF64"):  # those are ANT's
                return _read_neuroscan(path)
        return mne.io.read_raw_ant(path)
    try:
        return mne.io.read_raw(path)
    except TypeError:  # how MNE refuses an EEGLAB file of trials
        if name.endswith(".set"):
            return mne.read_epochs_eeglab(path)
        raise


def _read_upper_case(path: Path) -> MneData:
    """Several of MNE's readers insist on lower-case suffixes, so give them links."""
    lower = path.with_suffix(path.suffix.lower())
    if lower.exists() and lower.samefile(path):  # the file system ignores case
        return _read_with_mne(lower)
    links = Path(tempfile.mkdtemp())
    try:
        for file in (path, *companions(path)):
            for name in {file.name, file.stem + file.suffix.lower()}:
                with suppress(FileExistsError):
                    (links / name).symlink_to(file.resolve())
        data = _read_with_mne(links / lower.name)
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


def _brainvision(path: Path, key: str) -> list[str]:
    """Return the values of a key in a BrainVision header; none for other files."""
    if path.suffix.lower() != ".vhdr" or not path.is_file():
        return []
    text = path.read_text("utf-8", errors="replace")
    return [value.strip() for value in re.findall(rf"(?m)^{key}=(.+)$", text)]


def _bids_sidecars(path: Path) -> list[Path]:
    if not (path.name.startswith("sub-") and path.stem.endswith("_eeg")):
        return []
    names = (f"{path.stem[:-3]}{kind}.tsv" for kind in ("channels", "events"))
    return [path.with_name(name) for name in names if path.with_name(name).is_file()]


def _add_bids_marks(signals: Signals, path: Path) -> None:
    """Add the bad channels and stretches that BIDS keeps outside the recording."""
    for sidecar in _bids_sidecars(path):
        # Only ASCII columns are read, so a stray byte in "µV" does no harm.
        text = sidecar.read_text("utf-8-sig", errors="replace")
        if not text.strip():
            continue
        cells = pd.read_table(io.StringIO(text), dtype=str, keep_default_na=False)
        if sidecar.name.endswith("channels.tsv"):
            table = read_table(cells, ["name"], ["status"])
            signals.bad_labels += table["name"][table["status"] == "bad"].tolist()
            continue
        table = read_table(cells, ["onset"], ["duration", "trial_type", "value"])
        table = table.replace({"duration": {"n/a": "0", "": "0"}})
        for column in ("trial_type", "value"):
            marks = table[table[column].str.lower().str.startswith(("bad", *BREAKS))]
            onsets, durations = (to_numbers(marks, c) for c in ("onset", "duration"))
            signals.annotations += zip(onsets, durations, marks[column], strict=True)
