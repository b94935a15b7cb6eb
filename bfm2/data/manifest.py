"""A table that gives files their subjects and labels."""

import re
from math import inf
from pathlib import Path
from unicodedata import normalize

import pandas as pd

from bfm2._base import Label
from bfm2.data.tables import MISSING, is_number, read_table, to_numbers

# Column names that are surely meant as one of the manifest's, by how they begin.
_MEANT = {
    "subj": "subject", "label": "label", "onset": "onset", "start": "onset",
    "duration": "duration", "end": "duration", "stop": "duration",
}  # fmt: skip

type Listed = tuple[Path, str, Label, list[tuple[float, float, Label]] | None]


def read_manifest(path: str | Path) -> list[Listed]:
    """Each file of a manifest: its path, its subject, and its label or else its spans.

    Only ``file`` is required, and is relative to the manifest. A file may have many
    rows, each a span. Labels are numbers if every label is one, and strings otherwise.
    """
    path = Path(path)
    known = ("subject", "label", "onset", "duration")
    table = read_table(path, ["file"], known)
    for column in table.columns.difference(known):
        # Ignoring "onset (s)" or "start" would silently label the whole file.
        meant = re.match("|".join(_MEANT), column)
        if meant and (table[_MEANT[meant[0]]] == "").all():
            raise ValueError(
                f"{path.name} has a column {column!r}, which would be ignored. The "
                "columns are file, subject, label, onset and duration (in seconds)."
            )
    for column in ("label", "onset", "duration"):
        table[column] = table[column].replace(list(MISSING), "")
    for column in ("subject", "label"):
        table[column] = table[column].str.normalize("NFC")  # as é can be saved two ways
        _refuse_near_twins(table, column)
    onsets = to_numbers(table, "onset").fillna(0)
    durations = to_numbers(table, "duration").fillna(inf)
    labels: list[Label] = [label or None for label in table["label"]]
    if all(is_number(label) for label in table["label"] if label):
        numbers = to_numbers(table, "label")
        kind = int if (numbers.dropna() % 1 == 0).all() else float
        labels = [None if pd.isna(number) else kind(number) for number in numbers]

    subjects: dict[Path, str] = {}
    spans: dict[Path, dict[tuple[float, float], Label]] = {}
    columns = (table.index, table["file"], table["subject"], onsets, durations, labels)
    for line, name, subject, onset, duration, label in zip(*columns, strict=True):
        where = f"{path.name}, line {line}"
        file = _locate(path.parent, name)
        if file is None:
            raise FileNotFoundError(
                f"{where}: there is no file {name!r}. Give each path in full, or "
                "relative to the manifest."
            )
        if onset < 0 or duration <= 0 or (duration < inf and not table["onset"][line]):
            raise ValueError(
                f"{where}: the onset is negative or blank, or the duration is not "
                "positive. Give both in seconds from the start of the recording."
            )
        if subjects.setdefault(file, subject) != subject:
            raise ValueError(
                f"{where}: {name} has the subject {subject!r} here and "
                f"{subjects[file]!r} above. Give it the same one in every row."
            )
        if spans.setdefault(file, {}).setdefault((onset, duration), label) != label:
            raise ValueError(
                f"{where}: the same stretch of {name} has another label above. Remove "
                "one row, or give each its own onset and duration."
            )
    recordings: list[Listed] = []
    for file, timed in spans.items():
        if list(timed) == [(0, inf)]:
            recordings.append((file, subjects[file], timed[0, inf], None))
            continue
        endless = min((onset for onset, length in timed if length == inf), default=inf)
        if sum(onset + length > endless for onset, length in timed) > 1:
            raise ValueError(
                f"{path.name}: a row for {file.name} has no duration, so it runs to "
                "the end and over another row. Give it a duration."
            )
        listed = [(onset, length, label) for (onset, length), label in timed.items()]
        recordings.append((file, subjects[file], None, listed))
    return recordings


def _locate(folder: Path, name: str) -> Path | None:
    """Find a listed file, whichever way its slashes lean or its accents are stored."""
    for spelling in (name, normalize("NFC", name), normalize("NFD", name)):
        file = folder / Path(spelling.replace("\\", "/")).expanduser()
        if name and file.exists():
            return file
    return None


def _refuse_near_twins(table: pd.DataFrame, column: str) -> None:
    """Stop "S01" and "s01" from counting as two people, on two sides of a split."""
    seen: dict[str, str] = {}
    for line, value in table[column].items():
        plain = normalize("NFKC", value).casefold().rstrip(".")
        if column == "subject":  # a spreadsheet turns 01 into 1
            plain = re.sub(r"(?<!\d)0+(?=\d)", "", plain)
        twin = seen.setdefault(plain, value)
        if twin != value:
            raise ValueError(
                f"{table.attrs['name']}, line {line}: the {column} {value!r} is nearly "
                f"{twin!r}, from above. Spell them alike, or clearly apart."
            )
