"""A store being written. It takes the old one's place only when it is whole."""

import json
import os
import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from bfm2._base import Json
from bfm2._base.files import FORMAT, write_whole
from bfm2.data import store
from bfm2.data.store import ENTRIES, HEADER, READY, SAMPLES, UNFINISHED, Store, Stretch


def check_ours(folder: Path) -> None:
    """Refuse a folder unless it is new, empty or one that ``prepare`` wrote."""
    if folder.exists():
        names = {path.name for path in folder.iterdir()} if folder.is_dir() else {""}
        if names - {store.LOCK} and not names & {HEADER, UNFINISHED}:
            raise FileExistsError(
                f"{folder} holds something that bfm2.prepare did not write, and was "
                "left alone. Give a new or empty folder as out."
            )


def move_into_place(folder: Path) -> None:
    """End the replacement of a store, also one that a kill cut short."""
    if (folder / READY).exists():
        for name in (SAMPLES, ENTRIES, HEADER):
            with suppress(FileNotFoundError):
                (folder / READY / name).replace(folder / name)
        shutil.rmtree(folder / UNFINISHED)


class Draft:
    """Append a recording's windows to the file ``samples``, then :meth:`add` its entry.

    It keeps an earlier draft's first recordings, as long as ``holds(index, entry)``.
    """

    def __init__(
        self,
        folder: Path,
        name: str,
        shape: tuple[int, int],
        holds: Callable[[int, Json], bool],
    ) -> None:
        self.folder, self.shape = folder, shape
        self.scratch = folder / UNFINISHED / name
        self.scratch.mkdir(parents=True, exist_ok=True)
        self.samples, self._log = self.scratch / SAMPLES, self.scratch / ENTRIES
        self.samples.touch()
        self._log.touch()
        logged = []
        with suppress(ValueError):  # A kill can cut the last line short.
            for line in self._log.read_bytes().splitlines():
                logged.append(json.loads(line))
        self.entries: list[Json] = []
        self.n_windows = self._size = 0
        for entry, samples in store.with_samples(logged, self.samples, shape):
            if not holds(len(self.entries), entry) or not samples.fits(entry):
                break
            self._count(entry, samples)
        self._log.write_text("".join(json.dumps(kept) + "\n" for kept in self.entries))
        os.truncate(self.samples, self._size)

    def _count(self, entry: Json, samples: Stretch) -> None:
        self.entries.append(entry)
        self.n_windows += len(entry["onsets"])
        self._size += samples.size

    def append(self, samples: Stretch) -> None:
        with self.samples.open("ab") as stream:
            stream.writelines(samples.blocks())

    def add(self, entry: Json, earlier: list[tuple[Json, Stretch]]) -> None:
        """Log a recording, and cut off any samples that its entry does not list.

        If they are those of an ``earlier`` entry, they keep its ``content``. So the
        windows keep their identity, and a run that trains on them can go on.
        """
        size = 4 * self.shape[0] * self.shape[1] * len(entry["onsets"])
        os.truncate(self.samples, self._size + size)
        new = Stretch(self.samples, self._size, size)
        same = (
            old["content"]
            for old, samples in earlier
            if samples.fits(old) and new.equals_to_rounding(samples)
        )
        entry = entry | {"checksum": new.checksum, "content": next(same, new.checksum)}
        self._count(entry, new)
        with self._log.open("a") as log:
            log.write(json.dumps(entry) + "\n")

    def finish(self, key: str, preprocessing: Json) -> Store:
        shape = [self.n_windows, *self.shape]
        header = {"version": FORMAT, "key": key, "shape": shape}
        header["preprocessing"] = preprocessing
        checked = header | {"checksum": store.header_checksum(header, self._log)}
        if (self.folder / HEADER).exists():  # A power cut must not cost both stores.
            for path in (self.samples, self._log):
                with path.open("ab") as stream:
                    os.fsync(stream.fileno())
        write_whole(self.scratch / HEADER, json.dumps(checked, indent=1).encode())
        self.scratch.rename(self.folder / READY)
        move_into_place(self.folder)
        samples = self.folder / SAMPLES
        return Store(header, store.with_samples(self.entries, samples, self.shape))
