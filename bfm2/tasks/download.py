"""Fetch and verify the open data sets, whose checksums are pinned in a registry."""

import csv
from pathlib import Path

import pooch
from tqdm import tqdm

REGISTRY = Path(__file__).with_name("registry.tsv")


def registered(name: str) -> list[dict[str, str]]:
    """Return the ``file``, ``checksum`` and ``url`` of each pinned file of a task."""
    with REGISTRY.open(encoding="utf-8", newline="") as lines:
        rows = csv.DictReader(lines, delimiter="\t")
        return [row for row in rows if row["task"] == name]


def fetch(name: str, folder: Path) -> list[Path]:
    """Verify the copy of a data set in a folder, or download one if there is none.

    A folder that holds anything is never added to or changed. Returns every file of the
    data set, including any that the folder lacks.
    """
    rows = registered(name)
    if not folder.is_dir() or not any(folder.iterdir()):
        _download(rows, folder)
    files = [folder / row["file"] for row in rows]
    if not any(file.exists() for file in files):
        raise FileNotFoundError(
            f"{folder} holds no file of the data set. Empty it to download them, or "
            + _by_hand(rows, folder)
        )
    for row, file in zip(rows, files, strict=True):
        algorithm, digest = row["checksum"].split(":")
        if file.exists() and pooch.file_hash(str(file), algorithm) != digest:
            raise ValueError(
                f"{file} is damaged or edited: its {algorithm} checksum is not the "
                f"publisher's. Replace it with {row['url']}"
            )
    return files


def _download(rows: list[dict[str, str]], folder: Path) -> None:
    # The folder gets its name only once it is whole. Until then, a rerun resumes.
    staging = folder.with_name(folder.name + ".partial")
    for row in tqdm(rows, desc="Downloading", unit="file", disable=None):
        try:
            pooch.retrieve(row["url"], row["checksum"], row["file"], staging)
        except OSError as error:
            raise OSError(
                f"Could not download {row['url']} ({type(error).__name__}). Run this "
                f"again to resume, or {_by_hand(rows, folder)}"
            ) from error
    if folder.is_dir():
        folder.rmdir()
    staging.rename(folder)


def _by_hand(rows: list[dict[str, str]], folder: Path) -> str:
    return (
        f"put the {len(rows)} files '{rows[0]['file']}' to '{rows[-1]['file']}' in "
        f"{folder} (BFM2_DATA sets where the data sets are). {REGISTRY} lists each "
        "name and address."
    )
