"""Unlabelled windows for pretraining, without the people that tasks test on."""

from dataclasses import asdict
from pathlib import Path

from bfm2.data.cutting import CLEAN_UV
from bfm2.data.prepare import prepare
from bfm2.data.recordings import Recording
from bfm2.data.windows import Windows
from bfm2.evaluation.splits import check_disjoint, hold_out
from bfm2.tasks import download
from bfm2.tasks.loading import with_absent, without_copies
from bfm2.tasks.published import LOCKED_SUBJECTS, TRAIN, VALIDATION
from bfm2.tasks.table import TASKS


def pretraining_corpus(
    name: str,
    out: str | Path,
    *,
    seconds: float,
    root: str | Path | None = None,
    max_windows: int | None = None,
    seed: int = 0,
    n_jobs: int = 1,
) -> tuple[Windows, Windows]:
    """Prepare clean windows for pretraining, with one copy of each recording.

    Parameters
    ----------
    name
        ``"open"`` is the published training and validation subjects of MAT and Mumtaz.
        ``"tueg"`` is TUEG, with 2% of its patients for validation, and without any
        patient of a TUAB or TUEV that is under ``root``.
    out
        The folder for the windows.
    seconds
        The length of a window.
    root
        The folder that holds the data sets, as in :func:`load`.
    max_windows
        Draw at most this many windows: from TUEG in all, and from the open data for
        each of the two parts.
    seed
        Decides that draw, and TUEG's validation patients.
    n_jobs
        The number of processes.

    Returns
    -------
    train, validation
        From different people. ``train.report`` also lists the files that a user's own
        copy of the open data lacks.

    Examples
    --------
    >>> bfm2.tasks.pretraining_corpus("open", "w/", seconds=5, max_windows=8)[0].shape
    (8, 19, 1000)
    """
    if name not in ("open", "tueg"):
        raise ValueError(f"There is no corpus named {name!r}. Choose open or tueg.")
    # MAT and Mumtaz have the same channels and filters.
    settings = asdict(TASKS["mat" if name == "open" else "tueg"].preprocessing)
    settings["seconds"] = seconds
    settings |= {"reject_uv": CLEAN_UV, "max_windows": max_windows, "seed": seed}

    def cut(recordings: list[Recording], folder: str | Path) -> Windows:
        return prepare(recordings, folder, **settings, n_jobs=n_jobs)

    if name == "tueg":
        parts = hold_out(cut(_tueg_recordings(root), out), 0.02, seed)
        return without_copies(parts[0]), without_copies(parts[1])

    recordings, absent = _open_recordings(root)
    train = cut(recordings[TRAIN], Path(out, "train"))
    validation = cut(recordings[VALIDATION], Path(out, "validation"))
    check_disjoint(train, validation)
    return with_absent(train, absent), validation


def _open_recordings(
    root: str | Path | None,
) -> tuple[dict[int, list[Recording]], list[Path]]:
    """Return the unlocked recordings of each part, and the files that are absent."""
    recordings: dict[int, list[Recording]] = {TRAIN: [], VALIDATION: []}
    absent = []
    for task in (TASKS["mat"], TASKS["mumtaz"]):
        files = task.find(root)
        absent += [file for file in files if not file.exists()]
        checksums = [row["checksum"] for row in download.registered(task.name)]
        # Of identical files the last stays, which is the one that load() holds out.
        distinct = dict(zip(checksums, files, strict=True)).values()
        files = [file for file in distinct if file.exists()]
        for file, part in zip(files, task.parts(files), strict=True):
            if (subject := task.subject_of(file)) not in LOCKED_SUBJECTS:
                recordings[part].append(Recording(file, subject))
    return recordings, absent


def _tueg_recordings(root: str | Path | None) -> list[Recording]:
    # Not only the published test patients, since a grouped split can test on anyone.
    excluded = {
        task.subject_of(file)
        for task in (TASKS["tuab"], TASKS["tuev"])
        if task.location(root).exists()
        for file in task.find(root)
    }
    if any(not subject.startswith("tuh-") for subject in excluded):
        raise ValueError(
            "Some TUEV eval files give no patient code, so their patients cannot be "
            "kept out of pretraining. Move TUEV out of the data folder, and do not "
            "score this model on it."
        )
    tueg = TASKS["tueg"]
    return [
        Recording(file, subject, margin=60, min_seconds=300)
        for file in tueg.find(root)
        if (subject := tueg.subject_of(file)) not in excluded
    ]
