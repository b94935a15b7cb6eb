"""The tasks on the publishers' own files."""

import shutil

import mne
import numpy as np
import pytest

from bfm2.data.channels import PAPER_CHANNELS, find_channels
from bfm2.data.edf import open_edf
from bfm2.evaluation.splits import check_disjoint
from bfm2.tasks import LOCKED_SUBJECTS, TASKS, load, pretraining_corpus
from bfm2.tasks.readers.seizures import chb_seizures, read_chb, siena_seizures


def need(path):
    # Without this, an absent Mumtaz would be downloaded.
    if not path.exists() or (path.is_dir() and not any(path.iterdir())):
        pytest.skip(f"BFM2_DATA has no {path.name}")
    return path


def test_mat(real_data, tmp_path):
    need(real_data / "eegmat/1.0.0")
    mat = load("mat", tmp_path, root=real_data)
    assert mat.windows.data.shape == (1707, 19, 1000)
    assert mat.windows.channels == PAPER_CHANNELS
    assert mat.windows.table["label"].sum() == 36 * 12  # a minute of arithmetic each
    assert np.std(mat.windows.data) == pytest.approx(0.11, abs=0.01)
    split = mat.published_split()
    assert [len(part) for part in split] == [1343, 172, 192]
    assert set(split.test.table["subject"]) == {f"mat-{n}" for n in (32, 33, 34, 35)}


def test_mumtaz_and_the_open_corpus(real_data, tmp_path):
    need(real_data / "eegmat/1.0.0")
    need(real_data / "mumtaz2016")
    mumtaz = load("mumtaz", tmp_path / "mumtaz", root=real_data, partial=True)
    # The published 7,143, less 298 in copies, less two files that mirrors can lack.
    lost = {"H S10 EC.edf": 75, "H S7 EC.edf": 71}
    assert len(mumtaz.windows) == 6845 - sum(lost[f.name] for f in mumtaz.missing)
    split = mumtaz.published_split()
    check_disjoint(*split)
    assert [part.table["subject"].nunique() for part in split] == [42, 8, 11]

    corpus = pretraining_corpus("open", tmp_path / "open", seconds=30, root=real_data)
    check_disjoint(*corpus, split.test)
    for part in corpus:
        assert not set(part.report["subject"]) & LOCKED_SUBJECTS
        assert not part.table.duplicated(["recording", "onset"]).any()
        assert np.abs(part.data).max() < 1


@pytest.mark.parametrize(
    ("name", "last_file", "people"),
    [
        ("mi-left-right", "S099/S099R12.edf", [40, 40, 17]),
        ("adhd", "Control_part2/v310.mat", [47, 13, 61]),
        ("sam-40", "Relax_sub_40_trial3.mat", [24, 8, 8]),
    ],
)
def test_the_test_subjects_are_the_locked_ones(
    real_data, tmp_path, name, last_file, people
):
    need(TASKS[name].location(real_data) / last_file)
    split = load(name, tmp_path, root=real_data).published_split()
    subjects = [{*part.table["subject"]} for part in split]
    assert [len(part) for part in subjects] == people
    assert [part & LOCKED_SUBJECTS for part in subjects] == [set(), set(), subjects[2]]


def test_physionet_mi_agrees_with_mne(real_data, tmp_path):
    folder = need(real_data / "eegmmidb/1.0.0/S001")
    shutil.copytree(folder, tmp_path / "eegmmidb/1.0.0/S001")
    windows = load(
        "physionet-mi", tmp_path / "out", root=tmp_path, partial=True
    ).windows
    assert windows.data.shape == (90, 64, 800)

    with mne.use_log_level("error"):
        raw = mne.io.read_raw_edf(folder / "S001R06.edf", preload=True)
        raw.set_eeg_reference("average").resample(200, npad=0)
        raw.filter(0.3, None).notch_filter(60)
        events, _ = mne.events_from_annotations(raw, {"T1": 2, "T2": 3})
        epochs = mne.Epochs(raw, events, tmin=0, tmax=3.995, baseline=None)
        expected = epochs.get_data()[2:-2] * 1e4  # away from the ends
    run = windows.select(windows.table["file"] == "S001R06.edf")
    assert run.table["label"].tolist() == events[:, 2].tolist()
    assert np.linalg.norm(run.data[2:-2] - expected) < 0.02 * np.linalg.norm(expected)


def test_siena_lists(real_data, tmp_path):
    # The times in seconds are those of the published scripts.
    for name, start, seizures in [
        ("PN00-1", b"19.39.33", [(1143, 1213)]),
        ("PN00-2", b"02.18.17", [(1220, 1274)]),
        ("PN00-3", b"18.15.44", [(765, 825)]),  # listed as ending an hour late
        ("PN00-4", b"20.51.43", [(1006, 1080)]),
        ("PN00-5", b"22.22.04", [(904, 971)]),
        ("PN01-1", b"19.00.44", [(10218, 10272), (46353, 46427)]),
    ]:
        listing = f"siena/1.0.0/{name[:4]}/Seizures-list-{name[:4]}.txt"
        shutil.copy(need(real_data / listing), tmp_path)
        (tmp_path / f"{name}.edf").write_bytes(bytes(176) + start)
        assert siena_seizures(tmp_path / f"{name}.edf") == seizures


def test_chb_mit_summaries(real_data):
    folder = real_data / "chbmit/1.0.0"
    records = need(folder / "RECORDS").read_text().split()
    assert len(records) == TASKS["chb-mit"].count.files
    assert len({TASKS["chb-mit"].subject_of(folder / name) for name in records}) == 23

    found = {
        name: chb_seizures(folder / name)
        for name in records
        if name.startswith(("chb01", "chb05"))
    }
    listed = set((folder / "RECORDS-WITH-SEIZURES").read_text().split())
    assert {name for name in found if found[name]} == listed & set(found)
    assert found["chb01/chb01_03.edf"] == [(2996, 3036)]
    assert found["chb05/chb05_06.edf"] == [(417, 532)]


def test_real_headers_have_the_channels_and_the_clock(real_data, tmp_path):
    siena = need(real_data / "headers-only/siena/PN00/PN00-3.edf")
    chb = need(real_data / "headers-only/chbmit/chb05/chb05_01.edf")
    found = find_channels(TASKS["siena"].channels, open_edf(siena).labels)
    assert found == [(row, None) for row in range(29)]
    found = find_channels(TASKS["chb-mit"].channels, read_chb(chb).ch_names)
    assert [row for row, _ in found] == [*range(4), *range(12, 16), *range(4, 12)]

    shutil.copy(real_data / "siena/1.0.0/PN00/Seizures-list-PN00.txt", tmp_path)
    assert siena_seizures(tmp_path / shutil.copy(siena, tmp_path)) == [(765, 825)]
