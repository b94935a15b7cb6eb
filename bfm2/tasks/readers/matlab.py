"""MATLAB files that hold signals, and the labels in or beside them."""

from pathlib import Path
from typing import Any

import mne
import numpy as np
import pandas as pd
from scipy.io import loadmat

from bfm2._base import Json
from bfm2.tasks import montages
from bfm2.tasks.readers.common import Spans, as_raw, as_trials, class_index, consecutive


def read_bcic_iv_2a(file: Path) -> mne.io.BaseRaw:
    """Join the labelled runs of a session, with the average reference."""
    uv = np.concatenate([signal[:, :22] for signal, _, _ in _runs(file)]).T
    return as_raw(uv - uv.mean(axis=0), montages.BCIC_IV_2A, 250)


def bcic_iv_2a_spans(file: Path) -> Spans:
    """Take seconds 2 to 6 of each trial."""
    spans: Spans = []
    offset = -1  # MATLAB counts samples from 1
    for signal, starts, codes in _runs(file):
        for start, code in zip(starts.tolist(), codes.tolist(), strict=True):
            spans.append(
                ((offset + start) / 250 + 2, 4, class_index(code, range(1, 5)))
            )
        offset += len(signal)
    return spans


def read_shu_mi(file: Path) -> mne.BaseEpochs:
    """Read the trials of a session."""
    return as_trials(_variable(file, "data"), montages.SHU_MI, 250)


def shu_mi_spans(file: Path) -> Spans:
    """Read the hand of each trial."""
    codes = _variable(file, "labels")
    return consecutive((class_index(code, (1, 2)) for code in codes), 4)


def read_bcic2020_3(file: Path) -> mne.BaseEpochs:
    """Read the last 3 s of each trial."""
    if file.parent.name == "Test set":
        uv = _hdf5(file, "epo_test/x")
    else:
        uv = _epo(file)[4].T
    return as_trials(uv[..., -768:], montages.ACTICAP, 256)


def bcic2020_3_spans(file: Path) -> Spans:
    """Read one-hot labels, or for the test set a column of the answer sheet."""
    if file.parent.name != "Test set":
        return consecutive(_epo(file)[5].argmax(axis=0).tolist(), 3)
    subject = int(file.name.removeprefix("Data_Sample")[:2])
    sheet = pd.read_excel(file.with_name("Track3_Answer Sheet_Test.xlsx"), header=None)
    codes = sheet.iloc[3:53, 2 * subject].dropna()
    return consecutive((class_index(code, range(1, 6)) for code in codes), 3)


def read_seed_vig(file: Path) -> mne.io.BaseRaw:
    """Read a drive."""
    return as_raw(_fields(_variable(file, "EEG"))[0].T, montages.SEED_VIG, 200)


def seed_vig_spans(file: Path) -> Spans:
    """Read PERCLOS, the share of each 8 s for which the eyes were closed."""
    targets = file.parent.with_name("perclos_labels") / file.name
    return consecutive(_variable(targets, "perclos").astype(float).tolist(), 8)


def read_adhd(file: Path) -> mne.io.BaseRaw:
    """Read the first minute, so that children count alike, at 0.1 µV a unit."""
    return as_raw(_variable(file, file.stem)[: 60 * 128].T / 10, montages.ADHD, 128)


def read_sam_40(file: Path) -> mne.io.BaseRaw:
    """Read a trial of the publisher's cleaned version."""
    return as_raw(_variable(file, "Clean_data"), montages.SAM_40, 128)


def _variable(file: Path, name: str) -> Any:
    with file.open("rb") as stream:
        return loadmat(stream, variable_names=[name], simplify_cells=True)[name]


def _hdf5(file: Path, name: str) -> np.ndarray:
    try:
        import h5py
    except ModuleNotFoundError:
        raise ModuleNotFoundError(
            "MATLAB 7.3 files need h5py. Run pip install h5py, on Python 3.14 if it "
            "has no build for yours."
        ) from None
    with h5py.File(file) as content:
        return content[name][:]


def _fields(struct: Json) -> list[Any]:
    """List the fields of a struct, which the published scripts know by position."""
    return list(struct.values())


def _runs(file: Path) -> list[list[np.ndarray]]:
    """Return the signal, trial starts and codes of each run that has trials."""
    runs = (_fields(run)[:3] for run in _variable(file, "data"))
    return [run for run in runs if len(run[2])]


def _epo(file: Path) -> list[np.ndarray]:
    name = "epo_train" if file.parent.name == "Training set" else "epo_validation"
    return _fields(_variable(file, name))
