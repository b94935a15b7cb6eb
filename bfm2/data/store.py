"""The folder in which windows are kept, and how it is written without half-measures.

A run appends to a draft in ``bfm2-unfinished/`` and moves it into place at the end.
The files of a finished store never change, so arrays that map them stay valid.
"""

import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from filelock import FileLock

from bfm2.data.hashing import digest, digest_files

FORMAT_VERSION = 1
HEADER, SAMPLES, ENTRIES = "bfm2-store.json", "windows.f32", "recordings.jsonl"
UNFINISHED, LOCK = "bfm2-unfinished", "bfm2.lock"
REPORT = [
    "file", "subject", "seconds", "kept", "dropped", "flagged", "why", "notes",
    "error", "recording",
]  # fmt: skip

Entry = dict[str, Any]  # what became of one recording: a line of recordings.jsonl


def read_store(
    folder: Path,
) -> tuple[np.ndarray, dict[str, Any], pd.DataFrame, pd.DataFrame, str]:
    """Return a store's data, settings, table, report and digest of its inputs."""
    if (folder / UNFINISHED).exists():
        raise ValueError(
            f"{folder} is unfinished. Call bfm2.prepare again and it will resume."
        )
    if not (folder / HEADER).is_file():
        raise FileNotFoundError(
            f"{folder} holds no windows. Make them with bfm2.prepare(source, out)."
        )
    header = _read_header(folder)
    if header is None:
        raise ValueError(
            f"{folder} is damaged: a file was changed, cut short or removed. Call "
            "bfm2.prepare again to rebuild it."
        )
    with (folder / ENTRIES).open(encoding="utf-8") as lines:
        entries = [json.loads(line) for line in lines]
    data = np.memmap(folder / SAMPLES, "<f4", "r", shape=tuple(header["shape"]))
    content = digest([entry["content"] for entry in entries])
    return data, header["preprocessing"], _table(entries), _report(entries), content


def _read_header(folder: Path) -> dict[str, Any] | None:
    """Return the header if it and the files that it describes are whole."""
    try:
        header = json.loads((folder / HEADER).read_bytes())
        version = header["version"]
        if version <= FORMAT_VERSION:
            size = (folder / SAMPLES).stat().st_size
            whole = header.pop("checksum") == _checksum(header, folder)
            return header if whole and size == 4 * np.prod(header["shape"]) else None
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        return None
    raise ValueError(
        f"{folder} has store format {version}, and this bfm2 reads {FORMAT_VERSION}. "
        "Upgrade bfm2, or prepare into another folder."
    )


def _checksum(header: dict[str, Any], folder: Path) -> str:
    return digest(header, digest_files([folder / ENTRIES]))


def _table(entries: list[Entry]) -> pd.DataFrame:
    def each_window(key: str) -> list[Any]:
        return [value for entry in entries for value in entry[key]]

    def repeated(key: str) -> list[Any]:
        return [entry[key] for entry in entries for _ in entry["onsets"]]

    labels = [tuple(x) if isinstance(x, list) else x for x in each_window("labels")]
    # Left to itself, pandas would turn the integers among floats or None into floats.
    mixed = len(set(map(type, labels))) > 1
    return pd.DataFrame(
        {
            "file": repeated("file"),
            "subject": repeated("subject"),
            "onset": each_window("onsets"),
            "label": pd.Series(labels, dtype=object if mixed else None),
            "clean": [not flaw for flaw in each_window("flaws")],
            "recording": repeated("recording"),
        }
    )


def _report(entries: list[Entry]) -> pd.DataFrame:
    rows = []
    first: dict[str, str] = {}
    for entry in entries:
        flaws = [flaw for flaw in entry["flaws"] if flaw]
        why = [f"{n} dropped: {reason}" for reason, n in entry["dropped"].items()]
        why += [f"{flaws.count(flaw)} flagged: {flaw}" for flaw in sorted({*flaws})]
        notes = list(entry["notes"])
        original = first.setdefault(entry["recording"], entry["file"])
        if entry["recording"] and original != entry["file"]:
            notes.append(f"a copy of {original}")
        summary = {
            "kept": len(entry["onsets"]),
            "dropped": sum(entry["dropped"].values()),
            "flagged": len(flaws),
            "why": "; ".join(why) or entry["error"],
            "notes": "; ".join(notes),
        }
        rows.append(entry | summary)
    return pd.DataFrame(rows, columns=REPORT)


@contextmanager
def claim(folder: Path) -> Iterator[None]:
    """Lock a folder for writing, if it is new, empty or one that bfm2 wrote."""
    if folder.exists():
        names = {path.name for path in folder.iterdir()} if folder.is_dir() else {""}
        if names - {LOCK} and not names & {HEADER, UNFINISHED}:
            raise FileExistsError(
                f"{folder} holds something that bfm2.prepare did not write, and was "
                "left alone. Give a new or empty folder as out."
            )
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / LOCK):
        yield


def is_current(folder: Path, key: str) -> bool:
    """Tell whether a folder holds a whole store made from the inputs with this key."""
    header = _read_header(folder)
    return header is not None and header["key"] == key


def discard_drafts(folder: Path, keep: str | None = None) -> None:
    """Delete unfinished work, except that for the inputs with the key ``keep``."""
    drafts = folder / UNFINISHED
    if drafts.exists() and not (keep and (drafts / keep).exists()):
        shutil.rmtree(drafts)


class Draft:
    """A store being written, which picks up after its last whole recording.

    Append a recording's windows to the file ``samples``, then :meth:`add` its entry.
    """

    def __init__(self, folder: Path, name: Path, shape: tuple[int, int]) -> None:
        self.folder, self.shape = folder, shape
        self.scratch = folder / UNFINISHED / name
        self.scratch.mkdir(parents=True, exist_ok=True)
        self.samples, self._log = self.scratch / SAMPLES, self.scratch / ENTRIES
        self.samples.touch()
        self._log.touch()
        self.entries: list[Entry] = []
        self.n_windows = logged = 0
        available = self.samples.stat().st_size // self._bytes(1)
        for line in self._log.read_bytes().splitlines(keepends=True):
            entry = json.loads(line) if line.endswith(b"\n") else None
            if entry is None or self.n_windows + len(entry["onsets"]) > available:
                break
            self.entries.append(entry)
            self.n_windows += len(entry["onsets"])
            logged += len(line)
        os.truncate(self._log, logged)
        os.truncate(self.samples, self._bytes(self.n_windows))

    def _bytes(self, n_windows: int) -> int:
        return 4 * n_windows * self.shape[0] * self.shape[1]

    def add(self, entry: Entry) -> None:
        """Record a recording, and cut off any samples that its entry does not list."""
        self.entries.append(entry)
        self.n_windows += len(entry["onsets"])
        if self.samples.stat().st_size > self._bytes(self.n_windows):
            os.truncate(self.samples, self._bytes(self.n_windows))
        with self._log.open("ab") as log:
            log.write(json.dumps(entry).encode() + b"\n")

    def summary(self) -> pd.DataFrame:
        """Return the report so far."""
        return _report(self.entries)

    def finish(self, key: str | None, preprocessing: dict[str, Any]) -> None:
        """Replace the folder's store with this one. A key of None is never current."""
        header = {
            "version": FORMAT_VERSION,
            "key": key,
            "shape": [self.n_windows, *self.shape],
            "preprocessing": preprocessing,
        }
        header["checksum"] = _checksum(header, self.scratch)
        (self.scratch / HEADER).write_text(json.dumps(header, indent=1))
        # The header goes first and comes back last, so it never describes other data.
        for name in (HEADER, ENTRIES, SAMPLES):
            (self.folder / name).unlink(missing_ok=True)
        for name in (SAMPLES, ENTRIES, HEADER):
            (self.scratch / name).rename(self.folder / name)
        discard_drafts(self.folder)
