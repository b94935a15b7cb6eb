"""Tables as spreadsheets save them."""

import csv
import io
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import pandas as pd

from bfm2.data.limits import check_limit

#: How R, BIDS, pandas and spreadsheets write a missing value.
MISSING = ("NA", "n/a", "N/A", "#N/A", "NaN", "nan")
_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?")
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")


def read_table(
    source: str | Path | pd.DataFrame,
    required: Sequence[str],
    optional: Sequence[str] = (),
    errors: str = "strict",
) -> pd.DataFrame:
    """Read a CSV or TSV file in UTF-8, or tidy a DataFrame in the same way.

    Commas, semicolons or tabs may separate the cells. The header is the first row that
    names every required column, in any case and with spaces or underscores alike.
    Rows above it, blank rows and repeats of the header are skipped.

    Returns stripped strings under lower-case column names, indexed by the line in the
    file (from 2 for a DataFrame). An optional column that is absent comes back blank.
    ``errors`` is as in :func:`open`.
    """
    if isinstance(source, pd.DataFrame):
        name, text = "the table", source.to_csv(index=False)
    else:
        name, text = Path(source).name, _read_text(Path(source).expanduser(), errors)

    # The header is the first row, under any separator, with the most wanted columns.
    splits = {separator: _split(text, separator, name) for separator in ",;\t"}
    candidates = [
        (separator, line, [_column_name(cell) for cell in cells])
        for separator, rows in splits.items()
        for line, cells in list(rows.items())[:50]
    ]
    separator, header_line, header = max(
        candidates,
        key=lambda c: (len({*required} & {*c[2]}), len({*optional} & {*c[2]}), -c[1]),
        default=(",", 0, []),
    )
    if missing := [column for column in required if column not in header]:
        raise ValueError(
            f"{name} has no column {', '.join(map(repr, missing))}. It needs a header "
            f"row that names {', '.join(required)}."
        )
    if twice := [c for c in (*required, *optional) if header.count(c) > 1]:
        raise ValueError(f"{name} has two columns named {twice[0]!r}. Remove one.")

    columns = {c: header.index(c) for c in header if c}
    rows = {}
    for line, cells in splits[separator].items():
        if line <= header_line or cells == splits[separator][header_line]:
            continue
        if any(cells[len(header) :]):
            raise ValueError(
                f"{name}, line {line} has more cells than the header. Put quotes "
                f"around any value that holds {separator!r}."
            )
        if separator == "\t" and any("\n" in cell and "\t" in cell for cell in cells):
            raise ValueError(
                f"{name}: a quote that is not closed swallows the rows up to line "
                f"{line}. Close or remove it."
            )
        cells = cells + [""] * (len(header) - len(cells))
        rows[line] = [cells[position] for position in columns.values()]
    index = pd.Index(list(rows), name="line", dtype=int)
    table = pd.DataFrame(list(rows.values()), index, list(columns), dtype=str)
    table = table.assign(**{c: "" for c in optional if c not in columns})
    table.attrs = {"name": name, "separator": separator}
    return table


def to_numbers(
    table: pd.DataFrame, column: str, lines: Sequence[int] | None = None
) -> pd.Series:
    """Return a column from :func:`read_table` as floats, with NaN for blanks.

    A decimal comma is accepted. A value such as "1,234" is refused wherever its mark
    could also separate thousands. Given ``lines``, only those are returned and checked.
    """
    values = table[column][table[column] != ""]
    # Marks that are certainly decimal in this column. Failing any, spreadsheets put
    # semicolons between cells exactly when their decimal mark is a comma.
    certain = "".join(v for v in values if not _THOUSANDS.fullmatch(v))
    usual = "," if table.attrs.get("separator") == ";" else "."
    marks = [mark for mark in ".," if mark in certain] or [usual]
    table = table if lines is None else table.loc[lines]
    for line, value in table[column][table[column] != ""].items():
        where = f"{table.attrs.get('name', 'the table')}, line {line}: {column}"
        if not is_number(value):
            raise ValueError(
                f"{where} is {value!r}. Write a plain number, such as 12.5."
            )
        if _THOUSANDS.fullmatch(value) and marks != [value[-4]]:
            raise ValueError(
                f"{where} is {value!r}, which may or may not be in thousands. Write "
                f"{value[:-4]}{value[-3:]}, or {value}0 if it is a decimal."
            )
    numbers = [float(value.replace(",", ".") or "nan") for value in table[column]]
    return pd.Series(numbers, table.index, float, column)


def is_number(text: str) -> bool:
    """Tell whether a cell is a number, with a decimal point or comma."""
    return _NUMBER.fullmatch(text) is not None


def _read_text(path: Path, errors: str) -> str:
    size = path.stat().st_size
    check_limit("bytes in a table", size, "Is it the right file?", f"{path.name}: ")
    with suppress(UnicodeDecodeError):
        if "\0" not in (text := path.read_text("utf-8-sig", errors)):
            return text
    raise ValueError(f'{path.name} is not UTF-8 text. Save it as "CSV UTF-8".')


def _split(text: str, separator: str, name: str) -> dict[int, list[str]]:
    """Return the cells of each row that is not blank, by line."""
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    try:
        rows = [(reader.line_num, [cell.strip() for cell in row]) for row in reader]
    except csv.Error as error:
        raise ValueError(f"{name} is not a table ({error}). Save it as CSV.") from None
    return {line: cells for line, cells in rows if any(cells)}


def _column_name(cell: str) -> str:
    return "_".join(cell.lower().split())
