import numpy as np
import pytest
from scipy.linalg import expm
from scipy.stats import mannwhitneyu, pearsonr

from bfm2.benchmarking.baselines import riemann_features
from bfm2.data.channels import PAPER_CHANNELS
from bfm2.evaluation.metrics import classification_scores, regression_scores
from bfm2.evaluation.quality import band_power_w1, pattern_scores, psnr, quality_table
from bfm2.evaluation.spectra import BANDS, band_powers

T = np.arange(1000) / 200


def noise(*shape, seed=0):
    return np.random.default_rng(seed).normal(0, 0.1, shape)


def test_scores_of_a_known_confusion_matrix():
    truth = np.array([0] * 6 + [1] * 2)
    p = np.array([0.1, 0.2, 0.3, 0.4, 0.6, 0.7, 0.45, 0.9])  # [[4, 2], [1, 1]]
    assert classification_scores(truth, np.c_[1 - p, p]) == pytest.approx(
        {
            "balanced_accuracy": (4 / 6 + 1 / 2) / 2,
            "kappa": (5 / 8 - 36 / 64) / (1 - 36 / 64),
            "weighted_f1": 6 / 8 * 8 / 11 + 2 / 8 * 2 / 5,
            "auroc": mannwhitneyu(p[6:], p[:6]).statistic / 12,
            "auc_pr": (1 + 2 / 4) / 2,
        }
    )


def test_a_class_absent_from_the_test_set_is_not_averaged_in():
    scores = classification_scores([0, 0, 1, 1], np.eye(3)[[0, 2, 1, 1]])
    assert scores["balanced_accuracy"] == 0.75 and "auroc" not in scores


def test_regression_scores_match_scipy():
    truth = noise(50, 1)
    predicted = truth + noise(50, 1, seed=1)
    scores = regression_scores(truth, predicted)
    assert scores["r"] == pytest.approx(
        pearsonr(truth[:, 0], predicted[:, 0]).statistic
    )
    assert scores["r2"] == pytest.approx(1 - scores["rmse"] ** 2 / truth.var())


def test_a_sine_puts_half_its_squared_amplitude_in_its_band():
    powers = band_powers(3 * np.sin(2 * np.pi * 10.3 * T)[None, None], BANDS.values())
    np.testing.assert_allclose(powers[0, 0], [0, 0, 4.5, 0, 0], atol=0.01)


def test_w1_of_a_gain_is_its_log_and_order_is_ignored():
    x = noise(70, 3, 400)
    np.testing.assert_allclose(band_power_w1(x, 2 * x[::-1]), np.log(4), rtol=1e-6)
    assert band_power_w1(x, x[::-1]).max() < 1e-9


def test_psnr_of_a_ten_microvolt_offset_is_twenty_db():
    assert psnr(noise(2, 3, 50) + 0.1, noise(2, 3, 50)) == pytest.approx(20)


def test_a_perfect_generator_meets_the_floor_and_a_loud_one_does_not():
    candidates = {"same": noise(80, 8, 400, seed=1), "loud": 2 * noise(200, 8, 400)}
    table = quality_table(candidates, noise(300, 8, 400, seed=2))
    floor, same, loud = table["mean"]
    assert set(table["windows"]) == {80}
    assert 0 < floor == pytest.approx(same, rel=0.25) and loud > 10 * floor


def test_each_pattern_score_finds_its_planted_window():
    x = noise(4, 19, 1000)
    x[1, 7, 500:503] += 1
    x[2] += 0.5 * np.sin(2 * np.pi * 2 * T)
    x[3, -2:] += 0.5 * np.sin(2 * np.pi * 10 * T)
    scores = pattern_scores(x, PAPER_CHANNELS)
    assert scores.idxmax().tolist() == [1, 2, 3]
    assert scores["slow wave"][2] == pytest.approx(np.log1p(50**2 / 2), rel=0.03)
    peak_to_peak = np.median(np.ptp(100 * x[1], axis=1))
    assert scores["spike"][1] == pytest.approx(3 * np.log1p(peak_to_peak))


def test_riemann_features_are_the_matrix_logarithm():
    waves = np.array([np.sin(2 * np.pi * hz * T) for hz in (9, 10, 11)])
    x = (np.eye(3) + 3 * noise(3, 3)) @ waves
    covariance = np.cov(x, bias=True)
    covariance += 1e-3 * np.trace(covariance) / 3 * np.eye(3)
    upper = np.zeros((3, 3))
    upper[np.triu_indices(3)] = riemann_features(x[None]).reshape(5, 6)[2]
    apart = np.triu(upper, 1) / np.sqrt(2)  # Each stands for two of the matrix.
    logarithm = np.diag(upper.diagonal()) + apart + apart.T
    np.testing.assert_allclose(expm(logarithm), covariance, atol=1e-6)
