"""The EEG in a kit's parts. Any of them can be missing."""

import io
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple
from zipfile import ZipFile

import numpy as np
import pandas as pd

import bfm2
from bfm2._base.hashing import digest_files

SETTINGS = bfm2.Preprocessing(seconds=5, mains_hz=50)
#: Samples are rounded to this many units of 100 µV. MAT and Mumtaz have coarser noise.
RESOLUTION = 0.001
SAMPLES, TABLE = "eeg.npy", "windows.csv"


class Cohorts(NamedTuple):
    """Three groups of people, and what they are in words."""

    pretraining: bfm2.Windows
    held_out: bfm2.Windows
    task: bfm2.Windows
    source: str


def encode(x: np.ndarray) -> bytes:
    """Windows in a form that compresses well: small differences, a byte at a time."""
    whole = np.round(x / RESOLUTION).astype("<i2")
    bends = np.diff(whole, 2, prepend=np.zeros((*x.shape[:2], 2), "<i2"))
    unsigned = (bends << 1) ^ (bends >> 15)  # 0, -1, 1, -2 ... become 0, 1, 2, 3 ...
    planes = np.moveaxis(unsigned[..., None].view(np.uint8), -1, 0)
    np.save(content := io.BytesIO(), np.ascontiguousarray(planes))
    return content.getvalue()


def decode(content: bytes) -> np.ndarray:
    low, high = np.load(io.BytesIO(content)).astype(np.uint16)
    unsigned = high << 8 | low
    bends = ((unsigned >> 1) ^ -(unsigned & 1)).view(np.int16)
    whole = bends.cumsum(-1, np.int16).cumsum(-1, np.int16)
    return whole * np.float32(RESOLUTION)


def open_kit(folder: Path, most_windows: int | None = None) -> Cohorts:
    """The real EEG of the parts in ``folder``, or else simulated EEG."""
    parts = sorted(folder.glob("part-*.zip"))[: 1 if most_windows else None]
    windows = _real(parts)
    if windows is None:
        windows, source = _simulated(most_windows), "SIMULATED EEG"
    else:
        source = f"real EEG from {', '.join(part.stem for part in parts)}"

    def cohort(name: str) -> bfm2.Windows:
        own = windows[windows.table["cohort"] == name]
        if most_windows:  # Several windows from each of a few people.
            people = own.table["subject"]
            own = own[people.isin(people.unique()[:4])]
            own = own[own.table.groupby("file").cumcount() < most_windows // 8]
        return own

    return Cohorts(cohort("pretraining"), cohort("held_out"), cohort("task"), source)


def _real(parts: Sequence[Path]) -> bfm2.Windows | None:
    samples, tables = [], []
    for part in parts:
        with ZipFile(part) as archive:
            if SAMPLES in archive.namelist():
                samples.append(decode(archive.read(SAMPLES)))
                tables.append(
                    pd.read_csv(archive.open(TABLE), dtype={"recording": str})
                )
    if not samples:
        return None
    table, content = pd.concat(tables, ignore_index=True), digest_files(parts)
    return bfm2.Windows(np.vstack(samples), SETTINGS, table, pd.DataFrame(), content)


def _simulated(most_windows: int | None) -> bfm2.Windows:
    seconds = 25 if most_windows else 200
    with tempfile.TemporaryDirectory() as folder:
        manifest = bfm2.simulate_cohort(f"{folder}/edf", 12, seconds)
        windows = bfm2.prepare(manifest, f"{folder}/windows", seconds=5, mains_hz=50)
        windows = windows[windows.table["clean"]]
    person = pd.factorize(windows.table["subject"])[0]
    windows.table["cohort"] = np.array(Cohorts._fields)[person % 3]
    return windows
