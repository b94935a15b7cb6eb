"""From any source of recordings to a store of windows."""

import logging
import shutil
from collections.abc import Iterable, Sequence
from dataclasses import asdict, replace
from math import ceil
from pathlib import Path
from uuid import uuid4

import joblib
import numpy as np
from tqdm import tqdm

from bfm2.data import store
from bfm2.data.channels import PAPER_CHANNELS
from bfm2.data.formats import MneData
from bfm2.data.hashing import digest, digest_files
from bfm2.data.jobs import Job, list_jobs
from bfm2.data.recordings import Recording
from bfm2.data.windows import Band, Preprocessing, Windows

logger = logging.getLogger("bfm2")


def prepare(
    source: str | Path | MneData | Recording | Iterable[Recording | str | Path],
    out: str | Path,
    *,
    seconds: float = 30,
    channels: Sequence[str] = PAPER_CHANNELS,
    band: Band = (0.3, 75.0),
    mains_hz: float | None = None,
    reject_uv: float | None = None,
    max_windows: int | None = None,
    seed: int = 0,
    n_jobs: int = 1,
) -> Windows:
    """Resample, filter and cut recordings into windows, and keep them on disk.

    A repeated call opens the store, an interrupted one resumes, and one with other
    settings or inputs rebuilds it. Among several files, a bad one is reported and the
    rest go on.

    Parameters
    ----------
    source
        A file, a folder tree, a BIDS root, a CSV manifest, an MNE Raw or Epochs, or a
        sequence of :class:`~bfm2.data.recordings.Recording`. Subjects come from BIDS
        names, a manifest or a ``Recording``, and are never guessed.
    out
        A new or empty folder, or one that this function wrote.
    seconds, channels, band, mains_hz
        See :class:`~bfm2.data.windows.Preprocessing`.
    reject_uv
        Drop windows that reach this many µV, or have NaN or a dead or bad channel. By
        default they are kept, and ``clean`` is False from 100 µV on.
    max_windows
        Draw this many clean windows, a few from each of a random choice of
        recordings. The other recordings are not read.
    seed
        Decides that draw.
    n_jobs
        The number of processes, or -1 for all cores. The result does not depend on it.

    Returns
    -------
    :class:`~bfm2.data.windows.Windows`, at 200 Hz and in units of 100 µV.
    """
    settings = Preprocessing(channels, seconds, band, mains_hz)  # type: ignore[arg-type]
    if reject_uv is not None and not reject_uv >= 1:
        raise ValueError(f"reject_uv={reject_uv!r} must be in microvolts, such as 100.")
    if max_windows is not None and not 1 <= max_windows == int(max_windows):
        raise ValueError(f"max_windows={max_windows!r} must be a positive integer.")
    out, limit = Path(out).expanduser(), int(max_windows or 0)
    jobs = list_jobs(source, settings, reject_uv and float(reject_uv))
    # A store made by other code is rebuilt, so a stale one never passes for new.
    modules = sorted(Path(__file__).parent.glob("*.py"))
    code = digest_files(path for path in modules if path.stem != "simulate")
    draw = limit and [limit, int(seed)]
    key = digest(code, asdict(settings), draw, [job.key() for job in jobs])

    with store.claim(out):
        if store.is_current(out, key):
            store.discard_drafts(out)
        else:
            store.discard_drafts(out, keep=key)
            if limit:
                draft = _draw(jobs, out, key, limit, seed, n_jobs)
            else:
                draft = _write(jobs, out, Path(key), n_jobs)
            if draft.n_windows == 0:
                store.discard_drafts(out)
                raise ValueError(_why_nothing(draft, settings))
            retry = any(entry["retry"] for entry in draft.entries)
            draft.finish(None if retry else key, asdict(settings))
        windows = Windows.open(out)

    if len(windows) < limit:
        logger.warning("There are only %d clean windows to draw.", len(windows))
    failed = windows.report[windows.report["error"] != ""]
    if len(failed):
        logger.warning(
            "%d of %d files were left out; windows.report lists them. %s: %s",
            *(len(failed), len(windows.report), *failed.iloc[0][["file", "error"]]),
        )
    return windows


def _write(
    jobs: list[Job], out: Path, name: Path, n_jobs: int, limit: int | None = None
) -> store.Draft:
    """Run, in order, the jobs that a draft lacks, until it has ``limit`` windows."""
    settings = jobs[0].preprocessing
    draft = store.Draft(out, name, (len(settings.channels), settings.n_times))
    done = len(draft.entries)
    if draft.n_windows == limit:
        return draft
    alone = min(joblib.effective_n_jobs(n_jobs), len(jobs) - done) <= 1
    # One process appends to the draft itself; several each write a part to be joined.
    parts = [
        draft.samples if alone else draft.scratch / f"{uuid4().hex}.part"
        for _ in range(done, len(jobs))
    ]
    for stale in draft.scratch.glob("*.part"):
        stale.unlink()
    with joblib.Parallel(1 if alone else n_jobs, return_as="generator") as parallel:
        entries = parallel(
            joblib.delayed(Job.run)(job, part)
            for job, part in zip(jobs[done:], parts, strict=True)
            if draft.n_windows != limit  # checked as each job is handed out
        )
        progress = tqdm(
            entries, "Preparing", len(jobs), False, initial=done, delay=2, disable=None
        )
        for entry, part in zip(progress, parts, strict=False):
            if draft.n_windows == limit:
                continue  # It was already under way when the draw became full.
            if not alone:
                with part.open("rb") as source, draft.samples.open("ab") as target:
                    shutil.copyfileobj(source, target, 1 << 20)
                part.unlink()
            for column in ("onsets", "labels", "flaws") if limit else ():
                del entry[column][(limit or 0) - draft.n_windows :]
            draft.add(entry)
    return draft


def _draw(
    jobs: list[Job], out: Path, key: str, limit: int, seed: int, n_jobs: int
) -> store.Draft:
    """Take a few clean windows from each recording, in random order, up to a limit."""
    rng = np.random.default_rng(seed)
    order, seeds = rng.permutation(len(jobs)), rng.integers(2**32, size=len(jobs))
    # Few enough to reach many subjects, yet not so few that a large corpus is all read.
    quota = max(8, ceil(1.5 * limit / len(jobs)))
    while True:
        drawn = [replace(jobs[i], quota=quota, seed=int(seeds[i])) for i in order]
        draft = _write(drawn, out, Path(key, str(quota)), n_jobs, limit)
        exhausted = all(len(entry["onsets"]) < quota for entry in draft.entries)
        if draft.n_windows == limit or exhausted:
            return draft
        quota *= 4


def _why_nothing(draft: store.Draft, settings: Preprocessing) -> str:
    report = draft.summary()
    if len(report) == 1 and report["error"][0]:
        return f"{report['file'][0]}: {report['error'][0]}"
    reasons = [f"{row.file}: {row.why or row.notes}" for row in report[:5].itertuples()]
    return "\n  ".join(
        [
            f"No usable window of {settings.seconds:g} s is left. Mend the files, or "
            "try fewer seconds or a higher reject_uv.",
            *reasons,
            *([f"... and {len(report) - 5} more files"] if len(report) > 5 else []),
        ]
    )
