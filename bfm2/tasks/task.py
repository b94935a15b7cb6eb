"""What defines a task, and how that becomes a list of recordings."""

import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pooch
from numpy.typing import ArrayLike

from bfm2.data.formats import MneData
from bfm2.data.recordings import Recording
from bfm2.data.windows import Band, Preprocessing
from bfm2.tasks import download
from bfm2.tasks.published import Count, SplitRule
from bfm2.tasks.readers.common import Spans


@dataclass(frozen=True, kw_only=True)
class Task:
    """One row of the table of tasks."""

    name: str  # What users type.
    title: str  # What papers print.
    obtain: str  # Where the files come from.
    real_files: str = "none"  # Which of the publisher's files the reader has met.
    folder: str  # Under the data folder.
    #: A regular expression for the end of each recording's path. Its named groups feed
    #: ``subject``, ``codes`` and ``split``.
    files: str
    subject: str = "{name}-{id}"  # An id that no other data set shares.
    identify: Callable[[Path, str], str] | None = None  # Corrects that id.
    channels: tuple[str, ...]
    seconds: float
    band: Band = None
    mains_hz: int = 0
    classes: tuple[str, ...] = ()  # The names that integer labels index.
    targets: tuple[str, ...] = ()  # Or those of the measurements.
    codes: tuple[str, ...] = ()  # The path's ``label`` group for each class.
    spans: Callable[[Path], Spans] | None = None  # Or else, reads a file's labels.
    read: Callable[[Path], MneData] | None = None  # Where MNE's reader does not serve.
    may_fail: tuple[str, ...] = ()  # Files whose loss does not make a copy partial.
    count: Count | None = None  # None for a pretraining corpus, as is the split.
    split: SplitRule | None = None
    within_subject: bool = False  # Whether it puts every subject in every part.

    @property
    def preprocessing(self) -> Preprocessing:
        """The channels, window length and filters."""
        return Preprocessing(self.channels, self.seconds, self.band, self.mains_hz)

    def location(self, root: str | Path | None) -> Path:
        """Return this task's folder under ``root``, ``BFM2_DATA`` or the cache."""
        root = root or os.environ.get("BFM2_DATA") or pooch.os_cache("bfm2")
        return Path(root).expanduser().absolute() / self.folder

    def find(self, root: str | Path | None) -> list[Path]:
        """List the recordings, downloading the open data sets if they are absent.

        For those, the list also holds any file that a user's own copy lacks.
        """
        folder = self.location(root)
        if download.registered(self.name):
            return download.fetch(self.name, folder)
        # Unlike rglob, this follows links, through which large corpora are shared.
        walk = os.walk(folder, followlinks=True)
        paths = (Path(parent, name) for parent, _, names in walk for name in names)
        files = sorted(path for path in paths if self._fields(path))
        if not files:
            raise FileNotFoundError(
                f"{folder} holds no {self.title} recording (no path that ends in "
                f"{self.files}). Put the publisher's files there, or set BFM2_DATA "
                f"to the folder that holds {self.folder}. Source: {self.obtain}."
            )
        return files

    def subject_of(self, file: Path) -> str:
        """Return the id of the person in a file."""
        subject = self.subject.format(name=self.name, **self._fields(file))
        return self.identify(file, subject) if self.identify else subject

    def recording(self, file: Path) -> Recording:
        """Attach the subject and the labels to a file."""
        label = self.codes.index(self._fields(file)["label"]) if self.codes else None
        try:
            spans = self.spans(file) if self.spans else None
        except Exception as error:  # each format's library has its own exceptions
            raise ValueError(
                f"Cannot read the labels of {file}: {error}. Restore it, and the label "
                f"files that go with it, from the source: {self.obtain}."
            ) from error
        return Recording(file, self.subject_of(file), label, spans, self.read)

    def parts(self, files: Sequence[Path], onsets: ArrayLike = 0) -> np.ndarray:
        """Return the published part (0, 1 or 2) of windows, by file and onset."""
        assert self.split is not None
        rows = {
            file: self._fields(file) | {"subject": self.subject_of(file)}
            for file in set(files)
        }
        table = pd.DataFrame([rows[file] for file in files])
        return self.split(table.assign(onset=onsets))

    def _fields(self, file: Path) -> dict[str, str]:
        match = re.search(f"(?:^|/){self.files}$", file.as_posix())
        return match.groupdict() if match else {}
