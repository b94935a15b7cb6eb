"""Which recordings hold the same stretch of signal, whatever their files' bytes."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.sparse import csr_array
from scipy.special import pdtrc

from bfm2.data.fingerprints import fingerprint
from bfm2.data.windows import Windows

#: The chance that two unrelated hashes are equal, four times that of random numbers.
COLLISION = 2.0**-30
#: A copy shares at least this many hashes, and too many for this chance to explain.
FEWEST, CHANCE = 3, 1e-12


def fingerprints_of(windows: Windows) -> tuple[np.ndarray, list[np.ndarray]]:
    """The number of each window's recording, and each recording's fingerprint.

    A selection from a store has those of its whole files. Windows that were made in
    memory have no file, so there each subject's count as one recording.
    """
    stored, table = windows._fingerprints, windows.table
    groups = table.groupby(["file", "subject"], dropna=False, sort=False)
    numbers, found = groups.ngroup().to_numpy(), []
    for _, rows in sorted(pd.Series(numbers).groupby(numbers).indices.items()):
        file = table["file"].iloc[rows[0]]
        if stored and file in stored.rows:
            found.append(stored.of(file))
        else:
            found.append(fingerprint(windows.data, windows.channels, rows))
    return numbers, found


def matches(
    first: Sequence[np.ndarray], second: Sequence[np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """Indices into ``first`` and ``second`` of the fingerprints that share a signal.

    They are joined on their hashes, so pairs that share none cost nothing.
    """
    both = [*first, *second]
    sizes = np.array([len(one) for one in both], np.int64)
    columns, distinct = pd.factorize(np.concatenate([np.empty(0, np.uint32), *both]))
    held = np.ones(len(columns), np.int32), columns, np.r_[0, sizes.cumsum()]
    holds = csr_array(held, shape=(len(both), len(distinct)))
    shared = (holds[: len(first)] @ holds[len(first) :].T).tocoo()
    # Long recordings share some hashes by chance, in a number that is Poisson's.
    expected = COLLISION * sizes[shared.row] * sizes[len(first) + shared.col]
    sure = (shared.data >= FEWEST) & (pdtrc(shared.data - 1, expected) < CHANCE)
    return shared.row[sure], shared.col[sure]


def find_copies(windows: Windows, others: Windows | None = None) -> pd.DataFrame:
    """List the pairs of recordings that hold the same stretch of signal.

    A copy may be cropped, resampled, rescaled, re-referenced, filtered or converted.

    Parameters
    ----------
    others
        Compare ``windows`` with these, and not with one another.

    Returns
    -------
    pandas.DataFrame
        One row a pair: ``file``, ``subject``, ``other_file`` and ``other_subject``.

    Examples
    --------
    >>> whole = bfm2.prepare(bfm2.simulate_cohort("long/", 2, 20), "whole/", seconds=5)
    >>> raw = mne.io.read_raw("long/sim-00_rest.edf", verbose=False).crop(3.21)
    >>> cropped = bfm2.prepare(raw, "cropped/", seconds=2)
    >>> bfm2.find_copies(cropped, whole)["other_subject"].tolist()
    ['sim-00']
    """
    names, ours = _named(windows)
    other_names, theirs = (names, ours) if others is None else _named(others)
    i, j = matches(ours, theirs)
    if others is None:
        i, j = i[i < j], j[i < j]
    order = np.lexsort([j, i])
    sides = names.iloc[i[order]], other_names.iloc[j[order]].add_prefix("other_")
    return pd.concat([side.reset_index(drop=True) for side in sides], axis=1)


def _named(windows: Windows) -> tuple[pd.DataFrame, list[np.ndarray]]:
    numbers, found = fingerprints_of(windows)
    first_rows = np.unique(numbers, return_index=True)[1]
    return windows.table[["file", "subject"]].iloc[first_rows], found
