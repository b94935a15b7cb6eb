"""Inventing EEG for a stretch of time in which every channel is bad."""

from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction

import mne
import numpy as np
import torch
import xxhash
from scipy.linalg import orth
from scipy.signal import resample_poly
from torch import Generator, Tensor

from bfm2._base import SFREQ, UNIT_VOLTS
from bfm2._base.seeds import generator
from bfm2.checkpoint.model import Model
from bfm2.data.convert import to_array
from bfm2.flow.conditioning import bridge
from bfm2.flow.matching import arc_path
from bfm2.flow.solve import integrate
from bfm2.generation.flows import default_solver, flow_of, shaped_prior
from bfm2.models.envelope import analyse, split, synthesise
from bfm2.models.patch_flow import PatchFlow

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
    channels: Sequence[str],
    before: np.ndarray,
    after: np.ndarray,
    gap: int,
    sfreq: float,
    seed: int,
) -> np.ndarray:
    """``gap`` samples to go between two sides, in volts.

    They are a free sample, plus the bridge over its mismatch with the sides.
    """
    known, sides = np.hstack([before, after]), []
    info = mne.create_info(list(channels), sfreq, "eeg")
    settings = replace(model.card.preprocessing, channels=tuple(channels))
    for side in (before, after):
        if (seconds := side.shape[1] // sfreq) >= LEAST_CONTEXT:
            piece = mne.io.RawArray(side, info, verbose="error")
            sides.append(torch.tensor(to_array(piece, settings, seconds)))
    rate, size = Fraction(sfreq / SFREQ).limit_denominator(1000), known.shape[1] + gap
    # The same noise in two people's recordings would look like a shared response.
    source = generator(seed, xxhash.xxh32_intdigest(known.tobytes()))
    like = _continuing if isinstance(model.network, PatchFlow) else _from_shaped_prior
    x_1 = like(model, channels, sides, int(size / rate) + 1, source)[0]
    free = resample_poly(x_1.cpu().numpy(), *rate.as_integer_ratio(), 1)[:, :size]
    # Stay in the recording's subspace, which an average reference or ICA has narrowed.
    axes = orth(known - known.mean(1, keepdims=True), 1e-5)
    edges = before.shape[1] + np.array([0, gap])
    first, middle, last = np.split(UNIT_VOLTS * axes @ axes.T @ free, edges, 1)
    return middle + bridge(before - first, after - last, gap)


def _from_shaped_prior(
    model: Model, _: Sequence[str], sides: list[Tensor], size: int, source: Generator
) -> Tensor:
    prior = shaped_prior(model)
    code = torch.cat([*map(prior.encode, sides)]).mean(0)[None]
    x_0 = prior.noise(code, size, source).to(model.device)
    return integrate(model.network, x_0, **default_solver(model))[-1]


def _continuing(
    model: Model, channels: Sequence[str], sides: list[Tensor], size: int,
    source: Generator,
) -> Tensor:  # fmt: skip
    """A sample whose envelope, and whose first seconds, are held to the sides'."""
    waveforms, envelopes = zip(*(split(analyse(x)) for x in sides), strict=True)
    start = sum(waveform.shape[2] for waveform in waveforms)
    blank = torch.full((1, len(channels), (size + 1) // 2), torch.nan)
    x_1 = torch.cat([*waveforms, blank, torch.stack(envelopes).mean(0)], 2)
    flow = flow_of(model, channels, 2 * start + size)
    x_0, x_1 = flow.noise(source)[None].to(model.device), x_1.to(model.device)

    def field(x: Tensor, t: Tensor) -> Tensor:
        return flow.field(x, t).where(x_1.isnan(), arc_path(x_0, x_1, t)[1])

    end = integrate(field, x_0, **default_solver(model))[-1].where(x_1.isnan(), x_1)
    return synthesise(end[..., start:], size)
