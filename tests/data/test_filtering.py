import mne
import numpy as np
import pytest
from eeg_files import THREE, make_raw, noise, relative_error, write_edf
from scipy import signal

from benchmarks.yardstick.mne_preprocess import mne_windows
from bfm2.data.filtering import impulse_response, resample_and_filter


def sines(t):
    return np.array([20 * np.sin(2 * np.pi * hz * t + hz) for hz in (3, 10, 31.7)])


@pytest.mark.parametrize("sfreq", [100, 128, 200, 256, 500, 2048, 1000 / 3, 600.614990])
@pytest.mark.parametrize("band", [(0.3, 75), None])
def test_no_rate_shifts_time(run, sfreq, band):
    offset = 3000 if band else 0
    raw = make_raw(sines(np.arange(int(50.1 * sfreq)) / sfreq) + offset, sfreq=sfreq)
    windows = run(raw, seconds=10, band=band, mains_hz=0)
    expected = sines(np.arange(10 * 200, 40 * 200) / 200) / 100
    assert relative_error(np.hstack(windows.data[1:4]), expected) < 2e-3
    assert ("is missing" in windows.report["notes"][0]) == (sfreq < 150)


@pytest.mark.parametrize("sfreq", [250, 256, 499.97])
def test_output_may_start_between_samples(sfreq):
    x = sines(np.arange(20_000) / sfreq)
    y = resample_and_filter(x, sfreq, None, 0, start=11.0037, n_times=900)
    assert relative_error(y, sines(11.0037 + np.arange(900) / 200)) < 5e-4


@pytest.mark.parametrize(
    ("sfreq", "seconds", "mains_hz"),
    [(500, 460, 50), (256, 61, 60), (200, 60, 50), (128, 90, 60)],
)
def test_agrees_with_the_yardstick(run, tmp_path, sfreq, seconds, mains_hz):
    x = noise(3, seconds, sfreq)
    x += 0.1 * x.cumsum(axis=1) / np.sqrt(seconds)  # slow drift
    file = write_edf(tmp_path / "a.edf", x, sfreq=sfreq)
    expected = mne_windows(file, list(THREE), mains_hz, 5)
    data = run(file, mains_hz=mains_hz).data
    assert data.shape == expected.shape
    # Window by window, so that a seam between blocks would show.
    errors = [relative_error(*pair) for pair in zip(data, expected, strict=True)]
    assert max(errors[2:-2]) < (2e-3 if sfreq > 150 else 2e-2)


@pytest.mark.parametrize("band", [(0.3, 75.0), (0.3, None), (None, 35.0)])
def test_filters_are_mnes(band):
    x = noise(2, 60, 200)
    expected = mne.filter.filter_data(x, 200, *band, verbose="error")
    for hz in (50, 60):
        expected = mne.filter.notch_filter(expected, 200, hz, verbose="error")
    middle = np.s_[:, 3000:-3000]
    y = resample_and_filter(x, 200, band)
    assert relative_error(y[middle], expected[middle]) < 1e-5


@pytest.mark.parametrize(
    ("mains_hz", "notched"), [(None, {50, 60}), (50, {50}), (60, {60}), (0, set())]
)
def test_the_impulse_response_is_what_is_applied(mains_hz, notched):
    freqs, taps = np.arange(10_000) / 100, impulse_response((0.3, 75), mains_hz)
    gain = abs(signal.freqz(taps, worN=freqs, fs=200)[1])
    assert {hz for hz in (10, 50, 60) if np.interp(hz, freqs, gain) < 0.01} == notched
    impulse = signal.unit_impulse((1, 12_000), (0, 6000))
    response = resample_and_filter(impulse, 200, mains_hz=mains_hz)[0]
    measured = signal.freqz(response, worN=freqs[::97], fs=200)[1]
    np.testing.assert_allclose(np.abs(measured), gain[::97], atol=1e-4)


def test_nothing_above_100_hz_is_aliased():
    tone = np.sin(2 * np.pi * 190 * np.arange(30_000) / 1000)[None]
    assert np.abs(resample_and_filter(tone, 1000, None, 0)[:, 1000:-1000]).max() < 1e-3
