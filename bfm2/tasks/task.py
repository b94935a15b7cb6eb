"""What defines a benchmark, and how that becomes a list of recordings."""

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

from . import download
from .published import Count, SplitRule
from .readers.common import Spans


@dataclass(frozen=True, kw_only=True)
class Task:
    """One row of the table of benchmarks.

    Attributes
    ----------
    name, title : str
        What users type, and what papers print.
    obtain : str
        Where the files come from.
    real_files : str
        Which of the publisher's files the reader has been run on.
    folder : str
        Where the files go, under the data folder.
    files : str
        A regular expression for the end of each recording's path. Its named groups
        feed ``subject``, ``codes`` and ``split``.
    subject : str
        A template for the subject's id, which no other data set shares.
    identify : callable or None
        Corrects that id, given the file and the id.
    channels : tuple of str
        In the order of the windows.
    seconds : float
        The length of a window.
    band : tuple of float or None
        The band-pass in Hz; None for no filter.
    mains_hz : int
        The notch; 0 for none.
    classes, targets : tuple of str
        The names that integer labels index, or those of the regression targets.
    codes : tuple of str
        The value of the path's ``label`` group for each class, if the path has one.
    spans : callable or None
        Otherwise, reads the labelled spans of a file.
    read : callable or None
        Reads the signals, where MNE's default reader does not serve.
    may_fail : tuple of str
        Files known to lack channels, whose loss does not make a copy partial.
    count : Count or None
        The published number of windows; None for a pretraining corpus.
    split : callable or None
        The published split; None for a pretraining corpus.
    within_subject : bool
        Whether that split, by design, puts every subject in every part.
    """

    name: str
    title: str
    obtain: str
    real_files: str = "none"
    folder: str
    files: str
    subject: str = "{name}-{id}"
    identify: Callable[[Path, str], str] | None = None
    channels: tuple[str, ...]
    seconds: float
    band: Band = None
    mains_hz: int = 0
    classes: tuple[str, ...] = ()
    targets: tuple[str, ...] = ()
    codes: tuple[str, ...] = ()
    spans: Callable[[Path], Spans] | None = None
    read: Callable[[Path], MneData] | None = None
    may_fail: tuple[str, ...] = ()
    count: Count | None = None
    split: SplitRule | None = None
    within_subject: bool = False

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
