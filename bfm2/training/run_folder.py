"""A run's folder: the state to resume from, the model, and the record of the run."""

import json
import platform
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import filelock
import pandas as pd
from torch import Tensor

from bfm2 import __version__
from bfm2.files import FORMAT, read_tensors, to_json, write_whole
from bfm2.model import MODEL_FILE

STATE_FILE, RECORD_FILE, LOSSES_FILE = "state.safetensors", "record.json", "losses.csv"


@contextmanager
def claim(folder: Path) -> Iterator[None]:
    """Be the only writer in ``folder``. The claim ends if the process is killed."""
    if not (folder / STATE_FILE).exists():
        for name in (MODEL_FILE, RECORD_FILE, LOSSES_FILE):
            if (folder / name).exists():
                raise FileExistsError(
                    f"{folder} holds a {name} but no run to resume. Training there "
                    "would overwrite it; choose another folder."
                )
    folder.mkdir(parents=True, exist_ok=True)
    try:
        held = filelock.FileLock(folder / ".lock").acquire(timeout=0)
    except filelock.Timeout:
        raise RuntimeError(f"Another process is training in {folder}.") from None
    with held:
        yield


def read_state(
    folder: Path, settings: dict[str, Any], steps: int
) -> tuple[dict[str, Tensor], dict[str, Any]] | None:
    """The saved state, if there is one. Refuse it if it belongs to another run."""
    if not (folder / STATE_FILE).exists():
        return None
    tensors, about = read_tensors(folder / STATE_FILE)
    saved, asked = about["settings"], json.loads(to_json(settings))
    differences = [
        f"{name} was {saved[name]!r} and is now {asked.get(name)!r}"
        for name in saved
        if saved[name] != asked.get(name)
    ]
    if about["step"] > steps:
        differences.append(f"it has taken {about['step']} steps, more than {steps}")
    if differences:
        raise ValueError(
            f"Cannot resume the run in {folder}: {'; '.join(differences)}. "
            "Restore those settings, or train in a new folder."
        )
    return tensors, about


def software() -> dict[str, str | None]:
    """Versions, and the commit if bfm2 runs from its own checkout."""
    root, commit = Path(__file__).parents[2], None
    if (root / ".git").exists() and shutil.which("git"):
        git = partial(subprocess.run, cwd=root, capture_output=True, text=True)
        if (
            commit := git(["git", "rev-parse", "--short", "HEAD"]).stdout.strip()
            or None
        ):
            commit += "-dirty" * bool(git(["git", "status", "-s", "bfm2"]).stdout)
    libraries = {name: version(name) for name in ("torch", "numpy", "scipy")}
    ours = {"bfm2": __version__, "commit": commit}
    return {**ours, "python": platform.python_version(), **libraries}


def write_record(folder: Path, about: dict[str, Any]) -> None:
    record = {"format": FORMAT, **about}
    losses = pd.DataFrame(record.pop("history"))
    write_whole(folder / LOSSES_FILE, losses.to_csv(index=False).encode())
    write_whole(folder / RECORD_FILE, to_json(record, indent=2).encode())


def read_record(folder: str | Path) -> tuple[dict[str, Any], pd.DataFrame]:
    """A run's record (settings, seed, data, versions, hardware) and its losses."""
    folder = Path(folder).expanduser()
    record = json.loads((folder / RECORD_FILE).read_bytes())
    return record, pd.read_csv(folder / LOSSES_FILE)
