"""Digests that tell contents apart. They are fast, and are no defence from forgery."""

import json
from collections.abc import Iterable
from pathlib import Path

import xxhash

EDF_SUFFIXES = (".edf", ".bdf", ".rec")


def digest(*values: object) -> str:
    """Return 16 hex digits that identify JSON values."""
    return xxhash.xxh3_64_hexdigest(json.dumps(values).encode())


def digest_files(paths: Iterable[Path]) -> str:
    """Return 16 hex digits that identify the bytes of files, or of files in folders.

    The patient, recording and date fields of an EDF header are left out, so that an
    anonymised copy is still recognised.
    """
    state = xxhash.xxh3_64()
    for path in files_within(paths):
        with path.open("rb", buffering=0) as stream:
            stream.seek(184 if path.suffix.lower() in EDF_SUFFIXES else 0)
            while chunk := stream.read(1 << 18):
                state.update(chunk)
    return state.hexdigest()


def files_within(paths: Iterable[Path]) -> list[Path]:
    """Return the files that exist among the paths, with folders opened up."""
    nested = (sorted(path.rglob("*")) if path.is_dir() else [path] for path in paths)
    return [path for group in nested for path in group if path.is_file()]
