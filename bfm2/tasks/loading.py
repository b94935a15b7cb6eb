"""From the name of a task to its windows and splits."""

from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

import numpy as np
import pandas as pd

from bfm2.data.prepare import prepare
from bfm2.data.recordings import find_recordings
from bfm2.data.windows import Windows
from bfm2.evaluation import splits
from bfm2.evaluation.splits import Split
from bfm2.tasks.table import TASKS
from bfm2.tasks.task import Task


@dataclass(frozen=True, eq=False)
class Benchmark:
    """A prepared task, as :func:`load` returns it.

    Attributes
    ----------
    task
        Its row of the table.
    windows
        Every window, with one copy of each recording. A label indexes
        ``task.classes``, or holds the value of each of ``task.targets``.
    missing
        Files known to be absent or unreadable. ``windows.report`` says why.
    with_copies
        Every copy too. Splits start from these, as copies show who is the same person.

    Examples
    --------
    >>> [len(part) for part in bfm2.tasks.load("mat", "mat/").published_split()]
    [1343, 172, 192]
    """

    task: Task
    windows: Windows
    missing: tuple[Path, ...]
    with_copies: Windows = field(repr=False)
    _parts: np.ndarray = field(repr=False)

    def published_split(self) -> Split:
        """Return the split behind the published scores.

        Someone whom it puts in two parts by mistake stays only in the later one, so
        the test set is the published one. Where ``task.within_subject`` is true,
        every subject is in every part by design.
        """
        windows, parts = self.with_copies, self._parts
        if not self.task.within_subject:
            latest = pd.Series(parts).groupby(splits.subject_groups(windows))
            parts = np.where(parts == latest.transform("max"), parts, -1)
        for index, name in enumerate(Split._fields):
            if index not in parts:
                raise ValueError(
                    f"This copy of {self.task.title} has nothing from the published "
                    f"{name} set. Complete the copy, or use grouped_split()."
                )
        return Split(*(without_copies(windows.select(parts == i)) for i in range(3)))

    def grouped_split(self, seed: int = 0) -> Split:
        """Return a random 70 / 15 / 15 split of the people, stratified by class."""
        parts = splits.grouped_split(self.with_copies, seed)
        return Split(*map(without_copies, parts))


def load(
    name: str | Task,
    out: str | Path,
    *,
    root: str | Path | None = None,
    partial: bool = False,
    n_jobs: int = 1,
) -> Benchmark:
    """Prepare a public task, and check it against the published window count.

    Parameters
    ----------
    name
        A key of ``TASKS``, such as ``"mat"``, or a changed copy of one of its rows.
    out
        The folder for the windows, as in :func:`bfm2.prepare`.
    root
        The folder that holds the data sets. By default it is ``BFM2_DATA``, or else
        the user's cache. The open data sets are downloaded if they are not there.
    partial
        Accept a copy that lacks files or gives another count. Its scores are not
        comparable with the published ones.
    n_jobs
        The number of processes.

    Examples
    --------
    >>> bfm2.tasks.load("mat", "mat/").windows.data.shape
    (1707, 19, 1000)
    """
    task = name if isinstance(name, Task) else TASKS.get(name)
    if task is None or task.count is None:
        names = ", ".join(key for key, row in TASKS.items() if row.count)
        raise ValueError(
            f"There is no task named {name!r}. The tasks are {names}; "
            "pretraining_corpus() prepares tueg."
        )
    files = task.find(root)
    absent = [file for file in files if not file.exists()]
    recordings = [task.recording(file) for file in files if file not in absent]
    windows = prepare(recordings, out, **asdict(task.preprocessing), n_jobs=n_jobs)
    windows = with_absent(windows, absent)

    paths = {file.name: file for file in absent}
    paths |= {name: recording.file for name, recording in find_recordings(recordings)}
    failed = windows.report[windows.report["error"] != ""]
    faults = [
        f"{file}: {error}"
        for file, error in zip(failed["file"], failed["error"], strict=True)
        if paths[file].name not in task.may_fail
    ]
    if mismatch := task.count.mismatch(windows.table, len(files)):
        faults.insert(0, mismatch)
    if faults and not partial:
        listed = "\n  ".join(faults if len(faults) <= 6 else [*faults[:6], "..."])
        raise ValueError(
            f"{task.location(root)} is not a whole copy of {task.title}:\n  {listed}\n"
            f"Complete it from the source ({task.obtain}), or pass partial=True to "
            "use it as it is, with scores that are not comparable to published ones."
        )
    table = windows.table
    parts = task.parts([paths[file] for file in table["file"]], table["onset"])
    missing = tuple(paths[file] for file in failed["file"])
    return Benchmark(task, without_copies(windows), missing, windows, parts)


def without_copies(windows: Windows) -> Windows:
    """Keep, of files with the same content, only the last."""
    table = windows.table
    keep = table["file"] == table.groupby("recording")["file"].transform("last")
    return windows if keep.all() else windows.select(keep)


def with_absent(windows: Windows, files: list[Path]) -> Windows:
    """Add a row to the report for each file that a copy of a data set lacks."""
    why = "it is not in the data folder"
    row = {"kept": 0, "dropped": 0, "flagged": 0, "why": why, "notes": "", "error": why}
    rows = windows.report.to_dict("records") + [{"file": f.name} | row for f in files]
    return replace(windows, report=pd.DataFrame(rows))
