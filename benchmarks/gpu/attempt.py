"""One step in a process of its own, so that no crash or hang takes the others along."""

import faulthandler
import json
import multiprocessing
import os
import signal
import sys
import time
from contextlib import suppress
from importlib import import_module
from typing import Any

from benchmarks.gpu.plan import ROOT, Node

GRACE_SECONDS = 3  # For a step that is out of time to say where it was.
STEPS_MODULE = "benchmarks.gpu.steps"


def attempt(name: str, node: Node, deadline: float) -> dict[str, Any]:
    """Run a step until the deadline at most, and return its entry in the report."""
    os.environ["TQDM_DISABLE"] = "1"
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([STEPS_MODULE])  # Importing torch takes seconds.
    began, log = time.monotonic(), node.scratch / "log"
    log.touch()
    process = context.Process(target=_run, args=(STEPS_MODULE, name, node))
    process.start()
    assert process.pid
    try:
        process.join(max(0, deadline - time.monotonic()))
        status = {0: "finished", None: "out of time"}.get(process.exitcode, "failed")
        if process.is_alive():
            os.kill(process.pid, signal.SIGUSR1)
            process.join(GRACE_SECONDS - 1)
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)  # Its own children too.
    entry = {"status": status, "seconds": round(time.monotonic() - began, 1)}
    if status == "finished":
        return entry | json.loads((node.scratch / "result").read_bytes())
    text = log.read_text("utf-8", "replace").replace(f"{ROOT}{os.sep}", "")
    lines = text[-30_000:].splitlines()
    return entry | {"exit_code": process.exitcode, "traceback": lines}


def _run(module: str, name: str, node: Node) -> None:
    os.setsid()
    os.chdir(ROOT)
    os.environ["PYTHONPATH"] = os.pathsep.join(sys.path)
    log = os.open(node.scratch / "log", os.O_WRONLY | os.O_APPEND)
    for stream in (1, 2):
        os.dup2(log, stream)
    faulthandler.enable(log)
    faulthandler.register(signal.SIGUSR1, log, chain=True)
    (node.scratch / "result").write_text(import_module(module).run(name, node), "utf-8")
