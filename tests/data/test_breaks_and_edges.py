import edfio
import mne
import numpy as np
import pytest
from eeg_files import THREE, make_epochs, make_raw, noise, relative_error, write_edf

WHOLE, DROPPED, SPLIT = [0, 5, 10, 15], [0, 10, 15], [0, 7, 12]


@pytest.mark.parametrize(
    ("onsets", "texts"),
    [
        (WHOLE, ["badminton", "Badge", "edge_left", "boundary shown", "-990", "99"]),
        (
            DROPPED,
            ["BAD", "bad_x", "BADblink", "Bad Interval/Userdefined", "Comment/BAD_x"],
        ),
        (
            SPLIT,
            ["boundary", "EDGE boundary", "-99", "-99.0", "New Segment/", "impedance"],
        ),
    ],
)
def test_what_an_annotation_means(run, onsets, texts):
    for text in texts:
        raw = make_raw().set_annotations(mne.Annotations(7, 1, text))
        assert run(raw).table["onset"].tolist() == onsets, text


@pytest.mark.parametrize("text", ["BAD_disconnection", "Marker/Impedance"])
def test_a_pause_is_cut_out(run, text):
    x = noise()
    x[:, 2000:] += 9000
    raw = make_raw(x).set_annotations(mne.Annotations(7, 1, text))
    table = run(raw).table
    assert table["onset"].tolist() == [0, 8, 13] and table["clean"].all()


@pytest.mark.parametrize("first", [1750, 1751])
def test_a_cut_between_two_samples_leaves_each_on_its_side(run, first):
    x = noise()
    x[:, first:] += 9000
    cut = mne.Annotations((first - 0.5) / 250, 0, "boundary")
    table = run(make_raw(x).set_annotations(cut)).table
    assert table["onset"][1] == first / 250 and table["clean"].all()


def test_a_bad_mark_counts_only_on_a_channel_that_is_read(run, tmp_path):
    labels = [*THREE, "ECG"]
    names = [["ECG"], ["ECG", "T3"]]
    marks = mne.Annotations([0, 6], [20, 1], "BAD_flat", ch_names=names)
    raw = make_raw(labels=labels).set_annotations(marks)
    texts = [(0, 20, "BAD_flat@@ECG"), (6, 1, "BAD_flat@@T3")]
    annotations = [edfio.EdfAnnotation(*mark) for mark in texts]
    for source in (
        raw,
        write_edf(tmp_path / "a.edf", None, labels, annotations=annotations),
    ):
        assert run(source).table["onset"].tolist() == DROPPED
        assert run(source, channels=["F7"]).table["onset"].tolist() == WHOLE


@pytest.mark.parametrize(
    ("padding", "value", "flagged"),
    [
        (np.s_[5100:], 0, []),
        (np.s_[-1:], 0, []),
        (np.s_[5100:], -3000, []),
        (np.s_[:30], 0, [0]),
        (np.s_[1900:1903], 0, [1]),
        (np.s_[1500:2000], 500, [1]),
    ],
)
@pytest.mark.parametrize("offset", [400, -20_000])
def test_padding_on_an_offset_does_not_ring(run, padding, value, flagged, offset):
    x = noise(seconds=21) + offset + 2 * value
    expected = run(make_raw(x)).data
    x[:, padding] = value
    windows = run(make_raw(x))
    assert np.flatnonzero(~windows.table["clean"]).tolist() == flagged
    errors_uv = 100 * abs(windows.data - expected)[windows.table["clean"]]
    assert errors_uv.max() < 15


def test_padding_at_the_signals_own_level_is_left_as_it_is(run):
    x = noise(sfreq=200)
    x[:, -100:] = 0
    windows = run(make_raw(x, sfreq=200), band=None, mains_hz=0)
    np.testing.assert_allclose(np.hstack(windows.data), x / 100, atol=1e-5)
    assert windows.table["clean"].all()


@pytest.mark.parametrize("seconds", [0.5, 1, 4, 12])
@pytest.mark.parametrize(("hz", "sfreq"), [(50, 256), (49.95, 500), (60.05, 160)])
def test_the_notch_removes_hum_from_trials(run, seconds, hz, sfreq):
    x = noise(6, seconds, sfreq).reshape(2, 3, -1) + 300
    phases = np.random.default_rng(0).uniform(0, 2 * np.pi, (2, 3, 1))
    hum = 20 * np.sin(2 * np.pi * hz * np.arange(x.shape[-1]) / sfreq + phases)

    def joined(trials, sfreq):
        raw = make_raw(np.hstack(trials), sfreq=sfreq)
        return raw.set_annotations(mne.Annotations(seconds, 0, "boundary"))

    for make in (make_epochs, joined) if seconds < 4 else (make_epochs,):
        with_hum, without = (
            run(make(y, sfreq=sfreq), seconds=seconds).data for y in (x + hum, x)
        )
        assert 100 * (with_hum - without).std() < 0.05 * hum.std()


@pytest.mark.parametrize(
    ("hz", "mains_hz"), [(10, None), (40, None), (50, 0), (50, 60)]
)
def test_trials_keep_what_is_not_notched(run, hz, mains_hz):
    x = 20 * np.cos(2 * np.pi * hz * np.arange(201) / 200) * np.ones((1, 3, 1))
    windows = run(make_epochs(x, sfreq=200), seconds=1, mains_hz=mains_hz)
    assert relative_error(windows.data, x[..., :200] / 100) < 0.02
