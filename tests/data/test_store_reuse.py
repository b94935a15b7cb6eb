"""A store is derived work: reused while it is right, and only then."""

import json
import shutil

import numpy as np
import pytest
from eeg_files import write_edf

import bfm2
from bfm2.data import cutting, draft
from tests.toy import footprint


@pytest.fixture
def out(run, folder, tmp_path, opened):
    run(folder, tmp_path / "out")
    opened.clear()
    return tmp_path / "out"


def change_the_filter(monkeypatch, upgrade, gain):
    exact = cutting.resample_and_filter
    scaled = lambda *args, **options: gain * exact(*args, **options)  # noqa: E731
    monkeypatch.setattr(cutting, "resample_and_filter", scaled)
    upgrade("data/filtering.py")


def test_nothing_is_read_or_written_after_a_chmod_a_move_or_a_comment(
    run, folder, out, opened, upgrade
):
    written = footprint(out)
    (folder / "1.edf").chmod(0o400)
    upgrade("data/filtering.py", "# A comment.")
    run(folder, out)
    run(shutil.copytree(folder, folder.with_name("moved")), out)
    assert not opened and not written()


def test_only_a_new_or_changed_recording_is_read(run, folder, out, opened):
    write_edf(folder / "1b.edf", seed=7)
    write_edf(folder / "3.edf", seed=8)
    (folder / "0.edf").unlink()
    windows = run(folder, out)
    assert opened == ["1b.edf", "3.edf"]
    fresh = run(folder)
    assert (
        np.array_equal(windows.data, fresh.data) and windows.identity == fresh.identity
    )
    assert windows.report.equals(fresh.report)


@pytest.mark.parametrize(("gain", "same"), [(1.01, False), (1 + 1e-6, True)])
def test_the_identity_changes_with_the_samples_and_not_with_their_rounding(
    run, folder, out, opened, monkeypatch, upgrade, gain, same
):
    before = bfm2.Windows.open(out)
    change_the_filter(monkeypatch, upgrade, gain)
    after = run(folder, out)
    assert len(opened) == 4 and not np.array_equal(before.data, after.data)
    assert (after.identity == before.identity) == same


def test_zeroed_samples_are_refused_and_made_again(run, folder, out, opened):
    expected = np.array(bfm2.Windows.open(out).data)
    np.memmap(out / "windows.f32", "<f4", "r+", shape=expected.shape)[4:8] = 0
    with pytest.raises(ValueError, match="damaged"):
        bfm2.Windows.open(out)
    assert np.array_equal(run(folder, out).data, expected) and opened == ["1.edf"]


def test_so_are_those_of_an_unfinished_store(run, folder, tmp_path, opened):
    out, opened.stop_at = tmp_path / "out", "3.edf"
    with pytest.raises(KeyboardInterrupt):
        run(folder, out)
    np.memmap(next(out.rglob("windows.f32")), "<f4", "r+")[-100:] = 0
    opened.stop_at = None
    assert np.array_equal(run(folder, out).data, run(folder).data)


def test_the_old_store_opens_while_its_replacement_is_unfinished(
    run, folder, out, opened
):
    before, opened.stop_at = bfm2.Windows.open(out), "2.edf"
    with pytest.raises(KeyboardInterrupt):
        run(folder, out, seconds=2)
    assert bfm2.Windows.open(out).identity == before.identity
    opened.stop_at = None
    assert len(run(folder, out, seconds=2)) == 40 and len(opened) == 4


@pytest.mark.parametrize("moved", [0, 1, 2, 3])
def test_a_kill_during_the_exchange_leaves_the_new_store(
    run, folder, out, monkeypatch, moved
):
    def killed(folder):
        if (ready := folder / draft.READY).exists():
            for name in [draft.SAMPLES, draft.ENTRIES, draft.HEADER][:moved]:
                (ready / name).replace(folder / name)
            raise KeyboardInterrupt

    with monkeypatch.context() as patched, pytest.raises(KeyboardInterrupt):
        patched.setattr(draft, "move_into_place", killed)
        run(folder, out, seconds=2)
    assert len(bfm2.Windows.open(out)) == len(run(folder, out, seconds=2)) == 40
    assert len(run(folder, out, seconds=4)) == len(bfm2.Windows.open(out)) == 20


def test_a_store_of_the_release_keeps_its_identity_when_it_is_rebuilt(run, folder, out):
    """There, ``content`` was a digest of the inputs, and nothing else was kept."""
    new = "key", "stamp", "inputs", "checksum"
    entries = map(json.loads, (out / "recordings.jsonl").read_text().splitlines())
    old = [{k: v for k, v in e.items() if k not in new} for e in entries]
    lines = (json.dumps(entry | {"content": entry["file"]}) + "\n" for entry in old)
    (out / "recordings.jsonl").write_text("".join(lines))
    header = json.loads((out / "bfm2-store.json").read_text()) | {"key": "other"}
    del header["checksum"]
    header["checksum"] = draft.store.header_checksum(header, out / "recordings.jsonl")
    (out / "bfm2-store.json").write_text(json.dumps(header))
    before = bfm2.Windows.open(out).identity
    assert run(folder, out).identity == before != run(folder).identity
    assert "checksum" in (out / "recordings.jsonl").read_text()


def test_a_run_outlives_an_upgrade_unless_its_samples_change(
    run, folder, out, tmp_path, monkeypatch, upgrade
):
    def pretrain(steps):
        options = {"model": "cbramod-tiny", "steps": steps, "device": "cpu"}
        bfm2.pretrain(run(folder, out), tmp_path / "run", **options)

    pretrain(1)
    monkeypatch.setattr("bfm2._base.versions.__version__", "9.0")
    upgrade("training/loop.py")
    change_the_filter(monkeypatch, upgrade, 1 + 1e-6)
    pretrain(2)
    ran_on = bfm2.read_record(tmp_path / "run")[0]["ran_on"]
    assert [part["bfm2"] for part in ran_on] == [bfm2.__version__, "9.0"]
    change_the_filter(monkeypatch, upgrade, 1.01)
    with pytest.raises(ValueError, match="Cannot resume.*windows was"):
        pretrain(3)
