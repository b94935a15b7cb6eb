import mne
import numpy as np
import pytest
from eeg_files import relative_error

from benchmarks.yardstick.mne_preprocess import mne_windows
from bfm2.data.channels import PAPER_CHANNELS
from bfm2.data.edf import open_edf
from bfm2.data.formats import open_signals
from bfm2.data.prepare import prepare


def test_mat(real_data, tmp_path):
    folder = real_data / "eegmat" / "1.0.0"
    windows = prepare(folder, tmp_path, seconds=5, mains_hz=50)
    assert windows.data.shape == (1707, 19, 1000)
    labels = [f"EEG {name}" for name in PAPER_CHANNELS]
    expected = mne_windows(folder / "Subject00_1.edf", labels, 50, 5)
    assert relative_error(windows.data[1:35], expected[1:35]) < 1e-4


def test_mumtaz_has_five_copies(real_data, tmp_path):
    windows = prepare(real_data / "mumtaz2016", tmp_path, seconds=5, channels=["Cz"])
    assert len(windows) == 6997
    assert len(windows.table.drop_duplicates(["recording", "onset"])) == 6699


def test_edf_samples_are_mnes(real_data):
    files = sorted((real_data / "formats" / "edf").glob("*"))
    if not files:
        pytest.skip("BFM2_DATA has no formats/")
    for file in files:
        signals = open_edf(file)
        row = signals.rates.index(max(signals.rates))
        expected = mne.io.read_raw(file, preload=True, verbose="error").get_data(row)
        ours = signals.read([row], 0, expected.size) * 1e-4
        assert relative_error(ours, expected) < 1e-6, file.name


@pytest.mark.parametrize(
    ("name", "channels", "count"),
    [
        ("brainvision/test.vhdr", ["Fp1", "T5"], 7),
        ("brainvision/test_old_layout_latin1_software_filter.vhdr", ["Cz"], 1),
        ("brainvision/test_bin_raw.fif", ["EEG 001"], 7),
        ("cnt/scan41_short.cnt", ["1", "2"], 7),
        ("edf/MB0400FU.EDF", PAPER_CHANNELS, 29),
        ("edf/short_psg.edf", ["Fpz-Cz", "Pz-Oz"], 300),
        ("edf/test.bdf", PAPER_CHANNELS, 1),
        ("eeglab/test_raw_chanloc.set", PAPER_CHANNELS, 3),
        ("gdf/test_1ch.gdf", ["ECG"], 30),
        ("nicolet/test_nicolet_raw.data", PAPER_CHANNELS, 2),
        ("../headers-only/siena/PN00/PN00-1.edf", PAPER_CHANNELS, 2),
        ("../headers-only/chbmit/chb05/chb05_01.edf", ["Fp1-F7", "T3-T5"], 2),
    ],
)
def test_other_formats(real_data, tmp_path, name, channels, count):
    file = real_data / "formats" / name
    if not file.exists():
        pytest.skip(f"BFM2_DATA has no {name}")
    assert len(prepare(file, tmp_path, seconds=1, channels=channels)) == count
    if file.suffix == ".cnt":  # whose header does not say that it is 16-bit
        raw = mne.io.read_raw_cnt(file, data_format="int16", verbose="error")
        ours = open_signals(file).read([0], 0, 100) * 1e-4
        np.testing.assert_allclose(ours, raw.get_data(0, 0, 100), rtol=1e-5)
