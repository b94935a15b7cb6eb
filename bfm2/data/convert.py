"""Between MNE's objects, in volts, and the arrays that the models take."""

import json
import logging
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeGuard

import joblib
import mne
import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from bfm2._base import SFREQ, UNIT_VOLTS, Json, WindowArray
from bfm2.data.channels import Derivation, Reference, canonical, find_channels
from bfm2.data.cutting import TOO_LARGE
from bfm2.data.entries import blank_entry
from bfm2.data.filesets import EPOCHS_SUFFIXES
from bfm2.data.formats import MneData
from bfm2.data.limits import check_limit
from bfm2.data.preparation import list_preparations
from bfm2.data.recordings import ARRAY_REFUSED
from bfm2.data.signals import Signals, pending_projector
from bfm2.data.windows import LazyWindows, Preprocessing, Windows, derive

logger = logging.getLogger("bfm2")
STAMP = "Preprocessed by bfm2: "

#: What a model can be applied to. scikit-learn hands over a fold of Epochs as a list.
type EEG = Windows | MneData | str | Path | list[mne.BaseEpochs]


def to_array(
    source: EEG,
    preprocessing: Preprocessing,
    seconds: float | None = None,
) -> WindowArray:
    """EEG in a model's channels, reference, rate, band and units, as float32 windows.

    Windows keep their length and filters, and are read only as they are indexed.
    A Raw or a file is cut as :func:`bfm2.prepare` would, into ``seconds`` if given.
    Trials, as Epochs or in a file, give one window each, without a last sample that
    lies just past a whole second. Those from :func:`to_epochs` are not filtered again.
    """
    if isinstance(source, Windows):
        found = _find(
            "The windows",
            preprocessing,
            source.channels,
            source.preprocessing.reference,
        )
        if found == [(row, None) for row in range(len(source.channels))]:
            return source.data
        return LazyWindows(source.data, np.arange(len(source)), found)
    if _is_epochs_list(source):
        return np.concatenate([to_array(epochs, preprocessing) for epochs in source])
    if not isinstance(source, MneData | str | Path):
        raise TypeError(
            f"Expected Windows, a Raw, Epochs or a path, not {type(source).__name__}. "
            + ARRAY_REFUSED
        )
    if isinstance(source, str | Path) and str(source).endswith(EPOCHS_SUFFIXES):
        source = mne.read_epochs(source, verbose="error")
    if isinstance(source, mne.BaseEpochs) and _has_filters(source, preprocessing):
        x = source.get_data(copy=False, verbose="error") / UNIT_VOLTS
        if (projector := pending_projector(source.info)) is not None:
            x = projector @ x
        given = Preprocessing(**stamped_filters(source)).reference
        found = _find("The epochs", preprocessing, source.ch_names, given)
        return derive(x.astype(np.float32), found)
    if seconds is not None and not isinstance(source, mne.BaseEpochs):
        preprocessing = replace(preprocessing, seconds=seconds)

    one, *others = list_preparations(source, preprocessing)
    if others:
        raise ValueError(
            f"{source} holds several recordings. Pass it to bfm2.prepare first, whose "
            "table says which window is whose."
        )
    entry = blank_entry(one.name, None)
    try:
        signals = one.open()
        if length := _trial_seconds(signals):
            preprocessing = replace(preprocessing, seconds=length)
            one = replace(one, preprocessing=preprocessing)
        size = round(len(preprocessing.channels) * signals.seconds * SFREQ)
        check_limit("values in memory", size, "Pass it to bfm2.prepare first.")
        blocks = list(one.windows(entry, signals=signals))
    except MemoryError:
        raise
    except Exception as error:
        raise ValueError(f"{one.name}: {one.explain(error)}") from error
    if not blocks:
        raise ValueError(
            f"{one.name}: it has no stretch of {preprocessing.seconds:g} s without a "
            "gap or a BAD annotation. Pass fewer seconds."
        )
    # There is no report here, so say what one would have said.
    faults = Counter(flaw for flaw in entry["flaws"] if flaw not in ("", TOO_LARGE))
    for fault, count in faults.items():
        logger.warning("%s: %d windows are flawed (%s).", one.name, count, fault)
    if faults and entry["notes"]:
        logger.warning("%s: %s.", one.name, "; ".join(entry["notes"]))
    for reason, count in entry["dropped"].items():
        logger.warning("%s: %d windows were left out (%s).", one.name, count, reason)
    return np.concatenate(blocks)


def to_windows(
    source: EEG, wanted: Preprocessing, y: ArrayLike | None = None
) -> Windows:
    """:func:`to_array` with a table, which has the labels ``y`` if they are given."""
    data = to_array(source, wanted)
    wanted = replace(wanted, seconds=data.shape[-1] / SFREQ)
    if isinstance(source, Windows):
        windows = replace(source, data=data, preprocessing=wanted)
    else:
        blank: Json = {"file": "", "onset": 0, "clean": True}
        blank |= dict.fromkeys(["subject", "recording"])
        table = pd.DataFrame(blank, range(len(data)))
        windows = Windows(data, wanted, table, pd.DataFrame(), joblib.hash(data))
    if y is None:
        return windows
    if missing := pd.isna(np.array(y, object)).sum():
        raise ValueError(f"{missing} of {np.size(y)} windows have no label.")
    if len(y := np.asarray(y)) != len(data):
        raise ValueError(f"There are {len(data)} windows but {len(y)} labels.")
    labels = y.tolist() if y.ndim == 1 else [*map(tuple, y.tolist())]
    return replace(windows, table=windows.table.assign(label=labels))


def to_epochs(array: WindowArray, preprocessing: Preprocessing) -> mne.EpochsArray:
    """Windows as MNE Epochs in volts, with positions for known electrodes."""
    volts = np.asarray(array, np.float64) * UNIT_VOLTS
    names = list(preprocessing.channels)
    if volts.ndim != 3 or volts.shape[1] != len(names):
        raise ValueError(
            f"Expected an array of shape (n_windows, {len(names)}, n_times), not "
            f"{volts.shape}."
        )
    info = mne.create_info(names, SFREQ, "eeg")
    info["description"] = _stamp(preprocessing)
    montage = mne.channels.make_standard_montage("colin27_1005")
    if {*names} & {*montage.ch_names}:
        info.set_montage(montage, on_missing="ignore", verbose="error")
    return mne.EpochsArray(volts, info, verbose="error")


def stamped_filters(source: EEG) -> Json:
    """The filters and reference of epochs from :func:`to_epochs`, or nothing."""
    source = source[0] if _is_epochs_list(source) else source
    text = isinstance(source, mne.BaseEpochs) and source.info["description"] or ""
    stamp = re.fullmatch(STAMP + r"(\{.*\})", text)
    return json.loads(stamp[1]) if stamp else {}


def _is_epochs_list(source: EEG) -> TypeGuard[list[mne.BaseEpochs]]:
    listed = source if isinstance(source, list) else []
    return bool(listed) and all(isinstance(item, mne.BaseEpochs) for item in listed)


def _stamp(preprocessing: Preprocessing) -> str:
    """Say how epochs were filtered, in a field that survives slicing and saving."""
    filters = preprocessing.as_json()
    del filters["channels"], filters["seconds"]
    return STAMP + json.dumps(filters)


def _has_filters(epochs: mne.BaseEpochs, wanted: Preprocessing) -> bool:
    if epochs.info["sfreq"] != SFREQ or not (stamp := stamped_filters(epochs)):
        return False
    given = Preprocessing(**stamp)
    return (given.band, given.mains_hz) == (wanted.band, wanted.mains_hz)


def _trial_seconds(signals: Signals) -> float | None:
    """The length of the one window that each trial gives, if they are equal trials."""
    sfreq = max(signals.rates)
    n_times, *others = {round(trial.duration * sfreq) for trial in signals.segments}
    if others or not signals.are_trials:
        return None
    # MNE includes both ends, so epochs from 0 to 2 s are one sample over 2 s.
    whole = round((n_times - 1) / sfreq, 6)
    if whole and whole.is_integer():
        return whole
    # A tie rounds down, so that the window fits in every epoch.
    return int(n_times / sfreq * SFREQ + 0.499) / SFREQ


def _find(
    what: str, wanted: Preprocessing, labels: Sequence[str], given: Reference
) -> list[Derivation]:
    """Channels from those of windows, which have the reference that is ``given``."""
    if tuple(labels) == wanted.channels and wanted.reference in (None, given):
        return [Derivation(row) for row in range(len(labels))]
    # The average of other channels is another average.
    has_it = wanted.reference == given and (
        given != "average" or {*map(canonical, labels)} == {*wanted.channels}
    )
    try:
        reference = None if has_it else wanted.reference
        return find_channels(wanted.channels, labels, reference=reference)
    except ValueError as error:
        raise ValueError(f"{what}: {error}") from None
