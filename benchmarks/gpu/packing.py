"""Pack the wheels that a GPU node lacks, and real EEG, into parts that can be uploaded.

The network pretrains on Mumtaz and is scored on MAT. No locked subject is packed.
"""

import argparse
import io
import logging
import subprocess
import sys
import tempfile
from pathlib import Path
from zipfile import ZIP_BZIP2, ZipFile

import numpy as np
import pandas as pd

import bfm2
from benchmarks.gpu.kit import RESOLUTION, SAMPLES, TABLE, encode
from benchmarks.gpu.plan import KIT, ROOT
from bfm2._base.files import write_whole

PART_BYTES = 30_000_000
#: The library's needs beyond .ci/gpu-node.txt, with their own.
WHEELS = (
    "certifi", "charset-normalizer", "decorator", "edfio", "idna", "lazy-loader", "mne",
    "platformdirs", "pooch", "requests", "tqdm", "urllib3", "xxhash",
)  # fmt: skip


def download_wheels(folder: Path) -> list[Path]:
    node = ["--python-version", "3.12", "--only-binary", ":all:"]
    for glibc in ("2_28", "2_17"):
        node += ["--platform", f"manylinux_{glibc}_x86_64"]
    pip = [sys.executable, "-m", "pip", "download", "-q", "--no-deps", *node]
    tested = ["-c", str(ROOT / ".ci" / "constraints.txt")]
    subprocess.run([*pip, *tested, "-d", str(folder), *WHEELS], check=True)
    return sorted(folder.glob("*.whl"))


def real_eeg(folder: Path) -> tuple[np.ndarray, pd.DataFrame]:
    """Windows of the three cohorts, with a row about each."""
    train, held_out = bfm2.tasks.pretraining_corpus("open", folder / "open", seconds=5)
    mat = bfm2.tasks.load("mat", folder / "mat", partial=True).windows
    cohorts = {
        name: windows[windows.table["subject"].str.startswith("mumtaz-")]
        for name, windows in {"pretraining": train, "held_out": held_out}.items()
    }
    cohorts["task"] = mat[~mat.table["subject"].isin(bfm2.tasks.LOCKED_SUBJECTS)]
    tables = [windows.table.assign(cohort=name) for name, windows in cohorts.items()]
    x = np.vstack([windows.data for windows in cohorts.values()])
    fitting = abs(x).max((1, 2)) < (2**15 - 1) * RESOLUTION
    return x[fitting], pd.concat(tables, ignore_index=True)[fitting]


def in_turns(table: pd.DataFrame) -> np.ndarray:
    """An order of the rows in which any stretch has a few of every file's windows."""
    shuffled = table.reset_index(drop=True).sample(frac=1, random_state=0)
    return (
        shuffled.groupby("file").cumcount().sort_values(kind="stable").index.to_numpy()
    )


def pack(
    wheels: list[Path],
    x: np.ndarray,
    table: pd.DataFrame,
    parts: int,
    limit: int = PART_BYTES,
) -> list[bytes]:
    """Fill the parts in turn. The first has the wheels, and is enough on its own."""
    waiting, packed = in_turns(table), list[bytes]()
    bytes_each = len(_part([], x, table, waiting[:64])) / max(1, len(waiting[:64]))
    while not packed or (len(packed) < parts and len(waiting)):
        own = [] if packed else wheels
        room = limit - sum(wheel.stat().st_size for wheel in own)
        count = min(len(waiting), int(room / bytes_each))
        while len(part := _part(own, x, table, waiting[:count])) > limit:
            count -= 1 + int((len(part) - limit) / bytes_each)
            if count < 0:
                raise ValueError(f"The wheels alone take more than {limit:,} bytes.")
        packed.append(part)
        waiting = waiting[count:]
    return packed


def _part(
    wheels: list[Path], x: np.ndarray, table: pd.DataFrame, rows: np.ndarray
) -> bytes:
    with ZipFile(content := io.BytesIO(), "w") as archive:
        for wheel in wheels:
            archive.write(wheel, wheel.name)
        if len(rows):
            archive.writestr(SAMPLES, encode(x[rows]), ZIP_BZIP2)
            archive.writestr(TABLE, table.iloc[rows].to_csv(index=False), ZIP_BZIP2)
    return content.getvalue()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", type=int, default=3, help="one for each upload")
    parser.add_argument("--out", type=Path, default=KIT)
    parser.add_argument("--no-eeg", action="store_true", help="pack the wheels alone")
    asked = parser.parse_args()
    x, table = np.empty((0, 0, 0)), pd.DataFrame({"file": []})
    with tempfile.TemporaryDirectory() as scratch:
        wheels = download_wheels(Path(scratch))
        try:
            if not asked.no_eeg:
                x, table = real_eeg(Path(scratch))
        except OSError as error:
            logging.warning(
                "No real EEG is packed, so the job will simulate. %s", error
            )
        parts = pack(wheels, x, table, asked.parts)
    asked.out.mkdir(parents=True, exist_ok=True)
    for old in asked.out.glob("part-*.zip"):
        old.unlink()
    for number, part in enumerate(parts, 1):
        write_whole(path := asked.out / f"part-{number}.zip", part)
        print(f"{path}: {len(part) / 1e6:.1f} MB")


if __name__ == "__main__":
    main()
