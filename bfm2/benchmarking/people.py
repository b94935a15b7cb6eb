"""Whose labels an estimator has had, so that it is never tested on them by mistake."""

from dataclasses import dataclass, replace

import mne
import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from xxhash import xxh3_64_intdigest

from bfm2.checkpoint.card import Card
from bfm2.checkpoint.views import rows_at_a_time
from bfm2.data.convert import EEG, to_windows
from bfm2.data.windows import Preprocessing, Windows

#: The columns of ``epochs.metadata`` that can say who is who, in any case.
ID_COLUMNS = (
    "subject", "subject_id", "participant", "participant_id", "patient", "patient_id",
)  # fmt: skip


@dataclass(frozen=True)
class Labelled:
    """A card that lists the people and recordings, and a hash of each window."""

    card: Card
    windows: np.ndarray

    @classmethod
    def of(cls, *parts: Windows) -> "Labelled":
        card = Card("", "", {}, Preprocessing())
        for part in parts:
            card = card.having_seen(part)
        return cls(card, np.array([h for p in parts for h in _hashes(p)], np.int64))

    def check_new_people(self, windows: Windows) -> None:
        """Raise a ValueError for other windows of those people or recordings."""
        new = windows[~np.isin(_hashes(windows), self.windows)]
        seen = self.card.knows_subject(new) | self.card.recognises(new)
        if not seen.any():
            return
        file, subject = new.table.loc[seen, ["file", "subject"]].iloc[0]
        who = "" if pd.isna(subject) else f" (subject {subject})"
        raise ValueError(
            f"The estimator has seen {file or 'this EEG'}{who}, a copy of it or its "
            "person, with labels, so its answers would be too good. Split by person, "
            "as GroupKFold does. If an id means someone else in each data set, make "
            "the ids distinct. To predict more of the same people on purpose, make the "
            "estimator with within_subject=True."
        )


def with_people(
    source: EEG, wanted: Preprocessing, y: ArrayLike | None = None
) -> Windows:
    """A source's windows, with the subject ids that ``Epochs`` keep as metadata."""
    windows = to_windows(source, wanted, y)
    parts = source if isinstance(source, list) else [source]
    if not (
        ids := [i for p in parts if isinstance(p, mne.BaseEpochs) for i in _ids(p)]
    ):
        return windows
    return replace(windows, table=windows.table.assign(subject=ids))


def _ids(epochs: mne.BaseEpochs) -> list[str | None]:
    table = pd.DataFrame(epochs.metadata).rename(columns=lambda name: str(name).lower())
    if not (found := [name for name in ID_COLUMNS if name in table]):
        return [None] * len(epochs)
    # A column with a gap turns 7 into 7.0, who is the same person.
    return [
        None if pd.isna(who) else str(who).removesuffix(".0") or None
        for who in table[found[0]]
    ]


def _hashes(windows: Windows) -> list[int]:
    step = rows_at_a_time(windows)
    parts = (windows.data[at : at + step] for at in range(0, len(windows), step))
    return [xxh3_64_intdigest(x.tobytes()) >> 1 for part in parts for x in part]
