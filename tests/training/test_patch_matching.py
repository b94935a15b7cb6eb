from dataclasses import replace

import numpy as np
import pytest
import torch

import bfm2
from bfm2.data.montage import positions
from bfm2.data.pooling import pool
from bfm2.evaluation.spectra import BANDS, band_powers
from bfm2.models.patch_flow import ALTERED, PatchFlow
from bfm2.training.patch_matching import PatchMatching
from tests.toy import FOUR, toy_windows

EIGHT = ("Fz", "O2", "O1", "Cz", "C4", "C3", "Pz", "F3")
FEW, MANY = toy_windows(16), toy_windows(16, EIGHT, seed=1)


def test_pooled_cohorts_keep_each_signal_under_its_name():
    pooled = pool([FEW, MANY])
    assert pooled.channels[:4] == FOUR and pooled.shape == (32, 8, 200)
    x = pooled.data[np.array([20, 3])]
    rows = [*map(pooled.channels.index, EIGHT)]
    np.testing.assert_array_equal(x[0, rows], MANY.data[4])
    np.testing.assert_array_equal(x[1, :4], FEW.data[3])
    assert np.isnan(x[1, 4:]).all()


@pytest.mark.parametrize(
    ("model", "other", "message"),
    [
        ("splitunet-tiny", MANY, "takes one cohort"),
        ("patch-tiny", toy_windows(seconds=2), "equally long"),
        ("patch-tiny", toy_windows(channels=["Fz"]), "no channel in common"),
    ],
)
def test_cohorts_that_cannot_be_pooled_are_refused(tmp_path, model, other, message):
    with pytest.raises(ValueError, match=message):
        bfm2.pretrain([FEW, other], tmp_path, model=model)


def test_batches_vary_and_hold_only_what_was_recorded():
    pooled, shapes = pool([FEW, MANY]), set()
    objective = PatchMatching(PatchFlow(8, 1, 1), FOUR, pooled.channels)
    places = torch.tensor(positions(pooled.channels))
    # Each electrode's signal is its own number.
    numbered = 0 * torch.tensor(pooled.data[:]) + torch.arange(8)[:, None]
    for seed in range(40):
        x, reference, changes, where, label, *_ = objective.draw(
            numbered, torch.Generator().manual_seed(seed)
        )
        shapes.add(x.shape[1:])
        placed, untouched = where.any(2), label != ALTERED
        assert x.isfinite().all()
        assert torch.equal(where[placed], places[x[:, :, 0].long()][placed])
        assert not reference[untouched].any()
        assert (changes.T[untouched] == torch.tensor([-1, 100, 1])).all()
    assert shapes == {(n, length) for n in (4, 8) for length in (40, 80, 160, 200)}


def test_it_learns_from_artefacts_and_lists_every_cohorts_people(tmp_path):
    dirty = replace(MANY, table=MANY.table.assign(clean=False))
    options = {"model": "patch-tiny", "steps": 2, "validation": 0}
    model = bfm2.pretrain([FEW, dirty], tmp_path, **options)
    assert model.channels == FOUR
    assert {*model.card.subjects} == {*FEW.table["subject"], *MANY.table["subject"]}


@pytest.mark.slow
def test_samples_have_the_rhythm_and_the_volts_of_their_class(tmp_path):
    windows = toy_windows()
    options = {"model": "patch-tiny", "steps": 300, "learning_rate": 1e-2}
    model = bfm2.pretrain(windows, tmp_path, conditional=True, **options)
    for label in ("weak", "strong"):
        real = windows[windows.table["label"] == label].data[:]
        x = bfm2.sample(model, 16, label=label).get_data() * 1e4
        ours, theirs = (band_powers(a, BANDS.values()).mean((0, 1)) for a in (x, real))
        assert ours.argmax() == 2 and 0.5 < ours[2] / theirs[2] < 2
