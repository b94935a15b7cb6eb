"""Files that are replaced whole or not at all, and folders with one writer."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from uuid import uuid4

import filelock

FORMAT = 2


def to_json(value: object, indent: int | None = None) -> str:
    """JSON, in which NumPy's numbers are Python's."""
    return json.dumps(value, indent=indent, default=lambda number: number.tolist())


def place_for(folder: str | Path, name: str, overwrite: bool) -> Path:
    """Make the folder for a file, which must be new unless ``overwrite``."""
    path = Path(folder).expanduser() / name
    if path.exists() and not overwrite:
        raise FileExistsError(f"{path} exists; pass overwrite=True to replace it.")
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def write_whole(path: Path, content: bytes) -> None:
    """Replace ``path`` in one move: a kill or a full disk leaves the old file."""
    partial = path.with_name(f".{path.name}.{uuid4().hex}.partial")
    try:
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def check_format(path: Path, version: int) -> None:
    if version > FORMAT:
        raise ValueError(
            f"{path} has format {version}, and this bfm2 reads up to {FORMAT}. "
            "Upgrade bfm2 to open it."
        )


@contextmanager
def locked(lock: Path, wait: bool = True) -> Iterator[None]:
    """Be the only process that holds the file ``lock``. A kill lets go of it."""
    lock.parent.mkdir(parents=True, exist_ok=True)
    try:
        held = filelock.FileLock(lock).acquire(timeout=-1 if wait else 0)
    except filelock.Timeout:
        raise RuntimeError(f"Another process is writing in {lock.parent}.") from None
    with held:
        yield
