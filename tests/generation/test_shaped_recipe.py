from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import signal, stats

import bfm2
from bfm2.data.convert import to_epochs
from bfm2.evaluation.spectra import band_powers
from bfm2.flow import cross_spectrum
from bfm2.flow.matching import arc_path
from bfm2.generation.sampling import trajectories
from tests.toy import FOUR, relative_error, toy_windows

TINY = {"model": "shaped-tiny", "validation": 0, "device": "cpu"}


def white(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0))


@pytest.fixture(scope="module")
def conditional(tmp_path_factory):
    out = tmp_path_factory.mktemp("conditional")
    bfm2.pretrain(toy_windows(400), out, steps=10, conditional=True, **TINY)
    return bfm2.load(out, "cpu")


def test_the_arc_keeps_the_variance_and_its_velocity_is_its_derivative():
    x_0, x_1 = white(2, 3, 4, 5000).double()
    t = torch.tensor([0, 0.4, 1]).double()
    x_t, velocity = arc_path(x_0, x_1, t)
    assert torch.allclose(x_t[0], x_0[0]) and torch.allclose(x_t[2], x_1[2])
    assert x_t[1].var() == pytest.approx(1, abs=0.03)
    assert (
        relative_error((arc_path(x_0, x_1, t + 1e-6)[0] - x_t) / 1e-6, velocity) < 1e-5
    )


def test_shaping_noise_gives_the_measured_spectrum_and_covariance():
    mixed = np.array([[1, 0], [0.8, 0.6]]) @ white(1, 2, 100_000).numpy()
    x = torch.tensor(signal.lfilter([1], [1, -0.7], mixed)).float()
    log_power, covariance = cross_spectrum.measure(x)
    exact = signal.freqz([1], [1, -0.7], np.array(cross_spectrum.SPECTRUM_HZ), fs=200)[
        1
    ]
    np.testing.assert_allclose(log_power[0], np.log(abs(exact) ** 2), atol=0.2)
    np.testing.assert_allclose(covariance[0, :, 0, 1], 0.8, atol=0.04)
    again = cross_spectrum.shape_noise(
        white(1, 2, 100_000).flip(2), log_power, covariance
    )
    assert relative_error(again[0].cov(), x[0].cov()) < 0.05


def test_emphasis_is_nearly_undone_and_gives_unit_scale(shaped, cohort):
    x = torch.tensor(cohort[1].select(cohort[1].table["clean"]).data[:32])
    y = shaped.network.emphasise(x)
    assert 0.5 < y.std() < 2
    assert relative_error(shaped.network.emphasise(y, -1), x) < 0.05


def test_the_prior_alone_has_both_kinds_of_window(conditional):
    prior = trajectories(conditional, 200, (0, 1))[0]
    assert prior.std() == pytest.approx(np.std(toy_windows().data), rel=0.3)
    alpha = band_powers(prior, [(8, 13)]).mean((1, 2))
    assert np.quantile(alpha, 0.8) > 10 * np.quantile(alpha, 0.2)


@pytest.mark.slow
def test_the_network_learns_what_no_gaussian_prior_can(tmp_path):
    windows = toy_windows(128, FOUR[:2])
    spikes = np.random.default_rng(0).random(windows.data.shape) < 0.03
    windows.data[:] = 0.5 * (spikes - 0.03)
    model = bfm2.pretrain(windows, tmp_path, steps=150, **TINY)
    losses = bfm2.read_record(tmp_path)[1]["loss"]
    assert losses.iloc[-3:].mean() < 0.9 * losses.iloc[0]
    prior, samples = trajectories(model, 16, (0, 1))
    assert abs(stats.skew(prior, None)) < 0.2 and stats.skew(samples, None) > 1


def test_a_label_steers_the_samples_and_no_guidance_ignores_it(conditional):
    between = np.exp(np.log(band_powers(toy_windows().data, [(8, 13)])).mean())

    def share(label, guidance):
        epochs = bfm2.sample(conditional, 40, label=label, guidance=guidance)
        alpha = band_powers(epochs.get_data() * 1e4, [(8, 13)]).mean((1, 2))
        return np.mean(alpha > between)

    assert share("strong", 1) > 0.8 and share("weak", 2) < 0.2
    assert 0.25 < share("strong", 0) < 0.75 and 0.25 < share("weak", 0) < 0.75


def test_classes_do_not_share_their_noise(conditional):
    a, b = (
        bfm2.sample(conditional, 20, label=c).get_data() for c in ("strong", "weak")
    )
    assert abs(np.corrcoef(a.ravel(), b.ravel())[0, 1]) < 0.15


@pytest.mark.parametrize("method", ["euler", "midpoint", "rk4"])
def test_every_solver_moves_the_prior_by_default(conditional, method):
    assert not np.allclose(*trajectories(conditional, 1, (0, 1), method=method))


def test_faint_noise_outside_the_training_band_hardly_moves_the_features(
    shaped, cohort
):
    x = torch.tensor(cohort[1].data[:4])
    hum = 0.01 * torch.sin(2 * torch.pi * 95 / 200 * torch.arange(400))
    assert relative_error(shaped.features(x + hum), shaped.features(x)) < 0.2


def test_guidance_extrapolates_from_the_flow_for_no_class(conditional, monkeypatch):
    def field(x, t, labels=None):
        return torch.full_like(x, 1 if labels is None else 3 + labels[0])

    monkeypatch.setattr(conditional.network, "forward", field)
    start, end = trajectories(conditional, 1, (0, 1), label="weak", guidance=2)
    np.testing.assert_allclose(end - start, 1 + 2 * (4 - 1), atol=1e-5)


def test_a_window_depends_on_the_seed_and_its_place_alone(conditional):
    many = bfm2.sample(conditional, 5, seconds=2.5).get_data()
    assert many.shape == (5, 4, 500)
    few = bfm2.sample(conditional, 2, seconds=2.5).get_data()
    assert relative_error(few, many[:2]) < 1e-4


def test_a_stopped_run_resumes_exactly_with_its_prior(tmp_path, monkeypatch):
    options = {"steps": 6, "conditional": True, "save_every": 0, **TINY}
    whole = bfm2.pretrain(toy_windows(), tmp_path / "whole", **options)

    def stop(recipe, step, steps):
        if step == 3:
            raise KeyboardInterrupt
        return rate_factor(recipe, step, steps)

    rate_factor = bfm2.Recipe.rate_factor
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(bfm2.Recipe, "rate_factor", stop)
        bfm2.pretrain(toy_windows(), tmp_path / "parts", **options)
    resumed = bfm2.pretrain(toy_windows(), tmp_path / "parts", **options)
    assert resumed.identity == whole.identity


@pytest.mark.parametrize("n", [1, 2, 5])
def test_a_handful_of_windows_gives_finite_samples(tmp_path, n):
    model = bfm2.pretrain(toy_windows(n), tmp_path, steps=2, **TINY)
    assert np.isfinite(bfm2.sample(model, 2).get_data()).all()


def test_labels_that_cannot_be_met_are_refused(conditional, shaped, tmp_path):
    for model, options, message in [
        (conditional, {"label": "loud"}, r"knows \['strong', 'weak'\]"),
        (conditional, {"guidance": 2}, "needs a label"),
        (conditional, {"label": "weak", "guidance": -1}, "0 or more"),
        (shaped, {"label": "weak"}, "conditional=True"),
    ]:
        with pytest.raises(ValueError, match=message):
            bfm2.sample(model, 1, **options)
    with pytest.raises(ValueError, match="use a shaped or patch model"):
        bfm2.pretrain(toy_windows(), tmp_path, model="splitunet", conditional=True)
    unlabelled = toy_windows()
    unlabelled.table["label"] = None
    with pytest.raises(ValueError, match="label"):
        bfm2.pretrain(unlabelled, tmp_path, conditional=True, **TINY)


def test_a_baseline_fitted_to_samples_reads_real_windows():
    train, test = (
        replace(w, preprocessing=replace(w.preprocessing, band=(1, 40), mains_hz=50))
        for w in (toy_windows(), toy_windows(seed=1))
    )
    epochs = to_epochs(train.data, train.preprocessing)
    fitted = bfm2.Classifier("band-power", channels=FOUR).fit(
        epochs, train.table["label"]
    )
    assert np.mean(fitted.predict(test) == test.table["label"]) > 0.9
