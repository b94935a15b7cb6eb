"""The GPU job and its kit, rehearsed on the CPU."""

import json
import os
import subprocess
import sys
import time
from zipfile import ZipFile

import numpy as np
import pandas as pd
import pytest

import bfm2
from benchmarks.gpu import __main__ as job
from benchmarks.gpu import kit, packing
from benchmarks.gpu.plan import REPORT_FILE, ROOT, STEPS, Step

NOT_ON_A_NODE = "IPython ipykernel jupytext nbformat nbval papermill openpyxl h5py"


def entries(folder):
    return json.loads((folder / REPORT_FILE).read_text())["steps"]


def rehearse(python, folder, **variables):
    """In slots, as on the node, since a slow machine needs more than one."""
    command = [python, "-m", "benchmarks.gpu", "--device", "cpu", "--minutes", "1"]
    command += ["--out", folder / "out", "--kit", folder / "kit"]
    for _ in range(6):  # A call with nothing left to do ends at once.
        subprocess.run(command, cwd=ROOT, env=os.environ | variables, check=True)
    found = entries(folder / "out")
    assert {name: entry["status"] for name, entry in found.items()} == {
        step.name: "finished" for step in STEPS
    }
    assert found["tests"]["passed"] == 12 and found["training_step"]["ratio"] > 0
    assert found["scores"]["data"] == found["samples"]["data"] == "SIMULATED EEG"
    assert len([*(folder / "out").iterdir()]) <= 8
    return found


@pytest.mark.slow
def test_the_rehearsal_needs_none_of_the_books_packages(tmp_path):
    absent = f"import sys; sys.modules.update(dict.fromkeys({NOT_ON_A_NODE.split()}))"
    (tmp_path / "sitecustomize.py").write_text(absent)
    found = rehearse(sys.executable, tmp_path, PYTHONPATH=str(tmp_path))
    assert found["scores"]["balanced_accuracy"]["band power"]["score"] > 0.7


@pytest.mark.skipif("BFM2_NODE_PYTHON" not in os.environ, reason="see make test-node")
def test_the_kit_and_the_source_are_enough_for_a_node(tmp_path):
    pack = ["-m", "benchmarks.gpu.packing", "--no-eeg", "--out", tmp_path / "kit"]
    subprocess.run([sys.executable, *pack], cwd=ROOT, check=True)
    versions = rehearse(os.environ["BFM2_NODE_PYTHON"], tmp_path)["scores"]["software"]
    assert (versions["python"][:4], versions["torch"][:4]) == ("3.12", "2.11")


def test_the_papers_weights_can_come_back(tmp_path):
    bfm2.untrained("splitunet").half().save(tmp_path)
    assert (tmp_path / "model.safetensors").stat().st_size < 16 * 2**20


@pytest.fixture
def call(tmp_path):
    """The job, with steps that finish, raise or hang at once. Returns those it ran."""

    def call(*steps, seconds=60, device="cpu"):
        options = ["--out", tmp_path, "--minutes", seconds / 60, "--device", device]
        options += ["--kit", tmp_path]
        command = [
            sys.executable,
            "-m",
            "tests.benchmarks.stand_in",
            *map(str, options),
        ]
        (tmp_path / "calls").write_text("")
        variables = os.environ | {"STEPS": json.dumps(steps)}
        code = subprocess.run(command, cwd=ROOT, env=variables).returncode
        return (tmp_path / "calls").read_text().split(), code

    return call


def step(name, seconds=0.5, needs=None):
    return Step(name, {"cpu": seconds}, needs)


def test_a_failure_is_recorded_and_stops_only_what_needs_it(call, tmp_path):
    steps = step("raises"), step("after", needs="raises"), step("long", 90), step("a")
    assert call(*steps) == (["raises", "a"], True)
    assert "ZeroDivisionError" in entries(tmp_path)["raises"]["traceback"][-1]
    assert entries(tmp_path)["a"]["answer"] == 42
    assert call(*steps, seconds=120) == (["long", "raises"], True)
    assert call(*steps, device="cuda") == ([], 2)


def test_so_is_a_crash(call, tmp_path):
    assert call(step("crashes"), step("a")) == (["crashes", "a"], True)
    assert "stand_in.py" in "".join(entries(tmp_path)["crashes"]["traceback"])


@pytest.mark.slow
def test_a_step_that_hangs_is_stopped_and_goes_last_next_time(call, tmp_path):
    steps, began = (step("hangs"), step("a")), time.monotonic()
    assert call(*steps, seconds=5) == (["hangs"], False)
    assert time.monotonic() - began < 60  # It would have slept for 600.
    assert "in hang" in "".join(entries(tmp_path)["hangs"]["traceback"])
    assert call(*steps, seconds=5)[0] == ["a", "hangs"]


def test_any_samples_come_back_to_the_resolution():
    x = np.random.default_rng(0).uniform(-32.7, 32.7, (3, 2, 50)).astype("f")
    assert abs(kit.decode(kit.encode(x)) - x).max() < 0.51 * kit.RESOLUTION


def test_parts_are_full_and_each_has_every_file(tmp_path):
    x = np.random.default_rng(0).normal(0, 0.1, (120, 19, 1000)).astype("f")
    people = np.repeat([f"s{i}" for i in range(6)], 20)
    table = pd.DataFrame(dict.fromkeys(["file", "subject", "recording"], people))
    table = table.assign(row=range(120), cohort=np.repeat(kit.Cohorts._fields[:3], 40))
    with ZipFile(wheel := tmp_path / "absent-1-py3-none-any.whl", "w") as archive:
        archive.writestr("absent.py", "#" * 100_000)
    parts = packing.pack([wheel], x, table, parts=3, limit=500_000)
    assert len(parts) == 3 and all(450_000 < len(part) <= 500_000 for part in parts)
    rows = []
    for number, part in enumerate(parts):
        (folder := tmp_path / str(number)).mkdir()
        (folder / "part-1.zip").write_bytes(part)
        *cohorts, source = kit.open_kit(folder)
        assert source.startswith("real EEG")
        for windows in cohorts:
            assert windows.table["file"].nunique() == 2
            assert abs(windows.data[:] - x[windows.table["row"]]).max() < 6e-4
            rows += windows.table["row"].tolist()
        job.unpack_wheels(folder, folder)
        assert (folder / "absent.py").exists() == (number == 0)
    assert len(rows) == len({*rows})


def test_no_locked_subject_is_packed(real_data, tmp_path):
    table = packing.real_eeg(tmp_path)[1]
    assert not {*table["subject"]} & bfm2.tasks.LOCKED_SUBJECTS
    assert table.groupby("subject")["cohort"].nunique().max() == 1
