"""Checkpoint files: safetensors, with a JSON description and a checksum in the header.

Nothing in such a file can run code, and it is replaced whole or not at all.
"""

import hashlib
import json
import os
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from torch import Tensor

FORMAT = 1


def to_json(value: Any, indent: int | None = None) -> str:
    """JSON, in which NumPy's numbers are plain ones."""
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
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def checksum(tensors: dict[str, Tensor], text: str = "") -> str:
    """SHA-256 of the text, then of each tensor's name and bytes."""
    digest = hashlib.sha256(text.encode())
    for name in sorted(tensors):
        digest.update(name.encode())
        digest.update(tensors[name].cpu().reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()


def write_tensors(
    path: Path, tensors: dict[str, Tensor], about: dict[str, Any]
) -> None:
    tensors = {name: t.detach().cpu().contiguous() for name, t in tensors.items()}
    if bad := [name for name, t in tensors.items() if not t.isfinite().all()]:
        raise FloatingPointError(f"{bad[0]} is not finite, so {path} was not written.")
    text = to_json({"format": FORMAT, **about})
    header = {"bfm2": text, "sha256": checksum(tensors, text)}
    write_whole(path, safetensors.torch.save(tensors, header))


def check_format(path: Path, version: int) -> None:
    if version > FORMAT:
        raise ValueError(
            f"{path} has format {version}, and this bfm2 reads up to {FORMAT}. "
            "Upgrade bfm2 to open it."
        )


def read_tensors(path: Path) -> tuple[dict[str, Tensor], dict[str, Any]]:
    unreadable = f"{path} is damaged, or is not a bfm2 checkpoint"
    try:
        with safetensors.safe_open(path, "pt") as file:
            header, names = file.metadata() or {}, file.keys()
            tensors = {name: file.get_tensor(name).clone() for name in names}
        about = json.loads(header["bfm2"])
        version = int(about.pop("format"))
    except (safetensors.SafetensorError, KeyError, ValueError) as error:
        raise ValueError(f"{unreadable} ({error}).") from error
    check_format(path, version)
    if header.get("sha256") != checksum(tensors, header["bfm2"]):
        raise ValueError(f"{unreadable} (its checksum does not match).")
    return tensors, about
