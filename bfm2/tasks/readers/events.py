"""Timed events: TUEV's ``.rec`` tables, PhysioNet-MI's cues and SEED-V's film clips."""

import re
import warnings
from pathlib import Path

import mne
import numpy as np

from bfm2.data.edf import open_edf
from bfm2.tasks.readers.common import Spans, class_index, edf_header

# For each session: the start and end of its 15 clips in seconds, and their classes.
_SEED_V_CLIPS = {
    1: "30-102 132-228 287-524 555-742 773-920 982-1240 1271-1568 1628-1697 "
    "1730-1994 2025-2166 2227-2401 2435-2607 2667-2901 2932-3172 3204-3359",
    2: "30-267 299-488 548-614 646-773 836-967 1000-1059 1091-1331 1392-1622 "
    "1657-1777 1809-1908 1966-2153 2186-2302 2333-2428 2490-2709 2741-2817",
    3: "30-321 353-418 478-643 674-764 825-877 908-1147 1200-1284 1346-1418 "
    "1451-1679 1711-1996 2055-2275 2307-2425 2457-2664 2726-2857 2888-3066",
}
_SEED_V_CLASSES = {1: "413204132041320", 2: "213044032134120", 3: "213044032134120"}


def tuev_spans(file: Path) -> Spans:
    """Centre 5 s on each 1 s event, moved inwards where it would leave the file."""
    # Columns: channel, start, stop, code.
    rows = np.loadtxt(file.with_suffix(".rec"), delimiter=",", ndmin=2)
    duration = open_edf(file).seconds
    if rows[:, 1].max() >= duration:
        raise ValueError(f"an event starts after the {duration:g} s recorded")
    onsets = np.clip(rows[:, 1] - 2, 0, duration - 5)
    return [
        (onset, 5, class_index(code, range(1, 7)))
        for onset, code in zip(onsets.tolist(), rows[:, 3].tolist(), strict=True)
    ]


def tuev_patient(file: Path, subject: str) -> str:
    """Look for the patient of an ``eval`` file, whose name gives only an index."""
    if file.parent.parent.name != "eval":
        return subject
    if code := re.match(r"[a-z]{8}\b", edf_header(file)[8:]):
        return f"tuh-{code[0]}"
    warnings.warn(
        "Some TUEV eval headers give no patient code, so those patients cannot be "
        "recognised in TUEG: a model pretrained on TUEG may have seen them.",
        stacklevel=1,
    )
    return f"tuev-eval{file.parent.name}"


def physionet_mi_spans(file: Path) -> Spans:
    """Take 4 s from each cue, whose meaning depends on the run."""
    first_class = 0 if int(file.stem[-2:]) in (4, 8, 12) else 2
    return [
        (onset, 4, first_class + class_index(cue, ("T1", "T2")))
        for onset, _, cue in open_edf(file).annotations
        if cue != "T0"
    ]


def read_physionet_mi(file: Path) -> mne.io.BaseRaw:
    """Read a run, with the average reference."""
    raw = mne.io.read_raw_edf(file, preload=True, verbose="error")
    return raw.set_eeg_reference("average", verbose="error")


def seed_v_spans(file: Path) -> Spans:
    """Return the clips of the session in a file's name."""
    return seed_v_clips(int(file.name.split("_")[1]))


def seed_v_clips(session: int) -> Spans:
    """Return the film clips of a session, which were the same for everyone."""
    clips = (map(int, clip.split("-")) for clip in _SEED_V_CLIPS[session].split())
    return [
        (start, end - start, int(label))
        for (start, end), label in zip(clips, _SEED_V_CLASSES[session], strict=True)
    ]


def read_seed_v(file: Path) -> mne.io.BaseRaw:
    """Read a Neuroscan file as 32-bit, which one header is too damaged to show."""
    return mne.io.read_raw_cnt(file, data_format="int32", verbose="error")
