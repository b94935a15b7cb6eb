"""The study's two tables: the key, and the ratings that readers send back."""

from collections.abc import Iterable
from pathlib import Path
from typing import TypeAlias

import pandas as pd

from bfm2.data.tables import read_table

KEY_FORMAT = 1
KINDS = ("real", "generated")
CHECK = "check"
POOLED = "pooled"

Table: TypeAlias = str | Path | pd.DataFrame

# The apostrophe that page.js puts before text that a spreadsheet would run.
_GUARD = r"""(^|;)'(['"\s]*[-+=@＝＋－＠])"""
_LISTED = 10


def key_csv(rows: Iterable[tuple[str, str, int | None]]) -> str:
    """The key's text, from each segment's id, kind and position in its source."""
    key = pd.DataFrame(sorted(rows), columns=["segment", "kind", "window"])
    # The version is a column, since that survives a spreadsheet's sorting and saving.
    key = key.astype({"window": "Int64"}).assign(format=KEY_FORMAT)
    return key.to_csv(index=False, lineterminator="\n")


def read_key(source: Table) -> pd.DataFrame:
    """A row for each segment: ``segment``, ``kind`` and ``place``, its line."""
    # The version comes first, as a newer key may have other columns.
    header = read_table(source, [], ["format", "segment", "kind"])
    version = _whole_numbers(header["format"]).min()  # Not that of a row of totals.
    if version > KEY_FORMAT:
        raise ValueError(
            f"{header.attrs['name']} has key format {version:g}, and this bfm2 "
            f"reads up to {KEY_FORMAT}. Upgrade bfm2 to open it."
        )
    key = _read(source, ["segment", "kind"], [])
    key["kind"] = key["kind"].str.lower()
    kinds = [*KINDS, CHECK]
    _refuse(key, ~key["kind"].isin(kinds), "kind must be real, generated or check")
    _refuse(key, key["segment"] == "", "the segment has no name")
    _refuse(key, key["segment"].duplicated(keep=False), "the segment is listed twice")
    return key


def read_ratings(
    sources: Table | Iterable[Table], key: pd.DataFrame, allow_missing: bool
) -> pd.DataFrame:
    """(reader, segment, kind, rating, comment) for every reader and segment.

    A missing rating, if allowed, is NaN.
    """
    tables = [sources] if isinstance(sources, str | Path | pd.DataFrame) else [*sources]
    if not tables:
        raise ValueError("ratings is empty. Pass the files that the readers sent back.")
    columns = ["reader", "segment", "rating"]
    rated = pd.concat([_read(t, columns, ["comment"]) for t in tables])
    rated = rated.reset_index(drop=True)
    for column in ("reader", "comment"):
        rated[column] = rated[column].str.replace(_GUARD, r"\1\2", regex=True)
    blank, rated["rating"] = rated["rating"] == "", _whole_numbers(rated["rating"])

    faults = {
        "the rating must be 1, 2, 3, 4 or 5": ~blank & ~rated["rating"].between(1, 5),
        "the reader needs another name": rated["reader"].isin(["", POOLED]),
        "the key lacks the segment": ~rated["segment"].isin(key["segment"]),
        "the segment is rated twice": rated.duplicated(columns[:2], keep=False),
    }
    for reason, wrong in faults.items():
        _refuse(rated, wrong, reason)

    expected = rated[["reader"]].drop_duplicates().merge(key, how="cross")
    full = expected.merge(rated, "left", columns[:2], suffixes=("_in_key", ""))
    if not allow_missing:
        # A row that is absent can only be named by its line in the key.
        absent = full["place_in_key"] + ", for reader " + full["reader"]
        _refuse(
            full.assign(place=full["place"].fillna(absent)),
            full["rating"].isna(),
            "the rating is missing",
            "Complete the ratings, or pass allow_missing=True to do without them.",
        )
    full = full[["reader", "segment", "kind", "rating", "comment"]]
    return full.fillna({"comment": ""}).sort_values(columns[:2], ignore_index=True)


def _read(source: Table, required: list[str], optional: list[str]) -> pd.DataFrame:
    table = read_table(source, required, optional)
    name = table.attrs["name"]
    if table.empty:
        raise ValueError(f"{name} has no rows below its header.")
    places = [
        f"{name}, line {line} ({', '.join(cells)})"
        for line, *cells in table[required].itertuples()
    ]
    return table[required + optional].assign(place=places)


def _whole_numbers(cells: pd.Series) -> pd.Series:
    """Read 4, 4.0 and 4,00 as 4, and anything but a whole number as NaN."""
    return cells.str.extract(r"^\+?([0-9]+)(?:[.,]0*)?$", expand=False).astype(float)


def _refuse(table: pd.DataFrame, wrong: pd.Series, reason: str, fix: str = "") -> None:
    lines = [f"{place}: {reason}." for place in table["place"][wrong]]
    if len(lines) > _LISTED:
        lines[_LISTED:] = [f"And {len(lines) - _LISTED} more."]
    if lines:
        raise ValueError("\n".join([*lines, fix]).strip())
