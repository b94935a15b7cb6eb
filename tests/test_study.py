import numpy as np
import pandas as pd
import pytest
from scipy.stats import spearmanr
from sklearn.metrics import cohen_kappa_score

from bfm2.study import analyse, compare, ratings_from_counts

# Reconstructed: the only counts that give all of the paper's printed summaries.
PAPER = {
    ("R1", "real"): [1, 10, 3, 11, 0],
    ("R1", "generated"): [2, 13, 4, 5, 1],
    ("R2", "real"): [2, 5, 10, 5, 3],
    ("R2", "generated"): [4, 10, 10, 1, 0],
}
KEY = "segment,kind\n01,real\n1,generated\nNA,real\n"
RATINGS = "reader,segment,rating\nA,01,2\nA,1,5\nA,NA,1\n"


def from_text(folder, ratings=RATINGS, key=KEY):
    for name, text in {"ratings.csv": ratings, "key.csv": key}.items():
        (folder / name).write_bytes(text.encode())
    return analyse(folder / "ratings.csv", folder / "key.csv")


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


def test_a_spreadsheets_csv_equals_a_clean_one(tmp_path):
    clean = from_text(tmp_path).readers
    assert clean["real_mean"]["A"] == 1.5
    saved = "\ufeffStudy;;\r\nReader;SEGMENT;Rating\r\n"
    saved += "A;01;2,0\r\n;;\r\nA;1;5\r\nA ;NA;1\r\n"
    pd.testing.assert_frame_equal(
        from_text(tmp_path, saved, KEY.upper()).readers, clean
    )


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("B,1,6", "must be 1, 2"),
        ("B,1,", "must be 1, 2"),
        ("B,1,2.5", "must be 1, 2"),
        ("A,1,4", "rated twice"),
        ("A,7,4", "key lacks"),
    ],
)
def test_a_bad_rating_is_named_by_line(tmp_path, row, message):
    with pytest.raises(ValueError, match=f"ratings.csv, line 5.*{message}"):
        from_text(tmp_path, RATINGS + row)
