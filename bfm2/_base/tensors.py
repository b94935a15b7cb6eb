"""Tensors from arrays, and in safetensors files that hold JSON and a checksum.

Nothing in such a file can run code, and it is replaced whole or not at all.
"""

import hashlib
import json
from pathlib import Path

import numpy as np
import safetensors
import safetensors.torch
import torch
from torch import Tensor

from bfm2._base import Json, Rows, WindowArray
from bfm2._base.files import FORMAT, check_format, to_json, write_whole


def read_rows(data: WindowArray, rows: Rows) -> Tensor:
    """Rows of an array or a store, as a tensor with its own memory."""
    return torch.from_numpy(np.require(data[rows], np.float32, ["C", "W", "O"]))


def checksum(tensors: dict[str, Tensor], text: str = "") -> str:
    """SHA-256 of the text, then of each tensor's name and bytes."""
    digest = hashlib.sha256(text.encode())
    for name in sorted(tensors):
        digest.update(name.encode())
        digest.update(tensors[name].cpu().reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()


def write_tensors(path: Path, tensors: dict[str, Tensor], about: Json) -> None:
    tensors = {name: t.detach().cpu().contiguous() for name, t in tensors.items()}
    if bad := [name for name, t in tensors.items() if not t.isfinite().all()]:
        raise FloatingPointError(f"{bad[0]} is not finite, so {path} was not written.")
    text = to_json({"format": FORMAT, **about})
    header = {"bfm2": text, "sha256": checksum(tensors, text)}
    write_whole(path, safetensors.torch.save(tensors, header))


def read_tensors(path: Path) -> tuple[dict[str, Tensor], Json]:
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
