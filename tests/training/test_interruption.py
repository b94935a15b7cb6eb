"""Real processes, real kills."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch

import bfm2
from bfm2.training.learner import Learner
from tests.toy import relative_error
from tests.training.run import STEPS, run

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
TASKS = ["pretrain", "finetune"]


@pytest.fixture(scope="module", autouse=True)
def one_thread():
    """As in the child processes: the order of a sum depends on the thread count."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


@pytest.fixture(scope="module")
def uninterrupted(one_thread, tmp_path_factory):
    return {task: run(task, tmp_path_factory.mktemp(task), 60) for task in TASKS}


def start(*arguments, launcher=(), **options):
    command = [
        sys.executable,
        *launcher,
        "-m",
        "tests.training.run",
        *map(str, arguments),
    ]
    return subprocess.Popen(command, cwd=ROOT, **options)


@pytest.mark.parametrize("task", TASKS)
def test_kills_between_and_during_saves_change_nothing(task, tmp_path, uninterrupted):
    folder = tmp_path / task
    # Each save syncs four files, the state first: this is the state of step 6.
    assert start(task, tmp_path, 0, 21).wait(120) == -signal.SIGKILL
    assert bfm2.read_record(folder)[0]["step"] == 5
    with start(task, tmp_path, 0) as process:
        while bfm2.read_record(folder)[0]["step"] < 11 and process.poll() is None:
            time.sleep(0.002)
        process.kill()
    assert 11 <= bfm2.read_record(folder)[0]["step"] < STEPS
    resumed = run(task, folder, save_every=60).identity
    assert resumed == uninterrupted[task].identity == bfm2.load(folder).identity


def test_a_kill_just_after_the_last_state_still_yields_the_model(
    tmp_path, uninterrupted
):
    assert start("pretrain", tmp_path, 600, 2).wait(120) == -signal.SIGKILL
    assert not (tmp_path / "pretrain" / "model.safetensors").exists()
    run("pretrain", tmp_path / "pretrain")
    assert (
        bfm2.load(tmp_path / "pretrain").identity == uninterrupted["pretrain"].identity
    )


def test_sigterm_saves_first_and_a_second_writer_is_refused(tmp_path, uninterrupted):
    folder, shown = tmp_path / "pretrain", b""
    progress = {**os.environ, "TQDM_MININTERVAL": "0"}
    progress.pop("TQDM_DISABLE", None)
    with start(
        "pretrain", tmp_path, 600, stderr=subprocess.PIPE, env=progress
    ) as process:
        while f"1/{STEPS}".encode() not in shown:
            assert (more := process.stderr.read1()), shown
            shown += more
        process.send_signal(signal.SIGSTOP)
        try:
            with pytest.raises(RuntimeError, match="Another process"):
                run("pretrain", folder)
        finally:
            process.terminate()
            process.send_signal(signal.SIGCONT)
        process.communicate(timeout=120)
    assert process.returncode == -signal.SIGTERM
    assert 0 < bfm2.read_record(folder)[0]["step"] < STEPS
    assert run("pretrain", folder, 60).identity == uninterrupted["pretrain"].identity


@pytest.mark.parametrize("task", TASKS)
def test_a_notebook_interrupt_saves_first(task, tmp_path, monkeypatch, uninterrupted):
    step, calls = Learner.step, iter(range(1, 99))

    def interrupted_in_the_ninth(*arguments):
        if next(calls) == 9:
            signal.raise_signal(signal.SIGINT)
        return step(*arguments)

    monkeypatch.setattr(Learner, "step", interrupted_in_the_ninth)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        run(task, tmp_path, save_every=600)
    assert signal.signal(signal.SIGINT, before) is signal.default_int_handler
    assert bfm2.read_record(tmp_path)[0]["step"] == 9
    assert run(task, tmp_path, 600).identity == uninterrupted[task].identity


two_gpus = pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")


@pytest.mark.parametrize(
    ("device", "tolerance"),
    [("cpu", 1e-4), pytest.param("cuda", 0.5, marks=[pytest.mark.cuda, two_gpus])],
)
def test_two_processes_match_one(tmp_path, uninterrupted, device, tolerance):
    torchrun = [
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--rdzv-backend=c10d",
    ]
    torchrun += ["--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    loopback = {
        **os.environ,
        "TEST_DEVICE": device,
        "GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0",
    }
    process = start(",".join(TASKS), tmp_path, 600, launcher=torchrun, env=loopback)
    assert process.wait(300) == 0
    x = torch.randn(2, 4, 200, generator=torch.Generator().manual_seed(0))
    for task in TASKS:
        assert bfm2.read_record(tmp_path / task)[0]["ran_on"][0]["processes"] == 2
        together = bfm2.load(tmp_path / task, "cpu").features(x)
        assert relative_error(together, uninterrupted[task].features(x)) < tolerance
