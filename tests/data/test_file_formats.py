import datetime
import shutil
import sys

import edfio
import mne
import numpy as np
import pytest
from eeg_files import (
    THREE,
    make_epochs,
    make_raw,
    noise,
    patch,
    relative_error,
    signal,
    write_brainvision,
    write_edf,
    write_eeglab,
)

from bfm2.data.edf import open_edf


@pytest.fixture
def clean(run, tmp_path):
    return np.array(run(write_edf(tmp_path / "clean.edf")).data)


def test_labels_order_other_signals_and_duplicates(run, tmp_path, clean):
    x = noise()
    extra = [
        signal(noise(1, sfreq=1000)[0], "ECG", 1000),
        signal(np.zeros(20), "Status", 1, unit=""),
        signal(x[1], "EEG F7-REF"),
    ]
    labels = ["EEG T7-REF", "EEG F7-REF", "fp1."]
    file = write_edf(tmp_path / "é ü" / "MY FILE.EDF", x[::-1], labels, extra=extra)
    np.testing.assert_array_equal(run(file.parent).data, clean)


@pytest.mark.parametrize(
    ("unit", "scale"),
    [
        (b"uv", 1),
        (b"UV", 1),
        ("µV".encode("latin-1"), 1),
        ("µV".encode(), 1),
        (b"", 1),
        (b"mV", 1e-3),
        (b"nV", 1e3),
        (b"V", 1e-6),
    ],
)
def test_units(run, tmp_path, clean, unit, scale):
    pairs = zip(noise(), THREE, strict=True)
    signals = [signal(x, label, unit="UNITHERE", scale=scale) for x, label in pairs]
    edfio.Edf(signals).write(tmp_path / "a.edf")
    windows = run(patch(tmp_path / "a.edf", b"UNITHERE", unit.ljust(8)))
    assert relative_error(windows.data, clean) < 1e-4
    assert ("no unit" in windows.report["notes"][0]) == (unit == b"")


def test_wanted_channels_at_different_rates(run, tmp_path):
    def wave(sfreq):
        return 30 * np.sin(2 * np.pi * 9 * np.arange(40 * sfreq) / sfreq)

    rates = {"Fp1": 500, "F7": 128, "T3": 500}
    signals = [signal(wave(hz) * hz / 500, name, hz) for name, hz in rates.items()]
    edfio.Edf(signals).write(tmp_path / "a.edf")
    data = run(tmp_path / "a.edf", channels=["Fp1", "F7", "F7-T3"]).data
    expected = np.outer([1, 0.256, -0.744], wave(200)[:1000]) / 100
    assert relative_error(data[3], expected) < 2e-3


@pytest.mark.parametrize("kind", ["edf", "bdf"])
def test_reads_what_mne_reads(tmp_path, kind):
    file_type = {
        "edf": (edfio.Edf, edfio.EdfSignal),
        "bdf": (edfio.Bdf, edfio.BdfSignal),
    }
    make_file, make_signal = file_type[kind]
    signals = [
        make_signal(x + 70, 250, label=label, physical_dimension="uV")
        for x, label in zip(noise(), THREE, strict=True)
    ]
    marks = [edfio.EdfAnnotation(1.5, 2, "one"), edfio.EdfAnnotation(7, None, "two")]
    start = datetime.time(9, 0, 0, 250_000)
    file = tmp_path / f"a.{kind}"
    make_file(signals, annotations=marks, starttime=start).write(file)
    expected = mne.io.read_raw(file, verbose="error").get_data([2, 0], 123, 4001)
    ours = open_edf(file)
    assert relative_error(ours.read([2, 0], 123, 4001) * 1e-4, expected) < 1e-6
    assert ours.annotations == [(1.5, 2, "one"), (7, 0, "two")]


def test_latin_1_annotations(run, tmp_path, clean):
    marks = [edfio.EdfAnnotation(6, 1, "BAD_yeux fermXs")]
    file = patch(write_edf(tmp_path / "a.edf", annotations=marks), b"mXs", b"m\xe9s")
    np.testing.assert_array_equal(run(file).data, clean[[0, 2, 3]])


def test_edf_with_gaps(run, tmp_path):
    x = noise()
    file = write_edf(
        tmp_path / "a.edf", x, annotations=[edfio.EdfAnnotation(19, 1, "BAD")]
    )
    patch(file, b"EDF+C", b"EDF+D")
    assert run(file).table["onset"].tolist() == [0, 5, 10]  # marked, but without gaps
    for second in range(12, 20):
        patch(file, b"+%d\x14\x14" % second, b"+%d\x14\x14" % (second + 50))
    patch(file, b"+19\x15", b"+69\x15")

    windows = run(file, seconds=3.5)
    assert windows.table["onset"].tolist() == [0, 3.5, 7, 62, 65.5]
    alone = run(write_edf(tmp_path / "b.edf", x[:, 3000:]), seconds=3.5)
    np.testing.assert_array_equal(windows.data[3:], alone.data)
    assert run(file, seconds=4).report["why"][0] == "1 dropped: BAD annotation"
    with pytest.raises(ValueError, match="a.edf.* has gaps .* Pass the path"):
        run(mne.io.read_raw_edf(file, verbose="error"))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda b: b"", "it is empty"),
        (lambda b: b[:300], "no valid EDF header"),
        (lambda b: b"Jane Doe " * 500, "no valid EDF header"),
        (lambda b: b[:1024], "claims 20 data records and the file holds 0"),
        (lambda b: b[:-1], "claims 20 data records and the file holds 19"),
        (lambda b: b[:236] + b"99999999" + b[244:], "claims 99999999"),
        (lambda b: b.replace(b"uV      ", b"V       "), "cannot be scalp EEG"),
        (lambda b: b.replace(b"uV      ", b"mV      "), "cannot be scalp EEG"),
        (lambda b: b.replace(b"uV      ", b"nV      "), "cannot be scalp EEG"),
        (lambda b: b.replace(b"-500    ", b"500     "), "empty range"),
        (lambda b: b.replace(b"T3      ", b"O1      "), "channels T3 are missing"),
        (lambda b: b.replace(b"T3      ", b"F7      "), "hold different signals"),
    ],
)
def test_bad_files_are_named_with_the_cause(run, tmp_path, damage, message):
    file = write_edf(tmp_path / "bad.edf")
    file.write_bytes(damage(file.read_bytes()))
    with pytest.raises(ValueError, match=f"^bad.edf: .*{message}") as error:
        run(file)
    assert "Jane" not in str(error.value)


def test_a_file_that_was_never_closed_is_read(run, tmp_path, clean):
    file = patch(write_edf(tmp_path / "a.edf"), b"20      1 ", b"-1      1 ")
    np.testing.assert_array_equal(run(file).data, clean)


def write_fif(path, x):
    path.parent.mkdir(exist_ok=True)
    make_raw(x).save(path, verbose="error")
    return path


@pytest.mark.parametrize(
    ("write", "name"), [(write_fif, "a.fif"), (write_brainvision, "a.vhdr")]
)
@pytest.mark.parametrize("case", [str.lower, str.upper])
def test_other_formats(run, tmp_path, clean, write, name, case):
    file = write(tmp_path / "in" / name, noise())
    file.rename(file.with_suffix(case(file.suffix)))
    windows = run(file.parent)
    assert len(windows.report) == 1
    assert relative_error(windows.data, clean) < 1e-3


def test_truncated_fif_and_brainvision(run, tmp_path):
    fif = write_fif(tmp_path / "a.fif", noise())
    vhdr = write_brainvision(tmp_path / "b.vhdr", noise())
    for header, samples in ((fif, fif), (vhdr, tmp_path / "b.eeg")):
        samples.write_bytes(samples.read_bytes()[:36_000])
        with pytest.raises(ValueError, match=f"{header.name}: it is truncated"):
            run(header)


def test_a_file_of_epochs(run, tmp_path):
    epochs = make_epochs(noise(12, 5).reshape(4, 3, -1))
    epochs.save(tmp_path / "a-epo.fif", verbose="error")
    assert relative_error(run(tmp_path / "a-epo.fif").data, run(epochs).data) < 1e-5


def test_copies_share_a_hash_even_when_renamed_or_anonymised(run, tmp_path):
    folder = tmp_path / "in"
    patient = edfio.Patient(name="Jane_Doe", birthdate=datetime.date(1951, 5, 2))
    write_edf(folder / "a.edf", patient=patient)
    shutil.copy(folder / "a.edf", folder / "b.edf")
    write_edf(folder / "c.edf")
    write_edf(folder / "d.edf", seed=1)
    for name in ("e.vhdr", "f.vhdr"):
        write_brainvision(folder / name, noise())
    windows = run(folder, tmp_path / "out")
    assert windows.report["recording"].factorize()[0].tolist() == [0, 0, 0, 1, 2, 2]
    assert windows.report["notes"][1] == "a copy of a.edf"
    raw = mne.io.read_raw_edf(folder / "a.edf", verbose="error")
    assert run(raw).table["recording"][0] == windows.table["recording"][0]
    stored = b"".join(path.read_bytes() for path in (tmp_path / "out").iterdir())
    for secret in (b"Jane", b"MAY-1951", b"1951-05", bytes(tmp_path)):
        assert secret not in stored


def test_annotations_are_utf_8(tmp_path):
    marks = [edfio.EdfAnnotation(6, 1, "仰卧, yeux fermés")]
    file = write_edf(tmp_path / "a.edf", annotations=marks)
    assert open_edf(file).annotations == [(6, 1, "仰卧, yeux fermés")]


@pytest.mark.parametrize(
    ("field", "padding", "records"),
    [(1280, 256, 20), (2524, 1500, 20), (1280, 256, -1), (1280, 0, 20), (0, 0, 20)],
)
def test_the_samples_begin_where_the_header_ends(
    run, tmp_path, clean, field, padding, records
):
    file = write_edf(tmp_path / "a.edf")
    patch(file, b"1024    ", b"%-8d" % field)
    content = patch(file, b"20      1 ", b"%-8d1 " % records).read_bytes()
    file.write_bytes(content[:1024] + b" " * padding + content[1024:])
    np.testing.assert_array_equal(run(file).data, clean)


def test_a_header_of_unknown_length_is_refused(run, tmp_path):
    file = patch(write_edf(tmp_path / "a.edf"), b"1024    ", b"1280    ")
    file.write_bytes(file.read_bytes() + bytes(100))
    with pytest.raises(ValueError, match="claims to be 1280 bytes long where 1024"):
        run(file)


def test_a_hypnogram_is_named_as_one(run, tmp_path):
    stage = edfio.EdfAnnotation(0, 30, "Sleep stage W")
    edfio.Edf([], annotations=[stage]).write(tmp_path / "a.edf")
    with pytest.raises(ValueError, match="only annotations"):
        run(tmp_path / "a.edf")


def test_erplabs_boundary(run, tmp_path):
    file = write_eeglab(tmp_path / "a.set", noise(), cut=1750)
    assert run(file).table["onset"].tolist() == [0, 7, 12]


def test_eximia_is_in_microvolts(run, tmp_path):
    x = noise(64, 5, 1450)
    (x.T / 0.076295).round().astype("<i2").tofile(tmp_path / "a.nxe")
    expected = run(make_raw(x[[4, 10, 28]], sfreq=1450)).data
    assert relative_error(run(tmp_path / "a.nxe").data, expected) < 5e-3


@pytest.mark.parametrize("suffix", [".vhdr", ".eeg", ".vmrk"])
def test_any_file_of_a_renamed_brainvision_trio_opens_it(run, tmp_path, clean, suffix):
    write_brainvision(tmp_path / "in" / "old.vhdr", noise())
    for file in [*(tmp_path / "in").iterdir()]:
        file.rename(file.with_stem("new"))
    assert relative_error(run(tmp_path / "in" / f"new{suffix}").data, clean) < 1e-3
    assert run(tmp_path / "in").report["file"].tolist() == ["new.vhdr"]


def test_nothing_in_a_folder_is_passed_over_in_silence(run, tmp_path, caplog):
    folder = tmp_path / "in"
    write_edf(folder / "a.rec")
    write_brainvision(folder / "old.vhdr", noise(seed=1)).rename(folder / "b.vhdr")
    for name in ("c.eeg", "d.fdt", "e.TRC", "f.mat", "README", "a.json"):
        (folder / name).write_bytes(b"\xff" * 600)
    (folder / "g.edf").symlink_to("absent")
    errors = dict(run(folder).report[["file", "error"]].to_numpy())
    assert errors.pop("a.rec") == errors.pop("b.vhdr") == ""
    causes = ["c.vhdr", "d.set", "Micromed", "link to nothing"]
    for cause, error in zip(causes, errors.values(), strict=True):
        assert cause in error
    assert "1 files (.mat) are in no format" in caplog.text


@pytest.mark.parametrize(
    ("name", "content", "package"),
    [
        ("a.cnt", b"RIFF" + bytes(200), "antio"),
        ("a.nedf", b"<nedf/>".ljust(20_000, b"\0"), "defusedxml"),
        ("a.set", b"MATLAB 7.3".ljust(124) + b"\0\2IM" + bytes(400), "pymatreader"),
    ],
    ids=["ANT", "NEDF", "EEGLAB"],
)
def test_a_missing_package_is_named(run, tmp_path, monkeypatch, name, content, package):
    monkeypatch.setitem(sys.modules, package, None)
    (tmp_path / name).write_bytes(content)
    with pytest.raises(ValueError, match=f"^{name}: .* Run: pip install {package}$"):
        run(tmp_path / name)
