"""What became of each recording, and the two tables that follow from that."""

import pandas as pd

from bfm2._base import Json, Label

REPORT = [
    "file", "subject", "seconds", "kept", "dropped", "flagged", "why", "notes",
    "error", "recording",
]  # fmt: skip


def blank_entry(file: str, subject: str | None) -> Json:
    """A line of a store's ``recordings.jsonl``, before the recording is read."""
    return {
        "file": file, "subject": subject, "seconds": None, "recording": "", "error": "",
        "onsets": [], "labels": [], "flaws": [], "dropped": {}, "notes": [],
    }  # fmt: skip


def window_table(entries: list[Json]) -> pd.DataFrame:
    def each_window(key: str) -> list[Label]:
        return [value for entry in entries for value in entry[key]]

    def repeated(key: str) -> list[str]:
        return [entry[key] for entry in entries for _ in entry["onsets"]]

    labels = [tuple(x) if isinstance(x, list) else x for x in each_window("labels")]
    # Left to itself, pandas would turn the integers among floats or None into floats.
    mixed = len(set(map(type, labels))) > 1
    return pd.DataFrame(
        {
            "file": repeated("file"),
            "subject": repeated("subject"),
            "onset": each_window("onsets"),
            "label": pd.Series(labels, dtype=object if mixed else None),
            "clean": [not flaw for flaw in each_window("flaws")],
            "recording": repeated("recording"),
        }
    )


def report(entries: list[Json]) -> pd.DataFrame:
    rows = []
    first: dict[str, str] = {}
    for entry in entries:
        flaws = [flaw for flaw in entry["flaws"] if flaw]
        why = [f"{n} dropped: {reason}" for reason, n in entry["dropped"].items()]
        why += [f"{flaws.count(flaw)} flagged: {flaw}" for flaw in sorted({*flaws})]
        notes = list(entry["notes"])
        original = first.setdefault(entry["recording"], entry["file"])
        if entry["recording"] and original != entry["file"]:
            notes.append(f"a copy of {original}")
        summary = {
            "kept": len(entry["onsets"]),
            "dropped": sum(entry["dropped"].values()),
            "flagged": len(flaws),
            "why": "; ".join(why) or entry["error"],
            "notes": "; ".join(notes),
        }
        rows.append(entry | summary)
    return pd.DataFrame(rows, columns=REPORT)
