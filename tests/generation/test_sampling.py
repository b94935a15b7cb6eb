import mne
import numpy as np
import pytest
import torch

import bfm2
from bfm2.evaluation.spectra import BANDS, band_powers
from bfm2.flow.tiles import tiled
from bfm2.generation import limits
from tests.toy import FOUR, relative_error, toy_windows


@pytest.fixture(scope="module")
def model():
    return bfm2.untrained("splitunet-tiny", bfm2.Preprocessing(FOUR, 1))


def test_the_exact_gaussian_field_gives_ten_microvolts(model, monkeypatch):
    def field(x, t):
        t = t[:, None, None]
        return x * (0.01 * t - (1 - t)) / ((1 - t) ** 2 + 0.01 * t**2)

    monkeypatch.setattr(model.network, "forward", field)
    for method in ("midpoint", "dopri5"):
        epochs = bfm2.sample(model, 6, seconds=3, method=method)
        assert epochs.get_data().shape == (6, 4, 600) and epochs.info["sfreq"] == 200
        assert epochs.ch_names == list(FOUR)
        assert epochs.get_data().std() == pytest.approx(10e-6, rel=0.03)


def test_a_window_depends_on_the_seed_and_its_place_alone(model, monkeypatch):
    many = bfm2.sample(model, 5, steps=2).get_data()
    monkeypatch.setattr(model.network, "pass_size", 1)
    assert relative_error(bfm2.sample(model, 3, steps=2).get_data(), many[:3]) < 1e-4
    assert (
        relative_error(bfm2.sample(model, 3, steps=2, seed=1).get_data(), many[:3]) > 1
    )


@pytest.mark.slow
def test_a_trained_model_generates_the_rhythm_of_its_data(tmp_path):
    windows = toy_windows(channels=FOUR[:2])
    options = {"model": "splitunet-tiny", "steps": 200, "learning_rate": 5e-3}
    x = bfm2.sample(bfm2.pretrain(windows, tmp_path, **options), 8).get_data() * 1e4
    assert band_powers(x, BANDS.values()).mean((0, 1)).argmax() == 2
    assert 0.4 < x.std() / np.std(windows.data) < 2


@pytest.mark.parametrize("size", [100, 101, 181, 1000])
def test_tiles_cover_the_signal_and_fade_into_each_other(size):
    x, t = torch.arange(size, dtype=torch.float)[None, None], torch.zeros(1)
    assert torch.equal(tiled(lambda x, t: 2 * x, 100, 20)(x, t), 2 * x)
    # Each tile says where it starts, so without a fade there are steps of up to 80.
    starts = tiled(lambda x, t: x[..., :1].expand_as(x), 100, 20)(x, t)
    assert starts.diff().abs().max() <= 80 / 19 + 1e-3
    assert (starts.max() > 0) == (size > 100)


def test_the_network_never_sees_more_than_thirty_seconds(model, monkeypatch):
    seen = []

    def field(x, t):
        seen.append(x.shape[2] / 200)
        return -x

    monkeypatch.setattr(model.network, "forward", field)
    bfm2.sample(model, 1, seconds=30, method="euler", steps=1)
    assert seen == [30]
    long = bfm2.sample(model, 1, seconds=300, method="euler", steps=1).get_data()
    assert max(seen) == 30 and sum(seen[1:]) < 330
    assert long.shape == (1, 4, 60_000) and not long.any()


@pytest.mark.parametrize(
    ("classes", "codes"),
    [(["rest", "task"], [1, 2, 3]), ([0, 7], [0, 7, 8]), ([-1, 1], [1, 2, 3])],
)
def test_joined_samples_keep_their_classes(classes, codes, tmp_path):
    settings = bfm2.Preprocessing(FOUR, 1)
    model = bfm2.untrained("shaped-tiny", settings, settings={"classes": classes})
    parts = [bfm2.sample(model, 2, label=label) for label in [*classes, None]]
    mne.concatenate_epochs(parts).save(tmp_path / "joined-epo.fif")
    joined = mne.read_epochs(tmp_path / "joined-epo.fif")
    names = [*map(str, classes), "unlabelled"]
    assert joined.event_id == dict(zip(names, codes, strict=True))
    for name, part in zip(names, parts, strict=True):
        assert relative_error(joined[name].get_data(), part.get_data()) < 1e-6


@pytest.mark.parametrize(
    ("n", "seconds", "message"),
    [
        (10**12, 1, "windows in a call are past the limit of 1,000,000"),
        (1, 1e9, "seconds in a window are past the limit of 3,600"),
        (np.int32(10**6), 3600, "values in memory are past the limit"),
        (2.5, 1, "Cannot generate 2.5 windows"),
        (1, np.nan, "Cannot generate 1 windows of nan s"),
    ],
)
def test_too_much_is_refused_by_name(model, n, seconds, message):
    with pytest.raises(ValueError, match=message):
        bfm2.sample(model, n, seconds=seconds)


def test_what_no_machine_holds_is_refused_with_its_size():
    with pytest.raises(MemoryError, match="audit needs about 1000000000.0 GB"):
        limits.check_size("audit", channels=1, values=10**9, bytes_per_value=10**9)


def test_only_flow_models_sample(model):
    with pytest.raises(ValueError, match="Only a flow model"):
        bfm2.sample(bfm2.untrained("cbramod-tiny"), 1)
    with pytest.raises(ValueError, match="Cannot generate 0"):
        bfm2.sample(model, 0)


def test_a_patch_model_samples_any_sites_in_eight_evaluations(monkeypatch):
    model, times = bfm2.untrained("patch-tiny"), []
    monkeypatch.setattr(
        model.network, "forward", lambda x, t, _: times.append(t) or 0 * x
    )
    epochs = bfm2.sample(model, 1, seconds=1.005, channels=["FC3", "T7", "POz"])
    assert epochs.ch_names == ["FC3", "T3", "POz"] and len(epochs.times) == 201
    assert len(times) == 8
    with pytest.raises(ValueError, match="E17.* no sites"):
        bfm2.sample(model, 1, channels=["Cz", "E17"])
    with pytest.raises(ValueError, match="generates only"):
        bfm2.sample("bfm2-small", 1, channels=["Cz"])
