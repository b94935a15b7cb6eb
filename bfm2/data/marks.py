"""What an annotation means: a bad stretch, a break in the recording, or an event."""

import re
from collections.abc import Collection, Iterable, Sequence

import numpy as np

#: Onset and duration in seconds, and text. As in EDF+, "@@C3" ties it to a channel.
type Mark = tuple[float, float, str]

# MNE's annotations become comments in a BrainVision file.
_COMMENT = r"(?:Comment/)?"
# BAD..., or bad as a word of its own: "Bad Interval" and "badBlink", not "badminton".
_BAD = re.compile(
    _COMMENT + r"(?:BAD|[Bb]ad(?![a-z])|[Bb]ad(?:seg|span|data|epoch|trial|chan|blink))"
)
# Stretches that stand between two parts. ANT's BrainVision export begins each part
# with a last sample of the one before, and marks that sample as an impedance check.
_FILLER = re.compile(
    _COMMENT + "BAD_(?:ACQ_SKIP|disconnection)|Marker/Impedance$", re.IGNORECASE
)
_BREAK = re.compile(
    _COMMENT + r"(?:"
    r"edge|(?:(?:edge|bad)[ _])?boundary"  # MNE and EEGLAB
    r"|-99(?:\.0*)?"  # ERPLAB
    r"|(?:new segment|dc correction)(?:/.*)?"  # BrainVision
    r"|(?-i:impedance)|amplifier (?:dis|re)connected"  # ANT, as MNE words them
    r")",
    re.IGNORECASE,
)


def on_channels(text: str, labels: Sequence[str]) -> list[str]:
    """The text of a mark for each channel that it names, or for all if none."""
    return [f"{text}@@{label}" for label in labels] or [text]


def is_event(text: str) -> bool:
    """Tell whether an annotation leaves the windows as they are."""
    return not (_BAD.match(text) or _FILLER.match(text) or _BREAK.fullmatch(text))


def break_times(marks: Iterable[Mark]) -> list[float]:
    """When the recording was cut, paused or joined, in order."""
    times = set()
    for onset, duration, text in marks:
        if _FILLER.match(text):
            times |= {onset, onset + duration}
        elif _BREAK.fullmatch(text.partition("@@")[0].strip()):
            times.add(onset)
    return sorted(times)


def bad_stretches(marks: Iterable[Mark], unused: Collection[str]) -> np.ndarray:
    """The start and end of each bad stretch, but for those on ``unused`` channels."""
    stretches = [
        (onset, onset + duration)
        for onset, duration, text in marks
        if _BAD.match(text)
        if not (channel := text.partition("@@")[2]) or channel not in unused
    ]
    return np.array(stretches).reshape(-1, 2)
