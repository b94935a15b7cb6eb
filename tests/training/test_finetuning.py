from dataclasses import replace

import mne
import numpy as np
import pytest
import torch
from sklearn.base import is_classifier

import bfm2
from bfm2.data.convert import to_epochs
from bfm2.models.heads import HEADS
from bfm2.training import finetuning
from tests.toy import FOUR, relative_error, toy_windows

TRAIN, VALIDATION, TEST = (toy_windows(seed=seed) for seed in range(3))


def finetune(
    name="cbramod-tiny", train=TRAIN, validation=VALIDATION, out=None, **options
):
    options = {"epochs": 3, "batch_size": 8, "device": "cpu", **options}
    return bfm2.finetune(bfm2.untrained(name), train, validation, out, **options)


def labelled(windows, labels):
    return replace(windows, table=windows.table.assign(label=labels))


def movement(tuned):
    before = bfm2.untrained(tuned.card.preset).network.state_dict()
    after = tuned.network.state_dict()
    return {name: (after[name] - before[name]).abs().max().item() for name in after}


@pytest.mark.parametrize("head", HEADS)
def test_every_head_learns_and_reloads(head, tmp_path):
    parts = [toy_windows(n=44, seed=seed, subjects=2) for seed in range(3)]
    options = {"epochs": 12, "batch_size": 2} if head == "sequence" else {"epochs": 6}
    tuned = finetune("cbramod-tiny", *parts[:2], tmp_path, head=head, **options)
    assert bfm2.evaluate(tuned, parts[2])["auroc"] > 0.9
    opened = bfm2.load(tmp_path, "cpu")
    np.testing.assert_array_equal(
        bfm2.predict(opened, parts[2]), bfm2.predict(tuned, parts[2])
    )


def test_the_best_validation_epoch_is_kept_not_the_last(tmp_path):
    contrary = labelled(VALIDATION, VALIDATION.table["label"].to_numpy()[::-1])
    tuned = finetune(validation=contrary, out=tmp_path, epochs=8, learning_rate=1e-4)
    scores = bfm2.read_record(tmp_path)[1]["auroc"].dropna()
    assert len(scores) == 8 and scores.max() > scores.iloc[-1]
    tuned.card = replace(tuned.card, subjects=(), recordings=(), fingerprints=())
    assert bfm2.evaluate(tuned, contrary)["auroc"] == pytest.approx(scores.max())


def test_subjects_of_any_training_cannot_test_the_model(tmp_path):
    model = bfm2.pretrain(TEST, tmp_path, model="cbramod-tiny", steps=1, validation=0)
    tuned = bfm2.finetune(model, TRAIN, VALIDATION, None, epochs=1)
    renamed = replace(TRAIN, table=TRAIN.table.assign(subject="someone else"))
    for seen in (TEST, TRAIN, VALIDATION, renamed):
        with pytest.raises(ValueError, match="has seen"):
            bfm2.evaluate(tuned, seen)
    with pytest.raises(ValueError, match="both sides"):
        finetune(validation=TRAIN)


def test_last_blocks_freezes_everything_below():
    moved = {
        k for k, v in movement(finetune("labram-tiny", last_blocks=1)).items() if v
    }
    assert moved and all(name.startswith("blocks.1.") for name in moved)
    assert not any(movement(finetune("labram-tiny", last_blocks=0)).values())


def test_layer_decay_scales_the_first_adam_step():
    options = {"epochs": 1, "batch_size": 48, "weight_decay": 0, "layer_decay": 0.5}
    pretrained = finetune("labram-tiny", last_blocks=0)  # A head that passes gradients.
    moved = movement(bfm2.finetune(pretrained, TRAIN, None, None, **options))
    names = ["blocks.1.reduce.bias", "blocks.0.reduce.bias", "waveform.7.bias"]
    assert [moved[name] for name in names] == pytest.approx(
        [5e-4, 2.5e-4, 1.25e-4], 0.02
    )


def test_cached_frozen_features_give_the_same_head(monkeypatch):
    cached = bfm2.predict(finetune(last_blocks=0, head="mean"), TEST)
    monkeypatch.setattr(finetuning, "FEATURE_MEMORY", 0)
    streamed = bfm2.predict(finetune(last_blocks=0, head="mean"), TEST)
    assert relative_error(cached - 0.5, streamed - 0.5) < 1e-3


@pytest.mark.parametrize(("balanced", "expected"), [(True, 0.5), (False, 0.25)])
def test_class_weights_decide_what_uninformative_windows_get(balanced, expected):
    blank = replace(labelled(TRAIN, [0, 0, 0, 1] * 12), data=TRAIN.data[[0] * 48])
    options = {"last_blocks": 0, "head": "mean", "batch_size": 48, "epochs": 150}
    tuned = finetune(train=blank, validation=None, balanced=balanced, **options)
    assert bfm2.predict(tuned, blank)[0, 1] == pytest.approx(expected, abs=0.02)


def test_regression_returns_the_labels_own_units():
    parts = [toy_windows(seed=seed, regression=True) for seed in range(3)]
    parts = [labelled(w, [(60 + 10 * a, -a) for a in w.table["label"]]) for w in parts]
    tuned = finetune("cbramod-tiny", *parts[:2], regression=True, epochs=15)
    assert bfm2.evaluate(tuned, parts[2])["r2"] > 0.2
    with pytest.raises(ValueError, match="regression=True"):
        finetune("cbramod-tiny", *parts[:2])


@pytest.mark.parametrize("frozen_epochs", [0, 2])
def test_the_grid_goes_on_with_its_best_setting(tmp_path, frozen_epochs):
    grid = {"learning_rates": [1e-9, 1e-2], "heads": ["mean"], "batch_size": 8}
    tuned, table = bfm2.finetune_grid(
        bfm2.untrained("cbramod-tiny"), TRAIN, VALIDATION, tmp_path, epochs=2,
        frozen_epochs=frozen_epochs, select="balanced_accuracy", **grid,
    )  # fmt: skip
    assert table["score"][1] > table["score"][0]
    assert table["weights"].tolist() == ["frozen"] * frozen_epochs + ["all"] * (
        2 - bool(frozen_epochs)
    )
    assert tuned.identity == bfm2.load(tmp_path / "all-mean-0.01").identity


def test_label_and_length_mistakes_are_named():
    for train, validation, message in [
        (labelled(TRAIN, None), VALIDATION, "no label"),
        (labelled(TRAIN, "weak"), VALIDATION, "Every training window"),
        (TRAIN, labelled(VALIDATION, "Weak"), "'Weak' is none of"),
        (TRAIN, labelled(VALIDATION, "weak"), "one class only"),
    ]:
        with pytest.raises(ValueError, match=message):
            finetune(train=train, validation=validation)
    with pytest.raises(ValueError, match="windows of 1 s"):
        bfm2.predict(finetune(epochs=1), toy_windows(seconds=2))


def test_the_pretrained_model_is_left_alone():
    model = bfm2.untrained("splitunet-tiny")
    before = model.identity
    bfm2.finetune(model, TRAIN, None, None, epochs=1)
    assert model.identity == before and not [*model.head.parameters()]
    assert all(torch.is_tensor(p) and p.requires_grad for p in model.parameters())


def test_without_subject_ids_no_score_is_given():
    unnamed = replace(TEST, table=TEST.table.assign(subject=None))
    with pytest.raises(ValueError, match="has no subject id"):
        bfm2.evaluate(finetune(epochs=1), unnamed)
    tuned = finetune(train=unnamed, validation=None, epochs=1)
    with pytest.raises(ValueError, match="trained on windows without subject ids"):
        bfm2.evaluate(tuned, TRAIN)
    assert bfm2.evaluate(tuned, TRAIN, allow_seen=True)["auroc"] > 0.5


def test_a_classifier_will_not_score_its_training_subjects():
    fitted = bfm2.Classifier("band-power").fit(TRAIN)
    assert fitted.score(TEST) > 0.9 and is_classifier(fitted)
    with pytest.raises(ValueError, match="has seen"):
        fitted.score(TRAIN)


@pytest.mark.parametrize("missing", [None, np.nan])
def test_a_missing_label_is_not_a_class(missing):
    with pytest.raises(ValueError, match="16 of 48 windows have no label"):
        bfm2.Classifier("band-power").fit(TRAIN, ["a", "b", missing] * 16)


def test_a_classifier_cuts_a_recording_as_long_as_its_epochs():
    epochs = to_epochs(TRAIN.data, TRAIN.preprocessing)
    fitted = bfm2.Classifier("band-power", channels=FOUR, within_subject=True).fit(
        epochs, TRAIN.table["label"]
    )
    raw = mne.io.RawArray(np.hstack(epochs.get_data()), epochs.info, verbose="error")
    assert (fitted.predict(raw) == TRAIN.table["label"]).mean() > 0.9


def test_windows_with_other_filters_are_refused():
    alpha = replace(TEST, preprocessing=replace(TEST.preprocessing, band=(8, 12)))
    for call in (
        lambda: bfm2.predict(finetune(epochs=1), alpha),
        lambda: bfm2.Classifier("band-power").fit(TRAIN).predict(alpha),
        lambda: finetune(validation=alpha),
    ):
        with pytest.raises(ValueError, match=r"band=\(8.0, 12.0\)"):
            call()


def test_a_loaded_model_keeps_its_head_for_more_training(tmp_path):
    expected = bfm2.predict(finetune(out=tmp_path), TEST)
    again = bfm2.finetune(
        bfm2.load(tmp_path), TRAIN, None, None, epochs=1, learning_rate=1e-9
    )
    np.testing.assert_allclose(bfm2.predict(again, TEST), expected, atol=0.02)
