import mne
import numpy as np
import pytest
from eeg_files import (
    THREE,
    make_epochs,
    make_raw,
    noise,
    relative_error,
    write_brainvision,
    write_edf,
    write_eeglab,
)

from bfm2.data.convert import to_array, to_epochs
from bfm2.data.windows import Preprocessing

MODEL = Preprocessing(THREE, seconds=5)


def test_a_raw_or_file_is_cut_as_prepare_cuts_it(run, tmp_path):
    for source in (make_raw(), write_edf(tmp_path / "a.edf")):
        np.testing.assert_array_equal(to_array(source, MODEL), run(source).data)
    np.testing.assert_array_equal(
        to_array(source, MODEL, 2), run(source, seconds=2).data
    )


def test_windows_are_matched_by_name(run):
    windows = run(make_raw())
    x = to_array(windows, Preprocessing(["T7", "Fp1-F7"]))
    assert x.shape == (4, 2, 1000)
    np.testing.assert_array_equal(x[:, 0], windows.data[:, 2])
    np.testing.assert_array_equal(x[3][1], windows.data[3, 0] - windows.data[3, 1])
    with pytest.raises(ValueError, match="channels O1 are missing"):
        to_array(windows, Preprocessing(["O1"]))


@pytest.mark.parametrize(("sfreq", "n_times"), [(250, 751), (400, 1201), (128, 384)])
def test_each_epoch_gives_one_window(sfreq, n_times):
    def waves(t):
        hz = np.arange(5, 35).reshape(10, 3, 1)
        return 20 * np.cos(2 * np.pi * hz * t)

    x = waves(np.arange(n_times) / sfreq) + 400
    y = to_array(make_epochs(x[:, ::-1], ["T7", "f7", "FP1"], sfreq), MODEL)
    assert y.shape[:2] == (10, 3) and abs(y.shape[2] - n_times * 200 / sfreq) < 1
    expected = waves(np.arange(y.shape[2]) / 200) / 100
    assert relative_error(y[..., :-4], expected[..., :-4]) < 0.02  # the end is mirrored


def test_generated_epochs_are_not_filtered_twice(tmp_path):
    x = (noise(12, 2, 200).reshape(4, 3, 400) / 100).astype("float32")
    epochs = to_epochs(x, MODEL)
    np.testing.assert_allclose(epochs.get_data(units="uV"), 100 * x, rtol=1e-6)
    assert np.isfinite([ch["loc"][:3] for ch in epochs.info["chs"]]).all()
    np.testing.assert_array_equal(to_array(epochs[1:], MODEL), x[1:])
    epochs.save(tmp_path / "a-epo.fif", verbose="error")
    saved = mne.read_epochs(tmp_path / "a-epo.fif", verbose="error")
    for source in (saved, tmp_path / "a-epo.fif"):
        np.testing.assert_allclose(to_array(source, MODEL, 2), x, rtol=1e-5, atol=1e-6)
    narrower = Preprocessing(THREE, band=(1, 20))
    assert to_array(epochs, narrower).std() < 0.6 * x.std()


def test_bipolar_epochs_have_no_positions():
    assert to_epochs(np.ones((1, 1, 9)), Preprocessing(["C3-P3"])).get_montage() is None


def test_mistakes_are_refused():
    with pytest.raises(TypeError, match="no units, sample rate or channel names"):
        to_array(np.zeros((2, 3, 1000)), MODEL)
    with pytest.raises(ValueError, match="cannot be scalp EEG"):
        to_array(make_epochs(1e6 * noise(6).reshape(2, 3, -1)), MODEL)
    with pytest.raises(ValueError, match="no stretch of 30 s"):
        to_array(make_raw(), MODEL, seconds=30)
    with pytest.raises(ValueError, match=r"shape \(n_windows, 3, n_times\)"):
        to_epochs(np.zeros((2, 4, 100)), MODEL)


def test_bridging_nan_is_not_silent(caplog):
    x = noise()
    x[1] = np.nan
    assert np.isfinite(to_array(make_raw(x), MODEL)).all()
    assert "4 windows are flawed (NaN)" in caplog.text


@pytest.mark.parametrize("sfreq", [128, 200, 250])
def test_epochs_from_zero_to_two_seconds_last_two_seconds(sfreq):
    epochs = make_epochs(
        noise(seconds=3, sfreq=sfreq)[None, :, : 2 * sfreq + 1], sfreq=sfreq
    )
    assert to_array(epochs, Preprocessing(THREE)).shape == (1, 3, 400)


@pytest.mark.parametrize("seconds", [2, 12])
def test_a_file_of_trials_gives_the_rows_of_its_epochs(tmp_path, seconds):
    trials = noise(9, seconds).reshape(3, 3, -1)
    expected = to_array(make_epochs(trials), MODEL)
    assert expected.shape == (3, 3, 200 * seconds)
    make_epochs(trials).save(tmp_path / "trials.fif", verbose="error")
    header = write_brainvision(tmp_path / "a.vhdr", np.hstack(trials))
    segments = f"SegmentDataPoints={250 * seconds}\n[Binary"
    header.write_text(header.read_text().replace("[Binary", segments))
    eeglab = write_eeglab(tmp_path / "b.set", trials.transpose(1, 2, 0))
    for file in (tmp_path / "trials.fif", header, eeglab):
        np.testing.assert_allclose(to_array(file, MODEL), expected, atol=1e-5)


def test_a_dead_channel_is_named(caplog):
    to_array(make_raw(noise() * [[1], [0], [1]]), MODEL)
    assert "dead: F7" in caplog.text
