import numpy as np
import pytest
import scipy.linalg
import torch
from scipy.signal import butter, sosfiltfilt

import bfm2
from bfm2.data.channels import PAPER_CHANNELS
from bfm2.data.montage import positions
from bfm2.models.envelope import SPREAD, analyse, split, state_size, synthesise
from bfm2.models.patch_flow import PatchFlow, _log
from tests.toy import FOUR, relative_error


def brown(samples, channels=4, seed=0):
    white = np.random.default_rng(seed).normal(size=(2, channels, samples + 400))
    x = sosfiltfilt(butter(8, (1, 35), "band", fs=200, output="sos"), white.cumsum(2))
    return torch.tensor(0.03 * x[..., 200:-200], dtype=torch.float)


@pytest.fixture(scope="module")
def network():
    torch.manual_seed(0)
    network = PatchFlow(16, 2, 2)
    for weights in network.parameters():
        torch.nn.init.normal_(weights, std=0.1)
    return network.requires_grad_(False)


@pytest.mark.parametrize("samples", [200, 801, 1000])
def test_a_state_holds_the_whole_signal_below_the_mains(samples):
    state = analyse(x := brown(samples))
    assert state.shape == (2, 4, state_size(samples))
    assert relative_error(synthesise(state, samples), x) < 0.01


def test_a_gain_moves_the_envelope_alone():
    quiet, loud = (split(analyse(gain * brown(800))) for gain in (1, 10))
    assert relative_error(loud[0], quiet[0]) < 0.01
    np.testing.assert_allclose(loud[1] - quiet[1], np.log(10) / SPREAD, atol=0.02)


def test_the_waveform_is_far_whiter_than_the_signal():
    def slope(x):  # Of windows of 4 s, whose bins are a quarter of a hertz wide.
        power = torch.fft.rfft(x).abs().square().mean((0, 1))
        return power[8:24].mean() / power[96:120].mean()

    x = brown(800, 32)
    assert slope(x) > 20 and 0.5 < slope(split(analyse(x))[0]) < 2


@pytest.mark.parametrize("samples", [1, 2, 39, 200])
def test_silence_of_any_length_is_read(network, samples):
    features = network.layers(torch.zeros(1, 4, samples), torch.zeros(1, 4, 3))
    assert features.shape == (1, 2 * (4 * 16 + 2 * 10)) and features.isfinite().all()


def test_electrodes_are_known_by_their_place_and_not_their_order(network):
    state, t, order = analyse(brown(230)), torch.rand(2), [2, 0, 3, 1]
    places = torch.tensor(positions(FOUR))[None]
    expected = network(state, t, places)[:, order]
    moved = network(state[:, order], t, places[:, order])
    assert relative_error(moved, expected) < 1e-5
    assert relative_error(network(state[:, order], t, places), expected) > 1e-3


def test_scipys_exponential_undoes_the_matrix_logarithm():
    x = torch.randn(5, 30, generator=torch.Generator().manual_seed(0))
    upper = np.zeros((5, 5))
    upper[np.triu_indices(5)] = _log(x @ x.T)
    again = scipy.linalg.expm(upper + np.triu(upper, 1).T)
    assert relative_error(again - 0.01 * np.eye(5), x @ x.T) < 1e-5


def test_features_grow_linearly_past_32_electrodes(network):
    sizes = [
        network.layers(brown(40, n), torch.zeros(1, n, 3)).shape[1] for n in (32, 128)
    ]
    assert sizes[1] == 4 * sizes[0]


def test_positions_are_those_of_sites_and_never_of_sockets():
    left, top, right, nowhere = positions(["T7", "EEG CZ-REF", "T4", "E17"])
    assert left[0] < -0.7 and right[0] > 0.7 and top[2] > 0.9 and not nowhere.any()
    assert not positions([f"C{number}" for number in range(1, 33)]).any()


def test_a_window_has_the_same_features_alone_as_in_a_batch():
    model, x = bfm2.untrained("patch-tiny"), brown(400, len(PAPER_CHANNELS))
    with torch.no_grad():
        alone, both = model.pooled(x[:1], "layers"), model.pooled(x, "layers")
    assert relative_error(alone, both[:1]) < 1e-5
