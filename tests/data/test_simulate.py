import mne
import numpy as np
import pytest
from scipy.signal import welch
from scipy.stats import skew

import bfm2
from bfm2.data.channels import PAPER_CHANNELS
from bfm2.data.simulate import SFREQ, simulate_recording

ROW = {name: row for row, name in enumerate(PAPER_CHANNELS)}


def power(x, channel, low, high):
    hz, density = welch(x[ROW[channel]], SFREQ, nperseg=2 * SFREQ, average="median")
    return density[(low <= hz) & (hz <= high)].mean()


def test_a_recording_has_its_advertised_parts():
    rest, task = (simulate_recording(120, task=task) for task in (False, True))
    assert power(rest, "Cz", 2, 3) > 3 * power(rest, "Cz", 24, 26)
    assert power(rest, "O1", 8, 12) > 2 * power(task, "O1", 8, 12)
    assert power(task, "Cz", 2, 3) > 2 * power(rest, "Cz", 2, 3)
    assert power(rest, "Cz", 50, 50) > 5 * power(rest, "Cz", 44, 46)
    x = mne.filter.filter_data(rest, SFREQ, 1, 40, verbose="error")
    assert skew(x.mean(0)) < -1  # The comb, which all electrodes share.
    x -= np.outer(x @ x.mean(0) / (x.mean(0) @ x.mean(0)), x.mean(0))
    assert power(x, "O1", 8, 12) > 2 * power(x, "T3", 8, 12)
    correlation = np.corrcoef(x)[ROW["C3"]]
    assert correlation[ROW["P3"]] > correlation[ROW["T4"]] + 0.3
    assert x[ROW["Fp1"]].max() > 1.5 * x[ROW["Cz"]].max()
    temporal = x[[ROW[name] for name in ("T3", "T4", "F7", "F8")]]
    assert (temporal / temporal.std(1, keepdims=True)).min() < -5


def test_the_cohort_is_edf_that_prepare_reads(tmp_path):
    manifest = bfm2.simulate_cohort(tmp_path / "raw", n_subjects=2, seconds=10)
    raw = mne.io.read_raw_edf(tmp_path / "raw" / "sim-01_task.edf", verbose="error")
    expected = simulate_recording(10, subject=1, task=True)
    np.testing.assert_allclose(raw.get_data(units="uV"), expected, atol=0.02)
    table = bfm2.prepare(manifest, tmp_path / "windows", seconds=5).table
    assert table.groupby(["subject", "label"]).size().tolist() == [2, 2, 2, 2]
    with pytest.raises(FileExistsError):
        bfm2.simulate_cohort(tmp_path / "raw")
