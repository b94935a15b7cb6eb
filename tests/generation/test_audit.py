from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import signal

import bfm2
from bfm2.data.convert import to_epochs
from bfm2.data.limits import LIMITS
from bfm2.evaluation.memorisation import nearest_distance
from bfm2.evaluation.realism import classifier_auroc, describe, differences
from bfm2.evaluation.surrogates import matched_gaussian, phase_randomised
from tests.toy import relative_error, toy_windows

pytestmark = pytest.mark.slow

CONTROLS = ["real against real", "training windows", "matched Gaussian"]


@pytest.fixture(scope="module")
def table(cohort, shaped):
    _, train, held_out = cohort
    rng, settings = np.random.default_rng(0), train.preprocessing
    seen = train.select(train.table["clean"]).data[:48]
    disguised = -0.7 * np.roll(seen, 37, 2) + 0.01 * rng.normal(size=seen.shape)
    fresh = bfm2.sample(shaped, 36).get_data() * 1e4
    candidates = {
        "shaped": shaped,
        "copier": to_epochs(disguised, settings),
        "quarter": to_epochs(np.r_[disguised[:12], fresh], settings),
    }
    return bfm2.audit(candidates, train, held_out, n=48)


def test_every_table_has_the_controls_and_the_prior(table):
    rows = [
        *CONTROLS,
        "phase-randomised",
        "shaped: prior",
        "shaped",
        "copier",
        "quarter",
    ]
    assert list(table.index) == rows
    assert table.notna().all().all() and (table["windows"] == 48).all()


def test_planted_copies_are_counted_despite_shift_gain_and_noise(table):
    copies = table["copies"]
    assert copies[["training windows", "copier", "quarter"]].tolist() == [1, 1, 0.25]
    assert not copies.drop(["training windows", "copier", "quarter"]).any()
    assert table.loc["real against real", "nearest"] == pytest.approx(1, abs=0.03)


def test_the_gaussian_is_caught_and_real_eeg_is_not(table):
    real, gaussian = table.loc["real against real"], table.loc["matched Gaussian"]
    # The simulator is itself nearly Gaussian. On real EEG the control scores 1.
    assert 0.25 < real["AUROC"] < 0.7 < gaussian["AUROC"]
    assert gaussian["band power"] > real["band power"]


def test_distance_is_one_minus_the_best_correlation_of_flattened_spectra():
    x, train = np.random.default_rng(0).normal(size=(2, 40, 3, 200)).astype("f")

    def flattened(y):
        waves = np.fft.rfft(np.diff(y), 200)
        waves /= np.linalg.norm(waves, axis=1, keepdims=True)
        waves[..., 0] = waves[..., 41:] = 0
        y = np.fft.irfft(waves)
        return y / np.linalg.norm(y, axis=(1, 2), keepdims=True)

    a, b = flattened(x), flattened(train)
    products = [np.einsum("act,bct->ab", a, np.roll(b, s, 2)) for s in range(0, 200, 2)]
    distances = nearest_distance(x, train, torch.device("cpu"))
    np.testing.assert_allclose(distances, 1 - np.abs(products).max((0, 2)), atol=1e-4)


def test_statistics_of_a_gaussian_pair_match_their_closed_forms():
    a, b = np.random.default_rng(0).normal(size=(2, 30, 6000))
    means = describe(np.stack([a, 0.8 * a + 0.6 * b], 1))
    assert means["correlation"].mean() == pytest.approx(0.8, abs=0.01)
    assert means["coherence"].mean() == pytest.approx(0.64, abs=0.01)
    assert means["kurtosis"].mean() == pytest.approx(np.log(3), abs=0.02)
    rayleigh = np.sqrt(4 / np.pi - 1)
    assert means["bursts"].mean() == pytest.approx(rayleigh, abs=0.02)


def test_bursts_show_where_band_power_is_blind():
    rng = np.random.default_rng(0)
    gate = np.sin(np.linspace(0, 2 * np.pi, 400) + rng.uniform(0, 7, (120, 1, 1))) ** 4
    x = gate * rng.normal(size=(120, 2, 400))
    real, other = describe(x[:60]), describe(x[60:])
    fake = describe(phase_randomised(x[60:], rng))
    floor, gaps = differences(other, real), differences(fake, real)
    assert gaps["kurtosis"] > 10 * floor["kurtosis"]
    assert gaps["bursts"] > 3 * floor["bursts"]
    assert classifier_auroc(fake, real, np.arange(120) % 2) > 0.99


def test_surrogates_keep_the_spectrum_and_the_correlation():
    rng = np.random.default_rng(0)
    white = np.array([[1, 0], [0.8, 0.6]]) @ rng.normal(size=(400, 2, 400))
    x = signal.lfilter([1], [1, -0.7], white)
    for fake in (matched_gaussian(x, 400, rng), phase_randomised(x, rng)):
        spectra = (signal.welch(y, nperseg=50)[1].mean(0) for y in (fake, x))
        assert relative_error(*spectra) < 0.08
        assert describe(fake)["correlation"].mean() == pytest.approx(0.8, abs=0.05)
        assert abs(np.mean(fake * x)) < 0.05 * x.var()


def test_too_large_an_audit_is_refused(cohort, shaped, monkeypatch):
    monkeypatch.setitem(LIMITS, "values in memory", 100_000)
    with pytest.raises(ValueError, match="audit: 127,376 values in memory"):
        bfm2.audit(shaped, *cohort[1:], n=16)


def test_unfair_comparisons_are_refused(cohort, shaped):
    _, train, held_out = cohort
    one = held_out.select(held_out.table["subject"] == held_out.table["subject"][0])
    short = bfm2.sample(shaped, 8, seconds=1)
    refiltered = replace(held_out.preprocessing, band=(1, 30))
    for arguments, message in [
        ((shaped, train, train), "both sides"),
        ((shaped, held_out, train), "has seen"),
        ((shaped, train, one), "two held-out subjects"),
        ((short, train, held_out), "seconds=2"),
        ((bfm2.sample(shaped, 3), train, held_out), "at least 8"),
        ((shaped, toy_windows(), held_out), "different settings"),
        (({"matched Gaussian": shaped}, train, held_out), "name of a control"),
        ((bfm2.untrained("shaped-tiny", refiltered), train, held_out), "30"),
    ]:
        with pytest.raises(ValueError, match=message):
            bfm2.audit(*arguments)
