"""The work on one recording: what it depends on, and doing it."""

import os
import traceback
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from bfm2._base import Json
from bfm2._base.derived import code_digest, function_digest
from bfm2._base.hashing import digest, digest_files, files_within
from bfm2.data.cutting import TOO_LARGE, Cutter
from bfm2.data.entries import blank_entry
from bfm2.data.filesets import companions
from bfm2.data.formats import MneData, open_signals
from bfm2.data.recordings import Recording, Source, find_recordings
from bfm2.data.signals import Signals, from_mne
from bfm2.data.tiling import tile
from bfm2.data.windows import Preprocessing

_MADE_FROM = "key", "stamp", "inputs"


@dataclass(frozen=True)
class Preparation:
    """One recording and how to prepare it."""

    name: str  # What tables and messages call it.
    recording: Recording
    preprocessing: Preprocessing
    reject_uv: float | None = None
    in_memory: MneData | None = None  # Used in place of the recording's file.
    seed: int = 0  # Decides which windows a draw takes.

    @cached_property
    def key(self) -> str:
        """A digest of the code and the settings that make its windows."""
        recording = self.recording
        given = {"file": recording.file.name, "read": function_digest(recording.read)}
        settings = self.preprocessing.as_json(), self.reject_uv, self.seed
        return digest(code_digest(__name__), vars(recording) | given, settings)

    @cached_property
    def inputs(self) -> str:
        """A digest of the content of all that it is read from."""
        if self.in_memory is None:
            return digest_files(companions(self.recording.file))
        signals = self.open()
        marks = (
            signals.segments,
            signals.annotations,
            signals.bad_labels,
            signals.are_trials,
        )
        files = digest_files(signals.files)  # They name the recording.
        return digest(_samples(signals), signals.labels, signals.rates, marks, files)

    @cached_property
    def stamp(self) -> str:
        """While this is the same, so are the inputs, and no file need be read."""
        if self.in_memory is not None:
            return self.inputs
        stats = {p: p.stat() for p in files_within(companions(self.recording.file))}
        times = [(s.st_size, s.st_mtime_ns, s.st_ctime_ns) for s in stats.values()]
        return digest([str(path.absolute()) for path in stats], times)

    def would_give(self, entry: Json) -> bool:
        """Whether an entry came from the same code, settings and inputs."""
        return entry.get("key") == self.key and (
            entry["stamp"] == self.stamp or entry["inputs"] == self.inputs
        )

    def write(self, path: Path, quota: int) -> Json:
        """Append the windows to a file, and return what became of the recording."""
        entry = blank_entry(self.name, self.recording.subject)
        made_from: Json = {}
        windows = self.windows(entry, quota, identify=True)
        with path.open("ab") as stream:
            while True:
                # Only reading is guarded: a full disk must stop everything.
                try:
                    made_from = {name: getattr(self, name) for name in _MADE_FROM}
                    block = next(windows, None)
                except MemoryError:
                    raise
                except Exception as error:  # readers raise anything on damaged files
                    # These may pass with no change to the file, so try them again.
                    if isinstance(error, ImportError | OSError):
                        made_from = {}
                    entry = blank_entry(self.name, self.recording.subject)
                    return entry | made_from | {"error": self.explain(error)}
                if block is None:
                    return entry | made_from
                stream.write(block.astype("<f4", copy=False).data)

    def open(self) -> Signals:
        """The recording, with all that its sidecars say."""
        source = self.recording.file if self.in_memory is None else self.in_memory
        return open_signals(source, self.recording.read)

    def windows(
        self,
        entry: Json,
        quota: int = 0,
        identify: bool = False,
        signals: Signals | None = None,
    ) -> Iterator[np.ndarray]:
        """Yield blocks of the windows to keep, and fill in the entry on the way.

        With a ``quota``, take that many clean windows at random and stop. To
        ``identify`` the recording takes a pass over all of it. Pass its ``signals``
        if it is open already.
        """
        recording, settings = self.recording, self.preprocessing
        signals = signals or self.open()
        entry["seconds"] = signals.seconds
        if signals.seconds < recording.min_seconds:
            entry["notes"] = [
                f"skipped, being shorter than {recording.min_seconds:g} s"
            ]
            return
        cutter = Cutter(signals, settings)
        slots, dropped = tile(signals, recording, settings.n_times, cutter.rows)
        entry["dropped"] = dropped
        if identify:
            entry["recording"] = self._shared_with_copies(signals)

        if quota:
            order = np.random.default_rng(self.seed).permutation(len(slots))
            slots = [slots[i] for i in order]
        for block, windows, peaks, flaws in cutter.cut(slots, together=not quota):
            kept = []
            for i, (slot, flaw) in enumerate(zip(block, flaws, strict=True)):
                if reason := self._reason_to_drop(peaks[i], flaw) or (quota and flaw):
                    dropped[reason] += 1
                else:
                    kept.append(i)
                    entry["onsets"].append(slot.onset)
                    entry["labels"].append(slot.label)
                    entry["flaws"].append(flaw)
            if kept:
                yield windows if len(kept) == len(block) else windows[kept]
            if len(entry["onsets"]) == quota > 0:
                break
        cutter.check_unit()
        entry["notes"] = cutter.notes
        if not slots and not dropped:
            entry["notes"].append(f"its {signals.seconds:g} s hold no whole window")

    def explain(self, error: Exception) -> str:
        """Say in one line, and with no absolute path, why the recording was refused."""
        text = " ".join(str(error).split())
        folder = self.recording.file.parent
        for prefix in (folder.resolve(), folder.absolute()):
            text = text.replace(f"{prefix}{os.sep}", "")
        worded = isinstance(error, ValueError | ImportError | FileNotFoundError)
        if worded and _raised_here(error):
            return text
        if isinstance(error, NotImplementedError):
            return f"MNE cannot read its kind ({text[:200]}). Export it as EDF."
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
        return ""

    def _shared_with_copies(self, signals: Signals) -> str:
        if not (files := files_within(signals.files)):
            return _samples(signals)
        hashed = self.in_memory is None and files == companions(self.recording.file)
        return self.inputs if hashed else digest_files(files)


def list_preparations(
    source: Source, settings: Preprocessing, reject_uv: float | None = None
) -> list[Preparation]:
    """One for each recording of a source."""
    if isinstance(source, MneData):
        files = from_mne(source).files
        path = files[0] if files else Path(type(source).__name__)
        return [Preparation(*find_recordings([path])[0], settings, reject_uv, source)]
    return [Preparation(*one, settings, reject_uv) for one in find_recordings(source)]


def _samples(signals: Signals) -> str:
    return signals.digest(range(len(signals.labels)))


def _raised_here(error: Exception) -> bool:
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    return str(frame.f_globals.get("__name__")).startswith("bfm2.")
