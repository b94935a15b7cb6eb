"""The EEG that a predictor learnt from, and how it answers for any other.

Each window is read in the widest band in which it resembles the training windows.
Where too little is left it is refused, and if it is unlike them in another way, its
answer shrinks to the prior.
"""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from bfm2._base import SFREQ
from bfm2.checkpoint.traits import EDGES, Traits, find_blank, measure, typical_pattern
from bfm2.checkpoint.views import PassBand, View, pieces
from bfm2.data.windows import Windows

logger = logging.getLogger("bfm2")

MARGIN_DB = 6  # Past the training windows' range, and still like them.
FILTERED_DB = 10  # This much further is the work of a filter, and not of a person.
STOP_DB = 30  # A stop band also lies this far below the strongest band.
SHORTEST = 0.8  # Of the training windows' length.


@dataclass(frozen=True)
class Domain:
    """The range of the training windows' :class:`~bfm2.checkpoint.traits.Traits`."""

    invariant: bool  # Whether the predictor ignores reference and gain.
    n_times: int
    prior: list[float]  # The answer that knows nothing of a window.
    #: The low end, median and high end of the spectrum's bands, gain and reference.
    levels: list[list[float]]
    pattern: list[float]
    likeness: float  # The least that still has the pattern.

    @classmethod
    def of(
        cls, windows: Windows, truth: np.ndarray, invariant: bool, prior: np.ndarray
    ) -> "Domain":
        """A range that holds each class, however rare and extreme, as seizures are."""
        rows = np.random.default_rng(0).permutation(len(windows))
        classes = truth if truth.ndim == 1 else np.zeros(len(truth))
        turn = pd.Series(rows).groupby(classes[rows]).cumcount().to_numpy()
        rows = rows[turn.argsort(stable=True)][:400]
        pattern = typical_pattern(windows[rows[:128]]).astype(float).round(5)
        traits = measure(windows[rows], pattern)
        if traits.blank.all():
            raise ValueError("The training windows are flat, zero or NaN.")
        table = pd.DataFrame(np.c_[_levels(traits), traits.likeness])[~traits.blank]
        each = table.groupby(classes[rows][~traits.blank])
        ends = each.quantile(0.005).min(), table.median(), each.quantile(0.995).max()
        levels = np.array(ends, float)[:, :-1]
        likeness = 0.75 * float(each.quantile(0.02).min().iloc[-1])
        return cls(
            invariant, windows.shape[2], prior.tolist(), levels.round(2).tolist(),
            pattern.tolist(), likeness if likeness > 0 else -1,
        )  # fmt: skip

    @property
    def top(self) -> float:
        """In Hz, where a low-pass filter left the training windows nothing to read."""
        spectrum = np.array(self.levels[1][:-2])
        held = spectrum > spectrum.max() - STOP_DB - 2 * FILTERED_DB
        top = EDGES[1:][held][-1]
        return int(top) if top < 45 else SFREQ // 2

    def answer(
        self,
        windows: Windows,
        bands: Sequence[PassBand],
        read: Callable[[Windows, View], np.ndarray],
        refuse: bool = True,
    ) -> np.ndarray:
        """What ``read`` says of each window, in the first of ``bands`` that suits it.

        Unless it may ``refuse``, windows that have no right answer get the prior.
        """
        if windows.shape[2] < SHORTEST * self.n_times:
            raise ValueError(
                f"These windows last {windows.shape[2] / SFREQ:g} s, and the training "
                f"windows {self.n_times / SFREQ:g} s. Cut them at least "
                f"{SHORTEST * self.n_times / SFREQ:g} s long, or fit on short ones."
            )
        parts = pieces(windows, self.n_times)
        traits = [measure(part, np.array(self.pattern, np.float32)) for part in parts]
        if refuse:
            refuse_blank(windows, np.any([one.blank for one in traits], 0))
        answers, trusts = np.empty((len(parts), len(windows), len(self.prior))), []
        for part, own, said in zip(parts, traits, answers, strict=True):
            chosen, excess = self._choose(part, own, bands, refuse)
            for index in np.unique(chosen):
                rows, view = chosen == index, View(bands[index], self.invariant)
                said[rows] = read(part if rows.all() else part[rows], view)
            # Never quite zero, so that the likeliest class stays the likeliest.
            trusts.append(np.exp(-((excess / 4) ** 2)).clip(1e-4))
        trust = np.array(trusts)[..., None]
        if refuse and (unlike := (trust.mean(0) < 0.5).sum()):
            logger.warning(
                "%d of %d windows are unlike the training windows, and get about the "
                "prior.", unlike, len(windows),
            )  # fmt: skip
        return (trust * answers + (1 - trust) * self.prior).mean(0)

    def _choose(
        self, windows: Windows, traits: Traits, bands: Sequence[PassBand], refuse: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each window's band, and how many dB it lies outside the domain there."""
        levels, (low, _, high) = _levels(traits), np.array(self.levels)
        outside = levels - levels.clip(low - MARGIN_DB, high + MARGIN_DB)
        # A recording was processed as a whole, so its median tells best how.
        recordings = windows.table.groupby(["file", "subject"], dropna=False).ngroup()
        usual = pd.DataFrame(outside).groupby(recordings.to_numpy()).transform("median")
        evident = abs(outside).max(1, keepdims=True) > FILTERED_DB
        telling = np.maximum(abs(usual.to_numpy()), evident * abs(outside))
        checked = np.array([self._checked(band) for band in bands])
        chosen = (telling[:, None] * checked).max(2).argmin(1)
        if refuse:
            self._refuse_processing(windows, traits, usual.to_numpy(), checked[chosen])
        excess = abs(outside * checked[chosen]).max(1)
        unlike = 20 * (self.likeness - traits.likeness) / max(self.likeness, 0.2)
        return chosen, np.where(traits.blank, np.inf, np.maximum(excess, unlike))

    def _checked(self, band: PassBand) -> np.ndarray:
        """The levels that must be usual to read a band, with a neighbour on each side.

        The neighbours show a filter that has begun to slope inside the band.
        """
        spectrum = (band[0] <= EDGES[1:]) & (EDGES[:-1] <= band[1])
        return np.r_[spectrum, [not self.invariant] * 2]

    def _refuse_processing(
        self, windows: Windows, traits: Traits, outside: np.ndarray, checked: np.ndarray
    ) -> None:
        """Raise if a recording lies ``outside`` in a way that tells of processing."""
        stopped = traits.spectrum < traits.spectrum.max(1, keepdims=True) - STOP_DB
        spectrum, (gain, reference) = outside[:, :-2], (outside * checked)[:, -2:].T
        lacks = (spectrum < -FILTERED_DB) & stopped
        extra = (spectrum > FILTERED_DB) & (EDGES[1:] > self.top)
        # What is not like the training EEG in the first place gets the prior.
        eeg = (traits.likeness >= self.likeness) & (np.ptp(traits.spectrum, 1) > 10)
        filtered = ((lacks | extra) & checked[:, :-2]).any(1)
        differs = eeg & (filtered | (gain != 0) | (reference != 0))
        if not differs.any():
            return
        row = differs.argmax()
        if filtered[row] and lacks[row].any():
            fault = f"lacks {_in_hertz(stopped[row] & (spectrum[row] < 0))}, which"
            fault += " the training windows hold: it was filtered or resampled"
        elif filtered[row]:
            fault = f"holds {_in_hertz(extra[row])}, which the training windows lack"
        elif reference[row]:
            fault = "has another reference than the training windows"
        else:
            times = 10 ** ((traits.gain[row] - self.levels[1][-2]) / 20)
            fault = f"has {times:.2g} times the amplitude of the training windows"
        raise ValueError(
            f"{windows.table['file'].iloc[row] or 'This EEG'} {fault}. Process it "
            "like them, or fit on EEG that was processed like it."
        )


def answer(
    domain: Domain | None,
    windows: Windows,
    bands: Sequence[PassBand],
    read: Callable[[Windows, View], np.ndarray],
    refuse: bool = True,
) -> np.ndarray:
    """:meth:`Domain.answer`. Format 1 has no domain, and reads EEG as it comes."""
    if domain:
        return domain.answer(windows, bands, read, refuse)
    refuse_blank(windows, find_blank(windows))
    return read(windows, View())


def refuse_blank(windows: Windows, blank: np.ndarray) -> None:
    """Raise a ValueError that names the windows of which ``blank`` is true."""
    if not blank.any():
        return
    rows = np.flatnonzero(blank)
    file, onset = windows.table[["file", "onset"]].iloc[rows[0]]
    raise ValueError(
        f"{len(rows)} of {len(windows)} windows are flat, zero or NaN, so there is "
        f"nothing to read: {', '.join(map(str, rows[:10]))}{', ...' * (len(rows) > 10)}"
        + (f" (the first is at {onset:g} s of {file})" if file else "")
        + ". Leave them out."
    )


def _levels(traits: Traits) -> np.ndarray:
    return np.c_[traits.spectrum, traits.gain, traits.reference]


def _in_hertz(bands: np.ndarray) -> str:
    """A mask of the bands between the ``EDGES``, as "0–4 and 35–75 Hz"."""
    runs = EDGES[np.diff(bands, prepend=False, append=False)].reshape(-1, 2)
    return " and ".join(f"{low}–{high}" for low, high in runs) + " Hz"
