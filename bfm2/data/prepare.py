"""From any source of recordings to a store of windows."""

import logging
import shutil
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from math import ceil
from pathlib import Path
from uuid import uuid4

import joblib
import numpy as np
from tqdm import tqdm

from bfm2._base import Json
from bfm2._base.files import locked
from bfm2._base.hashing import digest
from bfm2.data.channels import PAPER_CHANNELS
from bfm2.data.draft import Draft, check_ours, move_into_place
from bfm2.data.entries import report
from bfm2.data.limits import check_limit
from bfm2.data.preparation import Preparation, list_preparations
from bfm2.data.recordings import Source
from bfm2.data.store import LOCK, UNFINISHED, Store, Stretch
from bfm2.data.windows import Band, Preprocessing, Windows

logger = logging.getLogger("bfm2")


def prepare(
    source: Source,
    out: str | Path,
    *,
    seconds: float = 30,
    channels: Sequence[str] = PAPER_CHANNELS,
    band: Band = (0.3, 75.0),
    mains_hz: float | None = None,
    reference: str | Sequence[str] | None = None,
    reject_uv: float | None = None,
    max_windows: int | None = None,
    seed: int = 0,
    n_jobs: int = 1,
) -> Windows:
    """Resample, filter and cut recordings into windows, and keep them on disk.

    A repeated call opens the store, an interrupted one resumes, and after a change
    only the recordings that it touches are read again. Among several files, a bad one
    is reported and the rest go on.

    Parameters
    ----------
    source
        A file, a folder tree, a BIDS root, a CSV manifest, an MNE Raw or Epochs, or a
        sequence of :class:`~bfm2.data.recordings.Recording`. Subjects come from BIDS
        names, a manifest or a ``Recording``, and are never guessed.
    out
        A new or empty folder, or one that this function wrote.
    seconds, channels, band, mains_hz, reference
        See :class:`~bfm2.data.windows.Preprocessing`.
    reject_uv
        Drop windows that reach this many µV, or have NaN, padding or a dead or bad
        channel. By default they are kept, and ``clean`` is False from 100 µV on.
    max_windows
        Draw this many clean windows, a few from each of a random choice of
        recordings. The other recordings are not read.
    seed
        Decides that draw.
    n_jobs
        The number of processes, or -1 for all cores. The result does not depend on it.

    Returns
    -------
    Windows
        (windows, channels, samples) at 200 Hz, in units of 100 µV.

    Examples
    --------
    >>> bfm2.prepare("cohort/manifest.csv", "two-seconds/", seconds=2).data.shape
    (32, 19, 400)
    """
    settings = Preprocessing(channels, seconds, band, mains_hz, reference)  # type: ignore[arg-type]
    if reject_uv is not None and not reject_uv >= 1:
        raise ValueError(f"reject_uv={reject_uv!r} must be in microvolts, such as 100.")
    check_limit("windows in a store", max_windows or 0, "Draw fewer.", "max_windows=: ")
    if max_windows is not None and not 1 <= max_windows == int(max_windows):
        raise ValueError(f"max_windows={max_windows!r} must be a positive integer.")
    out, limit = Path(out).expanduser(), int(max_windows or 0)
    wanted = list_preparations(source, settings, reject_uv and float(reject_uv))
    if limit:
        rng = np.random.default_rng(seed)
        order = rng.permutation(len(wanted))
        seeds = rng.integers(2**32, size=len(wanted))
        wanted = [replace(wanted[i], seed=int(seeds[i])) for i in order]
    key = digest(limit, [(one.name, one.key) for one in wanted])

    store = Store.find(out)
    if store is None or not _is_current(store, key, wanted):  # Else nothing is written.
        check_ours(out)
        with locked(out / LOCK):
            move_into_place(out)
            store = Store.find(out)  # Another process may have held the lock.
            if store is None or not _is_current(store, key, wanted):
                draft = _draw(wanted, out, store, limit, n_jobs)
                if draft.n_windows == 0:
                    shutil.rmtree(out / UNFINISHED)
                    raise ValueError(_why_nothing(draft, settings))
                store = draft.finish(key, settings.as_json())
    windows = Windows.from_store(store)

    if len(windows) < limit:
        logger.warning("There are only %d clean windows to draw.", len(windows))
    failed = windows.report[windows.report["error"] != ""]
    if len(failed):
        logger.warning(
            "%d of %d files were left out; windows.report lists them. %s: %s",
            *(len(failed), len(windows.report), *failed.iloc[0][["file", "error"]]),
        )
    return windows


def _is_current(store: Store, key: str, wanted: list[Preparation]) -> bool:
    pairs = zip(wanted, store.recordings, strict=False)  # A draw stops early.
    return (
        store.header["key"] == key
        and all(one.would_give(entry) for one, (entry, _) in pairs)
        and store.is_whole()
    )


def _draw(
    wanted: list[Preparation], out: Path, old: Store | None, limit: int, n_jobs: int
) -> Draft:
    """All the windows, or a few clean ones from each recording up to a limit."""
    # Few enough to reach many subjects, yet not so few that a large corpus is all read.
    quota = max(8, ceil(1.5 * limit / len(wanted))) if limit else 0
    while True:
        draft = _write(wanted, out, old, quota, limit or None, n_jobs)
        exhausted = all(len(entry["onsets"]) < quota for entry in draft.entries)
        if not limit or draft.n_windows == limit or exhausted:
            return draft
        quota *= 4


def _write(
    wanted: list[Preparation],
    out: Path,
    old: Store | None,
    quota: int,
    limit: int | None,
    n_jobs: int,
) -> Draft:
    """Go on with a draft, in order, until it has ``limit`` windows."""
    settings, draw = wanted[0].preprocessing, [quota, limit]

    def holds(index: int, entry: Json) -> bool:
        same = index < len(wanted) and entry["file"] == wanted[index].name
        return same and wanted[index].would_give(entry)

    shape = len(settings.channels), settings.n_times
    draft = Draft(out, digest(draw, shape), shape, holds)
    for stale in draft.scratch.glob("*.part"):
        stale.unlink()
    by_key, by_recording = defaultdict(list), defaultdict(list)
    for entry, samples in old.recordings if old else ():
        by_key[entry.get("key")].append((entry, samples))
        by_recording[entry["recording"]].append((entry, samples))

    def reusable(one: Preparation) -> tuple[Json, Stretch] | None:
        # The last recording of a draw is cut short, so a draw is always made anew.
        for entry, samples in [] if limit else by_key[one.key]:
            if one.would_give(entry) and samples.fits(entry):
                return entry | {"file": one.name, "stamp": one.stamp}, samples
        return None

    left = [(one, reusable(one)) for one in wanted[len(draft.entries) :]]
    fresh = [one for one, reused in left if not reused]
    alone = min(joblib.effective_n_jobs(n_jobs), len(fresh)) <= 1
    # One process appends to the draft itself; several each write a part to be joined.
    parts = [draft.scratch / f"{uuid4().hex}.part" for _ in fresh]
    with joblib.Parallel(1 if alone else n_jobs, return_as="generator") as parallel:
        entries = parallel(
            joblib.delayed(one.write)(draft.samples if alone else part, quota)
            for one, part in zip(fresh, parts, strict=True)
            if draft.n_windows != limit  # checked as each is handed out
        )
        made = zip(parts, entries, strict=False)
        for _, reused in tqdm(left, "Preparing", leave=False, delay=2, disable=None):
            if draft.n_windows == limit:
                break
            if reused:
                entry, samples = reused
                draft.append(samples)
            else:
                part, entry = next(made)
                if not alone:
                    draft.append(Stretch(part, 0, part.stat().st_size))
                    part.unlink()
            for column in ("onsets", "labels", "flaws") if limit else ():
                del entry[column][(limit or 0) - draft.n_windows :]
            draft.add(entry, by_recording[entry["recording"]])
            check_limit("windows in a store", draft.n_windows, "Pass max_windows=.")
        list(entries)  # Those that were under way when the draw became full.
    return draft


def _why_nothing(draft: Draft, settings: Preprocessing) -> str:
    files = report(draft.entries)
    if len(files) == 1 and files["error"][0]:
        return f"{files['file'][0]}: {files['error'][0]}"
    reasons = [
        f"{row.file}: {'; '.join(filter(None, [row.why, row.notes]))}"
        for row in files[:5].itertuples()
    ]
    return "\n  ".join(
        [
            f"No usable window of {settings.seconds:g} s is left. Mend the files, or "
            "try fewer seconds or a higher reject_uv.",
            *reasons,
            *([f"... and {len(files) - 5} more files"] if len(files) > 5 else []),
        ]
    )
