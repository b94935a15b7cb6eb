"""EDF and BDF, read a few channels and records at a time.

MNE's reader joins the parts of an EDF+D file as if it had no gaps, takes "uv" and
"nV" for volts, resamples mixed rates piece by piece, and accepts truncated files.
This one follows https://www.edfplus.info/specs/ on those points, and is tested to
give MNE's values elsewhere.
"""

import re
from collections.abc import Sequence
from itertools import accumulate, pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np

from bfm2._base import UNIT_VOLTS
from bfm2.data.signals import Segment, Signals

_VOLTS = {"v": 1.0, "mv": 1e-3, "nv": 1e-9}  # the rest are ways to write µV
_ANNOTATIONS = ("EDF Annotations", "BDF Annotations")
# An onset, perhaps a duration, then texts. Some writers omit the closing zero byte.
_TIME = r"[+-]\d+\.?\d*"
_ANNOTATION = re.compile(
    rf"({_TIME})(?:\x15(\d+\.?\d*))?\x14((?:(?!{_TIME}[\x14\x15])[^\x14\0]*\x14)*)"
)


class _Header(NamedTuple):
    size: int  # as its own field says
    width: int  # bytes a sample
    has_gaps: bool
    n_records: int
    record_seconds: float
    labels: list[str]
    units: list[str]
    limits: list[list[float]]  # physical minima and maxima, then digital ones
    counts: list[int]  # samples a record


def open_edf(path: Path) -> Signals:
    """Open an EDF, EDF+, BDF or BDF+ file."""
    header = _read_header(path)
    starts = [0, *accumulate(header.width * count for count in header.counts)]
    header = header._replace(size=_true_size(header, path.stat().st_size, starts[-1]))
    n_records, extra = divmod(path.stat().st_size - header.size, starts[-1])
    if n_records < max(header.n_records, 1):
        raise ValueError(
            f"it is truncated: the header claims {header.n_records} data records and "
            f"the file holds {n_records}. Copy or export it again."
        )

    def read(rows: Sequence[int], start: int, stop: int) -> np.ndarray:
        count = header.counts[rows[0]]
        first, skip = divmod(start, count)
        size = (-(-stop // count) - first) * starts[-1]
        offset = header.size + first * starts[-1]
        flat = np.fromfile(path, np.uint8, size, offset=offset)
        stored = flat.reshape(-1, starts[-1])  # (records, bytes)
        x = np.empty((len(rows), len(stored), count), np.float32)
        for out, row in zip(x, rows, strict=True):
            gain, zero = _calibration(header, row)
            out[:] = _integers(stored[:, starts[row] : starts[row + 1]], header.width)
            out -= zero
            out *= gain
        return x.reshape(len(rows), -1)[:, skip : skip + stop - start]

    texts = []  # one for each annotation signal and record
    with path.open("rb", buffering=0) as stream:
        for row, label in enumerate(header.labels):
            for record in range(n_records if label in _ANNOTATIONS else 0):
                stream.seek(header.size + record * starts[-1] + starts[row])
                text = stream.read(starts[row + 1] - starts[row])
                texts.append(text.rstrip(b"\0").decode("utf-8", "replace"))

    segments = [Segment(0.0, n_records * header.record_seconds, 0.0)]
    rates = [round(count / header.record_seconds, 9) for count in header.counts]
    if header.has_gaps:
        segments = _segments(texts[:n_records], header.record_seconds, max(rates))
    notes: dict[int | None, str] = {
        row: "no unit in the header, read as µV"
        for row, unit in enumerate(header.units)
        if not unit.endswith("v")
    }
    if header.n_records != n_records or extra:
        notes[None] = "longer than its header says, and read to its last whole record"
    labels = ["" if label in _ANNOTATIONS else label for label in header.labels]
    marks = _annotations(texts)
    return Signals(labels, rates, read, segments, marks, files=[path], notes=notes)


def _read_header(path: Path) -> _Header:
    with path.open("rb") as stream:
        fixed = stream.read(256).decode("latin-1").replace("\0", " ")
        try:
            n = int(fixed[252:256])
            text = stream.read(256 * max(n, 0)).decode("latin-1").replace("\0", " ")

            def column(offset: int, width: int = 8) -> list[str]:
                starts = range(offset * n, (offset + width) * n, width)
                return [text[start : start + width].strip() for start in starts]

            header = _Header(
                size=int(size) if (size := fixed[184:192].strip()).isdigit() else 0,
                width=3 if fixed.startswith("\xffBIOSEMI") else 2,
                has_gaps=fixed[193:197] == "DF+D",
                n_records=int(fixed[236:244]),
                record_seconds=float(fixed[244:252].replace(",", ".")),
                labels=column(0, 16),
                units=[unit.lower() for unit in column(96)],
                limits=[
                    [float(value.replace(",", ".")) for value in column(offset)]
                    for offset in (104, 112, 120, 128)
                ],
                counts=[int(value) for value in column(216)],
            )
        except ValueError:
            pass  # Its message would quote the header, which may name the patient.
        else:
            if header.labels and {*header.labels} <= {*_ANNOTATIONS}:
                raise ValueError(
                    "it holds only annotations, as a hypnogram does. Pass the file "
                    "that holds the signals."
                )
            counts = header.counts or [0]
            if 0 < header.record_seconds < np.inf and min(counts) >= 0 < sum(counts):
                return header
    raise ValueError(
        "it has no valid EDF header, or no signals: it is truncated, damaged or "
        "another kind of file. Copy or export it again."
    )


def _true_size(header: _Header, file_size: int, record_size: int) -> int:
    """Where the samples begin. Some writers pad the header, and some misstate it."""
    usual = 256 * (len(header.labels) + 1)
    if header.size <= usual:
        return usual
    left = {size: file_size - size for size in (usual, header.size)}
    fitting = [size for size, n in left.items() if n == header.n_records * record_size]
    fitting = fitting or [size for size, n in left.items() if n % record_size == 0 < n]
    if len(fitting) != 1:
        raise ValueError(
            f"its header claims to be {header.size} bytes long where {usual} are due, "
            "and the file's size does not tell which is true. Copy or export it again."
        )
    return fitting[0]


def _calibration(header: _Header, row: int) -> tuple[float, float]:
    """Return the gain to units of 100 µV, and the stored value that means zero."""
    low, high, digital_low, digital_high = (limit[row] for limit in header.limits)
    if low == high or digital_low == digital_high:
        raise ValueError(
            f"the header gives {header.labels[row]!r} an empty range, so its scale is "
            "unknown. Export the recording again."
        )
    step = (high - low) / (digital_high - digital_low)
    volts = _VOLTS.get(header.units[row], 1e-6)
    return step * volts / UNIT_VOLTS, digital_low - low / step


def _integers(stored: np.ndarray, width: int) -> np.ndarray:
    """Decode (records, bytes) of little-endian signed integers."""
    if width == 2:
        return stored.view("<i2")
    triples = stored.reshape(len(stored), -1, 3)
    top = triples[..., 2].view(np.int8).astype(np.int32)
    return top << 16 | triples[..., :2].view("<u2")[..., 0]


def _annotations(texts: list[str]) -> list[tuple[float, float, str]]:
    """Return onset, duration and text, with time counted from the first sample."""
    clock = re.match(_TIME, texts[0]) if texts else None
    origin = float(clock[0]) if clock else 0.0
    # Most records hold only their clock, and need no parsing.
    worded = [text for text in texts if text.partition("\x14")[2] != "\x14"]
    return [
        (float(onset) - origin, float(duration or 0), text)
        for onset, duration, words in _ANNOTATION.findall("\0".join(worded))
        for text in words.split("\x14")
        if text
    ]


def _segments(texts: list[str], record_seconds: float, sfreq: float) -> list[Segment]:
    """Split an EDF+D file where the clock that begins each record jumps."""
    clocks = [float(match[0]) for text in texts if (match := re.match(_TIME, text))]
    jumps = np.diff(clocks) - record_seconds
    tolerance = max(0.5 / sfreq, 1e-3)  # clocks are often rounded to a millisecond
    if not clocks or len(clocks) < len(texts) or (jumps < -tolerance).any():
        raise ValueError(
            "it is marked as having gaps (EDF+D), but the times of its records are "
            "missing or out of order. Export it again."
        )
    edges = [0, *(np.flatnonzero(jumps > tolerance) + 1).tolist(), len(clocks)]
    return [
        Segment(clocks[a] - clocks[0], (b - a) * record_seconds, a * record_seconds)
        for a, b in pairwise(edges)
    ]
