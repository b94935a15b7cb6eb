import numpy as np
import pandas as pd
import pytest
from scipy.stats import bootstrap, mannwhitneyu, norm, spearmanr
from sklearn.metrics import cohen_kappa_score, roc_auc_score

from bfm2.study import analyse, auc, compare, power, ratings_from_counts

# Reconstructed: the only counts that give all of the paper's printed summaries.
PAPER = {
    ("R1", "real"): [1, 10, 3, 11, 0],
    ("R1", "generated"): [2, 13, 4, 5, 1],
    ("R2", "real"): [2, 5, 10, 5, 3],
    ("R2", "generated"): [4, 10, 10, 1, 0],
}


def simulate(rng, shape, gap, readers=1, shared=0.0):
    """(*shape, readers) ratings of each kind; readers share some of an impression."""
    own, common = rng.normal(size=(2, *shape, readers)), rng.normal(size=(2, *shape, 1))
    impression = np.sqrt(shared) * common + np.sqrt(1 - shared) * own
    cuts = norm.ppf([0.2, 0.4, 0.6, 0.8])
    return [
        1 + np.digitize(values + sign * gap / 2, cuts)
        for values, sign in zip(impression, (-1, 1), strict=True)
    ]


def sheet(real, generated):
    ratings = pd.DataFrame(np.concatenate([real, generated])).add_prefix("R")
    ratings["segment"] = range(len(ratings))
    ratings["kind"] = ["real"] * len(real) + ["generated"] * len(generated)
    return ratings.melt(["segment", "kind"], var_name="reader", value_name="rating")


def many_studies(n, gap, readers, shared, monkeypatch, repeats=400):
    """The intervals of simulated studies, with the true AUC and correlation."""
    monkeypatch.setattr(auc, "RESAMPLES", 500)
    rng = np.random.default_rng(0)
    real, generated = simulate(rng, (100_000,), gap, 2, shared)
    truth = np.mean((generated > real) + (generated == real) / 2)
    counts = [
        (ratings[..., None] == np.arange(1, 6)).sum(axis=-2)
        for ratings in simulate(rng, (repeats, n), gap, readers, shared)
    ]
    found = [auc.uncertainty(*pair, 0.1, 0) for pair in zip(*counts, strict=True)]
    return pd.DataFrame(found), truth, spearmanr(real).statistic


def test_the_papers_table_is_reproduced():
    table = compare(ratings_from_counts(PAPER))
    summaries = table[["real_mean", "real_sd", "generated_mean", "generated_sd"]]
    assert summaries.round(2).to_numpy().tolist() == [
        [2.96, 1.02, 2.60, 1.04],
        [3.08, 1.12, 2.32, 0.80],
        [3.02, 1.06, 2.46, 0.93],
    ]
    assert table["U"].tolist() == [251.5, 188.5, 876]
    assert table["p"].round(3).tolist() == [0.204, 0.011, 0.007]
    assert table["auc"]["pooled"] == 876 / 2500


@pytest.mark.parametrize(
    ("unsure", "kappa"), [("real", -0.24), ("fake", -0.22), ("dropped", -0.32)]
)
def test_kappa_against_the_truth(unsure, kappa):
    assert (
        compare(ratings_from_counts(PAPER), unsure)["kappa"]["pooled"].round(2) == kappa
    )


def test_agreement_pairs_ratings_by_segment_not_by_row():
    rng = np.random.default_rng(0)
    a = rng.integers(1, 6, 40)
    b = np.clip(a + rng.integers(-2, 3, 40), 1, 5)
    key = pd.DataFrame({"segment": range(40), "kind": ["real", "generated"] * 20})
    ratings = pd.DataFrame(
        {
            "reader": np.repeat(["A", "B"], 40),
            "segment": [*range(40)] * 2,
            "rating": [*a, *b],
        }
    ).sample(frac=1, random_state=0)
    row = analyse(ratings, key, unsure="real").agreement.iloc[0]
    assert row["rho"] == pytest.approx(spearmanr(a, b).statistic)
    assert row["kappa"] == pytest.approx(cohen_kappa_score(a > 3, b > 3))


def test_the_interval_and_the_test_agree_with_scipys_bootstrap():
    real, generated = simulate(np.random.default_rng(1), (60,), 0.2)
    row = compare(sheet(real, generated)).loc["R0"]
    assert row["auc"] == pytest.approx(
        roc_auc_score(np.repeat([0, 1], 60), np.concatenate([real, generated]))
    )
    theirs = bootstrap(
        (generated[:, 0], real[:, 0]),
        lambda g, r, axis: mannwhitneyu(g, r, axis=axis).statistic / 60**2,
        n_resamples=4000, method="percentile", random_state=0,
    )  # fmt: skip
    interval = row["auc_low"], row["auc_high"]
    assert interval == pytest.approx(tuple(theirs.confidence_interval), abs=0.008)
    areas = theirs.bootstrap_distribution
    p = max(np.mean(areas <= 0.4), np.mean(areas >= 0.6))
    assert row["p_equivalence"] == pytest.approx(p, abs=0.025)


def test_copies_of_one_reader_do_not_narrow_the_pooled_interval():
    ratings = simulate(np.random.default_rng(0), (25,), 0.5)
    table = compare(sheet(*(np.tile(kind, 4) for kind in ratings)))
    interval = table[["auc_low", "auc_high"]]
    assert interval.loc["pooled"].tolist() == pytest.approx(interval.loc["R0"].tolist())
    assert table["p"]["pooled"] < table["p"]["R0"] / 2  # The paper's test is fooled.


def test_no_interval_is_given_that_the_ratings_cannot_support():
    assert compare(ratings_from_counts(PAPER))["auc_low"].isna().tolist() == [0, 0, 1]
    few = compare(sheet(*simulate(np.random.default_rng(0), (9,), 0)))
    assert few["p_equivalence"].isna().all()


@pytest.mark.parametrize(("real", "generated", "area"), [(3, 3, 0.5), (1, 5, 1)])
def test_ratings_without_spread_do_not_pass_for_certainty(real, generated, area):
    row = compare(sheet(np.full((25, 1), real), np.full((25, 1), generated))).loc["R0"]
    assert row["auc"] == area
    assert row[["auc_low", "auc_high", "p_equivalence"]].isna().all()


@pytest.mark.parametrize(
    ("n", "gap", "readers", "shared"),
    [(25, 0.6, 1, 0), (25, 0.6, 3, 0.6), (100, 0, 2, 0.5), (100, 0.385, 1, 0)],
)
@pytest.mark.slow
def test_coverage_and_power_match_simulated_studies(
    monkeypatch, n, gap, readers, shared
):
    studies, truth, correlation = many_studies(n, gap, readers, shared, monkeypatch)
    low, high = studies["auc_low"], studies["auc_high"]
    assert np.mean((low <= truth) & (truth <= high)) == pytest.approx(0.95, abs=0.03)
    plan = power(n, truth, readers=readers, correlation=abs(correlation)).iloc[0]
    assert plan["half_width"] == pytest.approx(np.mean(high - low) / 2, rel=0.04)
    shown = {
        "difference": np.mean((low > 0.5) | (high < 0.5)),
        "equivalence": np.mean(studies["p_equivalence"] < 0.05),
    }
    for claim, share in shown.items():
        error = np.sqrt(plan[claim] * (1 - plan[claim]) / len(studies))
        assert share == pytest.approx(plan[claim], abs=3 * error + 0.01)


def test_power_at_its_closed_forms():
    guessing, on_the_margin = (row for _, row in power(500, [0.5, 0.6]).iterrows())
    # Mann and Whitney's variance, with five equal groups of ties.
    error = np.sqrt((1 - 1 / 25) / (6 * 500))
    assert guessing["half_width"] == pytest.approx(norm.isf(0.025) * error)
    assert guessing["difference"] == pytest.approx(0.05)
    assert on_the_margin["equivalence"] == pytest.approx(0.05)


@pytest.mark.parametrize(
    "option", [{"n": 5}, {"auc": 65}, {"readers": 0}, {"correlation": 2}, {"margin": 0}]
)
def test_power_names_a_bad_option(option):
    with pytest.raises(ValueError, match=f"^{next(iter(option))}="):
        power(**{"n": 25, **option})
