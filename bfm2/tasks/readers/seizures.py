"""Seizure times, from Siena's lists and CHB-MIT's summaries."""

import re
from pathlib import Path

import mne

from bfm2.data.edf import open_edf
from bfm2.tasks.readers.common import Spans, consecutive, edf_header

Seizures = list[tuple[int, int]]  # start and end, in seconds into the recording

_DAY = 24 * 3600
_SIENA_TYPOS = {
    "PNO6": "PN06",  # a letter O for a zero
    "PN01.edf": "PN01-1.edf",
    "PN11-.edf": "PN11-1.edf",
    "end time: 19.29.29": "end time: 18.29.29",  # PN00-3, which stops at 18.57.13
}
_SIENA_TIME = re.compile(
    r"^\s*(?:seizure )?(?:start|end) time:\s*(\d\d)[.:](\d\d)[.:](\d\d)",
    re.IGNORECASE | re.MULTILINE,
)
_CHB_TIME = re.compile(r"Seizure (?:\d+ )?(?:Start|End) Time:\s*(\d+)")


def siena_seizures(file: Path) -> Seizures:
    """Read the seizures of a recording from the list of clock times beside it."""
    listing = file.with_name(f"Seizures-list-{file.name[:4]}.txt")
    text = listing.read_text("latin-1")
    for typo, meant in _SIENA_TYPOS.items():
        text = text.replace(typo, meant)
    # The header dates the first sample. The list's own start time has typos.
    origin = _seconds(*edf_header(file)[176:184].split("."))
    clocks = _SIENA_TIME.findall(_entries(text, file))
    times = [(_seconds(*clock) - origin) % _DAY for clock in clocks]
    if not times:
        raise ValueError(f"{listing.name} gives it no seizure, and every file has one")
    return _pairs(times)


def chb_seizures(file: Path) -> Seizures:
    """Read the seizures of a recording from the summary beside it."""
    summary = file.with_name(f"{file.name[:5]}-summary.txt")
    entry = _entries(summary.read_text("latin-1"), file)
    if not entry and file.name.startswith("chb24"):
        return []  # this summary leaves out the files that have no seizure
    seizures = _pairs([int(time) for time in _CHB_TIME.findall(entry)])
    if not re.search(rf"Seizures in File:\s*{len(seizures)}\b", entry):
        raise ValueError(f"its entry in {summary.name} is missing or incomplete")
    return seizures


def siena_spans(file: Path) -> Spans:
    """Label each 10 s of a Siena recording."""
    return _label_grid(file, siena_seizures(file))


def chb_spans(file: Path) -> Spans:
    """Label each 10 s of a CHB-MIT recording."""
    return _label_grid(file, chb_seizures(file))


def read_chb(file: Path) -> mne.io.BaseRaw:
    """Read a recording, with the first of its two T8-P8 channels."""
    raw = mne.io.read_raw_edf(file, verbose="error")
    return raw.drop_channels("T8-P8-1", on_missing="ignore")


def chb_patient(file: Path, subject: str) -> str:
    """Give cases 1 and 21, who are one person, one id."""
    return "chb-mit-01" if subject == "chb-mit-21" else subject


def _entries(text: str, file: Path) -> str:
    """Keep the text under each "File name:" line that names this file."""
    pieces = re.split(r"File name:\s*(\S+)", text, flags=re.IGNORECASE)
    entries = zip(pieces[1::2], pieces[2::2], strict=True)
    return "".join(entry for name, entry in entries if name == file.name)


def _seconds(hour: str, minute: str, second: str) -> int:
    return 3600 * int(hour) + 60 * int(minute) + int(second)


def _pairs(times: list[int]) -> Seizures:
    if len(times) % 2:
        raise ValueError("a seizure lacks its start or its end")
    return list(zip(times[::2], times[1::2], strict=True))


def _label_grid(file: Path, seizures: Seizures) -> Spans:
    """Call a window positive if any of it lies in a seizure."""
    duration = open_edf(file).seconds
    for start, end in seizures:
        if not start < end <= duration:
            raise ValueError(
                f"a seizure from {start} s to {end} s does not fit in the "
                f"{duration:g} s recorded"
            )
    labels = (
        int(any(start < onset + 10 and onset < end for start, end in seizures))
        for onset in range(0, int(duration) - 9, 10)
    )
    return consecutive(labels, 10)
