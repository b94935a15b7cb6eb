"""Each task, from files in the publisher's layout to labelled windows and a split."""

import datetime
import pickle
import struct
import sys

import edfio
import numpy as np
import openpyxl
import pytest
from planted_eeg import REF19, TEMPLE_LABELS, assert_planted, plant, write_edf
from scipy.io import savemat

from bfm2 import prepare
from bfm2.data.recordings import Recording
from bfm2.tasks import TASKS, load, montages
from bfm2.tasks.readers import gait


@pytest.fixture
def run(tmp_path):
    return lambda name: load(name, tmp_path / "out", root=tmp_path, partial=True)


def made(file):
    file.parent.mkdir(parents=True, exist_ok=True)
    return file


def in_turn(labels, seconds):
    return [(index * seconds, seconds, label) for index, label in enumerate(labels)]


def trials(channels, rate, seconds, labels):
    return np.stack([plant(channels, rate, seconds, [(0, 99, c)]) for c in labels])


def check(benchmark, labels, subjects, average=False):
    """Check every window, and the subjects in each part of the published split."""
    windows, task = benchmark.windows, benchmark.task
    assert windows.data.shape[1:] == (len(task.channels), 200 * task.seconds)
    if task.classes:
        assert windows.table["label"].tolist() == labels
    assert_planted(windows, labels, average)
    found = [set(part.table["subject"]) for part in benchmark.published_split()]
    assert found == [set(part.split()) for part in subjects]


def test_tuab(tmp_path, run):
    layout = [
        ("eval/abnormal", "z"),
        ("train/abnormal", "e"),
        ("train/abnormal", "f"),
        *(("train/normal", letter) for letter in "abcde"),
    ]
    for folder, letter in layout:
        file = tmp_path / f"tuab/edf/{folder}/01_tcp_ar/aaaaaaa{letter}_s004_t000.edf"
        write_edf(file, TEMPLE_LABELS, 250, 25, [(0, 25, "abnormal" in folder)])
    # Patient e would train as abnormal and validate as normal.
    train = " ".join(f"tuh-aaaaaaa{letter}" for letter in "abcd")
    subjects = (train, "tuh-aaaaaaae tuh-aaaaaaaf", "tuh-aaaaaaaz")
    check(run("tuab"), [1] * 6 + [0] * 10, subjects)


def test_tuev(tmp_path, run):
    rows = "0,0.4,1.4,1\n3,10.2,11.2,6\n4,10.2,11.2,6\n9,28.5,29.5,4\n"
    spans = [(0, 5, 0), (8.2, 5, 5), (25, 5, 3)]
    for name in (
        "eval/000/bckg_000_a_",
        "train/aaaaaaar/aaaaaaar_00000001",
        "train/aaaaaaas/aaaaaaas_00000001",
    ):
        file = tmp_path / f"tuev/edf/{name}.edf"
        patient = edfio.Patient(code="aaaaaaaz")
        write_edf(file, TEMPLE_LABELS, 250, 30, spans, patient=patient)
        file.with_suffix(".rec").write_text(rows)
    subjects = ("tuh-aaaaaaar", "tuh-aaaaaaas", "tuh-aaaaaaaz")
    check(run("tuev"), [0, 5, 5, 3] * 3, subjects)


def test_a_tuev_patient_who_cannot_be_traced_is_pointed_out(tmp_path):
    file = write_edf(tmp_path / "eval/032/bckg_032_a_.edf", REF19, 250, 1, [])
    with pytest.warns(UserWarning, match="may have seen them"):
        assert TASKS["tuev"].subject_of(file) == "tuev-eval032"


def test_siena(tmp_path, run):
    labels = [f"EEG {name.capitalize()}" for name in reversed(montages.SIENA)]
    # The seizure crosses midnight, and covers the middle one of three windows whole.
    for patient, listed in (("PN06", "PNO6"), ("PN13", "PN13"), ("PN17", "PN17")):
        file = tmp_path / f"siena/1.0.0/{patient}/{patient}-4.5.edf"
        spans = in_turn([0, 1, 1, 1, 0, 1], 10)
        write_edf(file, labels, 512, 65, spans, starttime=datetime.time(23, 59, 40))
        file.with_name(f"Seizures-list-{patient}.txt").write_text(
            f"Seizure n 1\nFile name: {patient}-1.edf\n"
            "Seizure start time: 23.59.41\nSeizure end time: 23.59.45\n\n"
            f"Seizure n 4\nFile name: {listed}-4.5.edf\n"
            "Registration start time: 20.59.40\nRegistration end time: 00.00.45\n"
            "Seizure start time: 23:59.57 (CLINICAL ONSET); 00.00.03 (ELECTRIC ONSET)\n"
            "Seizure end time:  00.00.20\n\n"
            f"Seizure n 5\nFile name: {listed}-4.5.edf\n"
            "Start time: 00.00.32\nEnd time: 00.00.34\n"
        )
    check(run("siena"), [0, 1, 1, 1, 0, 1] * 3, ("siena-06", "siena-13", "siena-17"))


def test_chb_mit(tmp_path, run):
    chains = [
        "FP1 F7 T7 P7 O1",
        "FP1 F3 C3 P3 O1",
        "FP2 F4 C4 P4 O2",
        "FP2 F8 T8 P8 O2",
    ]
    labels = ["-".join(c.split()[i : i + 2]) for c in chains for i in range(4)]
    labels += ["ECG", "T8-P8"]
    for name in ("chb01_03", "chb02_16+", "chb17a_03", "chb21_19", "chb24_01"):
        file = tmp_path / f"chbmit/1.0.0/{name[:5]}/{name}.edf"
        write_edf(file, labels, 256, 50, in_turn([0, 1, 1, 1, 0], 10))
        number = "1 " if name == "chb17a_03" else ""
        file.with_name(f"{name[:5]}-summary.txt").write_text(
            f"File Name: {name}.edf\nFile Start Time: 13:43:04\n"
            f"Number of Seizures in File: 1\nSeizure {number}Start Time: 10 seconds\n"
            f"Seizure {number}End Time:  31 seconds\n\nFile Name: {name[:5]}_99.edf\n"
            "Seizure Start Time: 1 seconds\nSeizure End Time: 4 seconds\n"
        )
    # Case 21 is the person of case 1, who therefore does not train.
    subjects = ("chb-mit-02 chb-mit-17", "chb-mit-01", "chb-mit-24")
    check(run("chb-mit"), [0, 1, 1, 1, 0] * 5, subjects)


def test_isruc(tmp_path, run):
    usual = ["LOC-A2", "ROC-A1", "F3-A2", "C3-A2", "O1-A2", "F4-A1", "C4-A1", "O2-A1"]
    for number, labels in {
        8: ["C3-A2", "O1-A2", "C4-A1", "O2-A1"],
        40: ["A2", "A1", "O2", "O1", "C4", "C3", "F4", "F3"],
        81: usual,
        100: [label.replace("-A", "-M") for label in usual],
    }.items():
        file = tmp_path / f"isruc/{number}/{number}.rec"
        write_edf(file, labels, 200, 150, in_turn([0, 4, 1, 3, 2], 30))
        file.with_name(f"{number}_1.txt").write_bytes(b"0\r\n5\r\n1\r\n3\r\n2\r\n\r\n")
        file.with_name(f"{number}_2.txt").write_text("0\n" * 5)
    isruc = run("isruc")
    check(isruc, [0, 4, 1, 3, 2] * 3, ("isruc-40", "isruc-81", "isruc-100"))
    assert [file.name for file in isruc.missing] == ["8.rec"]


def test_hmc(tmp_path, run):
    labels = ["EEG F4-M1", "EEG C4-M1", "EEG O2-M1", "EEG C3-M2", "EOG E1-M2"]
    for night in ("SN102", "SN103", "SN128"):
        file = tmp_path / f"hmc-sleep-staging/1.1/recordings/{night}.edf"
        write_edf(file, labels, 256, 130, [(0, 30, 0), (30, 30, 4), (90, 30, 3)])
        file.with_name(f"{night}_sleepscoring.edf").write_text("not a recording")
        file.with_name(f"{night}_sleepscoring.txt").write_text(
            "Date, Time, Recording onset, Duration, Annotation, Linked channel\n"
            "01.01.01, 23.00.00, 0, 30, Sleep stage W, \n"
            "01.01.01, 23.00.12, 12.43, 0, Lights off, EEG F4-A1\n"
            "01.01.01, 23.00.30, 30, 30, Sleep stage R, \n"
            "01.01.01, 23.01.30, 90, 30, Sleep stage N3, \n"
        )
    check(run("hmc"), [0, 4, 3] * 3, ("hmc-102", "hmc-103", "hmc-128"))


def test_physionet_mi(tmp_path, run):
    labels = [name.capitalize().ljust(4, ".") for name in montages.PHYSIONET_MI]
    cues = [(0, 4.2, "T0"), (4.2, 4.1, "T2"), (8.3, 4.2, "T0"), (12.5, 4.1, "T1")]
    annotations = [edfio.EdfAnnotation(*cue) for cue in cues]
    for name, rate, first in (
        ("S070R03", 160, 0),  # real movement, which is not part of the task
        ("S070R04", 160, 0),
        ("S088R14", 128, 2),
        ("S090R06", 160, 2),
    ):
        file = tmp_path / f"eegmmidb/1.0.0/{name[:4]}/{name}.edf"
        spans = [(4.2, 4, first + 1), (12.5, 4, first)]
        write_edf(file, labels, rate, 20, spans, annotations=annotations)
    subjects = [f"physionet-mi-{number}" for number in ("070", "088", "090")]
    check(run("physionet-mi"), [1, 0, 3, 2, 3, 2], subjects, average=True)


def test_bcic_iv_2a(tmp_path, run):
    def session(seconds, starts, labels):
        spans = [(start + 2, 4, c) for start, c in zip(starts, labels, strict=True)]
        channels = (*montages.BCIC_IV_2A, "EOG1", "EOG2", "EOG3")
        return {
            "X": plant(channels, 250, seconds, spans).T,
            "trial": np.array(starts, "int32")[:, None] * 250 + 1,
            "y": np.array(labels, "uint8")[:, None] + 1,
            "fs": 250,
        }

    for name in ("A05T", "A06E", "A08T"):
        runs = [session(5, [], []), session(19, [1, 9], [3, 0])]
        runs.append(session(20, [2, 10], [1, 2]))
        savemat(made(tmp_path / f"bcic-iv-2a/{name}.mat"), {"data": runs})
    subjects = [f"bcic-iv-2a-{number}" for number in ("05", "06", "08")]
    bcic = run("bcic-iv-2a")
    check(bcic, [3, 0, 1, 2] * 3, subjects, average=True)
    assert bcic.windows.table["onset"][:4].tolist() == [3, 11, 23, 31]


def test_shu_mi(tmp_path, run):
    for number in ("015", "016", "021"):
        file = tmp_path / f"shu-mi/mat/sub-{number}_ses-01_task_motorimagery_eeg.mat"
        data = trials(montages.SHU_MI, 250, 4, [1, 0, 0])
        savemat(made(file), {"data": data, "labels": [[2, 1, 1]]})
    check(run("shu-mi"), [1, 0, 0] * 3, ("shu-mi-015", "shu-mi-016", "shu-mi-021"))


def test_bcic2020_3(tmp_path, run):
    h5py = pytest.importorskip("h5py")

    def epochs(labels):  # 795 samples, of which the first 27 are not wanted
        uv = trials(montages.ACTICAP, 256, 795 / 256, labels)
        uv[..., :27] = 0
        return uv

    folder = tmp_path / "bcic2020-3"
    for part, variable, labels in (
        ("Training", "epo_train", [4, 0, 2]),
        ("Validation", "epo_validation", [1, 3]),
    ):
        epo = {"clab": "", "fs": 256, "title": "", "file": ""}
        epo |= {"x": epochs(labels).T, "y": np.eye(5)[:, labels]}
        savemat(made(folder / f"{part} set/Data_Sample02.mat"), {variable: epo})
    with h5py.File(made(folder / "Test set/Data_Sample02.mat"), "w") as content:
        content["epo_test/x"] = epochs([2, 4])
    book = openpyxl.Workbook()
    cells = {"B1": "Track 3", "B2": "Data_Sample01", "D2": "Data_Sample02"}
    cells |= {"E3": "True Label", "C4": 1, "C5": 1, "D4": 1, "D5": 2, "E4": 3, "E5": 5}
    for cell, value in cells.items():
        book.active[cell] = value
    book.save(folder / "Test set/Track3_Answer Sheet_Test.xlsx")

    bcic = run("bcic2020-3")
    check(bcic, [2, 4, 4, 0, 2, 1, 3], ["bcic2020-3-02"] * 3)
    labels = [part.table["label"].tolist() for part in bcic.published_split()]
    assert labels == [[4, 0, 2], [1, 3], [2, 4]]


def test_without_h5py_its_one_reader_says_what_to_install(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "h5py", None)
    file = made(tmp_path / "Test set/Data_Sample02.mat")
    file.write_bytes(b"MATLAB 7.3")
    with pytest.raises(ValueError, match=r"mat: MATLAB 7.3 .* pip install h5py"):
        prepare(Recording(file, read=TASKS["bcic2020-3"].read), tmp_path / "out")


def test_seed_vig(tmp_path, run):
    for name in ("10_20151125_noon", "4_20151105_noon", "6_20151121_noon"):
        uv = plant(montages.SEED_VIG, 200, 24, in_turn([1, 7, 3], 8))
        file = made(tmp_path / f"seed-vig/Raw_Data/{name}.mat")
        savemat(file, {"EEG": {"data": uv.T, "sample_rate": 200}})
        file = made(tmp_path / f"seed-vig/perclos_labels/{name}.mat")
        savemat(file, {"perclos": [[0.1], [0.7], [0.3]]})
    vigilance = run("seed-vig")
    check(vigilance, [1, 7, 3] * 3, ("seed-vig-10", "seed-vig-4", "seed-vig-6"))
    assert vigilance.windows.table["label"].tolist() == [0.1, 0.7, 0.3] * 3


def test_faced(tmp_path, run):
    clips = [int(digit) for digit in "0001112223334444555666777888"]
    for number in ("079", "080", "100"):
        file = made(tmp_path / f"faced/Processed_data/sub{number}.pkl")
        uv = trials(montages.FACED, 250, 30, clips).astype("f4")
        file.write_bytes(pickle.dumps(uv))
    labels = np.repeat(clips, 3).tolist() * 3
    check(run("faced"), labels, ("faced-079", "faced-080", "faced-100"))


def write_cnt(file, labels, rate, uv):
    """Write Neuroscan's setup, electrodes, 32-bit samples and empty event table."""
    samples = np.round(uv.T * 100).astype("<i4").tobytes()
    header = bytearray(900 + 75 * len(labels))
    struct.pack_into("<H4xH", header, 370, len(labels), rate)
    struct.pack_into("<i18xi", header, 864, uv.shape[1], len(header) + len(samples))
    for index, label in enumerate(labels):
        place = (np.cos(index) * index, np.sin(index) * index)
        fields = (label.encode(), *place, 204.8, 0.01)
        struct.pack_into("<10s9xff32xf8xf", header, 900 + 75 * index, *fields)
    made(file).write_bytes(header + samples + struct.pack("<Bll", 2, 0, 0))


def test_seed_v(tmp_path, run):
    labels = ["M1", *(name.upper() for name in montages.SEED_V), "M2", "VEO", "HEO"]
    # Clips 1, 2, 6 and 11 of session 1, in a recording that stops early.
    spans = [(30, 72, 4), (132, 96, 1), (982, 258, 4), (2227, 174, 4)]
    file = tmp_path / "seed-v/EEG_raw/7_1_20180411.cnt"
    write_cnt(file, labels, 100, plant(labels, 100, 2240, spans))
    file.with_name("7_1_20180411_repaired.cnt").write_text("the twin is not read")
    train, validation, test = run("seed-v").published_split()
    assert [len(train), len(validation), len(test)] == [739, 1029, 13]
    assert train.table["label"][:168].tolist() == [4] * 72 + [1] * 96
    assert_planted(train.select(np.arange(168)), [4] * 72 + [1] * 96)
    assert_planted(validation.select(np.arange(258)), [4] * 258)
    assert_planted(test, [4] * 13)
    assert set(test.table["subject"]) == {"seed-v-7"}


def test_the_clips_of_seed_v_add_up_to_the_published_split(tmp_path):
    task = TASKS["seed-v"]
    clips = [task.spans(tmp_path / f"1_{session}_20180804.cnt") for session in "123"]
    seconds = np.array(clips)[..., 1].reshape(3, 3, 5).sum(axis=(0, 2))
    assert (16 * seconds).tolist() == [34_432, 42_960, 40_352]
    assert [label for *_, label in clips[2][:7]] == [2, 1, 3, 0, 4, 4, 0]


def write_columns(file, header, columns):
    times = np.arange(columns.shape[1]) / 100
    with made(file).open("w") as text:
        text.write(header)
        np.savetxt(text, np.vstack([times, columns]).T, "%.2f", "\t", "\t\n")


def test_mobi(tmp_path, run, monkeypatch):
    monkeypatch.setattr(gait, "STRETCHES", (2, 5, 8, 11))
    folder = tmp_path / "mobi/SL03-T02"
    cap = montages.ACTICAP[::-1]
    moved = [{"T7": "FCz", "T8": "AFz"}.get(name, name) for name in cap]
    uv = plant(moved, 100, 13, [(2, 3, 0), (5, 3, 1), (8, 3, 2)])
    write_columns(folder / "eeg.txt", "64 channels\n", uv)
    angles = np.arange(1300) / 100 + 3 * np.arange(12)[:, None]
    write_columns(folder / "joints.txt", "12 joints\n1\t1\n", angles)
    rows = [f"# {n:2}\t{name:>4}\t5\t\n" for n, name in enumerate((*cap, "Gnd"), 1)]
    (folder / "impedances-before.txt").write_text("Phys. Chn.\n" + "".join(rows))

    mobi = run("mobi")
    check(mobi, [0] * 21 + [1] * 21 + [2] * 21, ["mobi-03"] * 3)
    for part, start in zip(mobi.published_split(), (2, 5, 8), strict=True):
        onsets = start + np.arange(21) / 20
        np.testing.assert_allclose(part.table["onset"], onsets)
        targets = (onsets[:, None] + 1.99 + 3 * np.arange(12)) / 90
        np.testing.assert_allclose(part.table["label"].tolist(), targets)


def test_whole_mobi_walks_come_within_the_tolerance(tmp_path):
    (tmp_path / "joints.txt").write_text(("0\t" * 13 + "\n") * (2 + 24 * 6000))
    spans, count = gait.mobi_spans(tmp_path / "eeg.txt"), TASKS["mobi"].count
    assert (spans[0][0], spans[-1][0]) == (120, 1318)
    assert 24 * len(spans) == pytest.approx(count.windows, rel=count.tolerance)


def test_adhd(tmp_path, run):
    for name in ("ADHD_part1/v1p", "ADHD_part2/v177", "Control_part1/v45p"):
        file = made(tmp_path / f"adhd/{name}.mat")
        uv = plant(montages.ADHD, 128, 70, [(0, 60, "ADHD" in name)])
        savemat(file, {file.stem: (10 * uv.T).round().astype("int16")})
    check(run("adhd"), [1] * 30 + [0] * 15, ("adhd-1", "adhd-45", "adhd-177"))


def test_sam_40(tmp_path, run):
    for name in ("Arithmetic_sub_1", "Relax_sub_25", "Relax_sub_33", "Stroop_sub_2"):
        uv = plant(montages.SAM_40, 128, 25, [(0, 25, "Arith" in name)])
        savemat(made(tmp_path / f"sam40/{name}_trial1.mat"), {"Clean_data": uv})
    savemat(made(tmp_path / "sam40/raw_data/Relax_sub_3_trial1.mat"), {"Data": uv})
    check(run("sam-40"), [1] * 6 + [0] * 12, ("sam-40-1", "sam-40-25", "sam-40-33"))
