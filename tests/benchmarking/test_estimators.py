"""The estimators as scikit-learn's users meet them."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

import bfm2
from bfm2.checkpoint.views import View
from bfm2.data.convert import to_epochs
from tests.toy import FOUR, toy_windows

TRAIN, TEST = toy_windows(24), toy_windows(8, seed=1)
Y, PEOPLE = TRAIN.table["label"].to_numpy(), TRAIN.table["subject"]
SOURCES = {"windows": TRAIN, "epochs": to_epochs(TRAIN.data, TRAIN.preprocessing)}


def tiny():
    return bfm2.untrained("splitunet-tiny", TRAIN.preprocessing)


@pytest.mark.parametrize("source", SOURCES)
def test_model_selection_with_groups(source):
    X, folds = SOURCES[source], GroupKFold(2)
    classifier = bfm2.Classifier(tiny())
    assert cross_val_score(classifier, X, Y, groups=PEOPLE, cv=folds).min() == 1
    pipeline = make_pipeline(FunctionTransformer(), clone(classifier))
    grid = {"classifier__C": [10, 100]}
    search = GridSearchCV(pipeline, grid, scoring="roc_auc", cv=folds)
    search.fit(X, Y, groups=PEOPLE)
    assert search.best_score_ == 1 and search.predict(X).tolist() == Y.tolist()


def test_embed_is_a_step_of_a_pipeline():
    features = FunctionTransformer(partial(bfm2.embed, tiny()))
    pipeline = make_pipeline(features, StandardScaler(), LogisticRegression())
    scores = cross_val_score(
        pipeline, SOURCES["epochs"], Y, groups=PEOPLE, cv=GroupKFold(2)
    )
    assert scores.min() > 0.9


def test_the_default_is_the_shipped_model_with_plain_features():
    fitted = bfm2.Classifier(channels=FOUR).fit(SOURCES["epochs"], Y)
    assert fitted.model_.identity == bfm2.load("bfm2-small").identity
    blocks = fitted.extractor()(TEST, View())
    assert [block.shape[1] for block in blocks] == [640, 50, 72]
    assert is_classifier(fitted) and is_regressor(bfm2.Regressor())


@pytest.mark.parametrize("kind", ["frozen", "tuned", "baseline", "regressor"])
def test_a_saved_estimator_predicts_alike_and_remembers_whom_it_saw(kind, tmp_path):
    estimator = {
        "frozen": bfm2.Classifier(tiny(), channels=FOUR[:3]),
        "tuned": bfm2.Classifier("eegnet", epochs=1, recipe={"batch_size": 8}),
        "baseline": bfm2.Classifier("riemann"),
        "regressor": bfm2.Regressor("band-power"),
    }[kind]
    train = toy_windows(24, regression=kind == "regressor")
    estimator.fit(train).save(tmp_path)
    again = type(estimator).load(tmp_path, "cpu")
    output = "predict" if kind == "regressor" else "predict_proba"
    expected = getattr(estimator, output)(TEST)
    np.testing.assert_allclose(getattr(again, output)(TEST), expected, atol=1e-3)
    assert again.predict(TEST).dtype == estimator.predict(TEST).dtype
    with pytest.raises(ValueError, match="has seen"):
        again.score(train)
    with pytest.raises(FileExistsError):
        again.save(tmp_path)
    assert len(clone(again).fit(train).predict(TEST)) == 8


def test_format_1_opens():
    folder = Path(__file__).parents[1] / "format-1" / "classifier"
    assert bfm2.Classifier.load(folder).score(TEST) == 1
    with pytest.raises(ValueError, match="use Classifier.load"):
        bfm2.Regressor.load(folder)


def test_format_1_keeps_its_answers_also_when_saved_again(tmp_path):
    folder = Path(__file__).parents[1] / "format-1" / "classifier"
    bfm2.Classifier.load(folder).save(tmp_path)
    faint = replace(TEST, data=TEST.data * np.float32([[0.7], [0.5], [0.5], [0.5]]))
    recorded = [-39.568, 1.638]  # The logits that 0.1.0 gave.
    for saved in (folder, tmp_path):
        said = bfm2.Classifier.load(saved, "cpu").predict_proba(faint)
        np.testing.assert_allclose(
            np.log(said[:2, 0] / said[:2, 1]), recorded, atol=0.01
        )


def test_a_function_is_not_saved(tmp_path):
    fitted = bfm2.Classifier(lambda x: x.std(2)).fit(TRAIN)
    assert fitted.score(TEST) == 1
    with pytest.raises(ValueError, match="holds no code"):
        fitted.save(tmp_path)


def test_a_reloaded_fine_tune_is_not_refitted_from_its_own_answers(tmp_path):
    bfm2.Classifier(tiny(), epochs=1, channels=np.array(FOUR)).fit(TRAIN).save(tmp_path)
    with pytest.raises(ValueError, match="give a start"):
        clone(bfm2.Classifier.load(tmp_path)).fit(TRAIN)


def test_validation_people_choose_the_epoch_and_count_as_seen(tmp_path):
    fitted = bfm2.Classifier("eegnet", epochs=2).fit(
        TRAIN, validation=TEST, out=tmp_path
    )
    assert bfm2.read_record(tmp_path)[1]["balanced_accuracy"].notna().sum() == 2
    with pytest.raises(ValueError, match="has seen"):
        fitted.score(TEST)
    with pytest.raises(ValueError, match="Only fine-tuning"):
        bfm2.Classifier("plain").fit(TRAIN, validation=TEST)
