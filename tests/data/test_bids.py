import json

import mne
import numpy as np
import pytest
from eeg_files import THREE, make_raw, noise, write_brainvision, write_edf

from bfm2.data.convert import to_array
from bfm2.data.recordings import Recording
from bfm2.data.windows import Preprocessing

OWN = "sub-01/ses-1/eeg/sub-01_ses-1_task-a_run-1_"
EVENTS = "onset\tduration\ttrial_type\n"


def data_set(root, subjects=("sub-01",), seed=0):
    root.mkdir(parents=True, exist_ok=True)
    (root / "dataset_description.json").write_text("{}")
    for i, name in enumerate(subjects):
        write_edf(root / name / "eeg" / f"{name}_task-a_eeg.edf", seed=seed + i)
    return root


@pytest.fixture
def root(tmp_path):
    root = data_set(tmp_path / "bids", ())
    write_edf(root / f"{OWN}eeg.edf")
    return root


def channels(bad="F7", names=THREE):
    rows = [f"{name}\t{'bad' if name == bad else 'good'}\n" for name in names]
    return "name\tstatus\n" + "".join(rows)


def read_raw(root):
    return mne.io.read_raw_edf(root / f"{OWN}eeg.edf", preload=True, verbose="error")


@pytest.mark.parametrize(
    ("place", "applies"),
    [
        ("channels.tsv", True),
        ("task-a_channels.tsv", True),
        ("sub-01/sub-01_channels.tsv", True),
        ("sub-01/ses-1/sub-01_ses-1_task-a_channels.tsv", True),
        ("sub-01/ses-1/eeg/sub-01_ses-1_task-a_channels.tsv", True),
        ("task-b_channels.tsv", False),
        ("sub-01/ses-1/eeg/sub-01_ses-1_task-a_run-2_channels.tsv", False),
        ("../channels.tsv", False),
    ],
)
def test_sidecars_are_inherited(run, root, tmp_path, place, applies):
    assert run(root, tmp_path / "out").table["clean"].all()
    (root / place).write_text(channels())
    windows = run(root, tmp_path / "out")
    assert windows.table["clean"].tolist() == [not applies] * 4
    assert windows.report["notes"][0] == "marked bad: F7" * applies


def test_the_nearest_table_replaces_the_others(run, root):
    (root / "task-a_channels.tsv").write_text(channels("F7"))
    (root / f"{OWN}channels.tsv").write_text(channels("T3"))
    assert run(root).report["notes"][0] == "marked bad: T3"


@pytest.mark.parametrize(
    "stored", [["EEG 001", "EEG 002", "EEG 003"], ["Fp1", "X", "Y"]]
)
def test_a_sidecar_renames_channels(run, root, stored):
    expected = np.array(run(root).data)
    write_edf(root / f"{OWN}eeg.edf", labels=stored)
    (root / f"{OWN}channels.tsv").write_text(channels())
    reordered = read_raw(root).reorder_channels(stored[::-1])
    for windows in (run(root), run(reordered), run(root, channels=stored)):
        np.testing.assert_allclose(windows.data, expected, atol=1e-6)
        assert not windows.table["clean"].any()
    assert run(root, channels=["Fp1", "T3"]).table["clean"].all()
    with pytest.raises(ValueError, match="channels.tsv names them, channels O1"):
        run(root, channels=["O1"])


def test_a_sidecar_gives_sockets_their_sites(run, root):
    x, labels = noise(9), [f"C{n}" for n in range(1, 10)]
    write_edf(root / f"{OWN}eeg.edf", x, labels)
    names = ["Fp1", "F7", "T3", "O1", "O2", "Pz", "Cz", "C3", "C4"]
    (root / f"{OWN}channels.tsv").write_text(channels("", names))
    expected = run(make_raw(x[7:], ["C3", "C4"]), channels=["C3", "C4"]).data
    renamed = read_raw(root).rename_channels(dict(zip(labels, names, strict=True)))
    for source in (root, renamed):
        found = run(source, channels=["C3", "C4"]).data
        np.testing.assert_allclose(found, expected, atol=1e-3)


def test_names_in_another_order_or_spelling_rename_nothing(run, root):
    expected = np.array(run(root).data)
    write_edf(root / f"{OWN}eeg.edf", labels=[f"EEG {name}-CPz" for name in THREE])
    (root / f"{OWN}channels.tsv").write_text(channels("T7", ["F7", "T7", "FP1"]))
    windows = run(root)
    np.testing.assert_array_equal(windows.data, expected)
    assert "marked bad: T3" in windows.report["notes"][0]


def test_a_raw_has_its_sidecars_wherever_it_was_cropped_or_joined(run, root, tmp_path):
    out = tmp_path / "out"
    assert len(run(read_raw(root), out)) == 4
    (root / f"{OWN}channels.tsv").write_text(channels())
    (root / f"{OWN}events.tsv").write_text(EVENTS + "11\t1\tBAD_move\n")
    windows = run(read_raw(root), out)
    assert windows.table["onset"].tolist() == [0, 5, 15]
    assert not windows.table["clean"].any()
    late = read_raw(root).crop(5).resample(125, verbose="error")
    assert run(late).table["onset"].tolist() == [0, 10]
    parts = [read_raw(root).crop(0, 10, include_tmax=False), read_raw(root).crop(10)]
    joined = mne.concatenate_raws(parts, verbose="error")
    assert run(joined).table["onset"].tolist() == [0, 5, 15]


def test_events_count_from_the_first_sample_of_a_fif(run, tmp_path):
    file = tmp_path / "sub-01_task-a_meg.fif"
    make_raw(first_samp=1750).save(file, verbose="error")
    (tmp_path / "sub-01_task-a_events.tsv").write_text(EVENTS + "6\t1\tBAD\n")
    for source in (file, mne.io.read_raw_fif(file, verbose="error")):
        assert run(source).table["onset"].tolist() == [0, 10, 15]


def test_a_raw_from_an_annexed_file_has_its_subject_and_sidecars(run, root):
    file = root / f"{OWN}eeg.edf"
    file.symlink_to(file.rename(root / ".MD5E-s1--0.edf"))
    (root / f"{OWN}channels.tsv").write_text(channels())
    table = run(read_raw(root)).table
    assert table[["subject", "clean"]].to_numpy().tolist() == [["sub-01", False]] * 4


def test_an_epoched_recording_is_cut_at_its_trials(run, root):
    trials = noise(15, 4).reshape(5, 3, -1) + 80 * np.arange(5)[:, None, None]
    file = write_edf(root / f"{OWN}eeg.edf", np.hstack(trials))
    (root / "task-a_eeg.json").write_text('{"RecordingType": "epoched"}')
    with pytest.raises(ValueError, match="task-a_eeg.json .* no EpochLength"):
        run(root)
    (root / f"{OWN}eeg.json").write_text("\ufeff" + json.dumps({"EpochLength": 4}))
    for source in (root, read_raw(root)):
        table = run(source, seconds=3).table
        assert table["onset"].tolist() == [0, 4, 8, 12, 16] and table["clean"].all()
    assert to_array(file, Preprocessing(THREE)).shape == (5, 3, 800)


def test_trials_may_be_marked_in_the_file_instead(run, tmp_path):
    file = write_brainvision(tmp_path / "sub-01_task-a_eeg.vhdr", noise())
    with file.with_suffix(".vmrk").open("a") as marks:
        marks.write("Mk1=New Segment,,1,1,0\nMk2=New Segment,,1751,1,0\n")
    file.with_suffix(".json").write_text('{"RecordingType": "epoched"}')
    assert run(file).table["onset"].tolist() == [0, 7, 12]


@pytest.mark.parametrize(
    ("rows", "onsets"),
    [
        ("n/a\tn/a\tBAD_lost\n6\t1\tbad\n", [0, 10, 15]),
        ("6\t1\tbadminton\n7\t0\tedge_left\n8\t0\tboundary_shown\n", [0, 5, 10, 15]),
        ("soon\t?\tcue\n6,5\t1\tBAD_x\n", [0, 10, 15]),
        ("0,5\t0\tcue\n6,500\t1\tBAD_x\n", [0, 10, 15]),
        ("7\tNaN\t-99\n", [0, 7, 12]),
    ],
)
def test_events(run, root, rows, onsets):
    (root / f"{OWN}events.tsv").write_text(EVENTS + rows)
    windows = run(root)
    assert windows.table["onset"].tolist() == onsets
    assert ("have no onset" in windows.report["notes"][0]) == rows.startswith("n/a")


def test_an_event_on_one_channel_concerns_only_that(run, root):
    text = "onset\tduration\ttrial_type\tchannel\n6\t1\tBAD\tT3\n11\t1\tBAD\tn/a\n"
    (root / f"{OWN}events.tsv").write_text(text)
    assert run(root).table["onset"].tolist() == [0, 15]
    assert run(root, channels=["F7"]).table["onset"].tolist() == [0, 5, 15]


@pytest.mark.parametrize(
    "save",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace("\t", ",").replace("bad", " Bad "),
        lambda text: "Checked in May\n\n" + text.upper().replace("\t", ";") + ";\n",
    ],
)
def test_sidecars_as_spreadsheets_save_them(run, root, save):
    (root / f"{OWN}channels.tsv").write_bytes(save(channels()).encode())
    (root / f"{OWN}events.tsv").write_bytes(save(EVENTS + "6\t1\tbad\n").encode())
    table = run(root).table
    assert table["onset"].tolist() == [0, 10, 15] and not table["clean"].any()


@pytest.mark.parametrize(
    ("ending", "content", "message"),
    [
        ("channels.tsv", b"name\tstatus\nF7\tnoisy\n", "line 2: the status is 'noisy'"),
        ("channels.tsv", b"name\tstatus\nF 7\tbad\n", "marks F 7 as bad"),
        ("channels.tsv", b"label\tstatus\nF7\tbad\n", "has no column 'name'"),
        ("channels.tsv", channels().encode("utf-16"), "is not UTF-8"),
        ("events.tsv", EVENTS.encode() + b"1 s\t1\tBAD\n", "line 2: onset is '1 s'"),
        ("events.tsv", EVENTS.encode() + b"1\t-1\tBAD\n", "line 2: the duration"),
        ("events.tsv", EVENTS.encode() + b'1\t1\t"a\n6\t1\tBAD\n', "quote"),
        ("events.tsv", b"onset\tdur (s)\tvalue\n1\t9\tBAD\n", "would be ignored"),
        ("eeg.json", b'{\n"RecordingType": epoched}', "line 2 is not JSON"),
        ("eeg.json", b'{"RecordingType": "trials"}', "RecordingType 'trials'"),
    ],
)
def test_a_mistake_in_a_sidecar_names_it(run, root, ending, content, message):
    (root / f"{OWN}{ending}").write_bytes(content)
    with pytest.raises(ValueError, match=f"run-1_{ending}.*{message}"):
        run(root)


def test_a_sidecar_that_was_not_fetched_is_not_passed_over(run, root):
    (root / f"{OWN}channels.tsv").symlink_to("absent")
    with pytest.raises(ValueError, match="channels.tsv is a link to nothing"):
        run(root)


def test_data_sets_that_share_an_id_have_different_people(run, tmp_path):
    first = data_set(tmp_path / "all/a", ["sub-01", "sub-02"])
    second = data_set(tmp_path / "all/b", seed=5)
    files = sorted((tmp_path / "all").rglob("*.edf"))
    (tmp_path / "list.csv").write_text("\n".join(["file", *map(str, files)]))
    for source in (tmp_path / "all", [first, second], files, tmp_path / "list.csv"):
        subjects = run(source).report["subject"].tolist()
        assert subjects == ["a/sub-01", "sub-02", "b/sub-01"]
    given = run([Recording(file, "sub-01") for file in files])
    assert set(given.table["subject"]) == {"sub-01"}
    cleaned = data_set(first / "derivatives/clean", seed=9)
    assert set(run([first, cleaned]).table["subject"]) == {"sub-01", "sub-02"}


def test_other_versions_are_left_out_below_any_root(run, tmp_path):
    data_set(tmp_path / "all/a")
    data_set(tmp_path / "all/a/derivatives/clean", seed=1)
    write_edf(tmp_path / "all/a/sourcedata/original.edf", seed=2)
    data_set(tmp_path / "all/b/rawdata", ["sub-02"], seed=3)
    data_set(tmp_path / "all/b/derivatives/clean", ["sub-02"], seed=4)
    write_edf(tmp_path / "all/c/stimuli/night.edf", seed=5)
    assert run(tmp_path / "all").report["file"].tolist() == [
        "a/sub-01/eeg/sub-01_task-a_eeg.edf",
        "b/rawdata/sub-02/eeg/sub-02_task-a_eeg.edf",
        "c/stimuli/night.edf",
    ]
