"""A quick pass over the real MAT recordings. No locked subject is scored."""

import pytest
from sklearn.metrics import balanced_accuracy_score

import bfm2


@pytest.fixture(scope="module")
def split(real_data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("mat")
    return bfm2.tasks.load("mat", folder, root=real_data).published_split()


def test_band_power_tells_arithmetic_from_rest(split):
    scores = [
        balanced_accuracy_score(
            test.table["label"], bfm2.Classifier("band-power").fit(train).predict(test)
        )
        for train, test in bfm2.grouped_folds(split.train, 4)
    ]
    assert sum(scores) / 4 > 0.62


def test_pretraining_lowers_the_loss_on_other_subjects(split, tmp_path):
    options = {
        "model": "splitunet-tiny",
        "validation": split.validation.select(slice(8)),
    }
    for steps in (1, 20):
        model = bfm2.pretrain(split.train, tmp_path, steps=steps, **options)
    first, last = bfm2.read_record(tmp_path)[1]["validation_loss"].dropna()
    assert last < 0.8 * first
    assert not bfm2.tasks.LOCKED_SUBJECTS & set(model.card.subjects)
