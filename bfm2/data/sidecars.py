"""What BIDS keeps outside a recording: channel names, bad channels, events, trials."""

import json
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd

from bfm2._base import Json
from bfm2.data import bids
from bfm2.data.labels import canonical, sites, sockets
from bfm2.data.marks import Mark, is_event, on_channels
from bfm2.data.signals import Signals
from bfm2.data.tables import MISSING, is_number, read_table, to_numbers

_EVENT_NAMES = ("trial_type", "value", "type", "event_type")


def apply_channels(
    signals: Signals, file: Path, stored: Callable[[], list[str]]
) -> None:
    """Take names and bad channels from ``channels.tsv``.

    ``stored`` returns the file's labels, of which a Raw may have kept only some.
    """
    table = _nearest(file, "channels.tsv", ["name"], ["status"])
    if table is None:
        return
    table = table[~table["name"].isin(["EDF Annotations", "BDF Annotations"])]
    status = table["status"].str.lower()
    for line in table.index[
        ~status.isin(["good", "bad", "", *map(str.lower, MISSING)])
    ]:
        raise ValueError(
            f"{table.attrs['name']}, line {line}: the status is "
            f"{table['status'][line]!r}. Write good, bad or n/a."
        )
    names, bad = table["name"].tolist(), table["name"][status == "bad"].tolist()
    if {*map(canonical, names)} != {canonical(x) for x in signals.labels if x}:
        labels = [label for label in stored() if label]
        _rename(signals, _new_names(labels, names, bad, table.attrs["name"]))
        if signals.old_labels:
            signals.named_by = table.attrs["name"]
    signals.bad_labels += bad


def _new_names(
    labels: list[str], names: list[str], bad: list[str], sidecar: str
) -> dict[str, str]:
    """Match a sidecar's names with a file's labels by their order, if that is safe."""
    old, new = ([site for site, _ in sites(some)] for some in (labels, names))
    if {*old} <= {*new}:  # One sidecar may serve runs that lack some of its channels.
        return {}
    if len(new) == len(old) - 1 and old[-1] in ("STATUS", "STI 014"):
        old = old[:-1]
    shared = {*new} & {*old} - {*map(canonical, sockets(labels))}
    moved = [row for row, (a, b) in enumerate(zip(old, new, strict=False)) if a != b]
    if len(old) == len(new) and not shared & {new[row] for row in moved}:
        return {labels[row]: names[row] for row in moved}
    if lost := [x for x in bad if new[names.index(x)] not in shared]:
        raise ValueError(
            f"{sidecar} marks {', '.join(lost)} as bad, but the recording has no such "
            "channel. List all its channels there, in the order of the recording."
        )
    return {}


def _rename(signals: Signals, new: dict[str, str]) -> None:
    # A Raw from mne-bids has the new names already, and one may be an old one too.
    if not {*signals.labels} & ({*new} - {*new.values()}):
        return
    signals.old_labels = {i: x for i, x in enumerate(signals.labels) if x in new}
    signals.labels = [new.get(label, label) for label in signals.labels]
    signals.bad_labels = [new.get(label, label) for label in signals.bad_labels]
    signals.annotations = [
        (onset, duration, words + tie + new.get(label, label))
        for onset, duration, text in signals.annotations
        for words, tie, label in [text.partition("@@")]
    ]


def apply_events(
    signals: Signals, file: Path, shift: float, within: tuple[float, float]
) -> None:
    """Take bad stretches and breaks from ``events.tsv``.

    The file begins at the time ``shift`` of the signals, and fills them ``within``.
    """
    optional = ["duration", "channel", *_EVENT_NAMES]
    table = _nearest(file, "events.tsv", ["onset"], optional)
    if table is None:
        return
    marks: list[Mark] = []
    found = [
        (i, x) for c in _EVENT_NAMES for i, x in table[c].items() if not is_event(x)
    ]
    lines = sorted({line for line, _ in found})
    if not lines:
        return
    table = table.replace(list(MISSING), "")
    near = [c for c in table.columns if c.startswith("dur") and c != "duration"]
    if near and (table["duration"] == "").all():
        raise ValueError(
            f"{table.attrs['name']} has a column {near[0]!r}, which would be ignored. "
            "Call it duration, and give it in seconds."
        )
    onsets = to_numbers(table, "onset", lines)
    durations = to_numbers(table, "duration", lines).fillna(0)
    for line, text in found:
        if durations[line] < 0:
            raise ValueError(
                f"{table.attrs['name']}, line {line}: the duration is negative. Give "
                "it in seconds, or write n/a."
            )
        start = shift + onsets[line]
        first, last = max(start, within[0]), min(start + durations[line], within[1])
        if first <= last:  # Not so if the onset is NaN.
            channel = table["channel"][line]
            named = [channel] if channel in signals.labels else []
            marks += [(first, last - first, x) for x in on_channels(text, named)]
    if unplaced := onsets.isna().sum():
        signals.note(f"{unplaced} marks in {table.attrs['name']} have no onset")
    signals.annotations += marks


def is_epoched(file: Path) -> bool:
    """Tell whether the sidecars say that a recording is trials laid end to end."""
    return _described(file)[0] == "epoched"


def apply_trials(signals: Signals, file: Path) -> Signals:
    """Split an epoched recording, by its own marks or else by ``EpochLength``."""
    kind, seconds, sidecar = _described(file)
    if kind == "discontinuous" and len(signals.segments) == 1:
        signals.note(f"{sidecar} says discontinuous, but no cut is marked")
    if kind != "epoched" or signals.are_trials:
        return signals
    rate, marked = max(signals.rates), len(signals.segments) > 1
    length = round(min(seconds, signals.seconds + 1) * rate)
    for n in (length, length + 1) if length > 0 else ():  # MNE includes both ends.
        if all(round(part.duration * rate) % n == 0 for part in signals.segments):
            return signals.in_trials(n / rate)
    if marked:
        return replace(signals, are_trials=True)
    raise ValueError(
        f"{sidecar} says that it is epoched, but gives no EpochLength that divides its "
        f"{signals.seconds:g} s. Write the seconds of one epoch there."
    )


def _described(file: Path) -> tuple[str, float, str]:
    """``RecordingType``, ``EpochLength`` or 0, and the sidecar that gives the type."""
    fields: Json = {}
    sidecar = ""
    for path in bids.sidecars(file, "json"):
        fields |= (own := _read_json(path))
        sidecar = path.name if "RecordingType" in own else sidecar
    kind = str(fields.get("RecordingType") or "n/a").strip().lower()
    if kind not in ("continuous", "discontinuous", "epoched", "n/a"):
        raise ValueError(
            f"{sidecar} has the RecordingType {kind!r}. Write continuous, "
            "discontinuous or epoched."
        )
    length = str(fields.get("EpochLength")).strip().replace(",", ".")
    return kind, float(length) if is_number(length) else 0, sidecar


def _read_json(path: Path) -> Json:
    _check_present(path)
    text = path.read_text("utf-8-sig", errors="replace")
    try:
        fields = json.loads(text) if text.strip() else {}
    except json.JSONDecodeError as error:
        raise ValueError(
            f"{path.name}, line {error.lineno} is not JSON in UTF-8 ({error.msg}). "
            "Correct it."
        ) from None
    if not isinstance(fields, dict):
        raise ValueError(f"{path.name} must hold names and values between braces.")
    return fields


def _nearest(
    file: Path, ending: str, required: Sequence[str], optional: Sequence[str]
) -> pd.DataFrame | None:
    """Tables are not merged: the one closest to the recording replaces the others."""
    if not (paths := bids.sidecars(file, ending)):
        return None
    *others, path = paths
    for other in others:
        narrower = {*other.name.split("_")} <= {*path.name.split("_")}
        if other.parent == path.parent and not narrower:
            raise ValueError(f"both {other.name} and {path.name} apply. Keep one.")
    _check_present(path)
    if path.stat().st_size < 64 and not path.read_text("utf-8-sig", "replace").strip():
        return None
    # The columns that are read are ASCII, so a stray byte in "µV" does no harm.
    return read_table(path, required, optional, errors="replace")


def _check_present(path: Path) -> None:
    if not path.exists():
        raise ValueError(f"{path.name} is a link to nothing. Fetch the file itself.")
