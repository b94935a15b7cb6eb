from dataclasses import replace

import numpy as np
import pytest
from sklearn.linear_model import Ridge

from bfm2.benchmarking import probe
from bfm2.benchmarking.probe import KernelRidge, fit_probe
from bfm2.evaluation.metrics import balancing_weights


def cohort(seed, people=12, each=20, size=30, effect=1.0):
    """Three rests to each task, with an offset for each person."""
    rng = np.random.default_rng(seed)
    who, y = np.repeat(range(people), each), np.tile([0, 0, 0, 1], people * each // 4)
    x = rng.normal(size=(len(y), size)) + 0.5 * rng.normal(size=(people, size))[who]
    x[:, :3] += effect * y[:, None]
    return x, y, who


@pytest.mark.parametrize("size", [5, 200])
def test_left_out_predictions_are_those_of_refitting(size):
    x, classes, who = cohort(0, people=4, size=size)
    x, y, weights = x / size**0.5, np.eye(2)[classes], balancing_weights(classes)
    expected = np.empty_like(y)
    for own in (who == person for person in range(4)):
        expected[own] = Ridge(0.01).fit(x[~own], y[~own], weights[~own]).predict(x[own])
    found = KernelRidge(x, y, weights).left_out(who, 0.01)
    np.testing.assert_allclose(found, expected, atol=1e-8)


@pytest.mark.parametrize("limit", [50, 3000])
def test_slopes_are_scikit_learns_however_many_windows_tune(limit, monkeypatch):
    monkeypatch.setattr(probe, "TUNING_WINDOWS", limit)
    x, _, who = cohort(0)
    y = 100 + x[:, :2] @ [[1, 2], [3, 4]]
    z = (x - x.mean(0)) / x.std(0) / x.shape[1] ** 0.5
    expected = Ridge(0.01 * len(x)).fit(z, y).predict(z)
    found = fit_probe([x], y, who, penalty=0.01).predict([x], regression=True)
    np.testing.assert_allclose(found, expected, atol=1e-3)


def test_a_block_has_the_same_say_at_any_size_and_scale():
    x, y, who = cohort(0)
    once, often = [x[:, :3], x[:, 3:]], [x[:, :3], 1000 * np.tile(x[:, 3:], 7) + 5]
    first, second = (fit_probe(b, y, who).predict(b, False) for b in (once, often))
    np.testing.assert_allclose(first, second, atol=2e-3)


def test_constant_features_change_nothing_on_new_data():
    x, y, who = cohort(0)
    fitted = fit_probe([np.c_[x, np.full(len(x), 0.1), np.zeros(len(x))]], y, who)
    assert not fitted.slopes[-2:].any()


def test_probabilities_are_calibrated_for_new_people():
    (x, y, who), (new, truth, _) = cohort(0, people=30), cohort(1, people=200)
    said = fit_probe([x], y, who).predict([new], False)
    weights = balancing_weights(truth)
    accuracy = weights @ (said.argmax(1) == truth)
    assert accuracy > 0.7 and abs(weights @ said.max(1) - accuracy) < 0.04


def test_knowing_who_is_who_gives_no_confidence():
    x, _, who = cohort(0, people=20, size=300, effect=0)
    new = cohort(1, people=20, size=300, effect=0)[0]
    assert fit_probe([x], who % 2, who).predict([new], False).max(1).mean() < 0.6


def test_far_from_the_training_features_it_says_the_prior():
    (x, y, who), new = cohort(0), cohort(1)[0]
    fitted = fit_probe([x], y, who)
    linear = replace(fitted, metric=0)
    near = [probe.predict([new], False) for probe in (fitted, linear)]
    np.testing.assert_allclose(*near, atol=1e-3)
    far = [probe.predict([new + 5], False).max(1) for probe in (fitted, linear)]
    assert far[0].max() < 0.51 and far[1].min() > 0.9
