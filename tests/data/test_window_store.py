import json
import shutil
import subprocess
import sys
from dataclasses import asdict
from functools import partial

import numpy as np
import pandas as pd
import pytest
from eeg_files import (
    make_raw,
    noise,
    patch,
    relative_error,
    write_brainvision,
    write_edf,
)

from bfm2.data.recordings import Recording
from bfm2.data.windows import Preprocessing, Windows


def assert_same(first, second):
    np.testing.assert_array_equal(first.data, second.data)
    pd.testing.assert_frame_equal(first.table, second.table)
    pd.testing.assert_frame_equal(first.report, second.report)
    assert first.identity == second.identity


def test_an_interrupted_run_resumes(run, folder, tmp_path, opened):
    out, opened.stop_at = tmp_path / "out", "2.edf"
    with pytest.raises(KeyboardInterrupt):
        run(folder, out)
    with pytest.raises(ValueError, match="unfinished"):
        Windows.open(out)
    for draft in [*out.rglob("*.f32"), *out.rglob("*.jsonl")]:  # as if cut mid-write
        draft.write_bytes(draft.read_bytes() + b'{"file": "2.e')
    opened.stop_at = None
    resumed = run(folder, out)
    assert opened == ["0.edf", "1.edf", "2.edf", "3.edf"]
    assert_same(resumed, run(folder))


def test_a_store_is_reused_until_settings_or_inputs_change(
    run, folder, tmp_path, opened
):
    out = tmp_path / "out"
    first = run(folder, out)
    before = np.array(first.data)
    assert_same(run(folder, out, seconds=5.0), first)
    assert len(opened) == 4
    identities = {first.identity, run(folder, out, mains_hz=60).identity}
    write_edf(folder / "1.edf", seed=9)
    changed = run(folder, out, mains_hz=60)
    assert_same(changed, run(folder, mains_hz=60))
    assert len(identities | {changed.identity}) == 3
    np.testing.assert_array_equal(first.data, before)  # the old map is still good


def test_labels_companion_files_and_raws_are_inputs_too(run, tmp_path):
    out, file = tmp_path / "out", write_brainvision(tmp_path / "a.vhdr", noise())
    first = run([Recording(file, label=0)], out)
    assert set(run([Recording(file, label=1)], out).table["label"]) == {1}
    (2 * noise()).T.astype("<f4").tofile(tmp_path / "a.eeg")
    doubled = run([Recording(file, label=1)], out)
    assert relative_error(doubled.data, 2 * first.data) < 1e-5
    assert (
        run([Recording(patch(file, b",1,", b",2,"), label=1)]).identity
        != doubled.identity
    )
    for scale in (1, 3):
        assert (
            relative_error(run(make_raw(scale * noise()), out).data, scale * first.data)
            < 1e-5
        )


def read_scaled(path, scale):
    return make_raw(scale * np.load(path))


def test_a_readers_arguments_are_inputs_too(run, tmp_path):
    file, out = tmp_path / "a.npy", tmp_path / "out"
    np.save(file, noise())
    one = run([Recording(file, read=partial(read_scaled, scale=1))], out)
    two = run([Recording(file, read=partial(read_scaled, scale=2))], out)
    assert relative_error(two.data, 2 * one.data) < 1e-6
    assert one.identity != two.identity


def test_a_failed_rebuild_keeps_the_old_store(run, folder, tmp_path):
    first = run(folder, tmp_path / "out")
    with pytest.raises(ValueError, match="0.edf: channels O1 are missing"):
        run(folder, tmp_path / "out", channels=["O1"])
    assert_same(Windows.open(tmp_path / "out"), first)


def test_foreign_files_are_left_alone(run, folder, tmp_path):
    before = sorted(folder.iterdir())
    for out in (folder, folder / "0.edf"):
        with pytest.raises(FileExistsError, match="did not write"):
            run(folder, out)
    assert sorted(folder.iterdir()) == before
    run(folder, tmp_path / "out")
    (tmp_path / "out" / "notes.txt").write_text("mine")
    run(folder, tmp_path / "out", seconds=2)
    assert (tmp_path / "out" / "notes.txt").read_text() == "mine"


@pytest.mark.parametrize("name", ["windows.f32", "recordings.jsonl", "bfm2-store.json"])
def test_a_damaged_store_is_refused_and_rebuilt(run, folder, tmp_path, name):
    out = tmp_path / "out"
    run(folder, out)
    (out / name).write_bytes((out / name).read_bytes()[:-8])
    with pytest.raises(ValueError, match="damaged"):
        Windows.open(out)
    assert_same(run(folder, out), run(folder))


def test_newer_and_absent_stores(run, folder, tmp_path):
    out = tmp_path / "out"
    with pytest.raises(FileNotFoundError, match="holds no windows"):
        Windows.open(out)
    run(folder, out)
    patch(out / "bfm2-store.json", b'"version": 2', b'"version": 3')
    for use in (Windows.open, lambda out: run(folder, out)):
        with pytest.raises(ValueError, match="format 3.*Upgrade"):
            use(out)


@pytest.mark.slow
def test_processes_and_location_do_not_matter(run, folder, tmp_path):
    patch(write_edf(folder / "1b.edf"), b"uV      ", b"mV      ")  # fails once written
    moved = shutil.copytree(folder, tmp_path / "elsewhere")
    windows = run(folder)
    assert len(windows) == 16
    assert_same(run(moved, n_jobs=2), windows)
    assert_same(run(moved, n_jobs=2, max_windows=6), run(folder, max_windows=6))


def test_max_windows_is_a_seeded_draw_of_clean_windows(run, tmp_path, opened):
    for seed in range(12):
        x = noise(seconds=30, seed=seed)
        x[0, 1000:1010] = 300
        write_edf(tmp_path / "in" / f"{seed}.edf", x)
    drawn = run(tmp_path / "in", seconds=2, max_windows=20)
    assert len(drawn) == 20 and len(opened) == 3 and drawn.table["clean"].all()
    everything = run(tmp_path / "in", seconds=2)
    rows = drawn.table.merge(everything.table.reset_index(), on=["file", "onset"])
    assert rows["index"].is_unique and rows["clean_y"].all()
    assert relative_error(drawn.data, everything.data[rows["index"]]) < 1e-3
    assert_same(drawn, run(tmp_path / "in", seconds=2, max_windows=20))
    other = run(tmp_path / "in", seconds=2, max_windows=20, seed=1)
    assert set(other.table["file"]) != set(drawn.table["file"])


@pytest.mark.parametrize(("asked", "given"), [(40, 40), (500, 56)])
def test_a_draw_takes_more_from_long_recordings_when_it_must(run, folder, asked, given):
    write_edf(folder / "long.edf", noise(seconds=200))
    table = run(folder, max_windows=asked).table
    assert len(table) == len(table.drop_duplicates(["file", "onset"])) == given


@pytest.mark.parametrize(
    "index",
    [
        2,
        -1,
        np.s_[1:4],
        [3, 0],
        np.s_[:, 1],
        np.s_[1, :, 5:9],
        np.s_[[0, 2], [1, 2]],
        np.s_[..., :3],
    ],
)
def test_a_selection_indexes_like_an_array(run, folder, index):
    windows = run(folder)
    chosen = windows.select(windows.table["file"] != "0.edf").select([9, 1, 4, 5, 0])
    expected = np.array(windows.data)[4:][[9, 1, 4, 5, 0]]
    assert chosen.data.shape == expected.shape
    np.testing.assert_array_equal(chosen.data[index], expected[index], strict=True)


def test_a_selection_has_its_own_table_and_identity(run, folder):
    windows = run(folder)
    assert isinstance(windows.data, np.memmap) and not windows.data.flags.writeable
    chosen = windows.select([5, 2])
    assert chosen.table["onset"].to_dict() == {0: 5, 1: 10}
    assert chosen.identity != windows.identity == windows.select(slice(None)).identity
    assert np.asarray(windows.select([]).data).shape == (0, 3, 1000)
    with pytest.raises(IndexError):
        windows.select([True, False])


def test_settings_survive_json():
    settings = Preprocessing(["EEG T7-REF", "fp1-f7"], np.int64(4), [1, None], 50.0)
    assert settings.channels == ("T3", "Fp1-F7")
    again = Preprocessing(**json.loads(json.dumps(asdict(settings))))
    assert again == settings and hash(again) == hash(settings)


def test_windows_need_neither_mne_nor_matplotlib():
    code = (
        "import sys, bfm2.data.windows; print({'mne', 'matplotlib'} & {*sys.modules})"
    )
    output = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert output.strip() == "set()"
