import errno
import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch

import bfm2
from bfm2 import Recipe
from bfm2._base.seeds import generator
from bfm2._base.tensors import read_rows, read_tensors
from bfm2.training.batches import stream_rows
from bfm2.training.flow_matching import FlowMatching
from bfm2.training.loop import micro_batch
from tests.toy import footprint, relative_error, toy_windows


def pretrain(out, windows=None, **options):
    options = {"model": "splitunet-tiny", "steps": 3, "device": "cpu", **options}
    return bfm2.pretrain(windows or toy_windows(), out, **options)


def changed(windows, **columns):
    return replace(windows, table=windows.table.assign(**columns))


def flat(weights):
    return torch.cat([tensor.detach().flatten() for tensor in weights])


def test_the_loop_equals_adam_clipping_accumulation_and_averaging_by_hand(tmp_path):
    windows = toy_windows()
    options = {"batch_size": 4, "micro_batch": 2, "average_every": 2, "clip": 0.1}
    trained = pretrain(tmp_path, steps=6, validation=0, learning_rate=1e-3, **options)
    network = bfm2.untrained("splitunet-tiny").network
    objective, first = FlowMatching(network), flat(network.parameters())
    adam = torch.optim.Adam(network.parameters(), 1e-3, (0.9, 0.99))
    average = first
    for step, decay in enumerate([0, 1 / 10, 1, 2 / 11, 1, 3 / 12]):
        rows = stream_rows(range(4 * step, 4 * step + 4), 48, seed=0).reshape(2, 2)
        batches = [
            objective.draw(read_rows(windows.data, rows[g]), generator(0, step, g))
            for g in (0, 1)
        ]
        adam.zero_grad()
        objective(*map(torch.cat, zip(*batches, strict=True))).backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 0.1)
        adam.step()
        average = decay * average + (1 - decay) * flat(network.parameters())
    assert relative_error(flat(trained.parameters()) - first, average - first) < 1e-2


def test_every_epoch_of_the_stream_holds_each_row_once():
    epochs = stream_rows(range(21), n_rows=7, seed=3).reshape(3, 7)
    assert (np.sort(epochs) == np.arange(7)).all()
    assert len({tuple(epoch) for epoch in epochs}) == 3


def test_schedule_warms_up_then_falls_to_its_floor():
    recipe = Recipe(learning_rate=1e-3, final_learning_rate=1e-5, warmup=0.1)
    factors = [recipe.rate_factor(step, 101) for step in (0, 9, 55, 100)]
    assert factors == pytest.approx([0.1, 1, 0.505, 0.01])


def test_micro_batches_divide_the_batch():
    assert micro_batch(Recipe(batch_size=32, micro_batch=None), 7, 2) == 4
    with pytest.raises(ValueError, match="multiple of 8"):
        micro_batch(Recipe(), 100, processes=2)


@pytest.mark.slow
def test_more_steps_continue_exactly(tmp_path):
    pretrain(tmp_path / "a", steps=7)
    continued = pretrain(tmp_path / "a", steps=20)
    assert continued.identity == pretrain(tmp_path / "b", steps=20).identity
    record = bfm2.read_record(tmp_path / "a")[0]
    assert [part["from_step"] for part in record["ran_on"]] == [0, 7]


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"learning_rate": 0.5}, "learning_rate was 0.002 and is now 0.5"),
        ({"seed": 1}, "seed was 0"),
        ({"windows": toy_windows(seed=1)}, "windows was"),
        ({"settings": {"base": 4}}, "network was"),
        ({"steps": 2}, "taken 3 steps"),
    ],
)
def test_resuming_another_run_is_refused(tmp_path, change, named):
    before = pretrain(tmp_path).identity
    with pytest.raises(ValueError, match=named):
        pretrain(tmp_path, **change)
    assert bfm2.load(tmp_path).identity == before


def test_a_saved_model_is_never_overwritten(tmp_path):
    model = bfm2.untrained("splitunet-tiny")
    model.save(tmp_path)
    for write in (pretrain, model.save):
        with pytest.raises(FileExistsError):
            write(tmp_path)


def test_a_full_disk_leaves_the_last_checkpoint_whole(tmp_path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    pretrain(tmp_path)
    before = {path.name: path.read_bytes() for path in tmp_path.iterdir()}
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space"):
        pretrain(tmp_path, steps=5)
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_a_non_finite_loss_never_reaches_the_checkpoint(tmp_path):
    with pytest.raises(FloatingPointError):
        pretrain(tmp_path, steps=40, learning_rate=1e30, save_every=0)
    tensors, about = read_tensors(tmp_path / "state.safetensors")
    assert all(tensor.isfinite().all() for tensor in tensors.values())
    assert np.isfinite([row["loss"] for row in about["history"]]).all()


def test_flagged_windows_are_skipped(tmp_path):
    windows = changed(toy_windows(), clean=np.arange(48) % 3 > 0)
    windows.data[::3] = np.nan
    pretrain(tmp_path / "some", windows, steps=12)
    with pytest.raises(ValueError, match="None of the 48 windows is clean"):
        pretrain(tmp_path / "none", changed(windows, clean=False))


def test_one_window_without_a_subject_still_trains(tmp_path):
    model = pretrain(tmp_path, changed(toy_windows(n=1), subject=None), steps=1)
    assert model.identity != bfm2.untrained("splitunet-tiny").identity
    assert "validation_loss" not in bfm2.read_record(tmp_path)[1]


def test_validation_subjects_are_held_out_and_the_run_is_recorded(tmp_path):
    model = pretrain(tmp_path, validation=0.34, seed=5)
    record, losses = bfm2.read_record(tmp_path)
    assert len(model.card.subjects) == 4 and losses["validation_loss"].iloc[-1] > 0
    assert record["settings"]["seed"] == 5 and record["format"] == 2
    assert torch.__version__.startswith(record["ran_on"][0]["torch"])
    with pytest.raises(ValueError, match="both sides"):
        pretrain(tmp_path / "leak", validation=toy_windows())


def test_the_callers_random_state_is_left_alone(tmp_path):
    before = torch.get_rng_state()
    pretrain(tmp_path, model="cbramod-tiny")
    bfm2.load(tmp_path)
    assert torch.equal(torch.get_rng_state(), before)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": "splitunet-smal"}, "splitunet-small"),
        ({"model": "bfm2-small"}, "starts from random weights"),
        ({"lr": 0.1}, "learning_rate"),
        ({"steps": 0}, "at least one step"),
        ({"batch_size": 0}, "must be positive"),
        ({"model": "eegnet"}, "labels only"),
    ],
)
def test_mistakes_are_named(tmp_path, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        pretrain(tmp_path, **options)


@pytest.mark.slow
def test_training_needs_neither_mne_nor_matplotlib():
    program = (
        "import sys, bfm2; assert 'torch' not in sys.modules; bfm2.pretrain, bfm2.load;"
        "assert not {'mne', 'matplotlib'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


def test_numpy_numbers_a_home_path_and_no_git_are_all_fine(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("PATH", "")
    pretrain("~/run", steps=np.int64(2), seed=np.int64(1), batch_size=np.int64(2))
    pretrain("~/run", steps=3.0, seed=1, batch_size=2)
    assert bfm2.read_record("~/run")[0]["step"] == 3
    assert bfm2.load("~/run").identity == bfm2.load(tmp_path / "run").identity


@pytest.mark.parametrize("model", ["splitunet-tiny", "labram-tiny"])
def test_repeating_a_finished_run_writes_nothing_unless_its_model_is_damaged(
    tmp_path, model
):
    identity = pretrain(tmp_path, model=model).identity
    written = footprint(tmp_path)
    assert pretrain(tmp_path, model=model).identity == identity and not written()
    (tmp_path / "model.safetensors").write_bytes(b"")
    pretrain(tmp_path, model=model)
    assert bfm2.load(tmp_path).identity == identity
