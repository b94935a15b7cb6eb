import numpy as np
import pandas as pd
import pytest
from eeg_files import make_raw, noise, write_edf

from bfm2.data.tables import read_table, to_numbers

MANIFEST = """file,subject,label,onset,duration
a.edf,01,1,2.5,10
a.edf,01,0,15,
sub/b.edf,002,1,,
"""


@pytest.fixture
def manifest(tmp_path):
    write_edf(tmp_path / "a.edf")
    write_edf(tmp_path / "sub" / "b.edf", seed=1)

    def write(text):
        (tmp_path / "list.csv").write_bytes(text.encode())
        return tmp_path / "list.csv"

    return write


@pytest.mark.parametrize(
    "text",
    [
        MANIFEST,
        "\ufeff" + MANIFEST.replace("\n", "\r\n"),
        MANIFEST.replace(",", ";").replace("2.5", "2,5"),
        MANIFEST.replace(",", "\t"),
        MANIFEST.replace("15,", "15,NA").replace(",,", ",n/a,n/a"),
        MANIFEST.replace("2.5", '"2,5"').replace("sub/", "sub\\"),
        MANIFEST.replace("file,subject", " File , SUBJECT"),
        "Sleep study; file list,,,,\n\n" + MANIFEST.replace("\n", "\n,,,,\n\n"),
    ],
)
def test_manifest_as_spreadsheets_save_it(run, manifest, text):
    table = run(manifest(text)).table
    assert table[["file", "subject", "onset", "label"]].to_numpy().tolist() == [
        ["a.edf", "01", 2.5, 1],
        ["a.edf", "01", 7.5, 1],
        ["a.edf", "01", 15, 0],
        *(["sub/b.edf", "002", onset, 1] for onset in (0, 5, 10, 15)),
    ]
    assert table["label"].dtype == np.int64


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("file", "path", "has no column 'file'"),
        ("onset", "onset (ms)", "would be ignored"),
        ("label", "Subject", "two columns named 'subject'"),
        ("sub/b", "c", "line 4: there is no file 'c.edf'"),
        ("2.5", "soon", "line 2: onset is 'soon'"),
        ("2.5", "2,5", "line 2 has more cells"),
        ("2.5", "-1", "line 2: the onset is negative"),
        ("01,0", "03,0", "line 3: a.edf has the subject '03' here and '01' above"),
        ("15,", "2.5,10", "line 3: the same stretch .* another label"),
        ("2.5,10", ",10", "line 2: the onset is negative or blank"),
        ("002", "01.", "line 4: the subject '01.' is nearly '01'"),
        ("2.5,10", "2.5,", "a.edf has no duration"),
    ],
)
def test_manifest_mistakes(run, manifest, old, new, message):
    with pytest.raises((ValueError, FileNotFoundError), match=f"^list.csv.*{message}"):
        run(manifest(MANIFEST.replace(old, new)))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("x;y\n1,250;a\n;b", [1.25, np.nan]),
        ("x,y\n1.250,a\n-2e1,b", [1.25, -20]),
        ("x\ty\n1,250\ta\n0,5\tb", [1.25, 0.5]),
        ('x,y\n"1,250",a', None),
        ("x;y\n1.250;a\n3,5;b", None),
    ],
)
def test_a_mark_that_may_separate_thousands_is_not_guessed(manifest, text, expected):
    table = read_table(manifest(text), ["x", "y"])
    if expected is None:
        with pytest.raises(ValueError, match="line 2: x is .* thousands"):
            to_numbers(table, "x")
    else:
        np.testing.assert_array_equal(to_numbers(table, "x"), expected)


def test_accents_match_however_they_are_stored(run, manifest, tmp_path):
    write_edf(tmp_path / "e\u0301 c.edf")
    table = run(manifest("file,subject\n\u00e9 c.edf,Zoe\u0308")).table
    assert table["subject"].tolist() == ["Zo\u00eb"] * 4


def test_a_dataframe_is_tidied_like_a_file():
    frame = pd.DataFrame({" Reader ID": ["NA ", None, "b"], "Score": [1.5, None, 2]})
    table = read_table(frame, ["reader_id", "score"], ["note"])
    assert table.to_dict("index") == {
        2: {"reader_id": "NA", "score": "1.5", "note": ""},
        4: {"reader_id": "b", "score": "2.0", "note": ""},
    }


def test_one_bad_file_in_a_folder_is_reported(run, tmp_path, caplog):
    folder = tmp_path / "in"
    write_edf(folder / "p1" / "a.edf")
    write_edf(folder / "p2" / "a.edf", seed=1)
    for name in ("p1/bad.edf", "p1/bad.set", "p1/._a.edf", "notes.txt"):
        (folder / name).write_text("not EEG")
    (folder / "p2" / "loop").symlink_to(folder)
    windows = run(folder)
    kept = dict(windows.report[["file", "kept"]].to_numpy())
    assert kept == {"p1/a.edf": 4, "p1/bad.edf": 0, "p1/bad.set": 0, "p2/a.edf": 4}
    assert windows.table["subject"].isna().all()
    assert str(tmp_path) not in "".join(windows.report["error"])
    assert "2 of 4 files were left out" in caplog.text


def test_bids(run, tmp_path):
    root = tmp_path / "bids"
    for seed, name in enumerate(["sub-01", "sub-02"]):
        for top in (root, root / "derivatives" / "clean"):
            write_edf(top / name / "eeg" / f"{name}_task-a_eeg.edf", seed=seed)
    (root / "dataset_description.json").write_text("{}")
    (root / "sub-01/eeg/sub-01_task-a_events.tsv").write_text(
        "onset\tduration\ttrial_type\n1\tn/a\tcue\n6\t2\tBAD_move\n"
    )
    (root / "sub-02/eeg/sub-02_task-a_channels.tsv").write_text(
        "name\tstatus\nFp1\tgood\nT3\tbad\n"
    )
    report = run(root).report[["subject", "kept", "dropped", "flagged"]]
    assert report.to_numpy().tolist() == [["sub-01", 3, 1, 0], ["sub-02", 4, 0, 4]]


def test_sources_that_are_not_recordings(run, tmp_path):
    with pytest.raises(ValueError, match="no recordings in"):
        run(tmp_path)
    with pytest.raises(FileNotFoundError, match="nowhere does not exist"):
        run(tmp_path / "nowhere")
    with pytest.raises(TypeError, match="no units, sample rate or channel names"):
        run(np.zeros((3, 1000)))


@pytest.mark.parametrize("missing", ["NA", "n/a", "NaN", "#N/A"])
def test_a_missing_value_is_no_label(run, manifest, missing):
    labels = run(manifest(MANIFEST.replace("002,1", f"002,{missing}"))).table["label"]
    assert labels.dropna().tolist() == [1, 1, 0]


def test_a_lost_leading_zero_does_not_make_two_people(run, manifest):
    with pytest.raises(ValueError, match="'1' is nearly '01'"):
        run(manifest(MANIFEST.replace("002", "1")))


def test_numbered_fif_files_are_skipped_only_if_they_continue_another(run, tmp_path):
    (tmp_path / "in").mkdir()
    for seed, name in enumerate(["rest.fif", "rest-1.fif", "rest-2.fif"]):
        make_raw(noise(seed=seed)).save(tmp_path / "in" / name, verbose="error")
    long = make_raw(noise(seconds=500))
    long.save(tmp_path / "in" / "long.fif", split_size="2MB", verbose="error")
    assert (tmp_path / "in" / "long-1.fif").exists()
    assert run([tmp_path / "in"]).report["kept"].tolist() == [100, 4, 4, 4]


@pytest.mark.parametrize("column", ["trial_type", "value"])
def test_bids_side_files_as_they_are_really_saved(run, tmp_path, column):
    file = write_edf(tmp_path / "sub-01_task-a_eeg.edf")
    channels = "name\tunits\tstatus\nF7\tµV\tbad\n".encode("latin-1")
    (tmp_path / "sub-01_task-a_channels.tsv").write_bytes(channels)
    events = tmp_path / "sub-01_task-a_events.tsv"
    events.write_text("")
    assert run(file).table["clean"].tolist() == [False] * 4
    events.write_text(f"onset\tduration\t{column}\n7\tn/a\tboundary\n")
    assert run(file).table["onset"].tolist() == [0, 7, 12]
