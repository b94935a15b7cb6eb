"""Whose windows an estimator takes, which electrodes it reads, and how many."""

import tracemalloc
from dataclasses import replace

import mne
import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import (
    GroupKFold,
    KFold,
    cross_val_predict,
    cross_val_score,
)

import bfm2
from bfm2.benchmarking import probe
from bfm2.benchmarking.baselines import riemann_features
from bfm2.benchmarking.inputs import scalp_channels
from bfm2.data.channels import PAPER_CHANNELS, find_channels
from bfm2.data.convert import to_epochs
from bfm2.data.limits import LIMITS
from tests.toy import toy_windows

CAP = mne.channels.make_standard_montage("biosemi64").ch_names
WHO = np.arange(48) // 8
#: Each person has their own gains, and a label that nothing else tells.
GAINS = np.random.default_rng(0).lognormal(0, 1, (6, 4, 1)).astype("f")
WINDOWS = replace(toy_windows(), data=toy_windows().data * GAINS[WHO])
Y, SHUFFLED = WHO % 2, KFold(2, shuffle=True, random_state=0)


def as_epochs(windows=WINDOWS, **metadata):
    epochs = to_epochs(windows.data, windows.preprocessing)
    with mne.use_log_level("error"):
        epochs.metadata = pd.DataFrame(metadata) if metadata else None
    return epochs


@pytest.mark.parametrize("X", [WINDOWS, as_epochs(Subject=WHO)], ids=type)
def test_no_route_tests_on_people_whose_labels_were_fitted(X):
    classifier, strict = bfm2.Classifier("band-power"), {"error_score": "raise"}
    with pytest.raises(ValueError, match="has seen.*within_subject=True"):
        cross_val_predict(classifier, X, Y, cv=SHUFFLED)
    with pytest.raises(ValueError, match="has seen"):
        cross_val_score(classifier, X, Y, cv=SHUFFLED, scoring="roc_auc", **strict)
    assert len(cross_val_predict(classifier, X, Y, groups=WHO, cv=GroupKFold(3))) == 48
    classifier.set_params(within_subject=True)
    assert cross_val_score(classifier, X, Y, cv=SHUFFLED, **strict).min() > 0.8


@pytest.mark.parametrize("model", ["band-power", "eegnet"])
def test_only_the_very_windows_that_were_fitted_may_be_predicted(model, tmp_path):
    epochs = as_epochs(participant_id=WHO)
    fitting = bfm2.Classifier(model, epochs=int(model == "eegnet"))
    fitting.fit(epochs[::2], Y[::2]).save(tmp_path)
    classifier = bfm2.Classifier.load(tmp_path)
    assert len(classifier.predict(epochs[:8:2])) == 4
    with pytest.raises(ValueError, match=r"\(subject 0\)"):
        classifier.predict(as_epochs(subject=WHO.astype(float))[:8])


def test_a_recording_gives_a_person_away_without_an_id():
    unnamed = replace(WINDOWS, table=WINDOWS.table.assign(subject=None))
    classifier = bfm2.Classifier("band-power").fit(unnamed[:28])
    assert len(classifier.predict(unnamed[32:])) == 16
    with pytest.raises(ValueError, match="has seen s0-3"):
        classifier.predict(unnamed[28:])


def test_people_of_pretraining_may_be_predicted():
    model = bfm2.untrained("cbramod-tiny")
    model.card = model.card.having_seen(WINDOWS)
    assert len(bfm2.Classifier(model).fit(WINDOWS[:32]).predict(WINDOWS[32:])) == 16


def test_a_class_that_shows_outside_the_19_electrodes_is_found():
    x = np.random.default_rng(0).normal(0, 1e-5, (32, 64, 400))
    x[1::2, CAP.index("FC3")] *= 3
    x[1::2, CAP.index("FC4")] *= 3
    epochs = mne.EpochsArray(x, mne.create_info(CAP, 200, "eeg"), verbose="error")
    y = np.arange(16) % 2
    every, few = (
        bfm2.Classifier("band-power", channels=channels).fit(epochs[:16], y)
        for channels in (None, PAPER_CHANNELS)
    )
    assert len(every.card_.preprocessing.channels) == 64
    assert every.score(epochs[16:], y) == 1 > few.score(epochs[16:], y)


@pytest.mark.parametrize(
    ("scalp", "others"),
    [
        (["EEG Fp1-LE", "EEG T7-LE", "EEG Cz-LE"], ["ECG", "EEG A2-A1", "M1", "EMG1"]),
        (["Fp1-F7", "F7-T7", "T7-P7"], ["ECG"]),
        (["Fp1-CPz", "C3-CPz", "C4-CPz", "Cz-CPz"], ["ECG"]),
        ([f"{bank}{n}" for bank in "ABCD" for n in range(1, 33)], ["Status", "EXG1"]),
        ([*(f"E{n}" for n in range(1, 33)), "Cz"], ["ECG"]),
    ],
)
def test_scalp_electrodes_are_told_from_other_signals(scalp, others):
    names = [*scalp, *others, "O1", "Fpz"]
    info = mne.create_info(names, 200, ["eeg"] * (len(names) - 1) + ["eog"])
    info["bads"] = ["O1"]
    raw = mne.io.RawArray(np.ones((len(names), 9)), info, verbose="error")
    found = find_channels(scalp_channels(raw), names)
    assert sorted(found) == [(row, None) for row in range(len(scalp))]


def test_covariances_of_a_dense_cap_grow_linearly_and_read_every_channel():
    x = np.random.default_rng(0).normal(size=(1, 128, 200))
    assert riemann_features(x).shape[1] == 8 * 5 * 16 * 17 // 2
    louder = x * (1 + np.eye(128))[:, :, None]
    assert abs(riemann_features(louder[::9]) - riemann_features(x)).max(1).min() > 0.5


def test_a_probe_holds_one_more_copy_of_its_features(monkeypatch):
    monkeypatch.setattr(probe, "TUNING_WINDOWS", 100)
    x = np.random.default_rng(0).standard_normal((10_000, 200), np.float32)
    tracemalloc.start()
    probe.fit_probe([x], np.arange(len(x)) % 2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.5 * x.nbytes


@pytest.mark.parametrize(
    "name", ["values in a window for a network", "feature values in memory", "classes"]
)
def test_a_limit_is_refused_by_name_before_any_fit(name, monkeypatch):
    monkeypatch.setitem(LIMITS, name, 1)
    monkeypatch.setattr(probe, "KernelRidge", None)
    with pytest.raises(ValueError, match=f"{name} are past the limit of 1"):
        bfm2.Classifier("cbramod-tiny").fit(WINDOWS[np.arange(600) % 48])
