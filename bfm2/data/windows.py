"""Preprocessed EEG as the models see it: equal windows, with a row about each."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from types import EllipsisType
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import DTypeLike

from bfm2._base import SFREQ, Json, Rows, WindowArray
from bfm2._base.hashing import digest
from bfm2.data.channels import PAPER_CHANNELS, Derivation, Reference
from bfm2.data.entries import report, window_table
from bfm2.data.fingerprints import StoreFingerprints
from bfm2.data.labels import canonical, is_pair
from bfm2.data.limits import LOWEST_HZ, check_limit
from bfm2.data.store import Store

Band = tuple[float | None, float | None] | None


@dataclass(frozen=True)
class Preprocessing:
    """How recordings become windows; a model carries this with its weights.

    Attributes
    ----------
    channels
        Electrodes or bipolar pairs, in order. They are kept in canonical spelling.
    seconds
        The length of a window.
    band
        The pass band in Hz. None for an edge leaves it open, and None for the whole
        applies no band-pass.
    mains_hz
        The frequency to notch. None notches both 50 and 60 Hz, and 0 neither.
    reference
        What is subtracted from each electrode: ``"average"`` for the mean of those in
        ``channels``, an electrode, or several for their mean, such as
        ``("A1", "A2")``. None leaves the recording's own. Pairs are not affected.

    Examples
    --------
    >>> bfm2.Preprocessing(["EEG FP1-REF", "T7"], seconds=2).channels
    ('Fp1', 'T3')
    """

    channels: tuple[str, ...] = PAPER_CHANNELS
    seconds: float = 30
    band: Band = (0.3, 75.0)
    mains_hz: float | None = None
    reference: Reference = None

    def __post_init__(self) -> None:
        channels = tuple(canonical(name) for name in self.channels)
        if isinstance(self.channels, str) or not 0 < len(channels) == len({*channels}):
            raise ValueError(
                f"channels={self.channels!r} must list each channel once, "
                'such as ["Fp1", "Fp2"].'
            )
        check_limit("channels", len(channels), "Pass fewer.", "channels=: ")
        samples = self.seconds * SFREQ
        if not 1 <= samples < np.inf or abs(samples - round(samples)) > 1e-6:
            raise ValueError(
                f"seconds={self.seconds!r} must be a positive multiple of {1 / SFREQ}."
            )
        check_limit("seconds in a window", self.seconds, "Pass fewer.", "seconds=: ")
        band = None
        if self.band is not None:
            band = tuple(None if hz is None else float(hz) for hz in self.band)
            edges = [0, *(hz for hz in band if hz is not None), SFREQ / 2]
            rising = all(np.diff(edges) >= LOWEST_HZ)
            if len(band) != 2 or len(edges) == 2 or not rising:
                raise ValueError(
                    f"band={self.band!r} must be None or (low, high) in Hz, with "
                    f"{LOWEST_HZ} <= low < high < {SFREQ // 2}."
                )
        if self.mains_hz and not 1 < self.mains_hz < SFREQ / 2 - 1:
            raise ValueError(
                f"mains_hz={self.mains_hz!r} must be 50 or 60, None for both, or 0 "
                "for no notch."
            )
        # One form for equal settings, so that they also have equal JSON and digests.
        seconds, mains_hz = _whole_if_possible(self.seconds), self.mains_hz
        object.__setattr__(self, "channels", channels)
        object.__setattr__(self, "seconds", seconds)
        object.__setattr__(self, "band", band)
        object.__setattr__(self, "reference", _plain_reference(self.reference))
        if mains_hz is not None:
            object.__setattr__(self, "mains_hz", _whole_if_possible(mains_hz))

    @property
    def n_times(self) -> int:
        """The number of samples in a window."""
        return round(self.seconds * SFREQ)

    def as_json(self) -> Json:
        """The settings as stores and digests hold them: a reference only if set."""
        fields = asdict(self)
        if self.reference is None:
            del fields["reference"]
        return fields

    def check_same_filters(self, other: "Preprocessing") -> None:
        """Refuse windows filtered or referenced otherwise than a model's own."""
        if self.reference != other.reference:
            raise ValueError(
                f"These windows have reference={other.reference!r}. Prepare them like "
                f"the training windows, with reference={self.reference!r}."
            )
        if (self.band, self.mains_hz) != (other.band, other.mains_hz):
            raise ValueError(
                f"These windows have band={other.band} and mains_hz={other.mains_hz}. "
                f"Prepare them like the training windows, with band={self.band} and "
                f"mains_hz={self.mains_hz}."
            )


def _plain_reference(reference: object) -> Reference:
    if reference is None:
        return None
    if isinstance(reference, str) and reference.lower() == "average":
        return "average"
    names: Any = reference if isinstance(reference, list | tuple) else [reference]
    if not names or not all(isinstance(n, str) and n and not is_pair(n) for n in names):
        raise ValueError(
            f'reference={reference!r} must be None, "average", an electrode or several '
            'of them, such as ("A1", "A2").'
        )
    return tuple(sorted({*map(canonical, names)}))


def _whole_if_possible(number: float) -> float:
    return int(number) if number == int(number) else float(number)


def derive(x: np.ndarray, derivations: Sequence[Derivation]) -> np.ndarray:
    """Form channels from the signals on the second-last axis of ``x``."""
    out = np.zeros((*x.shape[:-2], len(derivations), x.shape[-1]), x.dtype)
    means = {
        minus: x[..., minus, :].mean(axis=-2)
        for minus in {minus for _, minus in derivations}
        if isinstance(minus, tuple)
    }
    for row, (plus, minus) in enumerate(derivations):
        if plus is not None:
            out[..., row, :] = x[..., plus, :]
        if minus is not None:
            out[..., row, :] -= means[minus] if minus in means else x[..., minus, :]
    return out


class LazyWindows:
    """Some rows or channels of an array of windows, read only when indexed."""

    ndim = 3
    dtype = np.dtype("float32")

    def __init__(
        self,
        base: WindowArray,
        rows: np.ndarray,
        derivations: Sequence[Derivation] | None = None,
    ) -> None:
        self._base, self._rows, self._derivations = base, rows, derivations
        n_channels = base.shape[1] if derivations is None else len(derivations)
        self.shape = (len(rows), n_channels, base.shape[2])

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, index: Any) -> np.ndarray:
        first, *rest = index if isinstance(index, tuple) else (index,)
        rows = self._rows[first]
        x = np.asarray(self._base[np.atleast_1d(rows)])
        if self._derivations is not None:
            x = derive(x, self._derivations)
        if not rest:
            return x if rows.ndim else x[0]
        # Index the rows that were read in the same manner, so NumPy's rules apply.
        if not isinstance(first, slice) and first is not Ellipsis:
            first = np.arange(rows.size).reshape(rows.shape)
        return x[(slice(None) if isinstance(first, slice) else first, *rest)]

    def __iter__(self) -> Iterator[np.ndarray]:
        return (self[row] for row in range(len(self)))

    def __array__(
        self, dtype: DTypeLike | None = None, copy: bool | None = None
    ) -> np.ndarray:
        return np.asarray(self[:], dtype)


@dataclass(frozen=True, eq=False, repr=False)
class Windows:
    """Windows of EEG on disk, made by :func:`bfm2.prepare`.

    Attributes
    ----------
    data
        (n_windows, n_channels, n_times) float32 at 200 Hz, in units of 100 µV. It is
        memory-mapped and read-only.
    preprocessing
        The settings that made it.
    table
        One row a window: ``file``, ``subject``, ``onset`` (s), ``label``, ``clean``
        and ``recording``, a hash that copies of one recording share.
    report
        One row a file: windows ``kept``, ``dropped`` and ``flagged`` (kept but not
        clean), ``why``, ``notes`` and, for a file that was refused, ``error``.

    Examples
    --------
    >>> again = bfm2.Windows.open("windows/")
    >>> again.select(again.table["label"] == "rest").data.shape
    (32, 4, 200)
    """

    data: WindowArray
    preprocessing: Preprocessing
    table: pd.DataFrame
    report: pd.DataFrame
    _content: str
    _fingerprints: StoreFingerprints | None = None

    @classmethod
    def open(cls, folder: str | Path) -> "Windows":
        """Open the store that :func:`bfm2.prepare` wrote, and check its samples."""
        return cls.from_store(Store.open(Path(folder).expanduser()))

    @classmethod
    def from_store(cls, store: Store) -> "Windows":
        entries = [entry for entry, _ in store.recordings]
        settings = Preprocessing(**store.header["preprocessing"])
        tables = window_table(entries), report(entries)
        content = digest([entry["content"] for entry in entries])
        data = store.samples()
        fingerprints = StoreFingerprints(data, settings.channels, tables[0]["file"])
        return cls(data, settings, *tables, content, fingerprints)

    @property
    def channels(self) -> tuple[str, ...]:
        """The channel names, in the order of the data."""
        return self.preprocessing.channels

    @cached_property
    def identity(self) -> str:
        """A digest of settings, samples and selected rows, wherever the files lie."""
        columns = ["recording", "subject", "onset", "label"]
        rows = [self.table[column].tolist() for column in columns]
        return digest(self.preprocessing.as_json(), self._content, rows)

    def select(self, which: Rows) -> "Windows":
        """Return the windows that a mask, slice or indices pick, without a copy."""
        if not isinstance(which, slice):
            which = np.atleast_1d(which)
            which = which if which.size else which.astype(int)
        rows = np.arange(len(self))[which]
        table = self.table.iloc[rows].reset_index(drop=True)
        return replace(self, data=LazyWindows(self.data, rows), table=table)

    @property
    def shape(self) -> tuple[int, ...]:
        """That of the data. With it, scikit-learn splits windows as it would arrays."""
        return self.data.shape

    def __getitem__(self, which: Rows | tuple[Rows, EllipsisType]) -> "Windows":
        rows, *rest = which if isinstance(which, tuple) else (which,)
        if any(index is not Ellipsis for index in rest):
            raise IndexError("Windows are indexed by row. For samples, index .data.")
        return self.select(rows)

    def __len__(self) -> int:
        return len(self.table)

    def __repr__(self) -> str:
        return (
            f"<Windows: {len(self):,} of {len(self.channels)} channels x "
            f"{self.preprocessing.seconds:g} s, {self.table['clean'].sum():,} clean, "
            f"from {self.table['file'].nunique():,} files>"
        )
