"""Several sets of windows as one, though their montages differ."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bfm2._base.hashing import digest
from bfm2.data.windows import Windows


def shared_channels(cohorts: Sequence[Windows]) -> tuple[str, ...]:
    """The channels that all have, in the order of the first."""
    names = cohorts[0].channels
    return tuple(name for name in names if all(name in c.channels for c in cohorts))


def pool(cohorts: Sequence[Windows]) -> Windows:
    """The shared channels come first, and those that a cohort lacks are NaN."""
    if len({cohort.preprocessing.seconds for cohort in cohorts}) != 1:
        raise ValueError("Pass one or more cohorts, whose windows are equally long.")
    if not (shared := shared_channels(cohorts)):
        raise ValueError("The cohorts have no channel in common.")
    every = [*dict.fromkeys([*shared, *(n for c in cohorts for n in c.channels)])]
    tables = [
        cohort.table.assign(file=f"{number}/" + cohort.table["file"].astype(str))
        for number, cohort in enumerate(cohorts)
    ]
    return Windows(
        _Pooled(cohorts, every),
        replace(cohorts[0].preprocessing, channels=tuple(every)),
        pd.concat(tables, ignore_index=True),
        pd.concat([cohort.report for cohort in cohorts], ignore_index=True),
        digest([cohort.identity for cohort in cohorts]),
    )


class _Pooled:
    def __init__(self, cohorts: Sequence[Windows], channels: list[str]) -> None:
        self.cohorts = cohorts
        self.columns = [[*map(channels.index, c.channels)] for c in cohorts]
        self.starts = np.cumsum([0, *map(len, cohorts)])
        self.shape = (int(self.starts[-1]), len(channels), cohorts[0].shape[2])

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: Any, /) -> np.ndarray:
        first, *rest = index if isinstance(index, tuple) else (index,)
        rows = np.arange(len(self))[first]
        x = np.full((len(rows), *self.shape[1:]), np.nan, np.float32)
        owners = np.searchsorted(self.starts, rows, "right") - 1
        for owner in np.unique(owners).tolist():
            own = np.flatnonzero(owners == owner)
            data = self.cohorts[owner].data[rows[own] - self.starts[owner]]
            x[np.ix_(own, self.columns[owner])] = data
        return x[:, *rest]

    def __array__(self) -> np.ndarray:
        return self[:]
