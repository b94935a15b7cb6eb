"""A short run, for the tests to start as a process: ``-m tests.training.run``."""

import os
import signal
import sys
from pathlib import Path

import torch

import bfm2
from tests.toy import toy_windows

STEPS = 24


def run(task, out, save_every=0):
    device = os.environ.get("TEST_DEVICE", "cpu")
    options = {"device": device, "save_every": save_every, "batch_size": 8}
    if task == "pretrain":
        options |= {"model": "splitunet-tiny", "micro_batch": 2}
        return bfm2.pretrain(toy_windows(), out, steps=STEPS, **options)
    model = bfm2.untrained("cbramod-tiny")  # It has dropout and a schedule.
    parts = toy_windows(), toy_windows(seed=1)
    return bfm2.finetune(model, *parts, out, epochs=4, micro_batch=4, **options)


def kill_at_sync(number):
    """Die for real in the middle of a save: written, but not yet renamed."""
    calls = iter(range(1, number))
    os.fsync = lambda _: next(calls, None) or os.kill(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    task, out, save_every, *sync = sys.argv[1:]
    torch.set_num_threads(1)
    if sync:
        kill_at_sync(int(sync[0]))
    for name in task.split(","):
        run(name, Path(out, name), float(save_every))
