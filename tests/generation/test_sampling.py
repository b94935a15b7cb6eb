import numpy as np
import pytest

import bfm2
from bfm2.evaluation.spectra import BANDS, band_powers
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


def test_only_flow_models_sample(model):
    with pytest.raises(ValueError, match="Only a flow model"):
        bfm2.sample(bfm2.untrained("cbramod-tiny"), 1)
    with pytest.raises(ValueError, match="Cannot generate 0"):
        bfm2.sample(model, 0)
