"""Reading, filtering and judging the windows of one recording, a block at a time."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import compress
from math import ceil, floor

import numpy as np

from bfm2._base import MICROVOLTS, SFREQ
from bfm2.data.channels import Derivation, find_channels
from bfm2.data.faults import DEAD_UV, inspect, is_zero
from bfm2.data.filtering import context_seconds, remove_edge_hum, resample_and_filter
from bfm2.data.labels import canonical, is_pair, sites
from bfm2.data.limits import check_limit
from bfm2.data.signals import Segment, Signals
from bfm2.data.tiling import Slot, blocks
from bfm2.data.windows import Preprocessing, derive

CLEAN_UV = 100  # the papers pretrain on windows that stay below this
TOO_LARGE = f"{CLEAN_UV} µV or more"
SCALP_UV = (1, 5000)  # bounds on the typical span; a unit is wrong by 1000 or more
_USUAL_REFERENCES = ("z", "A1", "A2", "TP9", "TP10")  # by how their names end


class Cutter:
    """Turns places in one open recording into windows."""

    def __init__(self, signals: Signals, preprocessing: Preprocessing) -> None:
        self._signals, self._settings = signals, preprocessing
        labels = signals.labels_for(preprocessing.channels)
        bad = signals.bad_rows
        try:
            found = find_channels(
                preprocessing.channels, labels, signals.identical,
                preprocessing.reference, bad,
            )  # fmt: skip
        except ValueError as error:
            if not signals.named_by:
                raise
            raise ValueError(f"as {signals.named_by} names them, {error}") from None
        used = [row for source in found for row in source.rows]
        # The signals to read, once each, with those of one rate together.
        self.rows = sorted(dict.fromkeys(used), key=signals.rates.__getitem__)
        self._derivations = _renumber(found, self.rows)
        self._rates = [signals.rates[row] for row in self.rows]
        measured = sites(labels)
        self._names = [measured[row][0] for row in self.rows]
        self._check_size()
        self._spans: list[np.ndarray] = []
        self._dead: Counter[str] = Counter()
        self._n_cut = 0

        notes = [signals.notes.get(row, "") for row in (None, *self.rows)]
        top = (preprocessing.band and preprocessing.band[1]) or SFREQ / 2
        if self._rates[0] / 2 < top:
            notes.append(
                f"sampled at {self._rates[0]:g} Hz, so the band from "
                f"{self._rates[0] / 2:g} to {top:g} Hz is missing"
            )
        if len(signals.segments) > 1 and not signals.are_trials:
            notes.append(f"{len(signals.segments)} parts with gaps between them")
        for name, (plus, minus) in zip(preprocessing.channels, found, strict=True):
            if minus is None and canonical(labels[plus or 0]) != name:
                other = measured[plus or 0][1]
                ears = other in ("A1", "A2")
                notes.append(f"referenced to {'the ears' if ears else other}")
        self._bad = sorted({measured[row][0] for row in bad & {*self.rows}})
        if self._bad:
            notes.append(f"marked bad: {', '.join(self._bad)}")
        self._old_reference = self._find_old_reference()
        for i in self._old_reference:
            notes.append(f"{self._names[i]} is zero, and was taken for the reference")
        self._notes = [note for note in dict.fromkeys(notes) if note]

    @property
    def notes(self) -> list[str]:
        """What the report should say of the recording and the windows cut so far."""
        always = [name for name, n in self._dead.items() if n == self._n_cut]
        dead = [f"dead: {', '.join(self._dead)}"] if self._dead else []
        if len(always) == 1 and always[0].endswith(_USUAL_REFERENCES):
            dead.append(
                f"if {always[0]} is the reference, pass reference='average' or leave "
                "it out of channels"
            )
        return self._notes + dead

    def _check_size(self) -> None:
        settings, rate = self._settings, self._rates[-1]
        check_limit("samples a second", rate, "Check the header, or resample it.")
        days = self._signals.seconds / 86_400
        check_limit("days in a recording", days, "Check the header, or split it.")
        seconds = settings.seconds + 2 * context_seconds(
            settings.band, settings.mains_hz
        )
        size = round(len(self.rows) * max(rate, SFREQ) * seconds)
        check_limit(
            "stored values in a window", size, "Pass fewer seconds or channels."
        )

    def _find_old_reference(self) -> list[int]:
        """The signal, if any, that is zero as the reference and not as a dead one.

        It then counts in a difference like any other. By itself it is still no EEG.
        """
        alone = {one.rows[0] for one in self._derivations if len(one.rows) == 1}
        zero = [
            i
            for i, name in enumerate(self._names)
            if i not in alone
            and name.endswith(_USUAL_REFERENCES)
            and not is_pair(name)
            and is_zero(self._signals, self.rows[i])
        ]
        return zero if len(zero) == 1 else []

    def cut(
        self, slots: Sequence[Slot], together: bool = True
    ) -> Iterator[tuple[list[Slot], np.ndarray, np.ndarray, list[str]]]:
        """Yield places, their windows, each one's peak in µV and its flaw, or "".

        Neighbouring windows are filtered ``together`` unless that is switched off.
        """
        n_times = self._settings.n_times
        # Long enough to make little of the context, short enough to stay in cache.
        seconds = min(max(100_000 / self._rates[-1], 60), 360)
        seconds = min(seconds, 2e8 / sum(self._rates))  # and in memory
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
        n_times, n_rows = self._settings.n_times, len(self.rows)
        starts = np.array([slot.start for slot in block])
        segment = self._signals.segments[block[0].segment]
        windows = np.empty((len(block), n_rows, n_times), np.float32)
        faults = np.empty((3, len(block), n_rows), bool)
        for rate in dict.fromkeys(self._rates):
            first = self._rates.index(rate)
            part = slice(first, first + self._rates.count(rate))
            faults[..., part] = self._fill(
                windows[:, part], self.rows[part], segment, starts
            )
        flat, lost, padded = faults
        silent, dead = flat | lost, flat.copy()
        if self._settings.reference:  # A new reference would give a dead signal life.
            dead |= np.ptp(windows, axis=-1) * MICROVOLTS < DEAD_UV
        dead[:, self._old_reference] = False
        if self._derivations != [(row, None) for row in range(n_rows)]:
            windows = derive(windows, self._derivations)
            silent = np.stack([silent[:, d.rows].all(1) for d in self._derivations], 1)

        high = windows.max(axis=-1) * MICROVOLTS  # (n_windows, n_channels)
        low = windows.min(axis=-1) * MICROVOLTS
        peaks = np.maximum(high, -low).max(axis=1)
        # The electrode that was chosen as the reference is zero by design.
        live = np.array([minus != (plus,) for plus, minus in self._derivations])
        self._spans.append((high - low)[~silent & live])
        faint = (high - low < DEAD_UV) & live
        dead_now = np.hstack([dead, faint])
        names = [*self._names, *self._settings.channels]
        # Where all stand still, the recording has stopped and no channel is to blame.
        for window in dead_now[dead_now.any(axis=1) & ~flat.all(axis=1)]:
            self._dead.update(dict.fromkeys(compress(names, window), 1))
        self._n_cut += int((~flat.all(axis=1)).sum())
        flaws = {
            "NaN": lost.any(axis=1),
            "dead channel": dead_now.any(axis=1),
            "padding": padded.any(axis=1),
            "channel marked bad": np.full(len(block), bool(self._bad)),
            TOO_LARGE: peaks >= CLEAN_UV,
        }
        return windows, peaks, np.select([*flaws.values()], [*flaws], "").tolist()

    def _fill(
        self, out: np.ndarray, rows: list[int], segment: Segment, starts: np.ndarray
    ) -> np.ndarray:
        """Filter signals of one rate into ``out``, and return their faults."""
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
        faults = inspect(x, rate, times - first / rate, settings.seconds)
        # Short parts are mostly trials that were laid end to end.
        is_short = len(signals.segments) > 1 and segment.duration < 4
        if is_trial := signals.are_trials or is_short:
            remove_edge_hum(x, rate, settings.mains_hz)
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
                mirror="even" if is_trial else "odd",
            )
            for window, offset in zip(out, offsets, strict=True):
                window[i : i + 4] = y[:, offset : offset + n_times]
        return faults


def _renumber(found: list[Derivation], rows: list[int]) -> list[Derivation]:
    """The same channels, from signals that are counted by their place in ``rows``."""
    place = {row: i for i, row in enumerate(rows)}
    return [
        Derivation(
            None if plus is None else place[plus],
            tuple(place[row] for row in minus)
            if isinstance(minus, tuple)
            else None
            if minus is None
            else place[minus],
        )
        for plus, minus in found
    ]
