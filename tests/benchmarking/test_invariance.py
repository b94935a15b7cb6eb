"""EEG that was processed otherwise gets the right answer, the prior or a refusal."""

import json
import pickle
from dataclasses import replace
from functools import cache
from pathlib import Path

import mne
import numpy as np
import pytest
from scipy.signal import butter, sosfiltfilt
from scipy.special import logit

import bfm2
from bfm2.checkpoint.views import View
from bfm2.data.convert import to_epochs
from tests.toy import toy_windows

CHANNELS = ("F3", "F4", "C3", "C4", "O1", "O2")
HZ = np.fft.rfftfreq(400, 1 / 200)


def cohort(seed, n=48):
    """Pink noise that neighbours share. Class 1 has more alpha at the back, and more
    gamma and amplitude everywhere, which other processing takes away or fakes."""
    rng, y = np.random.default_rng(seed), np.arange(n) % 2
    colour = np.tile((1 + HZ) ** -0.7, (n, 6, 1))
    colour[y == 1, 4:] *= 1 + 3 * (abs(HZ - 10) <= 2)
    colour[y == 1] *= 2 + 4 * (HZ > 36)
    sources = np.fft.irfft(np.fft.rfft(rng.normal(size=(n, 6, 400))) * colour)
    x = 0.6 ** abs(np.arange(6) - np.arange(6)[:, None]) @ sources / 2
    windows = toy_windows(n, CHANNELS, 2, seed)
    return replace(windows, data=x.astype("f"), table=windows.table.assign(label=y))


TRAIN, TEST = cohort(0), cohort(1)
Y = TEST.table["label"].to_numpy()


def holding(x, windows=TEST):
    return replace(windows, data=np.asarray(x, "f"))


def passing(low, high, windows=TEST):
    waves = np.fft.rfft(windows.data) * ((low <= HZ) & (high >= HZ))
    return holding(np.fft.irfft(waves), windows)


@cache
def fitted(kind="plain", invariant=None):
    if kind == "tuned":
        recipe = {"batch_size": 8, "head": "moments", "learning_rate": 0.01}
        return bfm2.Classifier("eegnet", epochs=2, recipe=recipe).fit(TRAIN)
    if kind == "regressor":
        return bfm2.Regressor("plain").fit(TRAIN, 50 + 10.0 * Y)
    model = bfm2.untrained("cbramod-tiny") if kind == "network" else kind
    return bfm2.Classifier(model, invariant=invariant).fit(TRAIN)


def unguarded(windows):
    """The control: a read-out of the EEG as recorded, with nothing checked."""
    control = fitted(invariant=False)
    features = control.extractor()(windows, View())
    probe = control.readouts_[0, 100]
    return replace(probe, metric=0).predict(features, False)[:, 1]


@pytest.mark.parametrize("kind", ["plain", "network", "tuned"])
@pytest.mark.parametrize("seed", range(3))
def test_no_reference_or_gain_changes_an_answer(kind, seed):
    rng = np.random.default_rng(seed)
    weights, gain = rng.dirichlet(np.full(6, 0.3)), rng.choice([0.1, 10])
    referenced = TEST.data - (weights @ TEST.data)[:, None]
    expected = fitted(kind).predict_proba(TEST)
    for x in (referenced, gain * TEST.data):
        said = fitted(kind).predict_proba(holding(x))
        np.testing.assert_allclose(said, expected, atol=1e-3)
        assert abs(unguarded(holding(x)) - unguarded(TEST)).max() > 0.01
    assert np.ptp(expected[:, 1]) > 0.01


@pytest.mark.parametrize("kind", ["plain", "network"])
@pytest.mark.parametrize("seed", range(4))
def test_another_pass_band_gets_the_right_answer(kind, seed):
    rng = np.random.default_rng(seed)
    band = rng.uniform(0.5, 4), rng.uniform(24, 34)
    sloping = sosfiltfilt(butter(6, band, "band", fs=200, output="sos"), TEST.data)
    for windows in (passing(*band), holding(sloping)):
        right = fitted(kind).predict_proba(windows)[range(48), Y]
        assert np.mean(right > 0.5) > 0.9 and np.median(right) > 0.8
    assert np.mean((unguarded(passing(*band)) > 0.5) == Y) < 0.7


def test_a_low_rate_is_judged_from_the_signal_and_not_from_info():
    epochs = to_epochs(TEST.data, TEST.preprocessing).resample(64, verbose="error")
    again = epochs.copy().resample(200, verbose="error").get_data()
    hidden = mne.EpochsArray(again, mne.create_info(CHANNELS, 200, "eeg"), verbose=0)
    for source in (epochs, hidden):
        assert np.mean(fitted().predict(source) == Y) > 0.9
    assert np.mean((unguarded(holding(again * 1e4)) > 0.5) == Y) < 0.7


def test_each_window_of_a_mixed_recording_has_its_own_band():
    x = np.where((np.arange(48) % 8 < 2)[:, None, None], passing(1, 30).data, TEST.data)
    assert np.median(fitted().predict_proba(holding(x))[1::8, 1]) > 0.8


def test_a_wider_band_than_in_training_gets_the_right_answer_or_is_refused():
    narrow = bfm2.Classifier("plain").fit(passing(1, 30, TRAIN))
    assert np.median(narrow.predict_proba(TEST)[range(48), Y]) > 0.8
    with pytest.raises(ValueError, match="holds .*75 Hz, which the training windows"):
        bfm2.Classifier("plain").fit(passing(8, 13, TRAIN)).predict(TEST)


def test_a_store_with_other_filters_is_read_in_the_band_that_both_pass():
    settings = replace(TEST.preprocessing, band=(1, 30))
    assert fitted().score(replace(passing(1, 30), preprocessing=settings)) > 0.9


def test_a_regressor_reads_another_band_too():
    assert abs(fitted("regressor").predict(passing(1, 30)) - 50 - 10 * Y).mean() < 2


@pytest.mark.parametrize("kind", ["plain", "regressor", "tuned"])
def test_too_little_band_or_window_is_refused_by_name(kind):
    with pytest.raises(ValueError, match="s1-0 lacks 0–4 and 20–75 Hz"):
        fitted(kind).predict(passing(8, 13))
    with pytest.raises(ValueError, match="last 0.8 s, and the training windows 2 s"):
        fitted(kind).predict(holding(TEST.data[..., :160]))
    assert len(fitted(kind).predict(holding(TEST.data[..., :320]))) == 48


@pytest.mark.parametrize("call", [bfm2.predict, bfm2.evaluate])
def test_a_fine_tuned_model_refuses_what_it_cannot_read(call, tmp_path):
    bfm2.finetune("eegnet", TRAIN, None, tmp_path, epochs=1)
    call(tmp_path, TEST)
    for windows, message in [
        (passing(0, 30), "lacks 35–75 Hz"),
        (holding(TEST.data - TEST.data.mean(1, keepdims=True)), "another reference"),
        (holding(TEST.data / 10), r"0\.\d+ times the amplitude"),
        (holding(0 * TEST.data), "48 of 48 windows are flat"),
    ]:
        with pytest.raises(ValueError, match=message):
            call(tmp_path, windows)


def test_a_run_does_not_resume_on_another_view_of_its_windows(tmp_path):
    bfm2.finetune("eegnet", TRAIN, None, tmp_path, epochs=1)
    with pytest.raises(ValueError, match="Cannot resume.*invariant"):
        bfm2.finetune("eegnet", TRAIN, None, tmp_path, epochs=1, invariant=True)


def test_a_longer_window_is_the_mean_of_its_pieces():
    joined = holding(np.concatenate([TEST.data, TEST.data[::-1]], 2))
    each = fitted().predict_proba(TEST)
    expected = (each + each[::-1]) / 2
    np.testing.assert_allclose(fitted().predict_proba(joined), expected, atol=1e-4)


@pytest.mark.parametrize("value", [0, np.nan, 3.0])
@pytest.mark.parametrize("kind", ["plain", "regressor", "tuned"])
def test_flat_windows_are_refused_by_name(kind, value):
    x = TEST.data.copy()
    x[[3, 20]] = value
    with pytest.raises(ValueError, match=r"2 of 48 .*: 3, 20 \(.* at 6 s of s1-0\)"):
        fitted(kind).predict(holding(x))


@pytest.mark.parametrize("value", [0, np.nan])
def test_a_flat_stretch_of_a_recording_is_refused_though_filters_ring_into_it(value):
    volts = np.hstack(TEST.data[:12]) * 1e-4
    volts[:, 1600:2800] = value
    raw = mne.io.RawArray(volts, mne.create_info(CHANNELS, 200, "eeg"), verbose=0)
    with pytest.raises(ValueError, match="flat, zero or NaN.* 5"):
        fitted().predict(raw)


def test_flat_training_windows_are_left_out():
    x = TRAIN.data.copy()
    x[:2], x[2:4] = 0, np.nan
    with_flat, without = (
        bfm2.Classifier("plain").fit(w) for w in (holding(x, TRAIN), TRAIN[4:])
    )
    np.testing.assert_allclose(
        with_flat.predict_proba(TEST), without.predict_proba(TEST), atol=1e-4
    )


@pytest.mark.parametrize("name", ["white", "uncorrelated", "mislabelled"])
def test_what_is_far_from_the_training_eeg_gets_the_prior(name):
    windows = holding(
        {
            "white": np.random.default_rng(0).normal(0, 0.1, TEST.shape),
            "uncorrelated": np.stack([TEST.data[c::6, c] for c in range(6)], 1)[Y * 7],
            "mislabelled": TEST.data[:, [0, 3, 5, 1, 4, 2]],
        }[name]
    )
    assert np.median(abs(fitted().predict_proba(windows) - 0.5)) < 0.02
    assert np.median(abs(fitted("regressor").predict(windows) - 55)) < 0.2
    assert np.median(abs(unguarded(windows) - 0.5)) > 0.2


def test_a_rare_and_extreme_class_is_not_taken_for_far_off_input():
    def with_seizures(windows, rows):
        x, y = windows.data.copy(), np.isin(range(len(windows)), rows)
        x[y, :2] += 3 * np.sin(2 * np.pi * 3 * np.arange(400) / 200)
        return holding(x, windows), y

    train, y = with_seizures(cohort(2, n=1200), [7, 500, 1100])
    test, truth = with_seizures(TEST, [3, 4])
    said = bfm2.Classifier("band-power").fit(train, y).predict_proba(test)[:, 1]
    assert said[truth].min() > 0.9 and said[~truth].max() < 0.1


def test_labels_that_lie_in_what_all_electrodes_share_are_read_as_recorded():
    train, test = toy_windows(), toy_windows(seed=1)
    classifier = bfm2.Classifier("plain").fit(train)
    assert classifier.score(test) == 1
    assert bfm2.Classifier("plain", invariant=True).fit(train).score(test) < 0.7
    with pytest.raises(ValueError, match="another reference"):
        classifier.predict(holding(test.data - test.data.mean(1)[:, None], test))


def test_saving_or_pickling_keeps_every_band_and_no_training_window(tmp_path):
    classifier = bfm2.Classifier("plain").fit(TRAIN)
    pickled = pickle.dumps(classifier)
    assert TRAIN.data[0, 0].tobytes() not in pickled
    classifier.save(tmp_path)
    for again in (pickle.loads(pickled), bfm2.Classifier.load(tmp_path)):
        for windows in (TEST, passing(4, 28)):
            expected = fitted().predict_proba(windows)
            np.testing.assert_allclose(again.predict_proba(windows), expected)


def test_the_benchmark_scores_a_flat_window_as_a_guess(tmp_path):
    x = TRAIN.data.copy()
    x[:2] = 0
    found = bfm2.benchmark({"a": "plain"}, holding(x, TRAIN), tmp_path, repeats=1)
    assert found.table()["score"].item() == pytest.approx(47 / 48)


def test_format_2_gives_its_recorded_answers_in_each_band():
    folder = Path(__file__).parents[1] / "format-2"
    classifier = bfm2.Classifier.load(folder / "classifier")
    expected = json.loads((folder / "classifier.json").read_text())
    for band in [(0, 100), (1, 30), (4, 28)]:
        said = classifier.predict_proba(passing(*band)[:8])[:, 1]
        np.testing.assert_allclose(logit(said), expected[str(band)], atol=0.01)
    with pytest.raises(ValueError, match="has seen"):
        classifier.predict(holding(TEST.data, TRAIN))
