from dataclasses import replace

import numpy as np
import pytest

import bfm2
from bfm2.benchmarking.baselines import waveform_features
from bfm2.benchmarking.stacking import fit_stack
from tests.toy import toy_windows


def evoked(seed, people=6):
    """The classes have the same spectra, and differ in the sign of a slow wave."""
    windows = toy_windows(96, seed=seed, subjects=people)
    sign = np.random.default_rng(seed).permutation(96) % 2
    x = windows.data.copy()
    x[:, 0] += (0.1 - 0.2 * sign[:, None]) * np.sin(np.linspace(0, 2 * np.pi, 200))
    return replace(windows, data=x, table=windows.table.assign(label=sign))


def test_the_waveform_is_the_compressed_mean_of_each_twentieth():
    x = np.random.default_rng(0).normal(0, 0.1, (2, 3, 200))
    expected = np.arcsinh(x.reshape(2, 60, 10).mean(2) / 0.05)
    np.testing.assert_allclose(waveform_features(x), expected, atol=1e-5)
    short = waveform_features(x[..., :160], n_times=200).reshape(2, 3, 20)
    np.testing.assert_allclose(
        short[..., :16], expected.reshape(2, 3, 20)[..., :16], 1e-3
    )
    assert not short[..., 16:].any()


@pytest.mark.parametrize("regression", [False, True])
def test_a_stack_adds_up_new_evidence_and_counts_a_repeat_once(regression):
    rng, y = np.random.default_rng(0), np.arange(2400) % 2
    a, b = rng.normal(size=(2, 2400, 10)) + 0.5 * y[:, None]
    truth = 7.0 + y[:, None] if regression else y
    known = truth[:400], np.arange(400) // 10

    def said(*blocks):
        stack = fit_stack([[block[:400]] for block in blocks], *known)
        return stack.predict([block[400:] for block in blocks], regression)[:, -1]

    np.testing.assert_allclose(said(a, a), said(a), atol=0.03)
    both, *each = (
        np.mean((one - truth[400:].ravel()) ** 2)
        for one in (said(a, b), said(a), said(b))
    )
    assert both < 0.8 * min(each)


def test_a_patch_classifier_reads_an_evoked_wave_and_keeps_it_when_saved(tmp_path):
    train, test = evoked(0), evoked(1)
    fitted = bfm2.Classifier("patch-tiny").fit(train)
    assert (
        fitted.score(test) > 0.9 > 0.7 > bfm2.Classifier("plain").fit(train).score(test)
    )
    fitted.save(tmp_path)
    again = bfm2.Classifier.load(tmp_path).predict_proba(test)
    np.testing.assert_allclose(again, fitted.predict_proba(test), atol=1e-5)
