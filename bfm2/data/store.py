"""The folder in which windows are kept: reading it, and checking what it holds.

The files of a finished store never change, so arrays that map them stay valid.
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from pathlib import Path

import numpy as np
import xxhash

from bfm2._base import Json
from bfm2._base.files import FORMAT, check_format
from bfm2._base.hashing import digest, digest_files

HEADER, SAMPLES, ENTRIES = "bfm2-store.json", "windows.f32", "recordings.jsonl"
UNFINISHED, LOCK = "bfm2-unfinished", "bfm2.lock"
#: A whole draft, whose files are on their way into the store.
READY = f"{UNFINISHED}/ready"


@dataclass(frozen=True)
class Stretch:
    """The samples of one recording, within a file."""

    path: Path
    start: int
    size: int

    def blocks(self) -> Iterator[bytes]:
        with self.path.open("rb") as stream:
            stream.seek(self.start)
            for done in range(0, self.size, 1 << 20):
                yield stream.read(min(1 << 20, self.size - done))

    @cached_property
    def checksum(self) -> str:
        state = xxhash.xxh3_64()
        for block in self.blocks():
            state.update(block)
        return state.hexdigest()

    def fits(self, entry: Json) -> bool:
        """Whether it is intact. 0.1.0 wrote no checksums, so there the size must do."""
        if not self.path.exists() or self.path.stat().st_size < self.start + self.size:
            return False
        return "checksum" not in entry or entry["checksum"] == self.checksum

    def equals_to_rounding(self, other: "Stretch") -> bool:
        """Within 0.01 µV, which allows for another processor or another SciPy."""
        pairs = zip(self.blocks(), other.blocks(), strict=True)
        return self.size == other.size and all(
            abs(np.frombuffer(a, "<f4") - np.frombuffer(b, "<f4")).max() <= 1e-4
            for a, b in pairs
        )


@dataclass(frozen=True)
class Store:
    """A store's header, and an entry with its samples for each recording."""

    header: Json
    recordings: list[tuple[Json, Stretch]]

    @classmethod
    def find(cls, folder: Path) -> "Store | None":
        """The store in a folder, if its header and entries are whole."""
        header_file, entries_file, samples = (
            moving if (moving := folder / READY / name).exists() else folder / name
            for name in (HEADER, ENTRIES, SAMPLES)
        )
        version = FORMAT
        try:
            header = json.loads(header_file.read_bytes())
            version = int(header["version"])
            if header.pop("checksum") != header_checksum(header, entries_file):
                return None
            entries = [*map(json.loads, entries_file.read_bytes().splitlines())]
            return cls(header, with_samples(entries, samples, header["shape"][1:]))
        except (FileNotFoundError, NotADirectoryError, ValueError, KeyError, TypeError):
            return None
        finally:
            check_format(folder, version)

    @classmethod
    def open(cls, folder: Path) -> "Store":
        if (store := cls.find(folder)) and store.is_whole():
            return store
        if (folder / HEADER).exists():
            raise ValueError(
                f"{folder} is damaged: a file was changed, cut short or removed. Call "
                "bfm2.prepare again to rebuild it."
            )
        if (folder / UNFINISHED).exists():
            raise ValueError(
                f"{folder} is unfinished. Call bfm2.prepare again and it will resume."
            )
        raise FileNotFoundError(
            f"{folder} holds no windows. Make them with bfm2.prepare(source, out)."
        )

    def is_whole(self) -> bool:
        return all(samples.fits(entry) for entry, samples in self.recordings)

    def samples(self) -> np.ndarray:
        path, shape = self.recordings[0][1].path, tuple(self.header["shape"])
        return np.memmap(path, "<f4", "r", shape=shape)


def header_checksum(header: Json, entries_file: Path) -> str:
    return digest(header, digest_files([entries_file]))


def with_samples(
    entries: list[Json], path: Path, shape: tuple[int, int]
) -> list[tuple[Json, Stretch]]:
    """Each entry with its part of a file of windows that have this shape."""
    sizes = [4 * shape[0] * shape[1] * len(entry["onsets"]) for entry in entries]
    places = zip(entries, accumulate(sizes, initial=0), sizes, strict=False)
    return [(entry, Stretch(path, start, size)) for entry, start, size in places]
