import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import balanced_accuracy_score, r2_score, roc_auc_score

import bfm2
from bfm2._base.files import FORMAT
from bfm2.benchmarking import estimators, features
from bfm2.benchmarking.results import Results
from bfm2.benchmarking.sums import resampled_scores, summarise
from bfm2.benchmarking.tracks import Design
from bfm2.evaluation.splits import check_disjoint
from bfm2.tasks import TASKS, Benchmark
from tests.toy import toy_windows

WINDOWS = toy_windows(96, subjects=12)
QUICK = {"folds": 3, "repeats": 1}
BANDS = {"bands": "band-power"}


def changed(windows=WINDOWS, **columns):
    return replace(windows, table=windows.table.assign(**columns))


def diagnosed():
    """One label a person, and a signature that tells only who they are."""
    person = np.arange(96) // 8
    gains = np.random.default_rng(0).lognormal(0, 1, (12, 4, 1)).astype("f")
    return replace(changed(label=person % 2), data=WINDOWS.data * gains[person])


def published(windows=WINDOWS, name="mat"):
    parts = np.repeat([0, 0, 0, 0, 1, 2], len(windows) // 6)
    return Benchmark(TASKS[name], windows, (), windows, parts)


def tiny():
    return bfm2.untrained("splitunet-tiny", WINDOWS.preprocessing)


def results(**tested):
    return Results({(k, "grouped"): summarise(v) for k, v in tested.items()})


def test_a_planted_effect_is_found_and_permuting_removes_it(tmp_path):
    models = {"bands": "band-power", "blind": lambda x: x[:, 0, :1] * 0}
    found = bfm2.benchmark(models, published(), tmp_path, folds=3)
    table = found.table()
    assert table["score"].tolist() == [1, 0.5] and (table["subjects"] == 12).all()
    assert (table["chance"] == 0.5).all() and (table["runs"] == 3).all()
    assert found.difference("bands", "blind") == dict.fromkeys(table.columns[:3], 0.5)
    assert found.table("published").loc["bands", ["subjects", "runs"]].tolist() == [
        2,
        1,
    ]
    more = bfm2.benchmark(BANDS, published(), tmp_path, tracks=["permuted"])
    assert more.table("permuted")["low"].item() < 0.5 and len(more.records) == 5


def test_recognising_people_earns_nothing(tmp_path):
    tracks = ["grouped", "identity"]
    found = bfm2.benchmark(BANDS, diagnosed(), tmp_path, tracks=tracks)
    assert found.table("identity")["score"].item() > 0.5
    assert found.table("identity")["chance"].item() == 1 / 12
    assert found.table()["low"].item() < 0.5
    assert found.table(by="subject")["low"].item() < 0.5


def test_centring_removes_each_persons_offset(tmp_path):
    loud = replace(diagnosed(), table=WINDOWS.table)
    alpha = {"alpha": lambda x: np.log(x[:, :1].var(2))}
    found = bfm2.benchmark(
        alpha, loud, tmp_path, tracks=["grouped", "centred"], **QUICK
    )
    assert found.table()["score"].item() < 0.9 < found.table("centred")["score"].item()


@pytest.mark.parametrize("track", ["grouped", "published", "labels", "permuted"])
def test_no_fold_shares_a_person_or_counts_a_copy(track):
    copied = changed(
        recording=WINDOWS.table["recording"].replace("s0-1", "s0-11"),
        onset=np.arange(96) % 8,
    )
    folds = Design(published(copied), 3, 2, 2, every=2).divide(track)
    for fold in folds:
        check_disjoint(fold.train, fold.test)
        assert not fold.test.table.duplicated(["recording", "onset"]).any()
    if track == "grouped":
        rows = [row for fold in folds[:3] for row in fold.test.table["row"]]
        assert sorted(rows) == [*range(44)]


def test_a_model_that_saw_a_test_subject_is_refused_at_once(tmp_path):
    model = tiny()
    model.card = model.card.having_seen(WINDOWS[:8])
    with pytest.raises(ValueError, match="seen, grouped: The model has seen s0-0"):
        bfm2.benchmark(BANDS | {"seen": model}, published(), tmp_path)
    assert not [*tmp_path.iterdir()]
    found = bfm2.benchmark({"seen": model}, published(), tmp_path, tracks=["published"])
    assert found.table("published")["score"].item() > 0.9


def test_a_stopped_call_resumes_and_reads_each_window_once(tmp_path, monkeypatch):
    read, fits, fit = [], [], estimators.fit_stack

    def embed(model, windows, **options):
        read.append(len(windows))
        return bfm2.embed(model, windows, **options)

    embed.__module__ = bfm2.embed.__module__

    def fit_stack(*arguments):
        fits.append(1)
        if len(fits) == 2:
            raise KeyboardInterrupt
        return fit(*arguments)

    whole = bfm2.benchmark({"net": tiny()}, WINDOWS, tmp_path / "whole", **QUICK)
    monkeypatch.setattr(features, "embed", embed)
    monkeypatch.setattr(estimators, "fit_stack", fit_stack)
    with pytest.raises(KeyboardInterrupt):
        bfm2.benchmark({"net": tiny()}, WINDOWS, tmp_path, **QUICK)
    resumed = bfm2.benchmark({"net": tiny()}, WINDOWS, tmp_path, **QUICK)
    assert resumed.records == whole.records and (read, len(fits)) == ([96], 4)
    other = bfm2.untrained("splitunet-tiny", WINDOWS.preprocessing, seed=1)
    bfm2.benchmark({"other": other}, WINDOWS, tmp_path, **QUICK)
    assert (read, len(fits)) == ([96, 96], 7)


def test_a_fold_is_what_the_classifier_gives(tmp_path):
    found = bfm2.benchmark(BANDS, diagnosed(), tmp_path, **QUICK)
    folds = bfm2.grouped_folds(diagnosed(), 3)
    said = [bfm2.Classifier("band-power").fit(a).predict(b) for a, b in folds]
    truth = np.concatenate([test.table["label"] for _, test in folds])
    expected = balanced_accuracy_score(truth, np.concatenate(said))
    assert found.table()["score"].item() == pytest.approx(expected)


def test_a_fine_tuned_fold_is_what_fit_gives(tmp_path):
    eegnet = bfm2.Classifier("eegnet", epochs=1)
    found = bfm2.benchmark({"net": eegnet}, diagnosed(), tmp_path, folds=2, repeats=1)
    folds = bfm2.grouped_folds(diagnosed(), 2)
    said = np.vstack([eegnet.fit(a).predict_proba(b) for a, b in folds])
    truth = np.concatenate([test.table["label"] for _, test in folds])
    assert found.table()["auroc"].item() == roc_auc_score(truth, said[:, 1]) < 1


def test_each_seed_is_a_fit_with_the_published_validation_set(tmp_path):
    fits = []

    class Spy(bfm2.Classifier):
        def fit(self, X, **options):
            fits.append((self.seed, len(X), len(options["validation"])))
            return super().fit(X, **options)

    models, options = {"net": Spy("eegnet", epochs=1)}, {"tracks": ["published"]}
    found = bfm2.benchmark(models, published(), tmp_path, seeds=2, **options)
    assert fits == [(0, 64, 16), (1, 64, 16)]
    assert found.table("published")["runs"].item() == 2
    first, second = map(np.load, tmp_path.glob("work/*.npy"))
    assert not np.allclose(first, second)
    with pytest.raises(ValueError, match="seeds is 2 for 'net' and 3"):
        bfm2.benchmark(models, published(), tmp_path, seeds=3, **options)


def test_a_task_of_measurements_is_scored_by_r2(tmp_path):
    task = published(toy_windows(96, subjects=12, regression=True), "seed-vig")
    row = bfm2.benchmark(BANDS, task, tmp_path, **QUICK).table().iloc[0]
    assert 0.8 < row["low"] < row["score"] < row["high"] < 1 and row["chance"] == 0


def test_scores_from_sums_are_scikit_learns_on_the_resampled_windows():
    rng = np.random.default_rng(0)
    people, counts = rng.integers(5, size=200), np.array([2, 0, 1, 1, 1])
    rows = np.repeat(np.arange(200), counts[people])
    truth, said = rng.integers(3, size=200), rng.dirichlet([1, 1, 1], 200)
    values = rng.normal(50, 3, (200, 2))
    guesses = values + rng.normal(size=(200, 2))
    for a, b, expected in [
        (truth, said, balanced_accuracy_score(truth[rows], said[rows].argmax(1))),
        (values, guesses, r2_score(values[rows], guesses[rows])),
    ]:
        sums = summarise([(0, people, a, b)])["by_window"]
        assert resampled_scores(sums, counts[None]) == pytest.approx([expected])


def test_the_interval_counts_people_and_not_windows():
    people, truth = np.repeat(range(100), 40), np.tile([0, 1], 2000)
    said = np.eye(2)[np.where(people < 70, truth, 1 - truth)]
    row = results(m=[(0, people, truth, said)]).table().iloc[0]
    half_width = 1.96 * np.sqrt(0.7 * 0.3 / 100)
    assert (row["high"] - row["low"]) / 2 == pytest.approx(half_width, rel=0.08)
    assert (row["score"], row["ece"]) == pytest.approx((0.7, 0.3))


def test_where_each_class_is_a_person_the_interval_is_that_of_their_mean():
    people = np.repeat(range(100), 2)
    said = np.eye(100)[np.where(people < 70, people, 0)]
    row = results(m=[(0, people, people, said)]).table().iloc[0]
    assert row["high"] - row["low"] == pytest.approx(3.92 * 0.0021**0.5, rel=0.08)


def test_a_class_of_one_person_counts_as_missed(tmp_path):
    rare = changed(label=["rare"] * 8 + WINDOWS.table["label"][8:].tolist())
    found = bfm2.benchmark(BANDS, rare, tmp_path, **QUICK)
    assert found.table()["score"].item() == pytest.approx(2 / 3, abs=0.1)


def test_a_name_keeps_to_one_model(tmp_path):
    bfm2.benchmark(BANDS, WINDOWS, tmp_path, **QUICK)
    with pytest.raises(ValueError, match="another model as 'bands'"):
        bfm2.benchmark({"bands": "riemann"}, WINDOWS, tmp_path, **QUICK)


def test_a_verdict_is_the_mean_of_a_persons_probabilities():
    people, truth = np.repeat([0, 1], 3), np.repeat([0, 1], 3)
    p = np.array([0.6, 0.6, 0.0, 0.9, 0.9, 0.9])
    found = results(m=[(0, people, truth, np.c_[1 - p, p])])
    assert found.table()["score"].item() == pytest.approx(2 / 3)
    assert found.table(by="subject")["score"].item() == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"every": 2}, "other windows"),
        ({"tracks": ["gruoped"]}, "no track 'gruoped'"),
        ({"tracks": ["published"]}, "has a published split"),
        ({"repeats": 0}, "at least 1"),
    ],
)
def test_mistakes_are_named_and_lose_nothing(tmp_path, options, message):
    before = bfm2.benchmark(BANDS, WINDOWS, tmp_path, **QUICK)
    with pytest.raises(ValueError, match=message):
        bfm2.benchmark(BANDS, WINDOWS, tmp_path, **options)
    assert bfm2.read_benchmark(tmp_path) == before


def test_format_1_opens_and_a_newer_one_is_refused(tmp_path):
    folder = Path(__file__).parents[1] / "format-1" / "benchmark"
    assert bfm2.read_benchmark(folder).table()["score"].item() == 1
    record = json.loads(next(folder.glob("*.json")).read_text())
    (tmp_path / "new.json").write_text(json.dumps(record | {"format": FORMAT + 1}))
    with pytest.raises(ValueError, match="Upgrade bfm2"):
        bfm2.read_benchmark(tmp_path)
