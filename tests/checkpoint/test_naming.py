"""Every call takes a model, its folder, a shipped name or a preset."""

import mne
import numpy as np
import pytest

import bfm2
from tests.toy import toy_windows

TRAIN, OTHERS = toy_windows(4, subjects=2), toy_windows(4, seed=1, subjects=2)
NOISE = np.random.default_rng(0).normal(0, 1e-5, (4, 400))
RAW = mne.io.RawArray(NOISE, mne.create_info([*TRAIN.channels], 200, "eeg"), verbose=0)
ANY_MODEL = {
    "embed": lambda model: bfm2.embed(model, TRAIN),
    "Classifier": lambda model: bfm2.Classifier(model).fit(TRAIN).predict_proba(OTHERS),
    "finetune": lambda model: (
        bfm2.finetune(model, TRAIN, None, None, epochs=1).identity
    ),
}
TRAINED = {
    "sample": lambda model: bfm2.sample(model, 1, seconds=1).get_data(),
    "inpaint": lambda model: bfm2.inpaint(model, RAW, "C3").get_data(),
}
NEVER_A_PRESET = TRAINED | {
    "predict": lambda model: bfm2.predict(model, OTHERS),
    "evaluate": lambda model: bfm2.evaluate(model, OTHERS),
    "audit": lambda model: bfm2.audit(model, TRAIN, OTHERS),
}


@pytest.mark.parametrize("name", ANY_MODEL | TRAINED)
def test_a_shipped_name_and_a_folder_are_the_model(name, tmp_path):
    call, model = (ANY_MODEL | TRAINED)[name], bfm2.load("bfm2-small")
    model.save(tmp_path)
    expected = call(model)
    for other in ("bfm2-small", tmp_path):
        np.testing.assert_array_equal(call(other), expected)


@pytest.mark.parametrize("call", ANY_MODEL.values(), ids=ANY_MODEL)
def test_a_preset_is_its_untrained_model_and_says_so(call, caplog):
    expected = call(bfm2.untrained("cbramod-tiny"))
    np.testing.assert_array_equal(call("cbramod-tiny"), expected)
    assert "random weights" in caplog.text


@pytest.mark.parametrize("call", NEVER_A_PRESET.values(), ids=NEVER_A_PRESET)
def test_a_preset_is_refused_where_it_makes_no_sense(call):
    with pytest.raises(ValueError, match="'shaped-tiny' is a preset.*Train it first"):
        call("shaped-tiny")


def test_a_runs_folder_wins_over_the_preset_that_it_is_named_after(
    tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    for steps in (1, 2):
        model = bfm2.pretrain(TRAIN, "cbramod-tiny", model="cbramod-tiny", steps=steps)
    assert np.array_equal(bfm2.embed("cbramod-tiny", TRAIN), bfm2.embed(model, TRAIN))


def test_anything_else_is_named():
    with pytest.raises(FileNotFoundError, match="bfm2-small.*cbramod-small"):
        bfm2.embed("cbramod-smal", TRAIN)
    with pytest.raises(TypeError, match="not Windows"):
        bfm2.embed(TRAIN, "bfm2-small")
