"""The published splits and window counts.

A split rule takes a table with a row for each window, and returns the part of each
row. The table has the columns ``subject`` and ``onset``, and one for each named group
in the task's file pattern.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from bfm2.tasks.readers import events, gait

TRAIN, VALIDATION, TEST = range(3)
SplitRule = Callable[[pd.DataFrame], np.ndarray]


def _mumtaz(controls: Iterable[int], patients: Iterable[int]) -> set[str]:
    return {f"mumtaz-H{n}" for n in controls} | {f"mumtaz-MDD{n}" for n in patients}


MAT_TEST = range(32, 36)
_MUMTAZ_VALIDATION = _mumtaz((3, 4, 29, 30), (3, 30, 31, 32, 33))
_MUMTAZ_TEST = _mumtaz(range(5, 10), (4, 5, 6, 7, 9, 34))
MI_TEST, SAM_40_TEST = range(81, 101), range(33, 41)
# The children in the publisher's two part2 folders.
_ADHD_TEST = [
    "117",
    "118",
    "120",
    "121",
    "123",
    "125",
    "127",
    "129",
    "131",
    "133",
    "134",
    "138",
    "140",
    "143",
    "147",
    "149",
    "151",
    "177",
    "179",
    "181",
    "183",
    "190",
    "196",
    "198",
    "200",
    "204",
    "206",
    "209",
    "213",
    "215",
    "219",
    "227",
    "231",
    "234",
    "236",
    "238",
    "244",
    "246",
    "250",
    "254",
    "263",
    "265",
    "270",
    "274",
    "279",
    "284",
    "286",
    "288",
    "297",
    "298",
    "299",
    "300",
    "302",
    "303",
    "304",
    "305",
    "306",
    "307",
    "308",
    "309",
    "310",
]

#: The test subjects of the five cohorts that this project measures on. They are in no
#: pretraining and no choice of method. MDD 33 has the same files as MDD 34.
LOCKED_SUBJECTS = frozenset(
    {f"mat-{number}" for number in MAT_TEST}
    | _MUMTAZ_TEST
    | {"mumtaz-MDD33"}
    | {f"physionet-mi-{number:03}" for number in MI_TEST}
    | {f"sam-40-{number}" for number in SAM_40_TEST}
    | {f"adhd-{number}" for number in _ADHD_TEST}
)


def _parts(validation: Iterable[bool], test: Iterable[bool]) -> np.ndarray:
    return np.where(np.asarray(test), TEST, np.asarray(validation) * VALIDATION)


def by_number(validation: Iterable[int], test: Iterable[int]) -> SplitRule:
    """Split by the subject's number in the file name; everyone else trains."""

    def rule(rows: pd.DataFrame) -> np.ndarray:
        number = rows["id"].astype(int)
        return _parts(number.isin(validation), number.isin(test))

    return rule


def mumtaz(rows: pd.DataFrame) -> np.ndarray:
    """Split by subject, so that a missing or repeated file moves nobody."""
    subject = rows["subject"]
    return _parts(subject.isin(_MUMTAZ_VALIDATION), subject.isin(_MUMTAZ_TEST))


def adhd(rows: pd.DataFrame) -> np.ndarray:
    """Test on the ``part2`` folders, and validate on each fifth number of the rest."""
    return _parts(rows["id"].astype(int) % 5 == 0, rows["part"] == "2")


def temple(rows: pd.DataFrame) -> np.ndarray:
    """Test on ``eval``, and validate on the last 20% of the other patients.

    Where the folders name a class, each class is divided on its own.
    """
    test = rows["part"] == "eval"
    patients = rows["subject"].mask(test).groupby(rows.get("label", rows["part"]))
    rank = patients.rank(method="dense")
    return _parts(rank > patients.transform("nunique") * 4 // 5, test)


def by_folder(rows: pd.DataFrame) -> np.ndarray:
    """Follow the publisher's folders."""
    return _parts(rows["part"] == "Validation", rows["part"] == "Test")


def by_clip(rows: pd.DataFrame) -> np.ndarray:
    """Give each part five of the 15 clips of every SEED-V session."""

    def from_clip(index: int) -> pd.Series:
        starts = {str(n): events.seed_v_clips(n)[index][0] for n in (1, 2, 3)}
        return rows["onset"] >= rows["session"].map(starts)

    return _parts(from_clip(5), from_clip(10))


def by_stretch(rows: pd.DataFrame) -> np.ndarray:
    """Give each part one stretch of every MoBI walk."""
    _, validation, test, _ = gait.STRETCHES
    return _parts(rows["onset"] >= validation, rows["onset"] >= test)


@dataclass(frozen=True)
class Count:
    """What a whole copy of a data set gives."""

    windows: int  # As published.
    #: From a table of windows, the number that the published script would have cut.
    recount: Callable[[pd.DataFrame], int] = len
    tolerance: float = 0  # Relative, where that script cannot be retraced exactly.
    files: int | None = None  # Exact, where a tolerance could hide a missing one.
    other_release: int | None = None  # The windows of a release that is as good.

    def mismatch(self, table: pd.DataFrame, n_files: int) -> str | None:
        """Say how a copy's windows and files differ from these, if they do."""
        if self.files not in (None, n_files):
            return f"it has {n_files} recordings, not {self.files}"
        found = self.recount(table)
        close = abs(found - self.windows) <= self.tolerance * self.windows
        if close or found == self.other_release:
            return None
        return f"it gives {found:,} windows, not the published {self.windows:,}"


def with_extra_positives(table: pd.DataFrame) -> int:
    """Count as the seizure scripts do, which add a window for each 5 s of seizure."""
    converted = ~table["subject"].isin(["chb-mit-12", "chb-mit-13", "chb-mit-17"])
    return int(converted.sum() + 2 * table["label"][converted].sum())


def in_twenties(table: pd.DataFrame) -> int:
    """Count as the ISRUC script does, which drops the end of each night."""
    return int((table["file"].value_counts() // 20 * 20).sum())
