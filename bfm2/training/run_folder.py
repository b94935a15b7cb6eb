"""A run's folder: the state to resume from, the model, and the record of the run."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pandas as pd
from torch import Tensor

from bfm2._base import Json
from bfm2._base.files import FORMAT, locked, to_json, write_whole
from bfm2._base.tensors import read_tensors
from bfm2.checkpoint.model import MODEL_FILE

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
    with locked(folder / ".lock", wait=False):
        for left_by_a_kill in folder.glob(".*.partial"):
            left_by_a_kill.unlink()
        yield


def is_finished(folder: Path, steps: int) -> bool:
    """Whether there is nothing left to write, so that the folder may be read-only."""
    try:
        read_tensors(folder / MODEL_FILE)
        record, _ = read_record(folder)
        return record["step"] == steps and (folder / STATE_FILE).exists()
    except (OSError, ValueError):
        return False


def read_state(
    folder: Path, settings: Json, steps: int
) -> tuple[dict[str, Tensor], Json] | None:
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


def write_record(folder: Path, about: Json) -> None:
    record = {"format": FORMAT, **about}
    losses = pd.DataFrame(record.pop("history"))
    write_whole(folder / LOSSES_FILE, losses.to_csv(index=False).encode())
    write_whole(folder / RECORD_FILE, to_json(record, indent=2).encode())


def read_record(folder: str | Path) -> tuple[Json, pd.DataFrame]:
    """A run's record (settings, seed, data, versions, hardware) and its losses.

    Examples
    --------
    >>> _ = bfm2.pretrain(train, "run/", model="splitunet-tiny", steps=2)
    >>> record, losses = bfm2.read_record("run/")
    >>> record["step"], losses.columns[:3].tolist()
    (2, ['step', 'seconds', 'loss'])
    """
    folder = Path(folder).expanduser()
    record = json.loads((folder / RECORD_FILE).read_bytes())
    return record, pd.read_csv(folder / LOSSES_FILE)
