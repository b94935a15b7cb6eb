import mne
import numpy as np
import pytest
from eeg_files import make_epochs, make_raw, noise, relative_error, write_edf

from bfm2.data.recordings import Recording

UNFILTERED = {"band": None, "mains_hz": 0}


@pytest.fixture
def placeholder(tmp_path):
    """A file for a custom reader to be pointed at."""
    (tmp_path / "a.mat").write_bytes(b"samples")
    return tmp_path / "a.mat"


@pytest.mark.parametrize("seed", range(25))
def test_windows_are_exactly_the_tiles_that_touch_nothing_bad(run, placeholder, seed):
    """At 200 Hz and unfiltered, a window is a slice; every time here is in samples."""
    rng = np.random.default_rng(seed)
    n_samples, width = rng.integers(8000, 16_000), int(rng.integers(40, 900))
    margin, cut = rng.integers(2) * rng.integers(400), rng.integers(1, n_samples)
    x = noise(3, n_samples / 200, 200, seed)
    raw = make_raw(x, sfreq=200, first_samp=rng.integers(1000))
    bad = np.c_[rng.integers(n_samples - 300, size=3), rng.integers(1, 300, size=3)]
    onsets, lengths = np.r_[bad, [[cut, 0]]].T / 200
    raw.set_annotations(mne.Annotations(onsets, lengths, ["BAD_x"] * 3 + ["boundary"]))
    spans = [(rng.integers(-200, n_samples), rng.integers(6000), k) for k in range(6)]

    expected = [
        (start, label)
        for onset, length, label in spans
        for start in range(onset, onset + length - width + 1, width)
        if margin <= start <= n_samples - margin - width
        and not start < cut < start + width
        and not any(start < a + n and a < start + width for a, n in bad)
    ]
    in_seconds = [(onset / 200, length / 200, label) for onset, length, label in spans]
    recording = Recording(
        placeholder, spans=in_seconds, read=lambda _: raw, margin=margin / 200
    )
    windows = run([recording], seconds=width / 200, **UNFILTERED)
    starts = (windows.table["onset"] * 200).round().astype(int)
    assert list(zip(starts, windows.table["label"], strict=True)) == expected
    slices = [x[:, start : start + width] / 100 for start in starts]
    np.testing.assert_allclose(windows.data, slices, atol=1e-5)
    offered = sum(max(length // width, 1) for _, length, _ in spans)
    assert windows.report["kept"][0] + windows.report["dropped"][0] == offered


def test_margin_and_minimum_length(run, tmp_path):
    long = write_edf(tmp_path / "long.edf", noise(seconds=31))
    short = write_edf(tmp_path / "short.edf")
    windows = run([Recording(f, margin=6, min_seconds=30) for f in (long, short)])
    assert windows.table["onset"].tolist() == [6, 11, 16]
    assert "shorter than 30 s" in windows.report["notes"][1]


def test_joined_recordings_are_filtered_apart(run):
    first, second = make_raw(noise(seconds=12)), make_raw(noise(seed=1) + 5000)
    expected = np.concatenate([run(first).data, run(second).data])
    joined = run(mne.concatenate_raws([first, second], verbose="error"))
    assert joined.table["onset"].tolist() == [0, 5, 12, 17, 22, 27]
    np.testing.assert_array_equal(joined.data, expected)


def test_trials_are_filtered_alone_and_never_crossed(run, placeholder):
    trials = noise(12, 4).reshape(4, 3, -1) + 1000 * np.arange(4)[:, None, None]
    spans = [(4, 4, "b"), (11, 2, "across"), (13, 2, "d")]
    recording = Recording(placeholder, spans=spans, read=lambda _: make_epochs(trials))
    windows = run([recording], seconds=2)
    assert windows.table["label"].tolist() == ["b", "b", "d"]
    assert windows.report["why"][0] == "1 dropped: across a gap"
    alone = run(make_epochs(trials[1:2] - 1000), seconds=2)
    assert relative_error(windows.data[:2], alone.data) < 1e-3


@pytest.mark.parametrize(
    "labels",
    [
        ["1", "b"],
        [1, np.int64(2)],
        [0.5, 2.0],
        [(1.0, 2.5), (0.0, 3.0)],
        [1, 2.0],
        [1, None],
    ],
)
def test_labels_keep_their_type(run, tmp_path, labels):
    spans = [(5 * i, 5, label) for i, label in enumerate(labels)]
    table = run([Recording(write_edf(tmp_path / "a.edf"), spans=spans)]).table
    plain = [x.item() if isinstance(x, np.generic) else x for x in labels]
    assert repr(table["label"].tolist()) == repr(plain)


@pytest.fixture
def flawed():
    """Of twelve windows, 2 has NaN, 5 a spike, and 8 a channel that stands still."""
    x = noise(seconds=60)
    x[0, 3000:3010] = np.nan
    x[0, 3020] = np.inf
    x[1, 6800:6806] = 150
    x[2, 10_000:11_250] = 3
    return make_raw(x)


def test_artefacts_are_flagged_and_nan_does_not_spread(run, flawed):
    windows = run(flawed)
    assert np.flatnonzero(~windows.table["clean"]).tolist() == [2, 5, 8]
    assert windows.report["why"][0] == (
        "1 flagged: 100 µV or more; 1 flagged: NaN; 1 flagged: dead channel"
    )
    assert np.isfinite(windows.data).all()
    intact = run(make_raw(noise(seconds=60))).data
    others = np.arange(12) != 2
    assert relative_error(windows.data[others, 0], intact[others, 0]) < 2e-3
    assert np.isnan(flawed.get_data()).sum() == 10  # the caller's Raw is untouched


@pytest.mark.parametrize(("reject_uv", "gone"), [(100, [2, 5, 8]), (500, [2, 8])])
def test_reject_uv_drops(run, flawed, reject_uv, gone):
    windows = run(flawed, reject_uv=reject_uv)
    np.testing.assert_array_equal(windows.data, np.delete(run(flawed).data, gone, 0))
    assert windows.report["dropped"][0] == len(gone)


@pytest.mark.parametrize("value", [0.0, np.nan])
def test_one_lost_channel_is_flagged_and_is_no_unit_error(run, value):
    x = noise()
    x[:2] = value
    assert not run(make_raw(x)).table["clean"].any()


def test_channels_marked_bad_count_only_if_used(run):
    raw = make_raw()
    raw.info["bads"] = ["T3"]
    assert not run(raw).table["clean"].any()
    assert run(raw, channels=["Fp1", "F7"]).table["clean"].all()


def test_a_run_that_leaves_nothing_says_why(run):
    with pytest.raises(ValueError, match="(?s)No usable window of 30 s.* 20 s hold no"):
        run(make_raw(), seconds=30)
    with pytest.raises(ValueError, match="4 dropped: 5 µV or more"):
        run(make_raw(), reject_uv=5)


@pytest.mark.parametrize(
    "options",
    [
        {"seconds": 0},
        {"seconds": 1 / 3},
        {"band": (75, 0.3)},
        {"band": (1, 100)},
        {"mains_hz": 500},
        {"channels": "Fp1"},
        {"channels": ["T3", "T7"]},
        {"reject_uv": 100e-6},
        {"max_windows": 0},
    ],
)
def test_bad_settings_are_named(run, options):
    with pytest.raises(ValueError, match=f"^{next(iter(options))}="):
        run(make_raw(), **options)
