"""Splits that keep each person, and each copy of a recording, on one side."""

from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from bfm2.data.copies import find_copies
from bfm2.data.windows import Windows

# Labels with more values than this are measurements, such as ages, and not classes.
_MAX_CLASSES = 20


class Split(NamedTuple):
    """The windows to fit on, to choose settings on, and to report."""

    train: Windows
    validation: Windows
    test: Windows


def subject_groups(windows: Windows) -> np.ndarray:
    """Number each window's person from 0. Ids that share a recording are one person.

    They share it if their files are the same, or if one holds a copy of the other's
    signal: see :func:`bfm2.find_copies`.
    """
    _require_subjects(windows)
    subject, subjects = pd.factorize(windows.table["subject"], sort=True)
    recording, recordings = pd.factorize(windows.table["recording"])
    # A graph of subjects and files, in which each window and each copy is an edge.
    n_nodes = len(subjects) + len(recordings)
    files = np.array([subject, len(subjects) + recording])[:, recording >= 0]
    copies = find_copies(windows)
    twins = [subjects.get_indexer(copies[c]) for c in ("subject", "other_subject")]
    edges = np.hstack([files, twins])
    graph = coo_array((np.ones(len(edges.T)), edges), shape=(n_nodes, n_nodes))
    return connected_components(graph, directed=False)[1][subject]


def hold_out(
    windows: Windows, fraction: float, seed: int = 0
) -> tuple[Windows, Windows]:
    """The rest, and a ``fraction`` of the people, stratified by class.

    In a small cohort the fraction gives way, so that each side has one person and,
    where it can, every class.
    """
    if not 0 < fraction < 1:
        raise ValueError(f"fraction must lie between 0 and 1, got {fraction}.")
    part = _deal(windows, (1 - fraction, fraction), seed)
    return windows.select(part == 0), windows.select(part == 1)


def grouped_split(windows: Windows, seed: int = 0) -> Split:
    """Divide three or more people 70 / 15 / 15, at random but stratified by class.

    Examples
    --------
    >>> [part.table["subject"].nunique() for part in bfm2.grouped_split(windows)]
    [6, 1, 1]
    """
    part = _deal(windows, (0.7, 0.15, 0.15), seed)
    return Split(*(windows.select(part == index) for index in range(3)))


def grouped_folds(
    windows: Windows, n_folds: int = 5, seed: int = 0
) -> list[tuple[Windows, Windows]]:
    """(train, test) pairs that test each person once, stratified by class.

    Examples
    --------
    >>> [len(test) for train, test in bfm2.grouped_folds(windows, n_folds=4)]
    [16, 16, 16, 16]
    """
    if n_folds < 2:
        raise ValueError(f"n_folds must be at least 2, got {n_folds}.")
    part = _deal(windows, [1 / n_folds] * n_folds, seed)
    return [
        (windows.select(part != fold), windows.select(part == fold))
        for fold in range(n_folds)
    ]


def check_disjoint(*windows: Windows) -> None:
    """Raise a ValueError if two sets of windows share a subject or a recording."""
    for part in windows:
        _require_subjects(part)
    for one, other in combinations(windows, 2):
        first, second = one.table, other.table
        shared = first["subject"][first["subject"].isin(second["subject"])]
        if len(shared):
            raise ValueError(
                f"Subject {shared.iloc[0]} is on both sides of the split. "
                "Split by person, as grouped_split does."
            )
        copies = first[first["recording"].isin(second["recording"].dropna())]
        if len(copies):
            copy = copies.iloc[0]
            twin = second[second["recording"] == copy["recording"]].iloc[0]
            raise ValueError(
                f"{copy['file']} and {twin['file']} are the same recording, and are "
                "on both sides of the split. Split by person, as grouped_split does."
            )
        for pair in find_copies(one, other).itertuples():
            raise ValueError(
                f"{pair.file or 'A recording'} of {pair.subject} and "
                f"{pair.other_file or 'one'} of {pair.other_subject} hold the same "
                "signal, and are on both sides of the split. Give them one subject id, "
                "or split as grouped_split does."
            )


def _require_subjects(windows: Windows) -> None:
    table = windows.table
    unknown = table["file"][table["subject"].isna() | (table["subject"] == "")]
    if len(unknown):
        raise ValueError(
            f"{unknown.iloc[0]} has no subject id, so a split could put one person on "
            "both sides. Prepare the files from a manifest with a 'subject' column."
        )


def _classes(labels: pd.Series) -> np.ndarray:
    """Number the classes; continuous labels all fall in one."""
    values = labels.unique()
    continuous = any(
        isinstance(value, tuple) or (isinstance(value, float) and value % 1 > 0)
        for value in values
    )
    if continuous or len(values) > _MAX_CLASSES:
        return np.zeros(len(labels), dtype=int)
    return np.unique([str(label) for label in labels], return_inverse=True)[1]


def _deal(windows: Windows, shares: Sequence[float], seed: int) -> np.ndarray:
    """Deal the people out to parts, and return the part of each window.

    One person can hold several classes, which scikit-learn's splitters do not promise
    to spread. Dealing the rarest class first gives it to every part while it lasts.
    """
    groups = subject_groups(windows)
    n_people = len(np.unique(groups))
    if n_people < len(shares):
        raise ValueError(
            f"A split into {len(shares)} parts needs at least {len(shares)} people, "
            f"and these windows come from {n_people}. Subjects who share a recording "
            "count as one."
        )
    classes = _classes(windows.table["label"])
    holds = np.zeros((n_people, classes.max() + 1), dtype=bool)
    holds[groups, classes] = True

    rng = np.random.default_rng(seed)
    part = np.full(n_people, -1)
    size = np.zeros(len(shares))
    for holder in sorted(holds.T, key=np.sum):
        held = np.bincount(part[holder & (part >= 0)], minlength=len(shares))
        for person in rng.permutation(np.flatnonzero(holder & (part < 0))):
            last_chance = np.sum(size == 0) >= n_people - size.sum()
            # From the weakest claim on this person to the strongest.
            claims = (
                np.multiply(shares, n_people) - size,
                np.multiply(shares, holder.sum()) - held,
                held == 0,
                (size == 0) & last_chance,
            )
            part[person] = np.lexsort(claims)[-1]
            size[part[person]] += 1
            held[part[person]] += 1
    return part[groups]
