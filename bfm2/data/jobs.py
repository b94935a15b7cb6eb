"""The work on one recording: what it depends on, and doing it."""

import inspect
import os
import traceback
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import joblib
import numpy as np

from bfm2.data.cutting import TOO_LARGE, Cutter
from bfm2.data.formats import MneData, companions, open_signals
from bfm2.data.hashing import digest, digest_files, files_within
from bfm2.data.recordings import Recording, find_recordings
from bfm2.data.signals import Signals, from_mne
from bfm2.data.store import Entry
from bfm2.data.tiling import tile
from bfm2.data.windows import Preprocessing


@dataclass(frozen=True)
class Job:
    """One recording and how to prepare it.

    Attributes
    ----------
    name
        What tables and messages call it.
    in_memory
        An MNE object to use in place of the recording's file.
    quota, seed
        With a quota, take that many clean windows at random and stop.
    """

    name: str
    recording: Recording
    preprocessing: Preprocessing
    reject_uv: float | None = None
    in_memory: MneData | None = None
    quota: int | None = None
    seed: int = 0

    def key(self) -> str:
        """Return a digest that changes with the inputs, without reading a file."""
        recording = self.recording
        if self.in_memory is not None:
            inputs: Any = _describe(from_mne(self.in_memory))
        else:
            stats = [path.stat() for path in files_within(companions(recording.file))]
            inputs = [(s.st_size, s.st_mtime_ns, s.st_ctime_ns) for s in stats]
        given = vars(recording) | {"file": self.name, "read": _code(recording.read)}
        return digest(given, inputs, self.reject_uv)

    def run(self, path: Path) -> Entry:
        """Append the windows to a file, and return what became of the recording."""
        entry = self.blank_entry()
        windows = self.windows(entry, identify=True)
        with path.open("ab") as stream:
            while True:
                # Only reading is guarded: a full disk must stop the whole run.
                try:
                    block = next(windows, None)
                except MemoryError:
                    raise
                except Exception as error:  # readers raise anything on damaged files
                    # These may pass with no change to the file, so try them again.
                    retry = isinstance(error, ImportError | OSError)
                    failure = {"error": self.explain(error), "retry": retry}
                    return self.blank_entry() | failure
                if block is None:
                    return entry
                stream.write(block.astype("<f4", copy=False).data)

    def windows(self, entry: Entry, identify: bool = False) -> Iterator[np.ndarray]:
        """Yield blocks of the windows to keep, and fill in the entry on the way.

        To ``identify`` the recording takes a pass over all of it.
        """
        recording, settings = self.recording, self.preprocessing
        source = recording.file if self.in_memory is None else self.in_memory
        signals = open_signals(source, recording.read)
        entry["seconds"] = signals.seconds
        if signals.seconds < recording.min_seconds:
            entry["notes"] = [
                f"skipped, being shorter than {recording.min_seconds:g} s"
            ]
            return
        cutter = Cutter(signals, settings)
        slots, dropped = tile(signals, recording, settings.n_times)
        entry["dropped"], entry["notes"] = dropped, cutter.notes
        if not slots and not dropped:
            entry["notes"].append(f"its {signals.seconds:g} s hold no whole window")
        if identify:
            entry["recording"], entry["content"] = self._digests(signals)

        if self.quota:
            order = np.random.default_rng(self.seed).permutation(len(slots))
            slots = [slots[i] for i in order]
        for block, windows, peaks, flaws in cutter.cut(slots, together=not self.quota):
            kept = []
            for i, (slot, peak, flaw) in enumerate(
                zip(block, peaks, flaws, strict=True)
            ):
                if reason := self._reason_to_drop(peak, flaw):
                    dropped[reason] += 1
                else:
                    kept.append(i)
                    entry["onsets"].append(slot.onset)
                    entry["labels"].append(slot.label)
                    entry["flaws"].append(flaw)
            if kept:
                yield windows if len(kept) == len(block) else windows[kept]
            if len(entry["onsets"]) == self.quota:
                break
        cutter.check_unit()

    def explain(self, error: Exception) -> str:
        """Say in one line, and with no absolute path, why the recording was refused."""
        text = " ".join(str(error).split())
        folder = self.recording.file.parent
        for prefix in (folder.resolve(), folder.absolute()):
            text = text.replace(f"{prefix}{os.sep}", "")
        if isinstance(error, ValueError | ImportError) and _raised_here(error):
            return text
        return (
            f"it cannot be read ({type(error).__name__}: {text[:200]}). Check that it "
            "is whole and that its companion files are beside it."
        )

    def _reason_to_drop(self, peak: float, flaw: str) -> str:
        if self.reject_uv is not None:
            if flaw not in ("", TOO_LARGE):
                return flaw
            if peak >= self.reject_uv:
                return f"{self.reject_uv:g} µV or more"
        return flaw if self.quota else ""

    def _digests(self, signals: Signals) -> tuple[str, str]:
        """Return a hash that copies share, and one of all that shapes the windows."""
        files = files_within(signals.files)
        if self.in_memory is not None:
            content = _describe(signals)
            return digest_files(files) if files else content[0], digest(content)
        samples = digest_files(files)
        others = (path.resolve() for path in companions(self.recording.file))
        hashed = {path.resolve() for path in signals.files}
        headers = digest_files(path for path in others if path not in hashed)
        return samples, digest(samples, headers, _code(self.recording.read))

    def blank_entry(self) -> Entry:
        return {
            "file": self.name, "subject": self.recording.subject, "seconds": None,
            "recording": "", "content": "", "onsets": [], "labels": [], "flaws": [],
            "dropped": {}, "notes": [], "error": "", "retry": False,
        }  # fmt: skip


def list_jobs(
    source: Any, preprocessing: Preprocessing, reject_uv: float | None = None
) -> list[Job]:
    """Return a job for each recording of a source."""
    if isinstance(source, MneData):
        files = from_mne(source).files
        path = files[0] if files else Path(type(source).__name__)
        [(name, recording)] = find_recordings([path])
        return [Job(name, recording, preprocessing, reject_uv, source)]
    found = find_recordings(source)
    return [Job(name, recording, preprocessing, reject_uv) for name, recording in found]


def _describe(signals: Signals) -> list[Any]:
    everything = signals.digest(range(len(signals.labels)))
    marks = [signals.segments, signals.annotations, signals.bad_labels]
    return [everything, signals.labels, signals.rates, *marks]


def _raised_here(error: Exception) -> bool:
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    return str(frame.f_globals.get("__name__")).startswith("bfm2.")


def _code(read: Any) -> str | None:
    """Return a digest of a reader's source and of the arguments bound to it."""
    if read is None:
        return None
    if isinstance(read, partial):
        return digest(_code(read.func), joblib.hash((read.args, read.keywords)))
    if not inspect.isfunction(read):
        return joblib.hash(read)
    bound = [cell.cell_contents for cell in read.__closure__ or ()]
    bound += read.__defaults__ or ()
    digests = [_code(value) for value in bound if value is not read]
    return digest(read.__qualname__, _source(read.__code__), digests)


@lru_cache
def _source(code: Any) -> str:
    path = Path(code.co_filename)
    return (
        digest_files([path]) if path.is_file() else repr((code.co_code, code.co_consts))
    )
