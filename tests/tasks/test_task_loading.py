"""Count checks, copies, damaged labels and the pretraining corpora."""

import shutil
from dataclasses import replace

import pandas as pd
import pytest
from planted_eeg import REF19, TEMPLE_LABELS, assert_planted, write_edf, write_registry

from bfm2.evaluation.splits import check_disjoint
from bfm2.tasks import TASKS, download, load, pretraining_corpus
from bfm2.tasks.published import Count

COPIES = {
    "H S27 EC": "H S30 EC",
    "MDD S33 EO": "MDD S34 EO",
    "6921143_H S15 EO": "6921959_H S15 EO",
}


def subjects(windows):
    return {name.partition("-")[2] for name in windows.table["subject"]}


@pytest.fixture
def root(tmp_path, monkeypatch):
    """Small stand-ins for MAT and Mumtaz, with Mumtaz's kinds of duplicate."""
    monkeypatch.setattr(download, "REGISTRY", tmp_path / "registry.tsv")
    mat, mumtaz = tmp_path / "eegmat/1.0.0", tmp_path / "mumtaz2016"
    for number in (27, 28, 31, 32):
        write_edf(mat / f"Subject{number}_1.edf", REF19, 500, 10, [(0, 10, 0)])
    labels = [f"EEG {name}-LE" for name in REF19]
    for name in ("H S1 EC", "H S27 EO", "H S5 EO", "MDD S2  EC", "MDD S3 EC", *COPIES):
        write_edf(mumtaz / f"{name}.edf", labels, 256, 10, [(0, 10, "MDD" in name)])
    for name, copy in COPIES.items():
        shutil.copy(mumtaz / f"{name}.edf", mumtaz / f"{copy}.edf")
    for task, folder in (("mat", mat), ("mumtaz", mumtaz)):
        write_registry(download.REGISTRY, task, sorted(folder.iterdir()), "unused:")
    return tmp_path


def test_a_misspelt_name_lists_the_valid_ones(tmp_path):
    for name in ("mumtas", "tueg"):
        with pytest.raises(ValueError, match=f"'{name}'.* mumtaz, mat, .*mobi"):
            load(name, tmp_path, root=tmp_path)
    with pytest.raises(ValueError, match="'tuab'. Choose open or tueg"):
        pretraining_corpus("tuab", tmp_path, seconds=5, root=tmp_path)


def test_an_absent_data_set_says_where_to_get_it_and_put_it(tmp_path):
    with pytest.raises(FileNotFoundError, match="tuab holds no TUAB.*piconepress"):
        load("tuab", tmp_path / "out", root=tmp_path)


def test_another_count_than_the_published_one_is_an_error(root):
    with pytest.raises(ValueError, match="gives 8 windows, not the published 1,707"):
        load("mat", root / "out", root=root)


def test_copies_are_counted_as_published_and_then_kept_once(root, monkeypatch):
    monkeypatch.setitem(TASKS, "mumtaz", replace(TASKS["mumtaz"], count=Count(22)))
    mumtaz = load("mumtaz", root / "out", root=root)
    assert_planted(mumtaz.windows, [0] * 10 + [1] * 6)
    assert mumtaz.windows.table["label"].tolist() == [0] * 10 + [1] * 6
    assert mumtaz.missing == ()

    # H 27 is H 30, so even the file that only H 27 has must not train.
    split = mumtaz.published_split()
    expected = [{"H1", "H15", "MDD2"}, {"H30", "MDD3"}, {"H5", "MDD34"}]
    assert [subjects(part) for part in split] == expected
    assert [len(part) for part in split] == [6, 4, 4]
    for seed in range(10):
        split = mumtaz.grouped_split(seed)
        assert sum(map(len, split)) == 16
        assert any({"H27", "H30"} <= subjects(part) for part in split)


def test_an_unreadable_file_is_an_error_even_if_the_count_holds(tmp_path, monkeypatch):
    monkeypatch.setitem(TASKS, "tuab", replace(TASKS["tuab"], count=Count(1)))
    folder = tmp_path / "tuab/edf/train/normal/01_tcp_ar"
    write_edf(folder / "aaaaaaaa_s001_t000.edf", TEMPLE_LABELS, 250, 10, [])
    write_edf(folder / "aaaaaaab_s001_t000.edf", TEMPLE_LABELS[1:], 250, 10, [])
    with pytest.raises(ValueError, match="aaaaaaab_s001_t000.edf: channels Fp1-F7"):
        load("tuab", tmp_path / "out", root=tmp_path)
    tuab = load("tuab", tmp_path / "out", root=tmp_path, partial=True)
    assert tuab.missing == (folder / "aaaaaaab_s001_t000.edf",)
    with pytest.raises(ValueError, match="nothing from the published train set"):
        tuab.published_split()


def test_counts_undo_the_deliberate_differences():
    nights = pd.DataFrame({"file": ["1.rec"] * 39 + ["2.rec"] * 61})
    assert TASKS["isruc"].count.recount(nights) == 20 + 60
    cases = ["chb-mit-01"] * 10 + ["chb-mit-12"] * 10
    windows = pd.DataFrame({"subject": cases, "label": ([1] * 3 + [0] * 7) * 2})
    assert TASKS["chb-mit"].count.recount(windows) == 10 + 6


@pytest.mark.parametrize(
    ("n_windows", "n_files", "mismatch"),
    [
        (101, 5, None),
        (120, 5, None),
        (98, 5, "it gives 98 windows, not the published 100"),
        (100, 4, "it has 4 recordings, not 5"),
    ],
)
def test_a_tolerance_does_not_hide_a_missing_file(n_windows, n_files, mismatch):
    count = Count(100, tolerance=0.01, files=5, other_release=120)
    assert count.mismatch(pd.DataFrame(index=range(n_windows)), n_files) == mismatch


CHB = "File Name: chb01_03.edf\nNumber of Seizures in File: 1\n"
TIMES = "Seizure Start Time: 5 seconds\nSeizure End Time: {} seconds\n"


@pytest.mark.parametrize(
    ("name", "file", "side_file", "text", "cause"),
    [
        ("chb-mit", "chb01_03.edf", "chb01-summary.txt", CHB, "incomplete"),
        ("chb-mit", "chb01_04.edf", "chb01-summary.txt", CHB, "missing"),
        ("chb-mit", "chb01_03.edf", "chb01-summary.txt", CHB + TIMES.format(99), "fit"),
        ("siena", "PN03-1.edf", "Seizures-list-PN03.txt", "PN03", "no seizure"),
        ("isruc", "1.rec", "1_1.txt", "0\n4\n", "label 4 is not one of"),
        ("isruc", "1.rec", "1_2.txt", "0\n", "1_1.txt"),
        ("tuev", "train/aaaaaaaa/a.edf", "a.rec", "0,1,2,0\n", "label 0.0 is not"),
        ("tuev", "train/aaaaaaaa/a.edf", "a.rec", "0,70,71,1\n", "after the 60 s"),
    ],
)
def test_damaged_labels_name_their_file(tmp_path, name, file, side_file, text, cause):
    file = write_edf(tmp_path / TASKS[name].folder / file, ["Cz"], 100, 60, [])
    file.with_name(side_file).write_text(text)
    with pytest.raises(ValueError, match=f"labels of .*{file.name}: .*{cause}"):
        load(name, tmp_path / "out", root=tmp_path, partial=True)


def test_the_open_corpus_holds_no_locked_subject_and_no_copy(root):
    (root / "mumtaz2016/H S1 EC.edf").unlink()
    (root / "mumtaz2016/H S27 EO.edf").unlink()
    train, validation = pretraining_corpus("open", root / "out", seconds=2, root=root)
    assert subjects(train) == {"27", "H15", "MDD2"}
    assert subjects(validation) == {"28", "31", "H30", "MDD3"}
    assert_planted(train, [0] * 10 + [1] * 5)
    assert_planted(validation, [0] * 15 + [1] * 5)
    absent = train.report.query("error != ''")["file"]
    assert absent.tolist() == ["H S1 EC.edf", "H S27 EO.edf"]
    stored = b"".join(f.read_bytes() for f in (root / "out").rglob("*.json*"))
    assert b"mumtaz-H30" in stored
    for locked in (b"mat-32", b"mumtaz-H5", b"mumtaz-MDD33", b"mumtaz-MDD34"):
        assert locked not in stored


def write_tueg(root, letter, seconds=305, montage="01_tcp_ar", labels=TEMPLE_LABELS):
    patient = f"aaaaaaa{letter}"
    folder = root / f"tueg/edf/000/{patient}/s001_2015_12_30/{montage}"
    file = folder / f"{patient}_s001_t000.edf"
    return write_edf(file, labels, 250, seconds, [(60, 180, 2)])


def test_a_toy_tueg_gives_what_it_has(tmp_path):
    for letter in "abc":
        write_tueg(tmp_path, letter)
    linked_ears = [label.replace("REF", "LE") for label in TEMPLE_LABELS]
    write_tueg(tmp_path, "d", montage="02_tcp_le", labels=linked_ears)
    write_tueg(tmp_path, "e", seconds=299)
    write_tueg(tmp_path, "f", montage="04_tcp_le_a")
    file = write_tueg(tmp_path, "g")
    # The same samples, five times as large: none of its windows is clean.
    loud = file.read_bytes().replace(b"-200    " * 19, b"-1000   " * 19)
    file.write_bytes(loud.replace(b"200     " * 19, b"1000    " * 19))

    def corpus(**options):
        out = tmp_path / "out"
        return pretraining_corpus("tueg", out, seconds=30, root=tmp_path, **options)

    train, validation = corpus(max_windows=36_895)
    check_disjoint(train, validation)
    assert subjects(train) | subjects(validation) == {f"aaaaaaa{x}" for x in "abcd"}
    assert sorted(validation.table["onset"]) == [60, 90, 120, 150, 180, 210]
    assert_planted(train, [2] * 18)
    assert train.preprocessing.mains_hz == 60
    assert sum(map(len, corpus(max_windows=15))) == 15


def test_tueg_leaves_out_the_patients_of_tuab_and_tuev(tmp_path):
    files = [write_tueg(tmp_path, letter) for letter in "abcde"]
    shutil.copy(files[4], files[4].with_name("aaaaaaae_s002_t000.edf"))
    tuab = tmp_path / "elsewhere/eval/normal/01_tcp_ar/aaaaaaaa_s009_t000.edf"
    write_edf(tuab, TEMPLE_LABELS, 250, 10, [])
    (tmp_path / "tuab").mkdir()
    (tmp_path / "tuab/edf").symlink_to(tmp_path / "elsewhere")
    write_edf(tmp_path / "tuev/edf/train/aaaaaaab/aaaaaaab_01.edf", REF19, 250, 1, [])
    tuev = write_edf(tmp_path / "tuev/edf/eval/000/bckg_000_a_.edf", REF19, 250, 1, [])
    with pytest.warns(UserWarning), pytest.raises(ValueError, match="no patient code"):
        pretraining_corpus("tueg", tmp_path / "out", seconds=30, root=tmp_path)
    tuev.write_bytes(tuev.read_bytes().replace(b"X X X X       ", b"aaaaaaac F X X", 1))

    parts = pretraining_corpus("tueg", tmp_path / "out", seconds=30, root=tmp_path)
    assert subjects(parts[0]) | subjects(parts[1]) == {"aaaaaaad", "aaaaaaae"}
    assert [len(part) for part in parts] == [6, 6]
    # The same id in both is what lets a checkpoint refuse a TUAB that is added later.
    assert TASKS["tueg"].subject_of(files[0]) == TASKS["tuab"].subject_of(tuab)
