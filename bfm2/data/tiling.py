"""Where the windows of a recording go, given its spans, gaps and bad stretches."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from bfm2._base import SFREQ, Label
from bfm2.data.limits import check_limit
from bfm2.data.marks import bad_stretches
from bfm2.data.recordings import Recording
from bfm2.data.signals import Signals

_SLACK = 0.5 / SFREQ  # times this close fall on the same sample


class Slot(NamedTuple):
    """The place of a window: ``start`` counts 200 Hz samples into a segment."""

    segment: int
    start: int
    onset: float
    label: Label


def tile(
    signals: Signals, recording: Recording, n_times: int, rows: Collection[int]
) -> tuple[list[Slot], Counter[str]]:
    """Return the windows of ``rows`` that fit, and how many do not for each reason."""
    segments, seconds = signals.segments, n_times / SFREQ
    onsets = [segment.onset for segment in segments]
    first = recording.margin
    last = segments[-1].onset + segments[-1].duration - recording.margin
    spans = recording.spans
    if spans is None:
        ends = [
            (max(s.onset, first), min(s.onset + s.duration, last)) for s in segments
        ]
        spans = [(a, b - a, recording.label) for a, b in ends if b > a]
    unused = {*signals.labels} - {signals.labels[row] for row in rows}
    bad = bad_stretches(signals.annotations, unused)
    asked = sum(
        max(min(length, last - onset), 0) // seconds for onset, length, _ in spans
    )
    check_limit("windows in a recording", asked, "Pass more seconds, or fewer spans.")

    slots: list[Slot] = []
    dropped: Counter[str] = Counter()
    for span_onset, duration, label in spans:
        if duration == np.inf:
            duration = max(last - span_onset, 0)
        count = round(duration * SFREQ) // n_times
        if count == 0 and recording.spans is not None:
            dropped["span shorter than a window"] += 1
        # Counted without a loop, since a duration in the wrong unit can be vast.
        inside = min(count, max(int((last + _SLACK - span_onset) / seconds), 0))
        dropped["outside the recording"] += count - inside
        for k in range(inside):
            onset = span_onset + k * seconds
            index = max(bisect_right(onsets, onset + _SLACK) - 1, 0)
            segment = segments[index]
            start = round((onset - segment.onset) * SFREQ)
            if onset < first - _SLACK:
                dropped["outside the recording"] += 1
            elif start < 0 or start + n_times > round(segment.duration * SFREQ):
                dropped["across a gap"] += 1
            elif len(bad) and _overlaps(bad, onset, onset + seconds):
                dropped["BAD annotation"] += 1
            else:
                onset = round(segment.onset + start / SFREQ, 6)
                slots.append(Slot(index, start, onset, label))
    return slots, +dropped


def _overlaps(stretches: np.ndarray, start: float, stop: float) -> bool:
    # A stretch may touch a window's edge; 1 µs allows for rounding.
    return bool(
        ((stretches[:, 0] < stop - 1e-6) & (stretches[:, 1] > start + 1e-6)).any()
    )


def blocks(slots: Iterable[Slot], reach: int) -> Iterator[list[Slot]]:
    """Group successive windows that start within ``reach`` samples in one segment."""
    block: list[Slot] = []
    for slot in slots:
        if block and (
            slot.segment != block[0].segment
            or not block[-1].start <= slot.start <= block[0].start + reach
            or len(block) == 256  # overlapping spans can put very many in one place
        ):
            yield block
            block = []
        block.append(slot)
    if block:
        yield block
