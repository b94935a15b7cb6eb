"""Inventing EEG for a stretch of time in which every channel is bad."""

from collections.abc import Sequence
from fractions import Fraction

import mne
import numpy as np
import torch
import xxhash
from scipy.linalg import orth
from scipy.signal import resample_poly

from bfm2._base import SFREQ, UNIT_VOLTS
from bfm2._base.seeds import generator
from bfm2.checkpoint.model import Model
from bfm2.data.convert import to_array
from bfm2.flow.conditioning import bridge
from bfm2.flow.solve import integrate
from bfm2.generation.sampling import shaped_prior, shaped_solver

#: In seconds: the longest span, and the most and least of a side that informs it.
LONGEST, MOST_CONTEXT, LEAST_CONTEXT = 10, 4, 1


def to_samples(
    raw: mne.io.BaseRaw, spans: Sequence[tuple[float, float]]
) -> list[list[int]]:
    """The spans in samples and in order, merged where they touch."""
    sfreq = raw.info["sfreq"]
    if len(spans) and np.shape(spans)[1:] != (2,):
        raise ValueError(f"spans must be pairs, such as [(10, 12.5)], not {spans}.")
    gaps: list[list[int]] = []
    for first, last in sorted(map(tuple, spans)):
        start, stop = np.round(np.array([first, last]) * sfreq)
        if not 0 <= start < stop <= raw.n_times:
            raise ValueError(
                f"The span ({first}, {last}) is not a (start, stop) within the "
                f"recording's {raw.n_times / sfreq:g} s."
            )
        if gaps and start <= gaps[-1][1]:
            gaps[-1][1] = max(int(stop), gaps[-1][1])
        else:
            gaps.append([int(start), int(stop)])
        if gaps[-1][1] - gaps[-1][0] > LONGEST * sfreq + 1:
            raise ValueError(
                f"The span at {gaps[-1][0] / sfreq:g} s is over {LONGEST} s long. "
                "Annotate it as BAD instead."
            )
    return gaps


def context(
    start: int, stop: int, usable: np.ndarray, pieces: np.ndarray, sfreq: float
) -> tuple[int, int]:
    """How many samples before and after a span are usable, and in the same piece."""
    if pieces[start] != pieces[stop - 1]:
        raise ValueError(
            f"The span at {start / sfreq:g} s crosses a place where the recording was "
            "cut or joined. Annotate it as BAD instead."
        )
    most = round(MOST_CONTEXT * sfreq)
    before, after = np.s_[max(0, start - most) : start], np.s_[stop : stop + most]
    left, right = (
        int((usable[side] & (pieces[side] == pieces[start]))[::order].cumprod().sum())
        for side, order in [(before, -1), (after, 1)]
    )
    if max(left, right) < LEAST_CONTEXT * sfreq:
        raise ValueError(
            f"The span at {start / sfreq:g} s needs {LEAST_CONTEXT} s beside it that "
            "is in no other span and no BAD annotation. Widen it."
        )
    return left, right


def invent(
    model: Model,
    before: np.ndarray,
    after: np.ndarray,
    gap: int,
    sfreq: float,
    seed: int,
) -> np.ndarray:
    """``gap`` samples to go between two sides: the model's channels, in volts.

    They are a free sample, plus the bridge over its mismatch with the sides.
    """
    prior, known, codes = shaped_prior(model), np.hstack([before, after]), []
    info = mne.create_info(list(model.channels), sfreq, "eeg")
    for side in (before, after):
        if (seconds := side.shape[1] // sfreq) >= LEAST_CONTEXT:
            piece = mne.io.RawArray(side, info, verbose="error")
            window = to_array(piece, model.card.preprocessing, seconds)
            codes.append(prior.encode(torch.tensor(window)))
    rate, size = Fraction(sfreq / SFREQ).limit_denominator(1000), known.shape[1] + gap
    # The same noise in two people's recordings would look like a shared response.
    source = generator(seed, xxhash.xxh32_intdigest(known.tobytes()))
    x_0 = prior.noise(torch.cat(codes).mean(0)[None], int(size / rate) + 1, source)
    x_1 = integrate(model.network, x_0.to(model.device), **shaped_solver())[-1, 0]
    free = resample_poly(x_1.cpu().numpy(), *rate.as_integer_ratio(), 1)[:, :size]
    # Stay in the recording's subspace, which an average reference or ICA has narrowed.
    axes = orth(known - known.mean(1, keepdims=True), 1e-5)
    edges = before.shape[1] + np.array([0, gap])
    first, middle, last = np.split(UNIT_VOLTS * axes @ axes.T @ free, edges, 1)
    return middle + bridge(before - first, after - last, gap)
