"""Reading, filtering and judging the windows of one recording, a block at a time."""

from collections.abc import Iterator, Sequence
from math import ceil, floor

import numpy as np

from bfm2._base import MICROVOLTS, SFREQ
from bfm2.data.channels import Derivation, canonical, find_channels
from bfm2.data.filtering import context_seconds, resample_and_filter
from bfm2.data.signals import Segment, Signals
from bfm2.data.tiling import Slot, blocks
from bfm2.data.windows import Preprocessing, derive

CLEAN_UV = 100  # the papers pretrain on windows that stay below this
TOO_LARGE = f"{CLEAN_UV} µV or more"
DEAD_UV = 0.5  # a channel that spans less is not connected to a head
SCALP_UV = (1, 5000)  # bounds on the typical span; a unit is wrong by 1000 or more


class Cutter:
    """Turns places in one open recording into windows. ``notes`` go to the report."""

    def __init__(self, signals: Signals, preprocessing: Preprocessing) -> None:
        self._signals, self._settings = signals, preprocessing
        labels = signals.labels
        found = find_channels(preprocessing.channels, labels, signals.identical)
        used = [row for pair in found for row in pair if row is not None]
        # The signals to read, once each, with those of one rate together.
        self._rows = sorted(dict.fromkeys(used), key=signals.rates.__getitem__)
        place: dict[int | None, int] = {row: i for i, row in enumerate(self._rows)}
        self._derivations = [Derivation(place.get(a), place.get(b)) for a, b in found]
        self._rates = [signals.rates[row] for row in self._rows]
        self._spans: list[np.ndarray] = []

        notes = [signals.notes.get(row, "") for row in (None, *self._rows)]
        top = (preprocessing.band and preprocessing.band[1]) or SFREQ / 2
        if self._rates[0] / 2 < top:
            notes.append(
                f"sampled at {self._rates[0]:g} Hz, so the band from "
                f"{self._rates[0] / 2:g} to {top:g} Hz is missing"
            )
        if len(signals.segments) > 1 and not signals.are_trials:
            notes.append(f"{len(signals.segments)} parts with gaps between them")
        if any(
            minus is None and canonical(labels[plus or 0]) != name
            for name, (plus, minus) in zip(preprocessing.channels, found, strict=True)
        ):
            notes.append("referenced to the ears")
        bad = {canonical(label) for label in signals.bad_labels}
        self._bad = sorted(bad & {canonical(labels[row]) for row in self._rows})
        if self._bad:
            notes.append(f"marked bad: {', '.join(self._bad)}")
        self.notes = [note for note in dict.fromkeys(notes) if note]

    def cut(
        self, slots: Sequence[Slot], together: bool = True
    ) -> Iterator[tuple[list[Slot], np.ndarray, np.ndarray, list[str]]]:
        """Yield places, their windows, each one's peak in µV and its flaw, or "".

        Neighbouring windows are filtered ``together`` unless that is switched off.
        """
        n_times = self._settings.n_times
        # Long enough to make little of the context, short enough to stay in cache.
        seconds = min(max(100_000 / self._rates[-1], 60), 360)
        reach = round(seconds * SFREQ) - n_times if together else -1
        for block in blocks(slots, reach):
            yield block, *self._cut_block(block)

    def check_unit(self) -> None:
        """Raise unless the windows cut so far have the amplitude of scalp EEG."""
        spans = np.concatenate([[], *self._spans])
        if len(spans) and not SCALP_UV[0] <= (span := np.median(spans)) <= SCALP_UV[1]:
            raise ValueError(
                f"its channels typically span {span:.3g} µV, which cannot be scalp "
                "EEG, so the unit is probably wrong. Correct it in the header, or "
                "scale an MNE Raw or Epochs to volts and pass that."
            )

    def _cut_block(self, block: list[Slot]) -> tuple[np.ndarray, np.ndarray, list[str]]:
        n_times, n_rows = self._settings.n_times, len(self._rows)
        starts = np.array([slot.start for slot in block])
        segment = self._signals.segments[block[0].segment]
        windows = np.empty((len(block), n_rows, n_times), np.float32)
        flat, lost = np.empty((2, len(block), n_rows), bool)
        for rate in dict.fromkeys(self._rates):
            first = self._rates.index(rate)
            part = slice(first, first + self._rates.count(rate))
            flat[:, part], lost[:, part] = self._fill(
                windows[:, part], self._rows[part], segment, starts
            )
        if self._derivations != [(row, None) for row in range(n_rows)]:
            windows = derive(windows, self._derivations)

        high = windows.max(axis=-1) * MICROVOLTS  # (n_windows, n_channels)
        low = windows.min(axis=-1) * MICROVOLTS
        peaks = np.maximum(high, -low).max(axis=1)
        silent = flat | lost
        pairs = [[row for row in pair if row is not None] for pair in self._derivations]
        silent = silent[:, [p[0] for p in pairs]] & silent[:, [p[-1] for p in pairs]]
        self._spans.append((high - low)[~silent])
        flaws = {
            "NaN": lost.any(axis=1),
            "dead channel": flat.any(axis=1) | (high - low < DEAD_UV).any(axis=1),
            "channel marked bad": np.full(len(block), bool(self._bad)),
            TOO_LARGE: peaks >= CLEAN_UV,
        }
        return windows, peaks, np.select([*flaws.values()], [*flaws], "").tolist()

    def _fill(
        self, out: np.ndarray, rows: list[int], segment: Segment, starts: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Filter signals of one rate into ``out``; return where flat and where NaN."""
        signals, settings = self._signals, self._settings
        rate, n_times = signals.rates[rows[0]], settings.n_times
        times = segment.stored + starts / SFREQ
        room = context_seconds(settings.band, settings.mains_hz)
        first = max(floor((times[0] - room) * rate), round(segment.stored * rate))
        stop = min(
            ceil((times[-1] + settings.seconds + room) * rate),
            round((segment.stored + segment.duration) * rate),
        )
        x = signals.read(rows, first, stop)
        flat, lost = _inspect(x, rate, times - first / rate, settings.seconds)
        offsets = (starts - starts[0]).tolist()
        # SciPy transforms four rows as fast as one, so the last four may overlap.
        for i in (*range(0, len(rows) - 4, 4), max(len(rows) - 4, 0)):
            y = resample_and_filter(
                x[i : i + 4],
                rate,
                settings.band,
                settings.mains_hz,
                start=times[0] - first / rate,
                n_times=offsets[-1] + n_times,
                # An odd mirror shifts the baseline, which would tilt a short trial.
                mirror="even" if signals.are_trials else "odd",
            )
            for window, offset in zip(out, offsets, strict=True):
                window[i : i + 4] = y[:, offset : offset + n_times]
        return flat, lost


def _inspect(
    x: np.ndarray, rate: float, onsets: np.ndarray, seconds: float
) -> tuple[np.ndarray, np.ndarray]:
    """Find flat signals and NaN before filtering hides them, and bridge NaN in place.

    Returns two (n_windows, n_signals) masks. A signal is flat if it stands still for
    half of a window or 5 s, whichever is less.
    """
    step = max(round(rate * min(1, seconds / 4)), 2)
    edges = np.arange(0, x.shape[1], step)
    high, low = np.maximum.reduceat(x, edges, 1), np.minimum.reduceat(x, edges, 1)
    first = np.round(onsets * rate).astype(int)
    stop = np.minimum(first + round(seconds * rate), x.shape[1])

    still = np.zeros((len(x), len(edges) + 1))
    np.cumsum(high == low, axis=1, out=still[:, 1:])
    still = still[:, stop // step] - still[:, -(-first // step)]
    flat = still.T * step / rate >= min(seconds / 2, 5)

    lost = np.zeros_like(flat)
    for row in np.flatnonzero(~(np.isfinite(high) & np.isfinite(low)).all(axis=1)):
        valid = np.isfinite(x[row])
        holes, known = np.flatnonzero(~valid), np.flatnonzero(valid)
        lost[:, row] = holes.searchsorted(stop) > holes.searchsorted(first)
        x[row, holes] = np.interp(holes, known, x[row, known]) if len(known) else 0
    return flat, lost
